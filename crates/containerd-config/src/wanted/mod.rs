//! What a caller asks an edit to put in a config.

pub(crate) mod handler;
pub(crate) mod request;
pub(crate) mod value;
