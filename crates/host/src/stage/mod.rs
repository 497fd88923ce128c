//! Staging: gets a runtime's files, and puts them beside the live ones. Nothing live changes.
//!
//! `ahead` downloads without the node's lock. `revision` builds a revision's directory under that
//! lock.

pub(crate) mod ahead;
pub(crate) mod cache;
pub(crate) mod download;
pub(crate) mod fill;
mod firmware;
pub(crate) mod incoming;
pub(crate) mod kata_config;
pub(crate) mod module_image;
pub(crate) mod offer;
pub(crate) mod registries;
pub(crate) mod required_files;
pub(crate) mod revision;
pub(crate) mod secret;
pub(crate) mod selinux;
