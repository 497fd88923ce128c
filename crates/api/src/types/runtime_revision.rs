//! One revision of one runtime.

use crate::types::text::{Name, Revision};

/// One revision of one runtime, such as the one that a node serves.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct RuntimeRevision {
    /// The runtime.
    pub name: Name,
    /// The runtime's revision.
    pub revision: Revision,
}
