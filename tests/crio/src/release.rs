//! The release of CRI-O that the stand-in imitates. That is 1.34, unless a test chooses 1.37 by
//! creating a file.

use std::path::Path;

/// Whether to behave as 1.37, in which a shim may have any name.
pub(crate) fn is_1_37() -> bool {
    Path::new("/etc/crio/as-1.37").exists()
}

pub(crate) fn version() -> &'static str {
    if is_1_37() { "1.37.0" } else { "1.34.0" }
}
