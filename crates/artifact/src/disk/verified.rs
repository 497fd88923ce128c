//! An artifact whose digest has been checked.

use std::fs::File;
use std::path::{Path, PathBuf};

/// An artifact that has the digest that was asked for. Nothing else can be unpacked.
#[derive(Debug)]
pub struct Verified {
    pub(crate) content: Content,
}

#[derive(Debug)]
pub(crate) enum Content {
    File(Blob),
    /// The image's layers, the lowest first.
    Image(Vec<Blob>),
}

/// An open file that no other user can write to.
#[derive(Debug)]
pub(crate) struct Blob {
    pub(crate) file: File,
    /// The last part of the URL or path that the file came from, or a layer's title.
    pub(crate) name: Option<PathBuf>,
}

impl Verified {
    /// An artifact of one file, which came from `origin`. The caller must have checked its digest.
    pub(crate) fn of_file(file: File, origin: &Path) -> Self {
        let name = origin.file_name().map(PathBuf::from);
        Self { content: Content::File(Blob { file, name }) }
    }

    /// An artifact that is an image. The caller must have checked the digest of each layer.
    pub(crate) fn of_image(layers: Vec<Blob>) -> Self {
        Self { content: Content::Image(layers) }
    }
}
