//! The files that the end-to-end tests are run against.

use std::path::PathBuf;

/// What is tested.
pub struct Product {
    /// The Helm chart.
    pub chart: PathBuf,
    /// The top of the repository, for its catalog and its docs.
    pub source: PathBuf,
    /// A release's files, for an image in the lab's registry.
    pub dist: PathBuf,
    /// The `shimwright` command.
    pub cli: PathBuf,
    /// The image's archive.
    pub image: PathBuf,
    /// The static installer.
    pub installer: PathBuf,
    /// The static operator.
    pub operator: PathBuf,
    /// The stand-in for CRI-O.
    pub crio: PathBuf,
    /// The release that users upgrade from. It must be given if
    /// [`crate::Selection::needs_last_release`].
    pub last_release: Option<Release>,
}

/// What Helm installs.
pub struct Release {
    /// The chart.
    pub chart: PathBuf,
    /// The image's archive.
    pub image: PathBuf,
}
