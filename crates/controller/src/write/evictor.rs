//! Evicts pods from nodes, through the eviction API, and tells which are left.

#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::time::Duration;

use futures::future::OptionFuture;
use futures::stream::{self, AbortHandle, BoxStream, SelectAll, Stream, StreamExt};
use k8s_openapi::api::core::v1::Pod;
use kube::api::{DeleteParams, EvictParams, Preconditions};
use kube::runtime::watcher;
use kube::{Api, Client, ResourceExt};
use shimwright_node_state::fleet::{EvictionProgress, Evictions};
use tokio::time::{Instant, sleep_until};

use crate::error::RequestError;
use crate::settings::Settings;
use crate::write::evictable::{Spared, must_go};

/// How often a refused eviction is tried again. Nothing tells when a disruption budget has room, so
/// it is polled, at the interval that `kubectl drain` uses.
const RETRY_EVERY: Duration = Duration::from_secs(5);

pub(crate) struct Evictor {
    client: Client,
    spared: Spared,
    /// By node, the evictions that are going on.
    jobs: BTreeMap<String, Job>,
    reports: SelectAll<BoxStream<'static, Report>>,
}

/// The pods that are left on one node, with a line for each.
struct Report {
    node: String,
    left: Vec<String>,
}

/// The handle of one node's evictions, and no Kubernetes Job. Dropping it stops them.
struct Job {
    evictions: Evictions,
    /// A line for each pod that is left. `None` until the node's pods have been listed.
    left: Option<Vec<String>>,
    stop: AbortHandle,
}

impl Drop for Job {
    fn drop(&mut self) {
        self.stop.abort();
    }
}

impl Evictor {
    pub(crate) fn new(client: Client, settings: &Settings) -> Self {
        Self {
            client,
            spared: Spared::of(settings),
            jobs: BTreeMap::new(),
            reports: SelectAll::new(),
        }
    }

    /// For each node whose pods have been listed: its evictions, and the pods that are left.
    pub(crate) fn progress(&self) -> BTreeMap<String, EvictionProgress> {
        let listed = self.jobs.iter().filter_map(|(node, job)| {
            Some((
                node.clone(),
                EvictionProgress { evictions: job.evictions.clone(), left: job.left.clone()? },
            ))
        });
        listed.collect()
    }

    /// Starts and stops evictions, so that exactly those in `wanted` go on.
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
                spared: self.spared.clone(),
                node: node.clone(),
                evictions: evictions.clone(),
                pods: BTreeMap::new(),
                is_listed: false,
            };
            let (reports, stop) = stream::abortable(work.into_reports());
            self.reports.push(reports.boxed());
            self.jobs.insert(node, Job { evictions, left: None, stop });
        }
    }

    /// Runs the evictions until the pods that are left on some node change.
    pub(crate) async fn changed(&mut self) {
        while let Some(Report { node, left }) = self.reports.next().await {
            if let Some(job) = self.jobs.get_mut(&node)
                && job.left.as_ref() != Some(&left)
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
    spared: Spared,
    node: String,
    evictions: Evictions,
    /// The pods that must go, and have not gone yet.
    pods: BTreeMap<PodId, EvictionState>,
    is_listed: bool,
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct PodId {
    namespace: String,
    name: String,
    /// The uid keeps an eviction from hitting a new pod of the same name.
    uid: Option<String>,
}

enum EvictionState {
    New,
    Refused { why: String, retry: Instant },
    Ending,
}

impl Work {
    fn into_reports(self) -> impl Stream<Item = Report> {
        stream::unfold(self, |mut work| async move {
            let report = work.next_report().await?;
            Some((report, work))
        })
    }

    async fn next_report(&mut self) -> Option<Report> {
        loop {
            let retries = self.pods.values().filter_map(|state| match state {
                EvictionState::Refused { retry, .. } => Some(*retry),
                EvictionState::New | EvictionState::Ending => None,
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
                let describe = |(PodId { namespace, name, .. }, state): (
                    &PodId,
                    &EvictionState,
                )| match state {
                    EvictionState::Refused { why, .. } => {
                        format!("{namespace}/{name} cannot be evicted: {why}")
                    }
                    _ => format!("{namespace}/{name} is terminating"),
                };
                let left = self.pods.iter().map(describe).collect();
                return Some(Report { node: self.node.clone(), left });
            }
        }
    }

    fn observe(&mut self, event: watcher::Event<Pod>) {
        let key = |pod: &Pod| PodId {
            namespace: pod.namespace().unwrap_or_default(),
            name: pod.name_any(),
            uid: pod.uid(),
        };
        match event {
            watcher::Event::Init => {
                self.pods.clear();
                self.is_listed = false;
            }
            watcher::Event::InitDone => self.is_listed = true,
            watcher::Event::Apply(pod) | watcher::Event::InitApply(pod)
                if must_go(&pod, &self.evictions, &self.spared) =>
            {
                let state = self.pods.entry(key(&pod)).or_insert(EvictionState::New);
                if pod.metadata.deletion_timestamp.is_some() {
                    *state = EvictionState::Ending;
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
        for (PodId { namespace, name, uid }, state) in &mut self.pods {
            if matches!(state, EvictionState::Ending)
                || matches!(state, EvictionState::Refused { retry, .. } if *retry > Instant::now())
            {
                continue;
            }
            let only_this = Preconditions { uid: uid.clone(), resource_version: None };
            let params = EvictParams {
                delete_options: Some(DeleteParams::default().preconditions(only_this)),
                ..EvictParams::default()
            };
            let pods = Api::<Pod>::namespaced(self.client.clone(), namespace);
            *state = match RequestError::in_time(pods.evict(name, &params)).await {
                Ok(_) => {
                    tracing::info!(node = self.node, namespace, name, "evicted");
                    EvictionState::Ending
                }
                Err(error) => EvictionState::Refused {
                    why: error.to_string(),
                    retry: Instant::now() + RETRY_EVERY,
                },
            };
        }
    }
}
