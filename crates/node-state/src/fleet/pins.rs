//! Pins each tag once for the whole fleet.
//!
//! A node resolves it, since only nodes may have the credentials. The answer is used once it is in
//! the NodeRuntime's status, where one write wins.

use shimwright_api::{Hold, Pin, State};

use super::model::is_pinned;
use super::{Node, Runtime};

/// What the runtime's status is to record.
pub(super) fn wanted(runtime: &Runtime, nodes: &[Node<'_>]) -> Vec<Pin> {
    let Ok((_, release)) = &runtime.spec else { return runtime.pins().to_vec() };
    if is_pinned(&release.payload) {
        return release.payload.pins();
    }
    // What nodes already have comes first, so that neither a rollback nor a lost status moves a tag.
    let mut known: Vec<_> = runtime.proven.iter().flat_map(|it| it.0.payload.pins()).collect();
    let mut reported = Vec::new();
    for node in nodes {
        let orders = node.installation.and_then(|it| it.spec.runtime(&runtime.name));
        let Some(orders) = orders.filter(|it| it.state == State::Present) else { continue };
        known.extend(orders.payload.pins());
        let report = node.status().and_then(|it| it.runtime(&runtime.name));
        let was_asked = orders.revision == release.revision && orders.hold == Some(Hold::Fetch);
        let answer = report.filter(|it| {
            was_asked && it.answers(orders) && it.fetched_turn.as_ref() == Some(&orders.turn)
        });
        reported.extend(answer.iter().flat_map(|it| it.images.clone()));
    }
    release.payload.clone().pinned(&known).pinned(&reported).pins()
}
