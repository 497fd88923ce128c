//! A short stand-in for a path, for sets that hold every path of an archive.

use std::path::Path;

use sha2::{Digest as _, Sha256};

/// Half of a path's SHA-256. Equal paths have equal keys, and a key takes the same memory however
/// long its path is.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct PathKey([u8; 16]);

impl PathKey {
    pub(super) fn of(path: &Path) -> Self {
        let mut hasher = Sha256::new();
        for component in path.components() {
            hasher.update(component.as_os_str().as_encoded_bytes());
            hasher.update(b"/");
        }
        let hash: [u8; 32] = hasher.finalize().into();
        Self(std::array::from_fn(|index| hash[index]))
    }
}
