//! The phases of a runtime on a node, and the summary of the nodes in each.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::types::serialization::display_as_serialized;
use crate::types::text::{Message, Text};

/// The nodes in one phase.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct PhaseSummary {
    /// The phase.
    pub phase: Phase,
    /// How many nodes are in the phase.
    pub count: i32,
    /// The names of the first 20 nodes.
    #[schemars(length(max = PhaseSummary::MAX_NODES))]
    pub nodes: Vec<Text>,
    /// The first node that gives a reason for being in this phase, and that reason.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub message: Option<Message>,
    /// The node and the reason of `message` as separate fields, if `message` is about one node.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cause: Option<NodeCause>,
}

/// Why one node is in its phase.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct NodeCause {
    /// The node's name.
    pub node: Text,
    /// Why the node is in the phase.
    pub message: Message,
}

impl PhaseSummary {
    /// The most nodes that are named.
    pub const MAX_NODES: usize = 20;

    /// A phase with no nodes yet.
    pub fn new(phase: Phase) -> Self {
        Self { phase, count: 0, nodes: Vec::new(), message: None, cause: None }
    }

    /// Counts a node, and names it if there is room. The first `why` becomes the message and the
    /// cause.
    pub fn add(&mut self, node: &str, why: Option<&str>) {
        self.count += 1;
        if self.nodes.len() < Self::MAX_NODES {
            self.nodes.extend(node.parse());
        }
        if let (None, Some(why)) = (&self.message, why) {
            self.message = Some(Message::clipped(format_args!("{node}: {why}")));
            let message = Message::clipped(why);
            self.cause = node.parse().ok().map(|node| NodeCause { node, message });
        }
    }
}

/// Where one runtime stands on one node.
#[derive(
    Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema,
)]
#[non_exhaustive]
pub enum Phase {
    /// The node is waiting for its turn, its installer, or pods of a dropped class.
    WaitingToInstall,
    /// The installer is at work.
    Installing,
    /// The revision is on the node, and proven.
    Installed,
    /// The revision could not be installed or proven.
    FailedToInstall,
    /// The node is waiting for its turn, or for the runtime's pods to end.
    WaitingToUninstall,
    /// The installer is uninstalling the runtime.
    Uninstalling,
    /// The runtime could not be uninstalled. The installer keeps trying.
    FailedToUninstall,
    /// The node cannot have the runtime, and was not touched.
    Ineligible,
}

display_as_serialized!(Phase);

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_summary_keeps_the_reason_of_the_first_node_that_gives_one() {
        let mut summary = PhaseSummary::new(Phase::FailedToInstall);
        summary.add("node-1", None);
        summary.add("node-10", Some("cannot pull: not found"));
        summary.add("node-2", Some("no space left"));
        assert_eq!(summary.message.unwrap().as_str(), "node-10: cannot pull: not found");
        let NodeCause { node, message } = summary.cause.unwrap();
        assert_eq!((node.as_str(), message.as_str()), ("node-10", "cannot pull: not found"));
    }
}
