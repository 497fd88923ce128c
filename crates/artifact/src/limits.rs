//! Limits that keep a hostile artifact from filling a node.

/// The largest size of one artifact, and of all the files in a tree together.
pub const MAX_BYTES: u64 = 32 << 30;
/// The most files, folders and links that a tree may hold.
pub const MAX_ENTRIES: u64 = 500_000;
