//! The files that the benchmarks measure.

use std::path::PathBuf;

#[derive(clap::Args)]
pub(crate) struct Product {
    /// The top of the repository
    #[arg(long, hide = true)]
    pub(crate) source: PathBuf,
    /// The image's archive
    #[arg(long, hide = true)]
    pub(crate) image: PathBuf,
    /// The folder of the image's programs
    #[arg(long, hide = true)]
    pub(crate) programs: PathBuf,
}

impl Product {
    pub(crate) fn chart(&self) -> PathBuf {
        self.source.join("deploy/helm/shimwright")
    }
}
