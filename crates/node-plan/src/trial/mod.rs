//! The trial of new OCI runtimes before a switch, so that no running pod meets one that fails it.
//!
//! A [`SuccessionSearch`] finds each [`Succession`] that the switch would bring. A [`Trial`] says which
//! containers are run for those, and comes to a [`TrialVerdict`]. A [`Runner`] runs the containers.

mod own_failure;
mod rules;
mod runner;
mod search;
mod succession;
#[cfg(test)]
mod tests;

pub use self::own_failure::OwnFailure;
pub use self::rules::{Trial, TrialVerdict, is_needed};
pub use self::runner::{PodStart, Runner, Tried};
pub use self::search::{RuntimeLookup, SuccessionSearch};
pub use self::succession::{FoundOciRuntime, Predecessor, Succession};
