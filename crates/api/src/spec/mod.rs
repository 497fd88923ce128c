//! What a user writes: `NodeRuntime` and its parts, with the CEL rules of their schema.
//!
//! The doc comments of these types and their fields become the descriptions in the CRD and in
//! `docs/reference/api.md`, so they are short, and they spell field names as YAML does.

pub(crate) mod artifact;
mod cel;
pub(crate) mod class;
pub(crate) mod daemon;
pub(crate) mod device_plugin;
pub(crate) mod files;
pub(crate) mod host_files;
pub(crate) mod jobs;
pub(crate) mod messages;
pub(crate) mod modules;
pub(crate) mod probe;
pub(crate) mod programs;
pub(crate) mod removal;
pub(crate) mod requires;
pub(crate) mod rollout;
pub(crate) mod runtime;
pub(crate) mod scheduling;
pub(crate) mod selector;
pub(crate) mod services;
pub(crate) mod window;
