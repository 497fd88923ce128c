//! The NodeRuntimes in a user's files: reading them, finding their digests, and writing them back.

pub(crate) mod artifacts;
pub(crate) mod digests;
pub(crate) mod edited;
mod files;

pub(crate) use files::{
    as_json, documents, parse, print, read, report, save, warn_of_missing_digests,
};
