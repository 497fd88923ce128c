//! Evicts pods from nodes, through the eviction API, and tells which are left.

use std::collections::BTreeMap;
use std::time::Duration;

use futures::future::OptionFuture;
use futures::stream::{self, AbortHandle, BoxStream, SelectAll, StreamExt};
use k8s_openapi::api::core::v1::Pod;
use kube::api::{DeleteParams, EvictParams, Preconditions};
use kube::runtime::watcher;
use kube::{Api, Client, ResourceExt};
use shimwright_node_state::fleet::Evictions;
use tokio::time::{Instant, sleep_until};

use crate::write::WriteError;

/// Nothing tells when a disruption budget has room again. `kubectl drain` waits as long.
const RETRY_EVERY: Duration = Duration::from_secs(5);

pub(crate) struct Evictor {
    client: Client,
    /// The operator's own.
    namespace: String,
    jobs: BTreeMap<String, Job>,
    reports: SelectAll<BoxStream<'static, (String, Vec<String>)>>,
}

struct Job {
    evictions: Evictions,
    /// `None` until the node's pods have been listed.
    left: Option<Vec<String>>,
    stop: AbortHandle,
}

impl Drop for Job {
    fn drop(&mut self) {
        self.stop.abort();
    }
}

impl Evictor {
    pub(crate) fn new(client: Client, namespace: String) -> Self {
        Self { client, namespace, jobs: BTreeMap::new(), reports: SelectAll::new() }
    }

    /// For each node whose pods have been listed: its evictions, and the pods that are left.
    pub(crate) fn progress(&self) -> BTreeMap<String, (Evictions, Vec<String>)> {
        let listed = self.jobs.iter().filter_map(|(node, job)| {
            Some((node.clone(), (job.evictions.clone(), job.left.clone()?)))
        });
        listed.collect()
    }

    /// Starts and stops jobs, so that exactly these go on.
    pub(crate) fn set(&mut self, wanted: BTreeMap<String, Evictions>) {
        self.jobs.retain(|node, job| wanted.get(node) == Some(&job.evictions));
        for (node, evictions) in wanted {
            if self.jobs.contains_key(&node) {
                continue;
            }
            let on_node = watcher::Config::default().fields(&format!("spec.nodeName={node}"));
            let work = Work {
                events: shimwright_lists::watch(Api::all(self.client.clone()), on_node).boxed(),
                client: self.client.clone(),
                namespace: self.namespace.clone(),
                node: node.clone(),
                evictions: evictions.clone(),
                pods: BTreeMap::new(),
                is_listed: false,
            };
            let (reports, stop) = stream::abortable(stream::unfold(work, Work::next_report));
            self.reports.push(reports.boxed());
            self.jobs.insert(node, Job { evictions, left: None, stop });
        }
    }

    /// Runs the jobs until the pods that are left on some node change.
    pub(crate) async fn changed(&mut self) {
        while let Some((node, left)) = self.reports.next().await {
            if let Some(job) = self.jobs.get_mut(&node).filter(|it| it.left.as_ref() != Some(&left))
            {
                job.left = Some(left);
                return;
            }
        }
        std::future::pending().await
    }
}

/// The evictions on one node.
struct Work {
    events: BoxStream<'static, watcher::Result<watcher::Event<Pod>>>,
    client: Client,
    namespace: String,
    node: String,
    evictions: Evictions,
    /// By namespace, name and uid.
    pods: BTreeMap<(String, String, Option<String>), Fate>,
    is_listed: bool,
}

enum Fate {
    New,
    Refused { why: String, retry: Instant },
    Ending,
}

impl Work {
    async fn next_report(mut self) -> Option<((String, Vec<String>), Self)> {
        loop {
            let retries = self.pods.values().filter_map(|it| {
                if let Fate::Refused { retry, .. } = it { Some(*retry) } else { None }
            });
            tokio::select! {
                event = self.events.next() => match event? {
                    Ok(event) => self.observe(event),
                    Err(error) => tracing::warn!(node = self.node, %error, "cannot watch pods"),
                },
                Some(()) = OptionFuture::from(retries.min().map(sleep_until)) => {}
            }
            if self.is_listed {
                self.evict().await;
                let describe =
                    |((namespace, name, _), fate): (&(String, String, _), &Fate)| match fate {
                        Fate::Refused { why, .. } => {
                            format!("{namespace}/{name} cannot be evicted: {why}")
                        }
                        _ => format!("{namespace}/{name} is terminating"),
                    };
                return Some(((self.node.clone(), self.pods.iter().map(describe).collect()), self));
            }
        }
    }

    fn observe(&mut self, event: watcher::Event<Pod>) {
        let key = |pod: &Pod| (pod.namespace().unwrap_or_default(), pod.name_any(), pod.uid());
        match event {
            watcher::Event::Init => (self.pods, self.is_listed) = (BTreeMap::new(), false),
            watcher::Event::InitDone => self.is_listed = true,
            watcher::Event::Apply(pod) | watcher::Event::InitApply(pod)
                if must_go(&pod, &self.evictions, &self.namespace) =>
            {
                let fate = self.pods.entry(key(&pod)).or_insert(Fate::New);
                if pod.metadata.deletion_timestamp.is_some() {
                    *fate = Fate::Ending;
                }
            }
            watcher::Event::Apply(pod)
            | watcher::Event::InitApply(pod)
            | watcher::Event::Delete(pod) => {
                self.pods.remove(&key(&pod));
            }
        }
    }

    async fn evict(&mut self) {
        for ((namespace, name, uid), fate) in &mut self.pods {
            if matches!(fate, Fate::Ending)
                || matches!(fate, Fate::Refused { retry, .. } if *retry > Instant::now())
            {
                continue;
            }
            let only_this = Preconditions { uid: uid.clone(), resource_version: None };
            let params = EvictParams {
                delete_options: Some(DeleteParams::default().preconditions(only_this)),
                ..EvictParams::default()
            };
            let pods = Api::<Pod>::namespaced(self.client.clone(), namespace);
            *fate = match WriteError::in_time(pods.evict(name, &params)).await {
                Ok(_) => {
                    tracing::info!(node = self.node, namespace, name, "evicted");
                    Fate::Ending
                }
                Err(error) => {
                    Fate::Refused { why: error.to_string(), retry: Instant::now() + RETRY_EVERY }
                }
            };
        }
    }
}

/// Whether `evictions` take a pod. `namespace` is the operator's own.
pub(crate) fn must_go(pod: &Pod, evictions: &Evictions, namespace: &str) -> bool {
    let phase = pod.status.as_ref().and_then(|status| status.phase.as_deref());
    let is_static = pod.annotations().contains_key("kubernetes.io/config.mirror");
    // In a small cluster, an evicted operator would have nowhere to go, and nobody to uncordon.
    let is_ours = pod.namespace().as_deref() == Some(namespace)
        && pod.labels().get("app.kubernetes.io/name").is_some_and(|name| name == "shimwright");
    let class = pod.spec.as_ref().and_then(|spec| spec.runtime_class_name.as_deref());
    let is_of_daemon_set = pod.owner_references().iter().any(|owner| owner.kind == "DaemonSet");
    let containers = pod
        .spec
        .iter()
        .flat_map(|spec| spec.init_containers.iter().flatten().chain(&spec.containers));
    // An extended resource is always among the limits.
    let mut limits =
        containers.filter_map(|container| container.resources.as_ref()?.limits.as_ref()).flatten();
    let has_resource =
        limits.any(|(name, count)| evictions.resources.contains(name) && count.0 != "0");
    !matches!(phase, Some("Succeeded" | "Failed"))
        && !is_static
        && !is_ours
        && (has_resource || evictions.takes(class, is_of_daemon_set))
}
