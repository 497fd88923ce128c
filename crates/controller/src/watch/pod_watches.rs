//! Watches the pods of the few nodes that the planner asks about, and never those of the cluster.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use futures::stream::{self, AbortHandle, BoxStream, SelectAll, StreamExt};
use k8s_openapi::api::core::v1::Pod;
use kube::runtime::watcher::{self, Event};
use kube::{Api, Client, ResourceExt};
use shimwright_node_state::fleet::{BoundPod, NodePods};
use tokio::time::Instant;

/// The most watches at once, since each is a connection to the API server. If more nodes need one,
/// each gets a watch for `TURN` at a time.
const MOST_WATCHES: usize = 256;
const TURN: Duration = Duration::from_secs(15);

pub(crate) struct PodWatches {
    pods: Api<Pod>,
    running: BTreeMap<String, Watch>,
    /// When each node that is still wanted last got a watch.
    started: BTreeMap<String, Instant>,
    reports: SelectAll<BoxStream<'static, Report>>,
}

/// What one node's watch has seen.
struct Report {
    node: String,
    /// All of the node's pods, or `None` while its watch is broken.
    pods: Option<NodePods>,
}

struct Watch(AbortHandle);

impl Drop for Watch {
    fn drop(&mut self) {
        self.0.abort();
    }
}

/// A node's claim to a watch. The variants go from the strongest claim to the weakest.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Claim {
    /// A label has just been taken from the node, and may have to go back.
    Urgent,
    InItsTurn,
    /// The node has no watch. The time is when it last got one.
    Waiting(Option<Instant>),
    PastItsTurn,
}

/// A node that wants a watch. Claimants are ordered by their claims, and then by name.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Claimant<'a> {
    claim: Claim,
    node: &'a str,
}

fn choose<'a>(claims: impl Iterator<Item = Claimant<'a>>, most: usize) -> BTreeSet<&'a str> {
    let ranked: BTreeSet<_> = claims.collect();
    ranked.into_iter().take(most).map(|claimant| claimant.node).collect()
}

impl PodWatches {
    pub(crate) fn new(client: Client) -> Self {
        Self {
            pods: Api::all(client),
            running: BTreeMap::new(),
            started: BTreeMap::new(),
            reports: SelectAll::new(),
        }
    }

    /// Starts and stops watches, and brings `known` into line. If some nodes must wait for a watch,
    /// the result says how soon to call this again.
    pub(crate) fn set(
        &mut self,
        wanted: &BTreeSet<String>,
        urgent: &BTreeSet<String>,
        known: &mut BTreeMap<String, NodePods>,
    ) -> Option<Duration> {
        let claim = |node: &String| {
            let started = self.started.get(node).copied();
            if urgent.contains(node) {
                Claim::Urgent
            } else if !self.running.contains_key(node) {
                Claim::Waiting(started)
            } else if started.is_some_and(|started| started.elapsed() < TURN) {
                Claim::InItsTurn
            } else {
                Claim::PastItsTurn
            }
        };
        let claims = wanted.iter().map(|node| Claimant { claim: claim(node), node });
        let chosen = choose(claims, MOST_WATCHES);
        self.running.retain(|node, _| chosen.contains(node.as_str()));
        self.started.retain(|node, _| wanted.contains(node));
        known.retain(|node, pods| {
            pods.is_current &= self.running.contains_key(node);
            wanted.contains(node)
        });
        for node in chosen {
            if !self.running.contains_key(node) {
                let (reports, stop) = stream::abortable(watch(self.pods.clone(), node.to_owned()));
                self.reports.push(reports.boxed());
                self.running.insert(node.to_owned(), Watch(stop));
                self.started.insert(node.to_owned(), Instant::now());
            }
        }
        (wanted.len() > MOST_WATCHES).then_some(TURN)
    }

    /// Runs the watches until they have changed something in `known`.
    pub(crate) async fn changed(&mut self, known: &mut BTreeMap<String, NodePods>) {
        while let Some(Report { node, pods }) = self.reports.next().await {
            match (pods, known.get_mut(&node)) {
                (Some(pods), earlier) if earlier.as_deref() != Some(&pods) => {
                    known.insert(node, pods);
                    return;
                }
                (None, Some(earlier)) if earlier.is_current => {
                    earlier.is_current = false;
                    return;
                }
                _ => {}
            }
        }
        std::future::pending().await
    }
}

/// A report for each event of one node's pods.
fn watch(api: Api<Pod>, node: String) -> BoxStream<'static, Report> {
    // The list comes from the API server's cache, which has an index by node. A kubelet lists its
    // pods in the same way.
    let config = watcher::Config::default().fields(&format!("spec.nodeName={node}")).any_semantic();
    let mut list = PodList::default();
    let reports = shimwright_lists::watch_relisting(api, config).map(move |result| {
        match result {
            Ok(event) => list.apply(event),
            Err(error) => {
                tracing::warn!(node, %error, "cannot watch pods");
                list = PodList::default();
            }
        }
        Report { node: node.clone(), pods: list.current() }
    });
    reports.boxed()
}

/// One node's pods, by namespace and name.
#[derive(Default)]
struct PodList {
    pods: BTreeMap<(Option<String>, String), BoundPod>,
    is_listed: bool,
}

impl PodList {
    fn apply(&mut self, event: Event<Pod>) {
        let key = |pod: &Pod| (pod.namespace(), pod.name_any());
        match event {
            Event::Init => *self = Self::default(),
            Event::InitDone => self.is_listed = true,
            Event::Apply(pod) | Event::InitApply(pod) => match BoundPod::of(&pod) {
                Some(bound) => drop(self.pods.insert(key(&pod), bound)),
                None => drop(self.pods.remove(&key(&pod))),
            },
            Event::Delete(pod) => drop(self.pods.remove(&key(&pod))),
        }
    }

    /// All of the pods, or `None` until their list has ended.
    fn current(&self) -> Option<NodePods> {
        self.is_listed.then(|| NodePods::current(self.pods.values().cloned()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn nodes_that_wait_for_long_lived_pods_do_not_starve_the_others() {
        let earlier = Instant::now();
        let later = Instant::now() + TURN;
        let claims = [
            (Claim::PastItsTurn, "a"),
            (Claim::Waiting(Some(later)), "b"),
            (Claim::Waiting(Some(earlier)), "c"),
            (Claim::Waiting(None), "d"),
            (Claim::InItsTurn, "e"),
            (Claim::Urgent, "f"),
        ];
        let claimants = || claims.into_iter().map(|(claim, node)| Claimant { claim, node });
        let chosen = |most| Vec::from_iter(choose(claimants(), most)).concat();
        assert_eq!([1, 2, 4, 6].map(chosen), ["f", "ef", "cdef", "abcdef"]);
    }
}
