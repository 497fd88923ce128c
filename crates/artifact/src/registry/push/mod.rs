//! Copies images, their signatures and the files of URLs into a registry.

pub(crate) mod copier;
pub(crate) mod error;
mod original;
pub(crate) mod prefix;
pub(crate) mod progress;
mod raw_manifest;
mod target;
