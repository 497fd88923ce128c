//! Why a task failed.

use std::io;
use std::path::{Path, PathBuf};

pub(crate) type Result<T = (), E = Error> = std::result::Result<T, E>;

#[derive(Debug, thiserror::Error)]
pub(crate) enum Error {
    #[error("cannot read the chart's values.yaml: {0}")]
    Values(#[source] serde_saphyr::Error),
    #[error("cannot read what Helm made of the chart: {0}")]
    Rendered(#[source] serde_saphyr::Error),
    #[error("the chart's value {0} has no description; add one to values.schema.json")]
    Undescribed(String),
    #[error(transparent)]
    Lab(#[from] shimwright_lab::LabError),
    #[error(transparent)]
    Image(#[from] shimwright_image::WriteError),
    #[error("cannot read or write {0}: {1}")]
    File(PathBuf, #[source] io::Error),
    #[error("cannot assemble the probe's WebAssembly module: {0}")]
    Module(#[source] wat::Error),
    #[error("cannot write YAML: {0}")]
    Yaml(#[from] serde_saphyr::ser::Error),
    #[error("cannot read Cargo's answer: {0}")]
    Json(#[from] serde_json::Error),
    #[error("the chart's CRDs or the API reference are out of date; run `cargo xtask crds`\n{0}")]
    StaleCrds(String),
    #[error("CI=true lets nothing be left out, and the end-to-end tests need root; run as root")]
    IncompleteCi,
    #[error("this needs {0}; install it")]
    Missing(String),
    #[error(transparent)]
    Selection(#[from] shimwright_e2e::SelectionError),
    #[error(
        "the upgrade test needs the last release, commit {commit}, and git cannot read it here; \
         use a clone with the whole history (`git fetch --unshallow`)\n{source}"
    )]
    NoLastRelease { commit: &'static str, source: shimwright_lab::LabError },
    #[error("the picture was not drawn, since `{command}` ended with {status}:\n{printed}")]
    PictureCommand { command: String, status: std::process::ExitStatus, printed: String },
    #[error("the picture needs a crun that links to {0}, and the lab's does not")]
    PictureLibrary(&'static str),
    #[error("cannot read the workspace's Cargo.toml: {0}")]
    ReadManifest(#[source] toml::de::Error),
    #[error("cannot write a Cargo.toml: {0}")]
    WriteManifest(#[source] toml::ser::Error),
    #[error("cannot read this line of `cargo tree`: {0}")]
    Tree(String),
    #[error("`cargo tree` did not print {0}")]
    NotInTree(String),
    #[error("{0} names no image; run `cargo xtask dist` again")]
    NoDigest(PathBuf),
    #[error("the installer for {arch} {what}:\n{found}")]
    Emulated { arch: &'static str, what: &'static str, found: String },
    #[error("some end-to-end tests failed")]
    EndToEnd,
}

pub(crate) fn at(path: &Path) -> impl FnOnce(io::Error) -> Error {
    move |cause| Error::File(path.to_owned(), cause)
}
