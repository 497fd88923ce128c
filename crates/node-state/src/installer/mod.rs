//! One node's decisions: what to do about its assignments, when to try again, and what to report.
//!
//! A node changes what it serves only in a turn that the operator gave it. Outside a turn it only
//! proves and repairs what is in its record, and asks for another turn.
//!
//! [`Installer`] is the whole loop without its I/O: [`Event`]s go in, and [`Command`]s come out. A
//! [`Job`] here is one piece of the installer's work, and not a Kubernetes Job.

mod assignments;
mod backoff;
mod downloads;
mod due;
mod entry;
mod machine;
mod outlook;
mod protocol;
mod repairs;
mod reporting;
mod state;
mod step;
#[cfg(test)]
mod tests;
mod upkeep;

pub use assignments::{Assignments, StoredStatus};
pub use machine::Installer;
pub use protocol::{
    Command, Done, Download, DownloadId, Event, Failure, Findings, Job, LeftOut, Outcome, Restart,
    Served,
};
pub use state::{BegunTurn, InstallerState, Task};
