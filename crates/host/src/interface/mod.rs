//! What a caller gives and gets: settings, results and errors. It does no I/O on the node.

pub(crate) mod cause;
pub(crate) mod error;
pub(crate) mod probe_pods;
pub(crate) mod progress;
pub(crate) mod report;
pub(crate) mod secrets;
pub(crate) mod settings;
