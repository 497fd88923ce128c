//! The writes that the API server has refused, so that statuses can name them and the planner can
//! work around them.

use std::collections::BTreeMap;
use std::time::Duration;

use k8s_openapi::jiff::Timestamp;
use kube::ResourceExt;
use shimwright_api::{Assignment, Name};
use shimwright_node_state::fleet::Refusal;

use crate::watch::cluster::Cluster;
use crate::write::request::Write;

const FIRST_RETRY: Duration = Duration::from_secs(5);
const LONGEST_RETRY: Duration = Duration::from_secs(120);
/// How long a refused patch is remembered. That is longer than the leader's longest back-off,
/// within which a patch that is still needed is sent again.
const PATCH_MEMORY: Duration = Duration::from_secs(60);
/// How long a refused assignment is remembered after its retry was due. One that was not tried by
/// then is no longer needed.
const ASSIGNMENT_MEMORY: Duration = Duration::from_secs(600);

#[derive(Debug, Default)]
pub(crate) struct Refusals {
    by_node: BTreeMap<String, Vec<Refusal>>,
    /// By node, the refusal to lift a startup taint.
    lifts: BTreeMap<String, Refusal>,
    /// By node and runtime, how long the last wait for a retry was.
    waits: BTreeMap<(String, Name), Duration>,
    /// The refusals of all other writes, by each write's description.
    by_write: BTreeMap<String, RefusedWrite>,
    /// What `by_write` held in the pass before.
    earlier: BTreeMap<String, RefusedWrite>,
}

#[derive(Debug)]
pub(crate) struct RefusedWrite {
    /// What the API server said last.
    pub(crate) message: String,
    /// When the write was first refused. Each pass since then has had it refused again.
    pub(crate) since: Timestamp,
}

impl Refusals {
    pub(crate) fn of_node(&self, node: &str) -> &[Refusal] {
        self.by_node.get(node).map_or(&[], Vec::as_slice)
    }

    pub(crate) fn of_lift(&self, node: &str) -> Option<&Refusal> {
        self.lifts.get(node)
    }

    /// What the API server said to this write, if it refused it in the last pass.
    pub(crate) fn of_write(&self, write: &Write) -> Option<&RefusedWrite> {
        if self.by_write.is_empty() {
            return None;
        }
        self.by_write.get(&write.describe())
    }

    /// Starts a new pass's refusals. Call this after each plan, before its writes are sent.
    pub(crate) fn start_writing(&mut self) {
        self.earlier = std::mem::take(&mut self.by_write);
    }

    /// Notes a refusal, and says whether it is news to the planner. `cluster` is as it was when the
    /// write was planned.
    pub(crate) fn note_refused(
        &mut self,
        cluster: &Cluster,
        write: &Write,
        message: &str,
        now: Timestamp,
    ) -> bool {
        if let Some(node) = lifted_node(write) {
            let retry_at = now.checked_add(LONGEST_RETRY).unwrap_or(now);
            let refusal = Refusal { runtime: None, message: message.to_owned(), retry_at };
            self.lifts.insert(node.clone(), refusal);
            return true;
        }
        let Some(NodeParts { node, parts }) = parts_of(cluster, write) else {
            let description = write.describe();
            let since = self.earlier.get(&description).map_or(now, |earlier| earlier.since);
            self.by_write.insert(description, RefusedWrite { message: message.to_owned(), since });
            return false;
        };
        let refusals = self.by_node.entry(node.clone()).or_default();
        let known = refusals.len();
        for runtime in parts {
            let wait = match &runtime {
                Some(runtime) => *(self.waits.entry((node.clone(), runtime.clone())))
                    .and_modify(|wait| *wait = (*wait * 2).min(LONGEST_RETRY))
                    .or_insert(FIRST_RETRY),
                None => PATCH_MEMORY,
            };
            refusals.retain(|refusal| refusal.runtime != runtime);
            let retry_at = now.checked_add(wait).unwrap_or(now);
            refusals.push(Refusal { runtime, message: message.to_owned(), retry_at });
        }
        refusals.len() != known
    }

    /// Forgets the refusals that a successful write ends. `cluster` is as it was when the write was
    /// planned.
    pub(crate) fn note_written(&mut self, cluster: &Cluster, write: &Write) {
        if let Some(node) = lifted_node(write) {
            self.lifts.remove(node);
        } else if !self.by_node.is_empty()
            && let Some(NodeParts { node, parts }) = parts_of(cluster, write)
            && let Some(refusals) = self.by_node.get_mut(&node)
        {
            refusals.retain(|refusal| !parts.contains(&refusal.runtime));
        }
    }

    /// Whether the writes that are refused in `by_write` differ from those of the pass before.
    pub(crate) fn have_changed(&self) -> bool {
        !self.by_write.keys().eq(self.earlier.keys())
    }

    /// Forgets a runtime's refusals. After an edit it has other assignments, which are tried at
    /// once.
    pub(crate) fn forget(&mut self, runtime: &str) {
        for refusals in self.by_node.values_mut() {
            refusals.retain(|refusal| refusal.runtime.as_ref().is_none_or(|name| *name != runtime));
        }
    }

    /// Drops the refusals of writes that are no longer being tried.
    pub(crate) fn expire(&mut self, now: Timestamp) {
        self.lifts
            .retain(|_, lift| lift.retry_at.checked_add(PATCH_MEMORY).is_ok_and(|end| now < end));
        self.by_node.retain(|_, refusals| {
            refusals.retain(|refusal| {
                let memory =
                    if refusal.runtime.is_some() { ASSIGNMENT_MEMORY } else { Duration::ZERO };
                refusal.retry_at.checked_add(memory).is_ok_and(|end| now < end)
            });
            !refusals.is_empty()
        });
        self.waits.retain(|(node, runtime), _| {
            let mut refusals = self.by_node.get(node).into_iter().flatten();
            refusals.any(|refusal| refusal.runtime.as_ref() == Some(runtime))
        });
    }
}

fn lifted_node(write: &Write) -> Option<&String> {
    match write {
        Write::Node { node, patch, .. } if patch.is_lift => Some(node),
        _ => None,
    }
}

/// What a write changes of one node.
struct NodeParts {
    node: String,
    /// Each runtime whose assignment changes, or `None` for the Node.
    parts: Vec<Option<Name>>,
}

/// The parts of a node that a write changes. Gives `None` unless it writes a Node or its
/// assignments.
fn parts_of(cluster: &Cluster, write: &Write) -> Option<NodeParts> {
    match write {
        Write::Node { node, .. } => Some(NodeParts { node: node.clone(), parts: vec![None] }),
        Write::Installation(new) => {
            let node = new.name_any();
            let old: &[Assignment] =
                cluster.installations.get(&node).map_or(&[], |old| &old.object.spec.runtimes);
            let changed = new.spec.runtimes.iter().filter(|assignment| !old.contains(assignment));
            let dropped =
                old.iter().filter(|assignment| new.spec.runtime(&assignment.name).is_none());
            let parts = changed.chain(dropped).map(|assignment| Some(assignment.name.clone()));
            Some(NodeParts { node, parts: parts.collect() })
        }
        _ => None,
    }
}
