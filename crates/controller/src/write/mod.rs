//! The operator's writes: what they are, how they are sent, and which ones were refused.

pub(crate) mod evictable;
pub(crate) mod evictor;
pub(crate) mod refusals;
pub(crate) mod request;
pub(crate) mod writer;
