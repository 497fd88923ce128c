//! What is stored of a host file.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};
use shimwright_api::Name;

use crate::file_state::FileState;

/// A path on the node that holds a host file.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct HeldFile {
    /// The runtimes that want the file. It stays until the last of them goes.
    pub runtimes: BTreeSet<Name>,
    /// What they want there.
    pub ours: FileState,
    /// What the node had there, if anything.
    pub own: Option<FileState>,
}
