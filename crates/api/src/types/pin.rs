//! An image's tag, fixed to one digest.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::types::text::{Digest, ImageName};

/// The digest that an image's tag was resolved to.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Pin {
    /// The image, as the spec names it.
    pub image: ImageName,
    /// The image's digest.
    pub digest: Digest,
}

impl Pin {
    /// Pins `image` to `digest`.
    pub fn new(image: ImageName, digest: Digest) -> Self {
        Self { image, digest }
    }
}
