//! The cause of a failure that the host has observed.

/// The cause of a step that can fail in several ways. A verdict passes it on unread, so that the
/// host's error keeps its source.
pub type Cause = Box<dyn std::error::Error + Send + Sync>;
