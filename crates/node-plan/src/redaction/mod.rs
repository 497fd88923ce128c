//! Hides secrets in the texts that leave the node: the logs of a failure, and a dry run's diffs.

mod diff;
mod secrets;

pub use self::diff::redacted_diff;
pub(crate) use self::secrets::{HIDDEN, TextKind, redacted_lines};
