//! The cluster, as the planner sees it.

use std::collections::{BTreeMap, BTreeSet};

use k8s_openapi::api::core::v1::Taint;
use k8s_openapi::jiff::Timestamp;
use shimwright_api::{
    Assignment, Digest, FORMAT_VERSION, Name, NodeInstallation, NodeInstallationStatus, NodeLabels,
    NodeRuntimeSpec, Payload, Pin, Removal, ResourceName, Revision, Silenced, Text, Unreadable,
    labels,
};

use super::{BoundPod, BuildState, Evictions, NodePods};

/// A NodeRuntime.
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub struct Runtime {
    /// Its name.
    pub name: Name,
    /// When it was deleted.
    pub deleted: Option<Timestamp>,
    /// No node is touched until it has.
    pub has_finalizer: bool,
    /// Its retry annotation.
    pub retry: Option<Text>,
    /// Its last proven revision, and when that was recorded.
    pub proven: Option<(Release, Timestamp)>,
    /// Its `removal`, which holds even if the rest of its spec cannot be used.
    pub removal: Removal,
    /// The Jobs that build its module images, by name.
    pub builds: BTreeMap<String, BuildState>,
    /// The digest that each of those Jobs has pushed.
    pub pushed: BTreeMap<String, Digest>,
    /// The built images that its status records.
    pub built_images: Vec<Pin>,
    /// The silent nodes that its status records.
    pub silenced: Option<Silenced>,
    pins: Vec<Pin>,
    pub(super) spec: Result<(NodeRuntimeSpec, Release), String>,
}

/// A payload, with its revision worked out.
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub struct Release {
    /// What reaches a node.
    pub payload: Payload,
    /// Its name.
    pub revision: Revision,
}

impl From<Payload> for Release {
    fn from(payload: Payload) -> Self {
        Self { revision: payload.revision(), payload }
    }
}

impl Runtime {
    /// A runtime with its spec, or with the reason why that cannot be read.
    pub fn new(name: Name, spec: Result<NodeRuntimeSpec, String>) -> Self {
        let removal = spec.as_ref().map(|it| it.removal.clone()).unwrap_or_default();
        let spec = spec.and_then(|spec| {
            let payload = spec.payload().map_err(|error| error.to_string())?;
            Ok((spec, payload.into()))
        });
        Self {
            name,
            deleted: None,
            has_finalizer: false,
            retry: None,
            proven: None,
            removal,
            builds: BTreeMap::new(),
            pushed: BTreeMap::new(),
            built_images: Vec::new(),
            silenced: None,
            pins: Vec::new(),
            spec,
        }
    }

    /// Its spec, if that can be used.
    pub fn spec(&self) -> Option<&NodeRuntimeSpec> {
        self.spec.as_ref().ok().map(|(spec, _)| spec)
    }

    /// What its spec asks for, if that can be used.
    pub fn release(&self) -> Option<&Release> {
        self.spec.as_ref().ok().map(|(_, release)| release)
    }

    /// The digests that it was given.
    pub fn pins(&self) -> &[Pin] {
        &self.pins
    }

    /// Gives its images the digests that its status records.
    pub fn pin(&mut self, pins: &[Pin]) {
        self.pins = pins.to_vec();
        if let Some((_, release)) = self.spec.as_mut().ok().filter(|it| !is_pinned(&it.1.payload)) {
            *release = release.payload.clone().pinned(pins).into();
        }
    }
}

/// Until it is, a payload is only ever fetched.
pub(super) fn is_pinned(payload: &Payload) -> bool {
    payload.unpinned().next().is_none()
}

static NO_ANNOTATIONS: BTreeMap<String, String> = BTreeMap::new();

/// A Node, with its NodeInstallation.
#[derive(Debug, Clone, Copy)]
#[non_exhaustive]
pub struct Node<'a> {
    /// Its name.
    pub name: &'a str,
    /// Its labels.
    pub labels: &'a dyn NodeLabels,
    /// Its annotations. Only Shimwright's are read, and those that keep an autoscaler away.
    pub annotations: &'a BTreeMap<String, String>,
    /// Its taints.
    pub taints: &'a [Taint],
    /// Whether it is cordoned.
    pub unschedulable: bool,
    /// When the Node was created.
    pub created: Timestamp,
    /// Whether its Ready condition is true.
    pub ready: bool,
    /// Whether its kubelet has stopped reporting, which makes that condition Unknown.
    pub is_unreachable: bool,
    /// The boot that its kubelet reports.
    pub boot_id: &'a str,
    /// The release of its kernel.
    pub kernel: &'a str,
    /// Its container runtime, as `name://version`.
    pub container_runtime: &'a str,
    /// The extended resources of which it has any to allocate.
    pub resources: &'a [String],
    /// Its NodeInstallation.
    pub installation: Option<&'a NodeInstallation>,
    /// The evictions that are going on there, with a line for each pod that is left.
    pub evicting: Option<(&'a Evictions, &'a [String])>,
    /// Its pods, if they have been looked at.
    pub pods: Option<&'a NodePods>,
    /// What had to be left out of its NodeInstallation. While anything was, it is left as it is.
    pub unreadable: &'a [Unreadable],
    /// The writes for it that the API server has refused.
    pub refusals: &'a [Refusal],
    /// The API server's refusal to lift a startup taint, which holds up nothing else.
    pub refused_lift: Option<&'a Refusal>,
    /// The architectures that Shimwright's image is for, if they are known.
    pub image_architectures: &'a [String],
}

/// A write for one node that the API server refused.
#[derive(Debug, Clone, PartialEq)]
pub struct Refusal {
    /// The runtime whose orders it would have changed. `None` if it was a patch to the Node.
    pub runtime: Option<Name>,
    /// What the API server said.
    pub message: String,
    /// When those orders may be given again.
    pub retry_at: Timestamp,
}

impl<'a> Node<'a> {
    /// A node that has always been there, with no NodeInstallation.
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
        }
    }

    /// Why no installer can run on it. One that has reported shows that it can.
    pub fn why_unfit(&self) -> Option<String> {
        if self.status().is_some() {
            return None;
        }
        super::platforms::why_unfit(self.labels, self.image_architectures)
    }

    pub(super) fn label(&self, key: &str) -> Option<&'a str> {
        self.labels.get(key)
    }

    /// The keys of the `nodeLabels` that Shimwright has set.
    pub(super) fn recorded_labels(&self) -> BTreeSet<&'a str> {
        let recorded = self.annotations.get(labels::NODE_LABELS);
        recorded.into_iter().flat_map(|keys| keys.split(',')).collect()
    }

    /// Its pods, when they were last seen. More may be there.
    pub(super) fn known_pods(&self) -> &'a [BoundPod] {
        self.pods.map_or(&[], |known| &known.pods)
    }

    /// All its pods, if a watch shows them.
    pub(super) fn current_pods(&self) -> Option<&'a [BoundPod]> {
        self.pods.filter(|known| known.is_current).map(|known| &known.pods[..])
    }

    /// The refusal of a runtime's orders or, for `None`, of a patch to the Node.
    pub(super) fn refusal(&self, runtime: Option<&Name>) -> Option<&'a Refusal> {
        self.refusals.iter().find(|refusal| refusal.runtime.as_ref() == runtime)
    }

    /// Whether both its Node and its NodeInstallation can be changed.
    pub(super) fn can_be_written(&self) -> bool {
        self.unreadable.is_empty() && self.refusal(None).is_none()
    }

    pub(super) fn offers(&self, resource: &ResourceName) -> bool {
        self.resources.iter().any(|it| it == resource.as_str())
    }

    pub(super) fn assignments(&self) -> &'a [Assignment] {
        self.installation.map_or(&[], |it| &it.spec.runtimes)
    }

    pub(super) fn status(&self) -> Option<&'a NodeInstallationStatus> {
        self.installation?.status.as_ref()
    }

    /// Whether its reports are from before a reboot.
    pub(super) fn has_rebooted(&self) -> bool {
        self.status().and_then(|it| it.boot_id.as_ref()).is_some_and(|id| *id != self.boot_id)
    }

    /// Whether its installer says that it has not finished with its latest orders.
    pub(super) fn is_behind_its_orders(&self) -> bool {
        let observed = self.status().and_then(|status| status.observed_generation);
        let generation = self.installation.and_then(|object| object.metadata.generation);
        observed.is_some() && observed < generation
    }

    pub(super) fn has_old_installer(&self) -> bool {
        self.status().and_then(|it| it.format_version).is_some_and(|it| it < FORMAT_VERSION)
    }

    pub(super) fn takes_orders(&self) -> bool {
        self.ready && !self.has_old_installer() && self.can_be_written()
    }

    pub(super) fn is_control_plane(&self) -> bool {
        ["node-role.kubernetes.io/control-plane", "node-role.kubernetes.io/master"]
            .iter()
            .any(|key| self.label(key).is_some())
    }

    /// Whether the spec's own selector matches it.
    pub(super) fn is_in_pool(&self, spec: &NodeRuntimeSpec) -> bool {
        self.label("kubernetes.io/os") == Some("linux") && spec.node_selector.matches(self.labels)
    }

    /// Whether the spec, and one of its classes if it has any, selects it.
    pub(super) fn is_selected_by(&self, spec: &NodeRuntimeSpec) -> bool {
        self.is_in_pool(spec)
            && (spec.classes.is_empty()
                || spec.classes.iter().any(|it| it.node_selector.matches(self.labels)))
    }
}

/// A RuntimeClass that exists.
#[derive(Debug, Clone, Copy)]
#[non_exhaustive]
pub struct PresentClass<'a> {
    /// Its name.
    pub name: &'a str,
    /// Its handler.
    pub handler: &'a str,
    /// The NodeRuntime that it belongs to, if any.
    pub owner: Option<&'a str>,
}

impl<'a> PresentClass<'a> {
    /// A RuntimeClass that exists.
    pub fn new(name: &'a str, handler: &'a str, owner: Option<&'a str>) -> Self {
        Self { name, handler, owner }
    }
}
