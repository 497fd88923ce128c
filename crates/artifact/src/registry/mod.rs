//! The half of the OCI distribution protocol that pulls.

mod cosign;
mod endpoint;
mod failures;
mod manifest;
pub(crate) mod repository;
pub(crate) mod source;
