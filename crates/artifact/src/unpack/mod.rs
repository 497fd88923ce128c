//! Unpacks a verified artifact into a directory that nothing in the artifact can escape from.

mod deb;
pub(crate) mod destination;
mod extract;
pub(crate) mod format;
mod headers;
pub(crate) mod kata;
mod layers;
mod path_key;
mod read_ahead;
pub(crate) mod selection;
pub(crate) mod tree;
mod write_behind;
