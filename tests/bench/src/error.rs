//! The benchmarks only print their errors, so those need no type of their own.

pub(crate) type Result<T = ()> = std::result::Result<T, Box<dyn std::error::Error>>;
