//! How a node's lost record comes back: from its copy, or else from what is on the node.

pub mod lost_record;
pub mod lost_settings;
pub mod record_copy;
