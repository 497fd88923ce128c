//! Why the files cannot be used.

use std::io;
use std::path::PathBuf;

use shimwright_api::ManifestError;

/// Why the files of `-f` cannot be used. Each message includes its cause.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each message says what its variant means")]
pub enum Error {
    #[error("standard input can be read only once; give -f - once")]
    StdinTwice,
    #[error("cannot read {0}: {1}")]
    Read(PathBuf, #[source] io::Error),
    #[error("{0}: {1}")]
    Manifest(PathBuf, #[source] ManifestError),
    #[error("there is no NodeRuntime in {places}; {advice}")]
    NoRuntime { places: String, advice: &'static str },
    #[error("the NodeRuntime {name} comes from both {first} and {second}; keep one, or rename one")]
    Duplicate { name: String, first: PathBuf, second: PathBuf },
}
