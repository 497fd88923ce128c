//! Downloads that are kept, whole or in part, under their digests.

use std::collections::BTreeSet;
use std::io;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use crate::{Digest, Error};

/// One owner's downloads. A file that a neighbour has is shared with it, and not fetched again.
///
/// A file is hashed each time it is used, so none needs to be marked as whole. Only one store of a
/// directory may be in use at a time.
#[derive(Debug)]
pub struct Store {
    directory: PathBuf,
    used: BTreeSet<String>,
}

impl Store {
    /// The store in `directory`, which is made at the first download. Its neighbours are beside it.
    pub fn new(directory: &Path) -> Self {
        Self { directory: directory.to_owned(), used: BTreeSet::new() }
    }

    /// The names of the files that were asked for since it was opened.
    pub fn used(&self) -> &BTreeSet<String> {
        &self.used
    }

    pub(crate) fn open(&mut self, digest: &Digest) -> Result<std::fs::File, Error> {
        let name = digest.to_string().replace(':', "-");
        let path = self.directory.join(&name);
        let open = || {
            // What is behind a login is not for the node's other users.
            std::fs::DirBuilder::new().recursive(true).mode(0o700).create(&self.directory)?;
            for neighbour in self.directory.join("..").read_dir()? {
                if path.exists() || std::fs::hard_link(neighbour?.path().join(&name), &path).is_ok()
                {
                    break;
                }
            }
            std::fs::File::options().read(true).append(true).create(true).open(&path)
        };
        let file: io::Result<_> = open();
        self.used.insert(name);
        file.map_err(|cause| Error::Write(self.directory.clone(), cause))
    }
}
