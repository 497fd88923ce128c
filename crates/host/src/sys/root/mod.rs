//! The node's file system, wherever it is mounted.
//!
//! A `Utf8Path` is a path as the node sees it, and a `Path` is one that this process can open.

mod io_errors;
mod lookup;
mod reading;
#[cfg(test)]
mod tests;
mod writing;

pub(crate) use self::io_errors::failed;
pub(crate) use self::lookup::{Relinked, Root, SEARCH_PATH};
pub(crate) use self::writing::draft;
