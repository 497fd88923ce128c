//! Reads a [`Digest`] from text. Parsing needs [`Error`], which holds digests, so in the type's own
//! module it would make an import circle.

use std::str::FromStr;

use crate::digest::Digest;
use crate::error::Error;

impl FromStr for Digest {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let bad_digest = || Error::BadDigest(text.to_owned());
        let lowercase = text.to_ascii_lowercase();
        let (algorithm, digits) = lowercase.split_once(':').ok_or_else(bad_digest)?;
        // The message has the whole text, so the decoder's error would add nothing.
        let bytes = hex::decode(digits).map_err(|_| bad_digest())?;
        Self::from_parts(algorithm, bytes).ok_or_else(bad_digest)
    }
}

impl TryFrom<String> for Digest {
    type Error = Error;

    fn try_from(text: String) -> Result<Self, Error> {
        text.parse()
    }
}
