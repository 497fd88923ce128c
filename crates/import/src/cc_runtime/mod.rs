//! The confidential-containers operator's `CcRuntime`.

mod config;
mod enclave;
mod spec;

pub(crate) use spec::convert;
