//! The phases of a runtime on a node, and the summary of the nodes in each.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::types::explanation::Explanation;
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
    /// After a failure or drift: what the node serves now, and whether it tries again.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub outlook: Option<Message>,
}

impl NodeCause {
    /// The message with its outlook.
    pub fn explanation(&self) -> Explanation {
        Explanation { message: self.message.to_string(), outlook: self.outlook.clone() }
    }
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
    pub fn add(&mut self, node: &str, why: Option<Explanation>) {
        self.count += 1;
        if self.nodes.len() < Self::MAX_NODES {
            self.nodes.extend(node.parse());
        }
        if self.message.is_none()
            && let Some(why) = why
        {
            self.message = Some(Message::clipped(format_args!("{node}: {why}")));
            let message = Message::clipped(why.message);
            let outlook = why.outlook;
            self.cause = node.parse().ok().map(|node| NodeCause { node, message, outlook });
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
        summary.add("node-10", Some("cannot pull: not found".into()));
        summary.add("node-2", Some("no space left".into()));
        assert_eq!(summary.message.unwrap().as_str(), "node-10: cannot pull: not found");
        let NodeCause { node, message, .. } = summary.cause.unwrap();
        assert_eq!((node.as_str(), message.as_str()), ("node-10", "cannot pull: not found"));
    }

    #[test]
    fn an_outlook_ends_the_message_and_is_kept_apart_in_the_cause() {
        let outlook = Some(Message::clipped("It tries again"));
        let why = Explanation { message: "no route".to_owned(), outlook };
        let mut summary = PhaseSummary::new(Phase::FailedToInstall);
        summary.add("a", Some(why.clone()));
        assert_eq!(summary.message.unwrap().as_str(), "a: no route. It tries again");
        assert_eq!(summary.cause.unwrap().explanation(), why);
    }
}
