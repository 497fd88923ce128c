//! Pins each image tag to one digest for the whole fleet.
//!
//! A node resolves the tag, since only nodes may have the registry's credentials. The digest is
//! used once it is in the NodeRuntime's status, where only one write can win.

use shimwright_api::{Hold, Pin, State};

use crate::fleet::input::node::Node;
use crate::fleet::input::runtime::{Runtime, is_pinned};

/// The digests that the runtime's status is to record.
pub(crate) fn pins_to_record(runtime: &Runtime, nodes: &[Node<'_>]) -> Vec<Pin> {
    let Some(target) = runtime.target() else { return runtime.pins().to_vec() };
    if is_pinned(&target.payload) {
        return target.payload.pins();
    }
    // Digests that nodes already have come first, so that neither a rollback nor a lost status
    // moves a tag.
    let mut known =
        runtime.proven.as_ref().map(|proven| proven.hashed.payload.pins()).unwrap_or_default();
    let mut reported = Vec::new();
    for node in nodes {
        let assignment = node.assignment(&runtime.name);
        let Some(assignment) = assignment.filter(|assignment| assignment.state == State::Present)
        else {
            continue;
        };
        known.extend(assignment.payload.pins());
        let report = node.report(&runtime.name);
        let was_asked =
            assignment.revision == target.revision && assignment.hold == Some(Hold::Fetch);
        if was_asked
            && let Some(report) = report
            && report.answers(assignment)
            && report.fetched_turn.as_ref() == Some(&assignment.turn)
        {
            reported.extend(report.images.iter().cloned());
        }
    }
    target.payload.clone().pinned(&known).pinned(&reported).pins()
}
