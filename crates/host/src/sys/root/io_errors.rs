//! What becomes of an I/O error on one of the node's files.

use std::io::{self, ErrorKind};

use camino::Utf8Path;

use crate::interface::error::Error;

/// For `map_err`: turns an I/O error into "cannot `action` `path`".
pub(crate) fn failed(action: &'static str, path: &Utf8Path) -> impl FnOnce(io::Error) -> Error {
    let path = path.to_owned();
    move |cause| Error::File { action, path, cause }
}

/// Gives `None` where the file is not there.
pub(super) fn unless_missing<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => {
            Ok(None)
        }
        other => other.map(Some),
    }
}
