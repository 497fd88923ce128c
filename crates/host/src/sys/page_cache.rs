//! Takes files out of the page cache.
//!
//! A cached page is charged to the container that brought it in. Once it has been read twice, it
//! counts in that container's working set until memory runs short.

use std::fs::File;
use std::path::Path;

use nix::fcntl::{PosixFadviseAdvice, posix_fadvise};

/// Evicts the pages of a regular file, except those that are mapped or not yet on disk. This is only
/// advice, so a failure is ignored.
pub(crate) fn evict(path: &Path) {
    if path.is_file()
        && let Ok(file) = File::open(path)
    {
        let _ = posix_fadvise(&file, 0, 0, PosixFadviseAdvice::POSIX_FADV_DONTNEED);
    }
}
