//! A wait for pods, on its way from the check that finds it to the caller.

use shimwright_node_plan::blocker::Blocker;

/// The result of a stage that running pods can hold up.
#[must_use]
pub(super) enum MaybeBlocked<T> {
    Done(T),
    /// The stage is in order, and must wait for these pods.
    Blocked(Blocker),
}
