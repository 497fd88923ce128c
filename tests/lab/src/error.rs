//! What can go wrong in the lab.

use std::io;
use std::path::PathBuf;
use std::process::ExitStatus;

/// The result of a step in the lab.
pub type Result<T = (), E = LabError> = std::result::Result<T, E>;

/// Why a step in the lab failed.
#[derive(Debug, thiserror::Error)]
#[allow(missing_docs, reason = "each message says what its variant means")]
pub enum LabError {
    #[error("the lab makes namespaces and mounts, which needs root; run this again as root")]
    NotRoot,
    #[error("cannot {action} {}: {cause}", path.display())]
    File {
        action: &'static str,
        path: PathBuf,
        #[source]
        cause: io::Error,
    },
    #[error("cannot start `{command}`: {cause}")]
    Start {
        command: String,
        #[source]
        cause: io::Error,
    },
    #[error("`{command}` failed ({status}):\n{stderr}")]
    Command { command: String, status: ExitStatus, stderr: String },
    #[error("the API server refused a request for {path}: {answer}")]
    Refused { path: String, answer: String },
    #[error("cannot read JSON: {0}")]
    Json(#[from] serde_json::Error),
    #[error("waited {seconds} s for {what}; last seen: {last}")]
    Timeout { what: String, seconds: u64, last: String },
    #[error("apt knows no Debian mirror; set SHIMWRIGHT_LAB_MIRROR to the URL of one")]
    NoMirror,
    #[error("{url} does not match its published checksum; try again")]
    Checksum { url: String },
    #[error("Debian {suite} now has {found}, and the lab expects {expected}; update its suites")]
    ContainerdMoved { suite: &'static str, expected: &'static str, found: String },
    #[error("Debian's {} no longer has {expected:?}; update the lab's edits of it", path.display())]
    SourceMoved { path: PathBuf, expected: &'static str },
    #[error("the lab {0:?} is already running; wait for it, or run `cargo xtask lab down`")]
    AlreadyUp(String),
    #[error("no lab is running; start one with `cargo xtask lab up`")]
    NotUp,
    #[error("the lab has no node {0:?}")]
    NoNode(String),
    #[error("`{script}` failed on the virtual machine:\n{printed}")]
    OnMachine { script: String, printed: String },
    #[error("the virtual machine is down; its console says:\n{0}")]
    MachineDown(String),
    #[error("the lab has no address left for another node; remove one")]
    Full,
    #[error(transparent)]
    Image(#[from] shimwright_image::WriteError),
    #[error("cannot assemble the WebAssembly module: {0}")]
    Wasm(#[from] wat::Error),
}

/// Names the file that an I/O error is about.
pub(crate) trait At<T> {
    fn at(self, action: &'static str, path: impl Into<PathBuf>) -> Result<T>;
}

impl<T, E: Into<io::Error>> At<T> for Result<T, E> {
    fn at(self, action: &'static str, path: impl Into<PathBuf>) -> Result<T> {
        self.map_err(|cause| LabError::File { action, path: path.into(), cause: cause.into() })
    }
}
