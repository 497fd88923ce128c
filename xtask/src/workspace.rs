//! Where things are in the repository, and its version.

use std::path::{Path, PathBuf};

pub(crate) const VERSION: &str = env!("CARGO_PKG_VERSION");
/// The chart's path, from the top of the repository.
pub(crate) const CHART: &str = "deploy/helm/shimwright";

/// The top of the repository.
pub(crate) fn root() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap_or(Path::new("."))
}

pub(crate) fn chart() -> PathBuf {
    root().join(CHART)
}
