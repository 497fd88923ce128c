//! The operator's view of the cluster.

use std::fmt::Debug;

use futures::stream::{BoxStream, Stream, StreamExt, select_all};
use k8s_openapi::api::apps::v1::ControllerRevision;
use k8s_openapi::api::batch::v1::Job;
use k8s_openapi::api::core::v1::{self as core, Pod};
use k8s_openapi::api::node::v1::RuntimeClass;
use k8s_openapi::api::rbac::v1::Role;
use kube::runtime::watcher::{self, Event};
use kube::{Api, Client, Resource, ResourceExt};
use serde::de::DeserializeOwned;
use shimwright_api::labels;
use shimwright_node_state::fleet::{self, Reserved};

use crate::cache::{Cache, version};
use crate::installation::Installation;
use crate::objects::{RawRuntime, SlimNode};
use crate::revisions::History;
use crate::shared::Pool;
use crate::{Settings, placement, probes};

/// A page is held whole, as text and parsed, before its objects are trimmed.
pub(crate) const PAGE: u32 = 100;
const POD_WARNINGS: &str = "type=Warning,involvedObject.kind=Pod";

#[derive(Debug, Default)]
pub(crate) struct Cluster {
    pub(crate) runtimes: Cache<RawRuntime>,
    pub(crate) nodes: Cache<SlimNode>,
    pub(crate) installations: Cache<Installation>,
    pub(crate) classes: Cache<RuntimeClass>,
    pub(crate) revisions: Cache<ControllerRevision>,
    pub(crate) jobs: Cache<Job>,
    pub(crate) build_pods: Cache<Pod>,
    pub(crate) probe_pods: Cache<Pod>,
    /// The warnings about probe Pods.
    pub(crate) probe_events: Cache<core::Event>,
    /// The installers' Role, if the settings name one. No plan waits for it.
    pub(crate) secret_roles: Cache<Role>,
    pub(crate) operator_pods: Cache<Pod>,
    pool: Pool,
}

/// News of an object, from a watch or from our own write.
pub(crate) enum News {
    Runtime(Event<RawRuntime>),
    Node(Event<SlimNode>),
    Installation(Event<Installation>),
    Class(Event<RuntimeClass>),
    Revision(Event<ControllerRevision>),
    Job(Box<Event<Job>>),
    BuildPod(Box<Event<Pod>>),
    ProbePod(Box<Event<Pod>>),
    PodWarning(Box<Event<core::Event>>),
    SecretRole(Box<Event<Role>>),
    OperatorPod(Box<Event<Pod>>),
}

impl Cluster {
    pub(crate) fn is_synced(&self) -> bool {
        self.runtimes.is_synced()
            && self.nodes.is_synced()
            && self.installations.is_synced()
            && self.classes.is_synced()
            && self.revisions.is_synced()
            && self.jobs.is_synced()
            && self.build_pods.is_synced()
            && self.probe_pods.is_synced()
            && self.probe_events.is_synced()
    }

    /// All but the probes' own, which come and go with their Pods.
    pub(crate) fn classes_for_planning(&self) -> Vec<RuntimeClass> {
        self.classes.values().filter(|class| !probes::is_probes(class)).cloned().collect()
    }

    /// The oldest first, since that wins a conflict.
    pub(crate) fn runtimes_for_planning(&self) -> Vec<fleet::Runtime> {
        let mut objects: Vec<_> = self.runtimes.values().collect();
        objects.sort_by_key(|it| it.creation_timestamp());
        let whole = |object: &RawRuntime| {
            let mut runtime = object.for_planning()?;
            runtime.proven = History::of(object, &self.revisions).proven();
            crate::builds::observe(self, object, &mut runtime);
            Some(runtime)
        };
        objects.into_iter().filter_map(whole).collect()
    }

    /// The resource version of the object that a kind of write goes to.
    pub(crate) fn version(&self, kind: Reserved, node: &str) -> Option<u128> {
        match kind {
            Reserved::Turn => self.installations.get(node).and_then(version),
            Reserved::ReadyLabel => self.nodes.get(node).and_then(version),
        }
    }

    /// The name of the NodeRuntime, if this is a new one or an edit to one.
    pub(crate) fn edited_runtime(&self, news: &News) -> Option<String> {
        let News::Runtime(Event::Apply(new)) = news else { return None };
        let old = self.runtimes.get(&new.name_any());
        let is_edit = old.is_none_or(|old| old.metadata.generation < new.metadata.generation);
        is_edit.then(|| new.name_any())
    }

    /// Says whether to plan again.
    pub(crate) fn observe(&mut self, news: News) -> bool {
        match news {
            News::Runtime(event) => self.runtimes.observe(event),
            News::Node(event) => {
                self.nodes.observe(event.modify(|it| it.share_labels(&mut self.pool)))
            }
            News::Installation(event) => self
                .installations
                .observe(event.modify(|new| self.pool.share_payloads(&mut new.object))),
            News::Class(event) => self.classes.observe(event),
            News::Revision(event) => self.revisions.observe(event),
            News::Job(event) => self.jobs.observe(*event),
            News::BuildPod(event) => self.build_pods.observe(*event),
            News::ProbePod(event) => self.probe_pods.observe(*event),
            News::SecretRole(event) => self.secret_roles.observe(*event),
            News::OperatorPod(event) => self.operator_pods.observe(*event),
            News::PodWarning(event) => match *event {
                Event::Apply(warning) | Event::InitApply(warning)
                    if !probes::is_about_a_probe(&warning) =>
                {
                    false
                }
                event => self.probe_events.observe(event),
            },
        }
    }
}

/// News of every kind, and `None` for each failure. It never ends: a broken watch is started again.
pub(crate) fn watch(
    client: &Client,
    settings: &Settings,
) -> impl Stream<Item = Option<News>> + Unpin + use<> {
    let (client, namespace) = (&shimwright_lists::patient(client), settings.namespace.as_str());
    // Not a streamed list, which kube starts from any cached version: a new leader must see every write.
    let config = watcher::Config::default().page_size(PAGE);
    let (all, ours) = (|| config.clone(), config.clone().labels(labels::RUNTIME));
    let mut kinds = select_all([
        watch_kind(Api::all(client.clone()), all(), News::Runtime),
        watch_kind(Api::all(client.clone()), all(), News::Node),
        watch_kind(Api::all(client.clone()), all(), News::Installation),
        watch_kind(Api::all(client.clone()), all(), News::Class),
        watch_kind(Api::namespaced(client.clone(), namespace), ours.clone(), News::Revision),
        watch_kind(Api::namespaced(client.clone(), namespace), ours.clone(), |it| {
            News::Job(it.into())
        }),
        watch_kind(Api::namespaced(client.clone(), namespace), ours, |it| {
            News::BuildPod(it.into())
        }),
        watch_kind(
            Api::namespaced(client.clone(), namespace),
            all().labels(labels::PROBE),
            |event| News::ProbePod(event.into()),
        ),
        watch_kind(
            Api::namespaced(client.clone(), namespace),
            all().fields(POD_WARNINGS),
            |event| News::PodWarning(event.into()),
        ),
        watch_kind(
            Api::namespaced(client.clone(), namespace),
            all().labels(placement::OPERATOR_PODS),
            |event| News::OperatorPod(event.into()),
        ),
    ]);
    if let Some(name) = &settings.secret_role {
        let (roles, one) = (
            Api::namespaced(client.clone(), namespace),
            all().fields(&format!("metadata.name={name}")),
        );
        kinds.push(watch_kind(roles, one, |event| News::SecretRole(event.into())));
    }
    kinds
}

fn watch_kind<K>(
    api: Api<K>,
    config: watcher::Config,
    wrap: fn(Event<K>) -> News,
) -> BoxStream<'static, Option<News>>
where
    K: Resource<DynamicType = ()> + Clone + Debug + DeserializeOwned + Send + 'static,
{
    let events = shimwright_lists::watch(api, config);
    let news = events.map(move |result| {
        let logged = result
            .inspect_err(|error| tracing::warn!(kind = %K::kind(&()), %error, "cannot watch"));
        logged.ok().map(wrap)
    });
    news.boxed()
}
