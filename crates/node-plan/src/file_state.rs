//! A file's text, permissions and owner, which an undo puts back. The record and the journal store
//! these types.

use serde::{Deserialize, Serialize};

/// A text file, with its permissions and its owner.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct FileState {
    /// Its content.
    pub text: String,
    /// Its permissions.
    pub mode: u32,
    /// Its owner. `None` for a file that is yet to be made, and that gets the owner of any new file
    /// in its folder.
    pub owner: Option<Owner>,
}

/// Whose a file is.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Owner {
    /// The user's ID.
    pub user: u32,
    /// The group's ID.
    pub group: u32,
    /// The SELinux label, if the file has one.
    pub label: Option<String>,
}

impl FileState {
    /// Whether two files have the same text and mode, which is all that a spec says of one.
    pub fn is_like(&self, other: &Self) -> bool {
        self.text == other.text && self.mode == other.mode
    }
}
