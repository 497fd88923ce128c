//! Watches the pods of the few nodes that the planner asks about, and never those of the cluster.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use futures::stream::{self, AbortHandle, BoxStream, SelectAll, Stream, StreamExt};
use k8s_openapi::api::core::v1::Pod;
use kube::runtime::watcher::{self, Event};
use kube::{Api, Client, ResourceExt};
use shimwright_lists::Backoff;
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
                let list = PodList::new(self.pods.clone(), node.to_owned());
                let (reports, stop) = stream::abortable(list.into_reports());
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

/// One node's pods, by namespace and name.
struct PodList {
    api: Api<Pod>,
    node: String,
    events: BoxStream<'static, watcher::Result<Event<Pod>>>,
    pods: BTreeMap<(Option<String>, String), BoundPod>,
    is_listed: bool,
    backoff: Backoff,
}

impl PodList {
    fn new(api: Api<Pod>, node: String) -> Self {
        // The list comes from the API server's cache, which has an index by node. A kubelet lists
        // its pods in the same way.
        let config =
            watcher::Config::default().fields(&format!("spec.nodeName={node}")).any_semantic();
        let events = watcher::watcher(api.clone(), config).boxed();
        Self {
            api,
            node,
            events,
            pods: BTreeMap::new(),
            is_listed: false,
            backoff: Backoff::default(),
        }
    }

    fn into_reports(self) -> impl Stream<Item = Report> {
        stream::unfold(self, |mut list| async move {
            let report = list.next_report().await?;
            Some((report, list))
        })
    }

    async fn next_report(&mut self) -> Option<Report> {
        let key = |pod: &Pod| (pod.namespace(), pod.name_any());
        self.backoff.wait().await;
        match self.events.next().await? {
            Ok(Event::Init) => {
                self.pods.clear();
                self.is_listed = false;
            }
            Ok(Event::InitDone) => {
                self.is_listed = true;
                self.backoff = Backoff::default();
            }
            Ok(Event::Apply(pod) | Event::InitApply(pod)) => match BoundPod::of(&pod) {
                Some(bound) => drop(self.pods.insert(key(&pod), bound)),
                None => drop(self.pods.remove(&key(&pod))),
            },
            Ok(Event::Delete(pod)) => drop(self.pods.remove(&key(&pod))),
            // The watch starts over with a new list, because one that resumes does not say when it
            // has caught up.
            Err(error) => {
                tracing::warn!(node = self.node, %error, "cannot watch pods");
                self.backoff.fail();
                let backoff = std::mem::take(&mut self.backoff);
                *self = Self { backoff, ..Self::new(self.api.clone(), self.node.clone()) };
            }
        }
        let pods = self.is_listed.then(|| NodePods::current(self.pods.values().cloned()));
        Some(Report { node: self.node.clone(), pods })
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
