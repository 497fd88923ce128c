//! Downloaded bytes on disk: how they are hashed, where they are kept, and whether they fit.

pub(crate) mod space;
pub(crate) mod spool;
pub(crate) mod store;
pub(crate) mod verified;
pub(crate) mod write_back;
