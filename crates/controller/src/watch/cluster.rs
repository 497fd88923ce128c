//! The operator's view of the cluster.

use k8s_openapi::api::apps::v1::ControllerRevision;
use k8s_openapi::api::batch::v1::Job;
use k8s_openapi::api::core::v1::{self as core, Pod};
use k8s_openapi::api::node::v1::RuntimeClass;
use k8s_openapi::api::rbac::v1::Role;
use kube::ResourceExt;
use kube::runtime::watcher::Event;
use shimwright_api::ProbeRequest;
use shimwright_node_state::fleet::Reserved;

use crate::watch::cache::{Cache, version};
use crate::watch::installation::Installation;
use crate::watch::node::{CachedNode, SlimNode};
use crate::watch::objects::RawRuntime;
use crate::watch::shared::Pool;
use crate::watch::spec_object::SpecObject;

#[derive(Debug, Default)]
pub(crate) struct Cluster {
    pub(crate) runtimes: Cache<RawRuntime>,
    pub(crate) nodes: Cache<CachedNode>,
    pub(crate) installations: Cache<Installation>,
    pub(crate) classes: Cache<RuntimeClass>,
    pub(crate) revisions: Cache<ControllerRevision>,
    pub(crate) specs: Cache<SpecObject>,
    pub(crate) jobs: Cache<Job>,
    /// The pods of `jobs`, which are those of builds and of runtimes' own jobs.
    pub(crate) build_pods: Cache<Pod>,
    pub(crate) probe_pods: Cache<Pod>,
    /// The warnings about probe Pods.
    pub(crate) probe_events: Cache<core::Event>,
    /// The installers' Role, if the settings name one. No plan waits for it.
    pub(crate) secret_roles: Cache<Role>,
    pub(crate) operator_pods: Cache<Pod>,
    pool: Pool,
}

/// A change to an object, from a watch or from the answer to our own write.
#[expect(clippy::large_enum_variant, reason = "an event goes into its cache at once")]
pub(crate) enum WatchEvent {
    Runtime(Event<RawRuntime>),
    Node(Event<SlimNode>),
    Installation(Event<Installation>),
    Class(Event<RuntimeClass>),
    Revision(Event<ControllerRevision>),
    Spec(Event<SpecObject>),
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
            && self.specs.is_synced()
            && self.jobs.is_synced()
            && self.build_pods.is_synced()
            && self.probe_pods.is_synced()
            && self.probe_events.is_synced()
    }

    /// The resource version of the object that a kind of write goes to.
    pub(crate) fn version(&self, kind: Reserved, node: &str) -> Option<u128> {
        match kind {
            Reserved::Turn => self.installations.get(node).and_then(version),
            Reserved::ReadyLabel => self.nodes.get(node).and_then(version),
        }
    }

    /// The name of the NodeRuntime, if the event shows a new one or an edit to a spec.
    pub(crate) fn edited_runtime(&self, event: &WatchEvent) -> Option<String> {
        let WatchEvent::Runtime(Event::Apply(new)) = event else { return None };
        let old = self.runtimes.get(&new.name_any());
        let is_edit = old.is_none_or(|old| old.metadata.generation < new.metadata.generation);
        is_edit.then(|| new.name_any())
    }

    /// Whether the edit in this event may cost a restart or a drain, which other edits could share.
    /// New artifacts alone almost never cost either, since their switch is the rename of a link.
    pub(crate) fn may_disrupt(&self, event: &WatchEvent) -> bool {
        let WatchEvent::Runtime(Event::Apply(new)) = event else { return false };
        let old = self.runtimes.get(&new.name_any());
        old.is_none_or(|old| !new.only_swaps_artifacts_of(old))
            || self.runtimes.values().any(RawRuntime::asks_for_drain)
    }

    /// Takes in an event, and says whether to plan again.
    pub(crate) fn observe(&mut self, event: WatchEvent) -> bool {
        match event {
            WatchEvent::Runtime(event) => self.runtimes.observe(event),
            WatchEvent::Node(event) => self.nodes.observe(CachedNode::event(event, &mut self.pool)),
            WatchEvent::Installation(event) => self
                .installations
                .observe(event.modify(|new| self.pool.share_payloads(&mut new.object))),
            WatchEvent::Class(event) => self.classes.observe(event),
            WatchEvent::Revision(event) => self.revisions.observe(event),
            WatchEvent::Spec(event) => self.specs.observe(event),
            WatchEvent::Job(event) => self.jobs.observe(*event),
            WatchEvent::BuildPod(event) => self.build_pods.observe(*event),
            WatchEvent::ProbePod(event) => self.probe_pods.observe(*event),
            WatchEvent::SecretRole(event) => self.secret_roles.observe(*event),
            WatchEvent::OperatorPod(event) => self.operator_pods.observe(*event),
            WatchEvent::PodWarning(event) => match *event {
                Event::Apply(warning) | Event::InitApply(warning)
                    if !is_about_a_probe(&warning) =>
                {
                    false
                }
                event => self.probe_events.observe(event),
            },
        }
    }
}

fn is_about_a_probe(event: &core::Event) -> bool {
    event.involved_object.name.as_deref().is_some_and(ProbeRequest::is_pod_name)
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn applied(metadata: Value, spec: Value) -> WatchEvent {
        let runtime = serde_json::from_value(json!({"metadata": metadata, "spec": spec}));
        WatchEvent::Runtime(Event::Apply(runtime.unwrap()))
    }

    #[test]
    fn only_new_artifacts_with_no_drain_and_no_containerd_disrupt_nothing() {
        let crun = |spec: Value| applied(json!({"name": "crun"}), spec);
        let upgrade = crun(json!({"artifacts": ["new"], "version": "2"}));
        let mut cluster = Cluster::default();
        assert!(cluster.may_disrupt(&upgrade));

        cluster.observe(crun(json!({"artifacts": ["old"]})));
        assert!(!cluster.may_disrupt(&upgrade));
        assert!(cluster.may_disrupt(&crun(json!({"artifacts": ["new"], "classes": []}))));
        let deleted = json!({"name": "crun", "deletionTimestamp": "2026-01-01T00:00:00Z"});
        assert!(cluster.may_disrupt(&applied(deleted, json!({"artifacts": ["old"]}))));

        let containerd = |artifact: &str| {
            let spec = json!({"artifacts": [artifact], "replaceContainerd": {}});
            applied(json!({"name": "containerd"}), spec)
        };
        cluster.observe(containerd("old"));
        assert!(cluster.may_disrupt(&containerd("new")));

        cluster.observe(applied(json!({"name": "kata"}), json!({"rollout": {"drain": "Node"}})));
        assert!(cluster.may_disrupt(&upgrade));
    }
}
