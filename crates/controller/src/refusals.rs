//! The writes that the API server has refused, for the statuses to name and the planner to go round.

use std::collections::BTreeMap;
use std::time::Duration;

use k8s_openapi::jiff::Timestamp;
use kube::ResourceExt;
use shimwright_api::{Assignment, Name};
use shimwright_node_state::fleet::Refusal;

use crate::cluster::Cluster;
use crate::write::Write;

const FIRST_RETRY: Duration = Duration::from_secs(5);
const LONGEST_RETRY: Duration = Duration::from_secs(120);
/// Longer than the leader's longest wait, in which a patch that is still needed is sent again.
const PATCH_MEMORY: Duration = Duration::from_secs(60);
/// Orders that were not tried again for this long after they could be are no longer needed.
const ORDERS_MEMORY: Duration = Duration::from_secs(600);

#[derive(Debug, Default)]
pub(crate) struct Refusals {
    by_node: BTreeMap<String, Vec<Refusal>>,
    /// By node, those to lift a startup taint.
    lifts: BTreeMap<String, Refusal>,
    /// By node and runtime, how long the last wait for a retry was.
    waits: BTreeMap<(String, Name), Duration>,
    /// Of the writes that are for no node, by their descriptions.
    by_write: BTreeMap<String, RefusedWrite>,
    /// The same, of the pass before.
    earlier: BTreeMap<String, RefusedWrite>,
}

#[derive(Debug)]
pub(crate) struct RefusedWrite {
    /// What the API server said last.
    pub(crate) message: String,
    /// Each pass since then has had it refused.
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

    /// Call this after each plan, before its writes are sent.
    pub(crate) fn start_writing(&mut self) {
        self.earlier = std::mem::take(&mut self.by_write);
    }

    /// Says whether that is news for a node. `cluster` is as it was when the write was planned.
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
        let Some((node, parts)) = parts_of(cluster, write) else {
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

    /// `cluster` is as it was when the write was planned.
    pub(crate) fn note_written(&mut self, cluster: &Cluster, write: &Write) {
        if let Some(node) = lifted_node(write) {
            self.lifts.remove(node);
        } else if !self.by_node.is_empty()
            && let Some((node, parts)) = parts_of(cluster, write)
            && let Some(refusals) = self.by_node.get_mut(&node)
        {
            refusals.retain(|refusal| !parts.contains(&refusal.runtime));
        }
    }

    /// Whether a write that is for no node is refused now and was not in the pass before, or the reverse.
    pub(crate) fn have_changed(&self) -> bool {
        !self.by_write.keys().eq(self.earlier.keys())
    }

    /// An edited runtime has other orders, which are tried at once.
    pub(crate) fn forget(&mut self, runtime: &str) {
        for refusals in self.by_node.values_mut() {
            refusals.retain(|refusal| refusal.runtime.as_ref().is_none_or(|name| *name != runtime));
        }
    }

    /// Drops those whose writes are no longer being tried.
    pub(crate) fn expire(&mut self, now: Timestamp) {
        self.lifts
            .retain(|_, lift| lift.retry_at.checked_add(PATCH_MEMORY).is_ok_and(|end| now < end));
        self.by_node.retain(|_, refusals| {
            refusals.retain(|refusal| {
                let memory = if refusal.runtime.is_some() { ORDERS_MEMORY } else { Duration::ZERO };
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
        Write::Marks { node, marks, .. } if marks.is_lift => Some(node),
        _ => None,
    }
}

/// The node that a write is for, and each runtime whose orders it changes, or `None` for its Node.
fn parts_of(cluster: &Cluster, write: &Write) -> Option<(String, Vec<Option<Name>>)> {
    match write {
        Write::Marks { node, .. } => Some((node.clone(), vec![None])),
        Write::Installation(new) => {
            let node = new.name_any();
            let old: &[Assignment] =
                cluster.installations.get(&node).map_or(&[], |old| &old.object.spec.runtimes);
            let changed = new.spec.runtimes.iter().filter(|orders| !old.contains(orders));
            let dropped = old.iter().filter(|orders| new.spec.runtime(&orders.name).is_none());
            Some((node, changed.chain(dropped).map(|orders| Some(orders.name.clone())).collect()))
        }
        _ => None,
    }
}
