//! Digests, and computing them as bytes arrive.

use std::fmt;
use std::str::FromStr;

use sha2::{Digest as _, Sha256, Sha512};

use crate::Error;

/// A SHA-256 or SHA-512 digest, written `sha256:…` or `sha512:…`.
#[derive(Debug, Clone, PartialEq, Eq, serde::Deserialize)]
#[serde(try_from = "String")]
pub struct Digest {
    algorithm: Algorithm,
    bytes: Vec<u8>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Algorithm {
    Sha256,
    Sha512,
}

impl FromStr for Digest {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let lower = text.to_ascii_lowercase();
        let parts =
            lower.split_once(':').and_then(|(name, it)| Some((name, hex::decode(it).ok()?)));
        match parts {
            Some(("sha256", bytes)) if bytes.len() == 32 => {
                Ok(Self { algorithm: Algorithm::Sha256, bytes })
            }
            Some(("sha512", bytes)) if bytes.len() == 64 => {
                Ok(Self { algorithm: Algorithm::Sha512, bytes })
            }
            _ => Err(Error::BadDigest(text.to_owned())),
        }
    }
}

impl TryFrom<String> for Digest {
    type Error = Error;

    fn try_from(text: String) -> Result<Self, Error> {
        text.parse()
    }
}

impl Digest {
    pub(crate) fn sha256(bytes: &[u8]) -> Self {
        Self { algorithm: Algorithm::Sha256, bytes: Sha256::digest(bytes).to_vec() }
    }
}

impl fmt::Display for Digest {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let name = match self.algorithm {
            Algorithm::Sha256 => "sha256",
            Algorithm::Sha512 => "sha512",
        };
        write!(formatter, "{name}:{}", hex::encode(&self.bytes))
    }
}

#[derive(Clone)]
pub(crate) enum Hasher {
    Sha256(Sha256),
    Sha512(Sha512),
}

impl Hasher {
    pub(crate) fn like(digest: &Digest) -> Self {
        match digest.algorithm {
            Algorithm::Sha256 => Self::Sha256(Sha256::new()),
            Algorithm::Sha512 => Self::Sha512(Sha512::new()),
        }
    }

    pub(crate) fn update(&mut self, bytes: &[u8]) {
        match self {
            Self::Sha256(hasher) => hasher.update(bytes),
            Self::Sha512(hasher) => hasher.update(bytes),
        }
    }

    pub(crate) fn finish(self) -> Digest {
        match self {
            Self::Sha256(it) => {
                Digest { algorithm: Algorithm::Sha256, bytes: it.finalize().to_vec() }
            }
            Self::Sha512(it) => {
                Digest { algorithm: Algorithm::Sha512, bytes: it.finalize().to_vec() }
            }
        }
    }
}
