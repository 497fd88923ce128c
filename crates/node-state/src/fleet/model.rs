//! The cluster, as the planner sees it.

use std::collections::BTreeMap;

use shimwright_api::{
    Assignment, Name, NodeInstallation, NodeInstallationStatus, NodeRuntimeSpec, Payload, Revision,
    Text,
};

/// A NodeRuntime.
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub struct Runtime {
    /// Its name.
    pub name: Name,
    /// Whether it has been deleted.
    pub deleted: bool,
    /// No node is touched until it has.
    pub has_finalizer: bool,
    /// Its retry annotation.
    pub retry: Option<Text>,
    pub(super) spec: Result<Spec, String>,
}

#[derive(Debug, Clone, PartialEq)]
pub(super) struct Spec {
    pub(super) written: NodeRuntimeSpec,
    pub(super) payload: Payload,
    pub(super) revision: Revision,
}

impl Runtime {
    /// A runtime with its spec, or with the reason why that cannot be read.
    pub fn new(name: Name, spec: Result<NodeRuntimeSpec, String>) -> Self {
        let spec = spec.and_then(|written| {
            let payload = written.payload().map_err(|error| error.to_string())?;
            Ok(Spec { revision: payload.revision(), payload, written })
        });
        Self { name, deleted: false, has_finalizer: false, retry: None, spec }
    }
}

/// A Node, with its NodeInstallation.
#[derive(Debug, Clone, Copy)]
#[non_exhaustive]
pub struct Node<'a> {
    /// Its name.
    pub name: &'a str,
    /// Its labels.
    pub labels: &'a BTreeMap<String, String>,
    /// Whether its Ready condition is true.
    pub ready: bool,
    /// The boot that its kubelet reports.
    pub boot_id: &'a str,
    /// Its NodeInstallation.
    pub installation: Option<&'a NodeInstallation>,
}

impl<'a> Node<'a> {
    /// A node with no NodeInstallation.
    pub fn new(
        name: &'a str,
        labels: &'a BTreeMap<String, String>,
        ready: bool,
        boot_id: &'a str,
    ) -> Self {
        Self { name, labels, ready, boot_id, installation: None }
    }

    pub(super) fn label(&self, key: &str) -> Option<&'a str> {
        self.labels.get(key).map(String::as_str)
    }

    pub(super) fn assignments(&self) -> &'a [Assignment] {
        self.installation.map_or(&[], |it| &it.spec.runtimes)
    }

    pub(super) fn status(&self) -> Option<&'a NodeInstallationStatus> {
        self.installation?.status.as_ref()
    }

    /// Whether its installer has yet to finish with its latest orders.
    pub(super) fn is_busy(&self) -> bool {
        let observed = self.status().and_then(|it| it.observed_generation);
        self.installation.is_some_and(|it| it.metadata.generation != observed)
    }

    /// Whether its reports are from before a reboot.
    pub(super) fn has_rebooted(&self) -> bool {
        self.status().and_then(|it| it.boot_id.as_ref()).is_some_and(|id| *id != self.boot_id)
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
