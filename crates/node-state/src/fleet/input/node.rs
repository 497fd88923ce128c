//! A Node, as the planner sees it.

use std::collections::{BTreeMap, BTreeSet};

use k8s_openapi::api::core::v1::Taint;
use k8s_openapi::jiff::Timestamp;
use shimwright_api::{
    Assignment, FORMAT_VERSION, Name, NodeInstallation, NodeInstallationStatus, NodeLabels,
    NodeRuntimeSpec, ResourceName, RuntimeReport, Unreadable, labels,
};
use shimwright_node_plan::record::Version;

use crate::fleet::input::evictions::EvictionProgress;
use crate::fleet::input::pods::{BoundPod, NodePods};
use crate::fleet::input::{machine_config, platforms};

static NO_ANNOTATIONS: BTreeMap<String, String> = BTreeMap::new();

/// A Node, with its NodeInstallation.
///
/// Each field changes the plan, so build a real node with a struct literal that names them all. The
/// compiler then reports a forgotten or a new field, which is why the struct is not
/// `non_exhaustive`.
#[derive(Debug, Clone, Copy)]
pub struct Node<'a> {
    /// The Node's name.
    pub name: &'a str,
    /// The Node's labels.
    pub labels: &'a dyn NodeLabels,
    /// The Node's annotations. Only Shimwright's are read, those that keep an autoscaler away, and
    /// the Machine Config Operator's.
    pub annotations: &'a BTreeMap<String, String>,
    /// The Node's taints.
    pub taints: &'a [Taint],
    /// Whether the Node is cordoned.
    pub unschedulable: bool,
    /// When the Node was created.
    pub created: Timestamp,
    /// Whether the Node's Ready condition is true.
    pub ready: bool,
    /// Whether the kubelet has stopped reporting, which makes the Ready condition Unknown.
    pub is_unreachable: bool,
    /// The boot id that the kubelet reports.
    pub boot_id: &'a str,
    /// The kernel's release, as `uname -r` gives it.
    pub kernel: &'a str,
    /// The container runtime, as `name://version`.
    pub container_runtime: &'a str,
    /// The extended resources of which the Node has any to allocate.
    pub resources: &'a [String],
    /// The NodeInstallation of the node's name.
    pub installation: Option<&'a NodeInstallation>,
    /// The progress of the node's evictions, if any are going on.
    pub evicting: Option<&'a EvictionProgress>,
    /// The node's pods, if a watch has shown them.
    pub pods: Option<&'a NodePods>,
    /// The parts of the NodeInstallation that could not be read. While there are any, nothing is
    /// written for the node.
    pub unreadable: &'a [Unreadable],
    /// The writes for this node that the API server has refused.
    pub refusals: &'a [Refusal],
    /// The API server's refusal to lift a startup taint, which holds up nothing else.
    pub refused_lift: Option<&'a Refusal>,
    /// The architectures that Shimwright's image is for, if they are known.
    pub image_architectures: &'a [String],
    /// The namespace of the operator's own pods.
    pub operator_namespace: &'a str,
}

/// A write for one node that the API server refused.
#[derive(Debug, Clone, PartialEq)]
pub struct Refusal {
    /// The runtime whose assignment the write would have changed. `None` for a patch to the Node.
    pub runtime: Option<Name>,
    /// What the API server said.
    pub message: String,
    /// When the write may be tried again.
    pub retry_at: Timestamp,
}

impl<'a> Node<'a> {
    /// A node for tests and examples. It is older than any revision, and has no NodeInstallation.
    pub fn new(name: &'a str, labels: &'a dyn NodeLabels, ready: bool, boot_id: &'a str) -> Self {
        Self {
            name,
            labels,
            annotations: &NO_ANNOTATIONS,
            taints: &[],
            unschedulable: false,
            created: Timestamp::MIN,
            ready,
            boot_id,
            kernel: "",
            container_runtime: "",
            resources: &[],
            installation: None,
            evicting: None,
            pods: None,
            is_unreachable: false,
            unreadable: &[],
            refusals: &[],
            refused_lift: None,
            image_architectures: &[],
            operator_namespace: "shimwright",
        }
    }

    /// Why no installer can run on the node, if that is so. A node whose installer has reported is
    /// fit, whatever its labels say.
    pub fn why_unfit(&self) -> Option<String> {
        if self.status().is_some() {
            return None;
        }
        platforms::why_unfit(self.labels, self.image_architectures)
    }

    pub(crate) fn label(&self, key: &str) -> Option<&'a str> {
        self.labels.get(key)
    }

    pub(crate) fn arch_label(&self) -> Option<&'a str> {
        self.label("kubernetes.io/arch")
    }

    /// The version of the containerd that runs now, which may be one that a runtime supplies.
    pub(crate) fn containerd_version(&self) -> Option<Version> {
        self.container_runtime.strip_prefix("containerd://").and_then(Version::find)
    }

    /// The keys of the `nodeLabels` that Shimwright has set.
    pub(crate) fn recorded_labels(&self) -> BTreeSet<&'a str> {
        let recorded = self.annotations.get(labels::NODE_LABELS);
        recorded.into_iter().flat_map(|keys| keys.split(',')).collect()
    }

    /// The node's pods when they were last seen. More may be there by now.
    pub(crate) fn known_pods(&self) -> &'a [BoundPod] {
        self.pods.map_or(&[], |known| &known.pods)
    }

    /// All the node's pods, if a running watch shows them.
    pub(crate) fn current_pods(&self) -> Option<&'a [BoundPod]> {
        let known = self.pods?;
        known.is_current.then_some(&known.pods[..])
    }

    /// The refusal of a runtime's assignment or, for `None`, of a patch to the Node.
    pub(crate) fn refusal(&self, runtime: Option<&Name>) -> Option<&'a Refusal> {
        self.refusals.iter().find(|refusal| refusal.runtime.as_ref() == runtime)
    }

    /// Whether both the Node and its NodeInstallation can be changed.
    pub(crate) fn can_be_written(&self) -> bool {
        self.unreadable.is_empty() && self.refusal(None).is_none()
    }

    pub(crate) fn offers(&self, resource: &ResourceName) -> bool {
        self.resources.iter().any(|offered| offered == resource.as_str())
    }

    pub(crate) fn assignments(&self) -> &'a [Assignment] {
        self.installation.map_or(&[], |installation| &installation.spec.runtimes)
    }

    pub(crate) fn status(&self) -> Option<&'a NodeInstallationStatus> {
        self.installation?.status.as_ref()
    }

    pub(crate) fn assignment(&self, runtime: &Name) -> Option<&'a Assignment> {
        self.installation?.spec.runtime(runtime)
    }

    /// The installer's latest report on a runtime, which may be about an earlier assignment.
    pub(crate) fn report(&self, runtime: &Name) -> Option<&'a RuntimeReport> {
        self.status()?.runtime(runtime)
    }

    /// Whether the installer's reports are from before a reboot.
    pub(crate) fn has_rebooted(&self) -> bool {
        self.status()
            .and_then(|status| status.boot_id.as_ref())
            .is_some_and(|id| *id != self.boot_id)
    }

    /// Whether the installer says that it has not finished with the latest assignments.
    pub(crate) fn is_behind_its_assignments(&self) -> bool {
        let observed = self.status().and_then(|status| status.observed_generation);
        let generation = self.installation.and_then(|object| object.metadata.generation);
        observed.is_some() && observed < generation
    }

    pub(crate) fn has_old_installer(&self) -> bool {
        self.status()
            .and_then(|status| status.format_version)
            .is_some_and(|version| version < FORMAT_VERSION)
    }

    /// Why the node must wait for OpenShift's Machine Config Operator, if it must.
    pub(crate) fn why_busy(&self) -> Option<&'static str> {
        machine_config::why_busy(self.annotations)
    }

    /// Whether the node can be given a new assignment now: it is Ready, its installer understands
    /// the format, its objects can be written, and the Machine Config Operator is not at work on
    /// it.
    pub(crate) fn takes_assignments(&self) -> bool {
        self.ready
            && !self.has_old_installer()
            && self.can_be_written()
            && self.why_busy().is_none()
    }

    pub(crate) fn is_control_plane(&self) -> bool {
        ["node-role.kubernetes.io/control-plane", "node-role.kubernetes.io/master"]
            .iter()
            .any(|key| self.label(key).is_some())
    }

    /// Whether the spec's top-level `nodeSelector` matches the node.
    pub(crate) fn is_in_pool(&self, spec: &NodeRuntimeSpec) -> bool {
        self.label("kubernetes.io/os") == Some("linux") && spec.node_selector.matches(self.labels)
    }

    /// Whether the spec selects the node, and so does one of its classes if it has any.
    pub(crate) fn is_selected_by(&self, spec: &NodeRuntimeSpec) -> bool {
        self.is_in_pool(spec)
            && (spec.classes.is_empty()
                || spec.classes.iter().any(|class| class.node_selector.matches(self.labels)))
    }
}
