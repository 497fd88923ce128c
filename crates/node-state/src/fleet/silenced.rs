//! Keeps a node that went silent in its turn in the runtime's status.
//!
//! A cloud replaces a dead node by itself. If the failure went with the Node, a deadly revision
//! would go on to the next node, one for each replacement.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use shimwright_api::{Silenced, SilencedNode};

use super::standing::Standing;
use super::subject::Subject;
use super::{Node, Runtime};

/// The nodes that this try of this revision has silenced, and whose Nodes are gone.
pub(super) fn lost(runtime: &Runtime, nodes: &[Node<'_>]) -> Vec<SilencedNode> {
    let (Some(silenced), Ok((_, release))) = (&runtime.silenced, &runtime.spec) else {
        return Vec::new();
    };
    let is_current = silenced.revision == release.revision && silenced.retry == runtime.retry;
    if !is_current || runtime.deleted.is_some() {
        return Vec::new();
    }
    let is_gone = |silent: &&SilencedNode| {
        !nodes
            .iter()
            .any(|node| node.name == silent.name.as_str() && node.created == silent.created.0)
    };
    silenced.nodes.iter().filter(is_gone).cloned().collect()
}

/// What the status is to record: the lost nodes, and those that are silent now.
pub(super) fn to_record(
    subject: &Subject<'_>,
    standings: &[(&Node<'_>, &Standing<'_>)],
) -> Option<Silenced> {
    let revision = &subject.release?.revision;
    let is_proven = subject.proven.is_some_and(|(proven, _)| proven.revision == *revision);
    let silent = standings.iter().filter(|(node, standing)| {
        // Pools lose nodes every day, and this one only got what the others already run.
        let was_joining = is_proven && subject.predates(node);
        standing.is_silent
            && standing.is_under_way
            && standing.is_wanted
            && !standing.is_outdated
            && !was_joining
    });
    let silent = silent.filter_map(|(node, _)| {
        Some(SilencedNode::new(node.name.parse().ok()?, Time(node.created)))
    });
    let nodes = subject.lost_nodes.iter().cloned().chain(silent).collect();
    Silenced::new(revision.clone(), subject.retry.cloned(), nodes)
}
