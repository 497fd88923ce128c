//! A program that is to run on the node.

use std::collections::BTreeMap;

use camino::Utf8PathBuf;

/// A program of the node's, with all that it is given.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Program {
    /// Absolute, or a name on the usual `PATH`.
    pub path: Utf8PathBuf,
    /// Its arguments, without its own name.
    pub arguments: Vec<String>,
    /// Its variables, beside `PATH`.
    pub environment: BTreeMap<String, String>,
}

impl Program {
    /// A program with no variables of its own.
    pub fn new(path: Utf8PathBuf, arguments: Vec<String>) -> Self {
        Self { path, arguments, environment: BTreeMap::new() }
    }
}

/// `text` as one word that the shell takes literally.
pub(crate) fn shell_word(text: &str) -> String {
    format!("'{}'", text.replace('\'', r"'\''"))
}
