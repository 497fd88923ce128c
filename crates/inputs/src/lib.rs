//! The files and folders that `-f` names: finding them, reading them, and parsing their
//! NodeRuntimes. The command and the installer share this, so that `-f` means the same in both.

mod error;
mod parse;
mod paths;
mod read;

pub use error::Error;
pub use parse::{Origins, parse_all};
pub use paths::{Files, is_stdin};
pub use read::{Input, read_any, read_each, read_named_and_runtimes, read_runtimes};
