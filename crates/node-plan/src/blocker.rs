//! The pods that a change waits for.

use std::borrow::Borrow;
use std::fmt;

use shimwright_api::{Name, ResourceName};

/// Running pods that a change would disturb. The change is in order, and is made once they are gone.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
#[allow(missing_docs, reason = "`pods` are as `namespace/name`, and the rest say what they are")]
pub enum Blocker {
    /// The pods use handlers that go, or whose binary's path or snapshotter changes.
    HandlersInUse { handlers: Vec<Name>, pods: Vec<String> },
    /// The pods run a program that goes, or run one by way of a link that goes.
    FilesInUse { pods: Vec<String> },
    /// The pods use a runtime whose services are to be restarted or stopped.
    ServicesInUse { services: Vec<Name>, handlers: Vec<Name>, pods: Vec<String> },
    /// A new OCI runtime has failed to take over a container of its predecessor's in a trial.
    Handover { handlers: Vec<Name>, pods: Vec<String>, why: String },
    /// The pods would not live through a restart of the daemon.
    RestartWouldKill { pods: Vec<String>, why: Fragility },
    /// The pods hold the extended resource of a runtime whose files change.
    ResourceInUse { resource: ResourceName, pods: Vec<String> },
}

/// Why a pod would not live through a restart of the daemon.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each message says what its variant means")]
pub enum Fragility {
    #[error(
        "their shim lists no process, as Wasm shims do not, so containerd would take them for dead; delete or move those pods, or set rollout.drain to Node"
    )]
    ListsNoProcesses,
    #[error(
        "their shim's file is gone from the node, so containerd could not take them over again; put that file back, or delete or move those pods"
    )]
    ShimIsGone,
    #[error(
        "their shim or conmon is in the daemon's cgroup, all of which its unit kills; set KillMode=process on the unit, or delete or move those pods"
    )]
    InDaemonsCgroup,
}

impl Blocker {
    /// The handlers that must get no new pods, or the wait would never end.
    pub fn handlers(&self) -> &[Name] {
        match self {
            Self::HandlersInUse { handlers, .. }
            | Self::ServicesInUse { handlers, .. }
            | Self::Handover { handlers, .. } => handlers,
            Self::FilesInUse { .. }
            | Self::RestartWouldKill { .. }
            | Self::ResourceInUse { .. } => &[],
        }
    }

    /// The extended resource that must go to no new pods, or the wait would never end.
    pub fn resource(&self) -> Option<&ResourceName> {
        if let Self::ResourceInUse { resource, .. } = self { Some(resource) } else { None }
    }
}

impl fmt::Display for Blocker {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::HandlersInUse { handlers, pods } => write!(
                out,
                "the handler {} is to be removed, or its binary's path or its snapshotter is to change, and is in use by {}; delete or move those pods",
                listed(handlers),
                listed(pods)
            ),
            Self::FilesInUse { pods } => write!(
                out,
                "a program or a link of the runtime is to go, and is in use by {}; delete or move those pods",
                listed(pods)
            ),
            Self::ServicesInUse { services, pods, .. } if pods.is_empty() => write!(
                out,
                "the service {} is to be restarted or stopped, so new pods are first kept off",
                listed(services)
            ),
            Self::ServicesInUse { services, pods, .. } => write!(
                out,
                "the service {} is to be restarted or stopped, and may be needed by {}; delete or move those pods",
                listed(services),
                listed(pods)
            ),
            Self::Handover { pods, why, .. } if pods.is_empty() => write!(
                out,
                "the old and the new OCI runtime cannot share pods, so new ones are first kept off. In a trial, {why}"
            ),
            Self::Handover { pods, why, .. } => write!(
                out,
                "the new OCI runtime cannot take over {}; delete or move those pods. In a trial, {why}",
                listed(pods)
            ),
            Self::RestartWouldKill { pods, why } => {
                write!(out, "a restart of the container runtime would kill {}: {why}", listed(pods))
            }
            Self::ResourceInUse { resource, pods } => write!(
                out,
                "the resource {resource} is in use by {}, and its files are to change or go",
                listed(pods)
            ),
        }
    }
}

/// The first ten items with commas between them, and the number of the rest.
pub fn listed(items: &[impl Borrow<str>]) -> String {
    const NAMED: usize = 10;
    match items.split_at_checked(NAMED) {
        Some((named, rest)) if !rest.is_empty() => {
            format!("{} and {} more", named.join(", "), rest.len())
        }
        _ => items.join(", "),
    }
}
