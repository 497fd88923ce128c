//! Groups the nodes that would change into kinds, and picks the nodes to ask.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::{Node, NodeSystemInfo};
use shimwright_api::{Name, NodeRuntimeStatus, Payload, Proven};

use crate::output::versioned;

/// The most kinds of one runtime that get a node picked for them.
const MAX_KINDS: usize = 8;

/// The parts of a Node that bear on its kind.
#[derive(Default)]
pub(super) struct NodeFacts {
    is_ready: bool,
    system: NodeSystemInfo,
}

impl NodeFacts {
    pub(super) fn of(node: Node) -> Self {
        let status = node.status.unwrap_or_default();
        let mut conditions = status.conditions.iter().flatten();
        let is_ready =
            conditions.any(|condition| condition.type_ == "Ready" && condition.status == "True");
        Self { is_ready, system: status.node_info.unwrap_or_default() }
    }
}

/// A node that would change.
pub(super) struct Member<'a> {
    pub(super) name: &'a str,
    pub(super) facts: &'a NodeFacts,
    /// What the node would be assigned. `None` for a removal.
    pub(super) payload: Option<&'a Payload>,
    /// What the node serves now, of every runtime.
    pub(super) installed: &'a BTreeMap<Name, Proven>,
    /// Each runtime's status, which knows the versions of its revisions.
    pub(super) statuses: &'a BTreeMap<String, NodeRuntimeStatus>,
    /// How many different RuntimeClasses the node's pods have.
    pub(super) classes_in_use: usize,
}

/// Nodes that should get the same diff, unless someone has edited one by hand.
pub(super) struct Kind<'a> {
    pub(super) description: String,
    pub(super) members: Vec<&'a Member<'a>>,
    /// The nodes to ask, or why none is asked. The list is never empty.
    pub(super) picks: Vec<Result<&'a Member<'a>, NotAsked>>,
}

/// Why a kind, or a node that the user has named, gets no dry run.
#[derive(Debug, thiserror::Error)]
pub(super) enum NotAsked {
    #[error("no node of this kind is Ready")]
    NoneIsReady,
    #[error("{0} is not Ready; name another node with --node")]
    NotReady(String),
    #[error("only the {MAX_KINDS} largest kinds are asked; ask this one with --node {0}")]
    TooManyKinds(String),
}

/// The kinds of one runtime's nodes, the largest first. The `named` nodes are always asked.
pub(super) fn kinds<'a>(members: &'a [Member<'a>], named: &[String]) -> Vec<Kind<'a>> {
    // The members' payloads differ only in which of the same handlers are selected.
    let payload = members.iter().find_map(|member| member.payload);
    let by_kernel = payload.is_some_and(may_depend_on_kernel);
    let mut groups = BTreeMap::<_, Vec<_>>::new();
    for member in members {
        // A node that fails a class's `requires` serves fewer handlers of the same revision.
        let served = Vec::from_iter(member.installed.values().map(|proven| &proven.handlers));
        let mut traits = member.traits();
        if by_kernel {
            traits.push(format!("kernel {}", member.facts.system.kernel_version));
        }
        groups.entry((traits.join(", "), served)).or_default().push(member);
    }
    let mut groups = Vec::from_iter(groups);
    groups.sort_by_key(|(_, members)| Reverse(members.len()));
    let ranked = groups.into_iter().enumerate();
    ranked
        .map(|(rank, ((description, _), members))| Kind {
            description,
            picks: pick(&members, rank, named),
            members,
        })
        .collect()
}

/// Whether the payload has modules, requires a kernel, or names it in a variable. Each of those has
/// the word in its JSON, and a false match only makes more kinds.
fn may_depend_on_kernel(payload: &Payload) -> bool {
    serde_json::json!(payload).to_string().contains("kernel")
}

impl Member<'_> {
    fn traits(&self) -> Vec<String> {
        let system = &self.facts.system;
        let mut traits = vec![
            system.container_runtime_version.clone(),
            system.os_image.clone(),
            // The kubelet's version names the distribution, as v1.33.1+k3s1 does.
            system.kubelet_version.clone(),
            system.architecture.clone(),
        ];
        traits.retain(|text| !text.is_empty());
        for (runtime, proven) in self.installed {
            let status = self.statuses.get(runtime.as_str());
            let version = status.and_then(|status| status.version_of(&proven.revision));
            traits.push(format!("has {runtime} at {}", versioned(&proven.revision, version)));
        }
        match self.payload {
            Some(payload) => {
                let left_out = payload.unselected.iter();
                traits.extend(left_out.map(|handler| format!("without {}", handler.name)));
            }
            None => traits.push("loses the runtime".to_owned()),
        }
        traits
    }
}

/// The nodes to ask for the kind that is `rank` places from the largest.
fn pick<'a>(
    members: &[&'a Member<'a>],
    rank: usize,
    named: &[String],
) -> Vec<Result<&'a Member<'a>, NotAsked>> {
    let mut picks = Vec::new();
    for member in members.iter().copied() {
        if !named.iter().any(|name| name == member.name) {
            continue;
        }
        if member.facts.is_ready {
            picks.push(Ok(member));
        } else {
            picks.push(Err(NotAsked::NotReady(member.name.to_owned())));
        }
    }
    if picks.is_empty() {
        // The node that runs the most classes shows the most about what a restart would lose.
        let ready = members.iter().copied().filter(|member| member.facts.is_ready);
        picks.push(
            match ready.min_by_key(|member| (Reverse(member.classes_in_use), member.name)) {
                Some(best) if rank < MAX_KINDS => Ok(best),
                Some(best) => Err(NotAsked::TooManyKinds(best.name.to_owned())),
                None => Err(NotAsked::NoneIsReady),
            },
        );
    }
    picks
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    static NOTHING: BTreeMap<Name, Proven> = BTreeMap::new();
    static NO_STATUSES: BTreeMap<String, NodeRuntimeStatus> = BTreeMap::new();

    fn facts(daemon: &str, kernel: &str) -> NodeFacts {
        let system = NodeSystemInfo {
            container_runtime_version: daemon.to_owned(),
            kernel_version: kernel.to_owned(),
            ..NodeSystemInfo::default()
        };
        NodeFacts { is_ready: true, system }
    }

    fn payload(fields: Value) -> Payload {
        serde_json::from_value(fields).unwrap()
    }

    fn member<'a>(name: &'a str, facts: &'a NodeFacts, payload: &'a Payload) -> Member<'a> {
        Member {
            name,
            facts,
            payload: Some(payload),
            installed: &NOTHING,
            statuses: &NO_STATUSES,
            classes_in_use: 0,
        }
    }

    /// A line for each pick: the kind, and the node or the reason for none.
    fn picks(members: &[Member<'_>], named: &[&str]) -> Vec<String> {
        let named = Vec::from_iter(named.iter().map(ToString::to_string));
        let mut lines = Vec::new();
        for kind in kinds(members, &named) {
            for pick in kind.picks {
                let node = pick.map_or_else(|why| why.to_string(), |member| member.name.to_owned());
                lines.push(format!("{}: {node}", kind.description));
            }
        }
        lines
    }

    #[test]
    fn each_kind_is_asked_on_its_ready_node_with_the_most_classes_unless_nodes_are_named() {
        let (old, new, plain) = (facts("1.7", "6.1"), facts("2.1", "6.1"), payload(json!({})));
        let down = NodeFacts { is_ready: false, ..facts("2.1", "6.1") };
        let members = [
            member("a", &old, &plain),
            member("b", &new, &plain),
            Member { classes_in_use: 1, ..member("c", &new, &plain) },
            Member { classes_in_use: 2, ..member("d", &down, &plain) },
        ];
        assert_eq!(picks(&members, &[]), ["2.1: c", "1.7: a"]);
        assert_eq!(
            picks(&members, &["b", "d"]),
            ["2.1: b", "2.1: d is not Ready; name another node with --node", "1.7: a"]
        );
        assert_eq!(picks(&members[3..], &[]), ["2.1: no node of this kind is Ready"]);
    }

    #[test]
    fn what_a_node_has_and_is_to_have_makes_another_kind() {
        let node = facts("2.1", "6.1");
        let whole = payload(json!({"handlers": [{"name": "vm", "binary": {"existing": {}}}]}));
        let narrowed = whole.clone().selecting(|_| false);
        let installed = BTreeMap::from([("other".parse().unwrap(), Proven::of(&whole))]);
        let members = [
            member("a", &node, &whole),
            member("b", &node, &narrowed),
            Member { payload: None, ..member("c", &node, &whole) },
            Member { installed: &installed, ..member("d", &node, &whole) },
        ];
        assert_eq!(kinds(&members, &[]).len(), 4);

        let revision = whole.revision();
        let status = serde_json::from_value(json!({"revision": revision, "version": "7"})).unwrap();
        let statuses = BTreeMap::from([("other".to_owned(), status)]);
        let known = Member { statuses: &statuses, ..members[3] };
        assert_eq!(picks(&[known], &[]), [format!("2.1, has other at 7 ({revision}): d")]);
    }

    #[test]
    fn the_kernel_makes_another_kind_only_for_a_payload_that_depends_on_it() {
        let (old, new) = (facts("2.1", "6.1"), facts("2.1", "6.12"));
        let count = |fields: Value| {
            let payload = payload(fields);
            picks(&[member("a", &old, &payload), member("b", &new, &payload)], &[]).len()
        };
        assert_eq!(count(json!({})), 1);
        assert_eq!(
            count(
                json!({"kernelModules": [{"regexp": ".", "image": "example.com/m:1", "load": [{"name": "m"}]}]})
            ),
            2
        );
    }

    #[test]
    fn a_kind_beyond_the_limit_is_asked_only_by_name() {
        let plain = payload(json!({}));
        let names = Vec::from_iter((0..=MAX_KINDS).map(|number| number.to_string()));
        let nodes = Vec::from_iter(names.iter().map(|name| facts(name, "6.1")));
        let members =
            Vec::from_iter(names.iter().zip(&nodes).map(|(name, node)| member(name, node, &plain)));
        assert!(picks(&members, &[])[MAX_KINDS].ends_with("ask this one with --node 8"));
        assert_eq!(picks(&members, &["8"])[MAX_KINDS], "8: 8");
    }
}
