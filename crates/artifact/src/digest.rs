//! Digests, and computing them as bytes arrive.

use std::fmt;

use sha2::{Digest as _, Sha256, Sha512};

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

impl Digest {
    /// The digest with these bytes. `None` unless `algorithm` is known, and `bytes` has the length
    /// of its digests.
    pub(crate) fn from_parts(algorithm: &str, bytes: Vec<u8>) -> Option<Self> {
        let algorithm = match (algorithm, bytes.len()) {
            ("sha256", 32) => Algorithm::Sha256,
            ("sha512", 64) => Algorithm::Sha512,
            _ => return None,
        };
        Some(Self { algorithm, bytes })
    }

    /// The digest as `sha256-…`, for a file name or a tag, where a colon is not wanted.
    pub(crate) fn with_dash(&self) -> String {
        self.to_string().replace(':', "-")
    }

    /// The digest's hex digits, without the algorithm.
    pub(crate) fn hex(&self) -> String {
        hex::encode(&self.bytes)
    }

    pub(crate) fn is_sha256(&self) -> bool {
        self.algorithm == Algorithm::Sha256
    }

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
    pub(crate) fn sha256() -> Self {
        Self::Sha256(Sha256::new())
    }

    /// A hasher whose result can be compared with `digest`.
    pub(crate) fn for_digest(digest: &Digest) -> Self {
        match digest.algorithm {
            Algorithm::Sha256 => Self::sha256(),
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
            Self::Sha256(hasher) => {
                Digest { algorithm: Algorithm::Sha256, bytes: hasher.finalize().to_vec() }
            }
            Self::Sha512(hasher) => {
                Digest { algorithm: Algorithm::Sha512, bytes: hasher.finalize().to_vec() }
            }
        }
    }
}
