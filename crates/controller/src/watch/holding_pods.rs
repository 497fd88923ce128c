//! Watches the pods that `rollout.holdForPods` selects, while a rollout has nodes to change.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use futures::stream::{self, AbortHandle, BoxStream, SelectAll, StreamExt};
use k8s_openapi::api::core::v1::Pod;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{LabelSelector, ObjectMeta};
use kube::api::ListParams;
use kube::core::Selector;
use kube::runtime::watcher::{self, Event};
use kube::{Api, Client, Resource, ResourceExt};
use serde::Deserialize;
use shimwright_api::NodeRuntimeSpec;
use shimwright_node_state::fleet::{self, HoldingPods};

use crate::watch::stream::PAGE;

/// The API server reports a pod that stops matching this as deleted.
const NOT_ENDED: &str = "status.phase!=Succeeded,status.phase!=Failed";

/// The pods of each label selector. A selector is here only while its pods are known in full.
pub(crate) type PodsBySelector = BTreeMap<String, Arc<HoldingPods>>;

/// The spec's `holdForPods` as the API server takes it. Runtimes with one selector share a watch.
pub(crate) fn selector_of(spec: &NodeRuntimeSpec) -> Option<String> {
    let json = serde_json::to_value(spec.rollout.hold_for_pods.as_ref()?).ok()?;
    let selector: LabelSelector = serde_json::from_value(json).ok()?;
    Some(Selector::try_from(selector).ok()?.to_string())
}

/// Gives each runtime the pods that its `holdForPods` selects, if they are known.
pub(crate) fn attach(runtimes: &mut [fleet::Runtime], known: &PodsBySelector) {
    for runtime in runtimes {
        let selector = runtime.spec().and_then(selector_of);
        runtime.holding_pods = selector.and_then(|selector| known.get(&selector).cloned());
    }
}

/// Lists each selector's pods once. They stay unknown if the caller may not list pods.
pub(crate) async fn list(
    client: &Client,
    selectors: BTreeSet<String>,
) -> kube::Result<PodsBySelector> {
    let mut known = PodsBySelector::new();
    for selector in selectors {
        match list_one(Api::all(client.clone()), &selector).await {
            Ok(pods) => drop(known.insert(selector, Arc::new(pods))),
            Err(kube::Error::Api(status)) if status.code == 403 => {}
            Err(error) => return Err(error),
        }
    }
    Ok(known)
}

async fn list_one(api: Api<PlacedPod>, selector: &str) -> kube::Result<HoldingPods> {
    let mut pods = HoldingPods::default();
    let params = ListParams::default().labels(selector).fields(NOT_ENDED).limit(PAGE);
    let add = |pod: PlacedPod| {
        pod.add_to(&mut pods);
    };
    shimwright_lists::for_each(&api, params, add).await?;
    Ok(pods)
}

/// A pod's name and its node. The rest of its spec and its status is never parsed.
#[derive(Debug, Clone, Resource, Deserialize)]
#[resource(inherit = Pod)]
struct PlacedPod {
    metadata: ObjectMeta,
    #[serde(default)]
    spec: Placement,
}

#[derive(Debug, Clone, Default, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Placement {
    node_name: Option<String>,
}

impl PlacedPod {
    fn full_name(&self) -> String {
        format!("{}/{}", self.namespace().unwrap_or_default(), self.name_any())
    }

    /// Says whether that changed `pods`. A pod that is not bound yet holds no node.
    fn add_to(&self, pods: &mut HoldingPods) -> bool {
        self.spec.node_name.as_ref().is_some_and(|node| pods.insert(node, self.full_name()))
    }

    /// Says whether that changed `pods`.
    fn remove_from(&self, pods: &mut HoldingPods) -> bool {
        self.spec.node_name.as_ref().is_some_and(|node| pods.remove(node, &self.full_name()))
    }
}

/// One watch for each selector that the planner asks about.
pub(crate) struct HoldWatches {
    pods: Api<PlacedPod>,
    running: BTreeMap<String, Watch>,
    events: SelectAll<BoxStream<'static, Seen>>,
}

struct Watch {
    stop: AbortHandle,
    /// The pods of a list that has not ended.
    listing: HoldingPods,
}

/// An event of one selector's watch.
struct Seen {
    selector: String,
    event: Event<PlacedPod>,
}

impl HoldWatches {
    pub(crate) fn new(client: Client) -> Self {
        Self { pods: Api::all(client), running: BTreeMap::new(), events: SelectAll::new() }
    }

    /// Starts and stops watches, and drops from `known` what is no longer watched.
    pub(crate) fn set(&mut self, wanted: &BTreeSet<String>, known: &mut PodsBySelector) {
        for (_, watch) in self.running.extract_if(.., |selector, _| !wanted.contains(selector)) {
            watch.stop.abort();
        }
        known.retain(|selector, _| wanted.contains(selector));
        for selector in wanted {
            if !self.running.contains_key(selector) {
                let (events, stop) = stream::abortable(watch(self.pods.clone(), selector.clone()));
                self.events.push(events.boxed());
                self.running
                    .insert(selector.clone(), Watch { stop, listing: HoldingPods::default() });
            }
        }
    }

    /// Runs the watches until they have changed something in `known`.
    pub(crate) async fn changed(&mut self, known: &mut PodsBySelector) {
        while let Some(Seen { selector, event }) = self.events.next().await {
            let Some(Watch { listing, .. }) = self.running.get_mut(&selector) else { continue };
            let has_changed = match event {
                Event::Init => {
                    *listing = HoldingPods::default();
                    known.remove(&selector).is_some()
                }
                Event::InitApply(pod) => {
                    pod.add_to(listing);
                    false
                }
                Event::InitDone => {
                    known.insert(selector, Arc::new(std::mem::take(listing)));
                    true
                }
                Event::Apply(pod) => {
                    known.get_mut(&selector).is_some_and(|pods| pod.add_to(Arc::make_mut(pods)))
                }
                Event::Delete(pod) => known
                    .get_mut(&selector)
                    .is_some_and(|pods| pod.remove_from(Arc::make_mut(pods))),
            };
            if has_changed {
                return;
            }
        }
        std::future::pending().await
    }
}

/// The events of one selector. A failure is given as `Init`, since a new list follows it.
fn watch(api: Api<PlacedPod>, selector: String) -> BoxStream<'static, Seen> {
    let config = watcher::Config::default().labels(&selector).fields(NOT_ENDED).page_size(PAGE);
    let events = shimwright_lists::watch_relisting(api, config).map(move |result| {
        let event = result.unwrap_or_else(|error| {
            tracing::warn!(selector, %error, "cannot watch the pods of holdForPods");
            Event::Init
        });
        Seen { selector: selector.clone(), event }
    });
    events.boxed()
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use serde_json::{Value, json};

    use super::*;
    use crate::scripted::{Reply, Server};

    #[test]
    fn a_selector_is_written_as_the_api_server_reads_it() {
        let spec = json!({"rollout": {"holdForPods": {
            "matchLabels": {"job": "training"},
            "matchExpressions": [
                {"key": "tier", "operator": "NotIn", "values": ["a", "b"]},
                {"key": "spot", "operator": "DoesNotExist"},
            ],
        }}});
        let selector = selector_of(&serde_json::from_value(spec).unwrap());
        assert_eq!(selector.unwrap(), "job=training,tier notin (a,b),!spot");
    }

    fn pod(name: &str, node: Option<&str>) -> Value {
        json!({
            "apiVersion": "v1", "kind": "Pod",
            "metadata": {"namespace": "ml", "name": name, "resourceVersion": "2"},
            "spec": {"nodeName": node},
        })
    }

    #[tokio::test(start_paused = true)]
    async fn pods_are_known_only_from_the_end_of_a_list_until_the_watch_breaks() {
        let mut watches_begun = 0;
        let server = Server::new(move |call| {
            if !call.query.contains("watch=true") {
                let items = [pod("one", Some("a")), pod("pending", None)];
                let metadata = json!({"resourceVersion": "1"});
                let list = json!({"apiVersion": "v1", "kind": "PodList", "metadata": metadata, "items": items});
                return Reply::Json(200, list);
            }
            watches_begun += 1;
            let ended = json!({"type": "DELETED", "object": pod("one", Some("a"))});
            match watches_begun {
                1 => Reply::WatchEvent(Duration::from_secs(1), ended),
                2 => Reply::Lost,
                _ => Reply::Never,
            }
        });
        let mut watches = HoldWatches::new(server.client.clone());
        let mut known = PodsBySelector::new();
        watches.set(&BTreeSet::from(["job".to_owned()]), &mut known);
        assert!(known.is_empty());

        let mut is_held = Vec::new();
        for _ in 0..4 {
            watches.changed(&mut known).await;
            is_held.push(known.get("job").map(|pods| pods.on("a").is_some()));
        }
        assert_eq!(is_held, [Some(true), Some(false), None, Some(true)]);
        let query = &server.calls()[0].query;
        assert!(query.contains("labelSelector=job") && query.contains("Succeeded"), "{query}");

        watches.set(&BTreeSet::new(), &mut known);
        assert!(known.is_empty());
    }
}
