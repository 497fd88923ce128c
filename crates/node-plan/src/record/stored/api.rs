//! The stored forms of the API's types.

use serde::{Deserialize, Serialize};
use shimwright_api as api;
use shimwright_api::{Digest, ImageName};

use super::form::Stored;

/// A payload is stored as the API's own JSON, and has no tree of stored types.
///
/// Revisions are hashed over that JSON, and the operator sends it to installers, so it cannot change
/// unnoticed. If it ever must change, this type is the one place to migrate what nodes have stored.
/// It is read as strictly as the rest: [`parse`](crate::record::format::parse) refuses any field
/// that would not be written again.
#[derive(Serialize, Deserialize)]
#[serde(transparent)]
pub struct Payload(api::Payload);

impl Stored for api::Payload {
    type Form = Payload;

    fn to_stored(&self) -> Payload {
        Payload(self.clone())
    }

    fn from_stored(stored: Payload) -> Self {
        stored.0
    }
}

#[derive(Serialize, Deserialize)]
pub struct Pin {
    image: ImageName,
    digest: Digest,
}

// The API's `Pin` is not exhaustive, so only its constructor shows a new field here.
impl Stored for api::Pin {
    type Form = Pin;

    fn to_stored(&self) -> Pin {
        Pin { image: self.image.clone(), digest: self.digest.clone() }
    }

    fn from_stored(stored: Pin) -> Self {
        let Pin { image, digest } = stored;
        Self::new(image, digest)
    }
}
