//! One node's decisions: what to do about its orders, when to try again, and what to report.
//!
//! A node changes what it serves only in a turn that the operator gave it. Outside of one it only
//! proves and repairs what it has recorded, and asks for another turn.
//!
//! [`Installer`] is the whole loop without its I/O: [`Event`]s go in, and [`Command`]s come out.

mod backoff;
mod downloads;
mod ledger;
mod machine;
mod orders;
mod protocol;
mod reporting;
#[cfg(test)]
mod tests;
mod upkeep;

pub use ledger::{InstallerState, Task};
pub use machine::Installer;
pub use orders::{Assignments, StoredStatus};
pub use protocol::{
    Command, Done, Download, DownloadId, Event, Failure, Findings, Job, LeftOut, Outcome, Restart,
    Served,
};
