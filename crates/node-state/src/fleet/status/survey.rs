//! Where each runtime stands on each node. A status names only a few of them.

use k8s_openapi::jiff::Timestamp;
use shimwright_api::{Name, Phase, Revision};

use crate::fleet::input::node::Node;
use crate::fleet::input::present_class::PresentClass;
use crate::fleet::input::runtime::Runtime;
use crate::fleet::state::runtime_on_node::RuntimeOnNode;
use crate::fleet::state::runtime_view::RuntimeView;
use crate::fleet::status::tally::describe_node;
use crate::fleet::status::versions::served_revision;

/// One runtime on one node that has it, or is to have it.
#[derive(Debug, Clone, PartialEq)]
pub struct SurveyedNode {
    /// The runtime.
    pub runtime: Name,
    /// The node.
    pub node: String,
    /// The phase under which the runtime's status counts the node.
    pub phase: Phase,
    /// The revision that the node serves. After a failed upgrade, that is the one before.
    pub revision: Option<Revision>,
    /// Why the node is in its phase, if the reason is the node's own and not the rollout's.
    pub message: Option<String>,
}

/// Lists every node of every runtime, by runtime and then in the order of `nodes`.
pub fn survey(
    runtimes: &[Runtime],
    nodes: &[Node<'_>],
    present: &[PresentClass<'_>],
    now: Timestamp,
) -> Vec<SurveyedNode> {
    let views = RuntimeView::all(runtimes, nodes, present, now);
    let mut surveyed = Vec::new();
    for runtime in &views {
        for node in nodes {
            let Some(state) = RuntimeOnNode::of(runtime, node, now) else { continue };
            surveyed.push(SurveyedNode {
                runtime: runtime.name.clone(),
                node: node.name.to_owned(),
                phase: state.phase,
                revision: served_revision(&state).cloned(),
                message: describe_node(&state).map(|why| why.to_string()),
            });
        }
    }
    surveyed
}
