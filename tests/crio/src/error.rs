//! The stand-in only prints its errors, so they need no type of their own.

pub(crate) type Result<T> = std::result::Result<T, Box<dyn std::error::Error>>;
