//! What is said of a failure: which printed lines may leave the node, and what became of the change.
//!
//! These texts go into the node's NodeInstallation, which every other node's installer can read.

mod daemon;
mod effect;
mod operations;
mod text;

pub use self::daemon::{JournalLines, bears_on_daemon, complaint_in, daemon_lines, service_lines};
pub use self::effect::Effect;
pub use self::operations::describe_operation;
pub use self::text::{clean, shortened};
