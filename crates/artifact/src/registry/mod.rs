//! The OCI distribution protocol. Only `push` writes, and nothing else here uses it.

mod cosign;
mod endpoint;
mod failures;
mod manifest;
pub(crate) mod ping;
pub(crate) mod push;
pub(crate) mod repository;
pub(crate) mod source;
