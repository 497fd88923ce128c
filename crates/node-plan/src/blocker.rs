//! The pods that a change waits for.

use std::borrow::Borrow;
use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use camino::Utf8PathBuf;
use shimwright_api::{Name, ResourceName};

use crate::record::ServiceId;

/// What ends a wait for bystanders. A runtime's repair or removal starts no drain.
const MOVE_BYSTANDERS: &str = "delete or move those pods, and keep new ones off the node; rollout.drain: Node does that only for an install or an upgrade, and leaves DaemonSets' pods";

/// Running pods that a change would disturb. Nothing is wrong with the change, and it is made once
/// they are gone.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
#[allow(missing_docs, reason = "`pods` are as `namespace/name`, and the rest say what they are")]
pub enum Blocker {
    /// The pods use handlers that go, or that lose a path: their binary's, a config's or a link.
    HandlersInUse { handlers: Vec<Name>, losses: Vec<HandlerLoss>, pods: Vec<String> },
    /// The pods run a program that goes, or run one by way of a link that goes.
    FilesInUse { pods: Vec<String> },
    /// The pods may need services or snapshotters that are to be restarted or stopped.
    ServicesInUse { services: Vec<ServiceId>, handlers: Vec<Name>, pods: Vec<String> },
    /// The pods may need a snapshotter that is to be restarted or stopped, and that someone else
    /// has made containerd's default.
    SnapshotterIsDefault { snapshotter: Name, handlers: Vec<Name>, pods: Vec<String> },
    /// A new OCI runtime has failed to take over a container of its predecessor's in a trial.
    Handover { handlers: Vec<Name>, pods: Vec<String>, why: String },
    /// The pods would not live through a restart of the daemon.
    RestartWouldKill { pods: Vec<String>, why: Fragility },
    /// The pods have NVIDIA devices that a reload of systemd would take from them.
    ReloadWouldTakeGpus { pods: Vec<String> },
    /// The pods have network interfaces that an unload of the modules would destroy.
    UnloadWouldCutOff { pods: Vec<String>, modules: Vec<String> },
    /// The pods hold the extended resource of a runtime whose files change.
    ResourceInUse { resource: ResourceName, pods: Vec<String> },
    /// The pods use a runtime that has given the node its own defaults back.
    FormerDefaultInUse { handlers: Vec<Name>, pods: Vec<String> },
    /// The pods use a runtime that is still the node's default, so their successors would too.
    DefaultInUse { pods: Vec<String> },
}

/// What a change takes from the pods of a handler.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each message says what its variant means")]
pub enum HandlerLoss {
    #[error("the handler {0} is to be removed")]
    Handler(Name),
    #[error("the program of the handler {0} is to move to another path")]
    Program(Name),
    #[error("{1}, which the handler {0} names, may be missing from the new revision")]
    NamedPath(Name, Utf8PathBuf),
    #[error("the link {0} is to be removed")]
    Link(Utf8PathBuf),
}

/// Why a pod would not live through a restart of the daemon.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each message says what its variant means")]
pub enum Fragility {
    #[error(
        "their shim lists no process, as Wasm shims do not, so containerd would take them for dead; {}",
        MOVE_BYSTANDERS
    )]
    ListsNoProcesses,
    #[error(
        "their shim's file is gone from the node, or would go as a link replaces its folder, so containerd could not take them over again; put that file back or add it to the runtime, or delete or move those pods"
    )]
    ShimIsGone,
    #[error(
        "their shim or conmon is in the daemon's cgroup, all of which its unit kills; set KillMode=process on the unit, or delete or move those pods"
    )]
    InDaemonsCgroup,
}

/// The running pods that one change must wait for, because its OCI runtime cannot take them over.
#[derive(Debug, Clone)]
pub struct HandoverWait {
    /// Our handlers that must take no new pods during the wait.
    pub handlers: BTreeSet<Name>,
    /// The name of each pod or container, by its id.
    pub users: BTreeMap<String, String>,
    /// What failed in the trial.
    pub why: String,
}

impl HandoverWait {
    /// Joins two waits into one, which keeps the `why` of `self`.
    #[must_use]
    pub fn and(mut self, other: Self) -> Self {
        self.handlers.extend(other.handlers);
        self.users.extend(other.users);
        self
    }

    /// The blocker that reports the wait.
    pub fn into_blocker(self) -> Blocker {
        let pods = Vec::from_iter(BTreeSet::from_iter(self.users.into_values()));
        Blocker::Handover { handlers: Vec::from_iter(self.handlers), pods, why: self.why }
    }

    /// The blocker for those of the wait's users that are still `alive`, which maps their ids to
    /// their names. `None` if all have ended.
    pub fn among(self, alive: BTreeMap<String, String>) -> Option<Blocker> {
        if alive.is_empty() { None } else { Some(Self { users: alive, ..self }.into_blocker()) }
    }
}

impl Blocker {
    /// The wait for the `pods` that a restart would kill, if there are any.
    pub fn of_restart(pods: Vec<String>, why: Fragility) -> Option<Self> {
        if pods.is_empty() { None } else { Some(Self::RestartWouldKill { pods, why }) }
    }

    /// The wait for the `pods` that would lose their GPUs in a reload of systemd, if there are any.
    pub fn of_reload(pods: Vec<String>) -> Option<Self> {
        if pods.is_empty() { None } else { Some(Self::ReloadWouldTakeGpus { pods }) }
    }

    /// The wait for the `pods` that would lose a network interface with `modules`, if there are any.
    pub fn of_unload(pods: Vec<String>, modules: Vec<String>) -> Option<Self> {
        if pods.is_empty() { None } else { Some(Self::UnloadWouldCutOff { pods, modules }) }
    }

    /// Whether the pods are bystanders: a restart, a reload or an unload would harm them, whether or
    /// not they use the runtime.
    pub fn is_for_bystanders(&self) -> bool {
        matches!(
            self,
            Self::RestartWouldKill { .. }
                | Self::ReloadWouldTakeGpus { .. }
                | Self::UnloadWouldCutOff { .. }
        )
    }

    /// Narrows an earlier try's wait for bystanders to the pods that the daemon still lists as
    /// `running`. `None` if all have ended, or if this is another kind of wait.
    pub fn among_running(&self, running: &[&str]) -> Option<Self> {
        // A name with no `/` is a container outside any pod. CRI does not list those, so it counts as
        // there until bystanders are looked for again.
        self.narrowed(|name| !name.contains('/') || running.contains(&name.as_str()))
    }

    /// Narrows a wait for bystanders to those that the last turn met too. The others have come since,
    /// and the next turn's drain may remove them.
    pub fn also_in(&self, of_last_turn: &Self) -> Option<Self> {
        self.narrowed(|name| of_last_turn.pods().contains(name))
    }

    /// Narrows a wait for bystanders to those that would be left after an eviction of `holders`.
    pub fn without(&self, holders: &[String]) -> Option<Self> {
        self.narrowed(|name| !holders.contains(name))
    }

    fn narrowed(&self, keeps: impl Fn(&String) -> bool) -> Option<Self> {
        let mut pods = self.pods().to_vec();
        pods.retain(keeps);
        match self {
            Self::RestartWouldKill { why, .. } => Self::of_restart(pods, *why),
            Self::ReloadWouldTakeGpus { .. } => Self::of_reload(pods),
            Self::UnloadWouldCutOff { modules, .. } => Self::of_unload(pods, modules.clone()),
            _ => None,
        }
    }

    /// The pods that are waited for.
    pub fn pods(&self) -> &[String] {
        match self {
            Self::Handover { pods, .. }
            | Self::RestartWouldKill { pods, .. }
            | Self::ReloadWouldTakeGpus { pods }
            | Self::UnloadWouldCutOff { pods, .. }
            | Self::ResourceInUse { pods, .. } => pods,
            _ => self.users_of_runtime().unwrap_or_default(),
        }
    }

    /// The handlers that must get no new pods, or the wait would never end.
    pub fn handlers(&self) -> &[Name] {
        match self {
            Self::HandlersInUse { handlers, .. }
            | Self::FormerDefaultInUse { handlers, .. }
            | Self::ServicesInUse { handlers, .. }
            | Self::SnapshotterIsDefault { handlers, .. }
            | Self::Handover { handlers, .. } => handlers,
            Self::FilesInUse { .. }
            | Self::DefaultInUse { .. }
            | Self::RestartWouldKill { .. }
            | Self::ReloadWouldTakeGpus { .. }
            | Self::UnloadWouldCutOff { .. }
            | Self::ResourceInUse { .. } => &[],
        }
    }

    /// The extended resource that must go to no new pods, or the wait would never end.
    pub fn resource(&self) -> Option<&ResourceName> {
        if let Self::ResourceInUse { resource, .. } = self { Some(resource) } else { None }
    }

    /// The pods that need only be deleted and created again, even on the same node, since their
    /// successors start without the runtime.
    pub fn pods_to_replace(&self) -> &[String] {
        if let Self::FormerDefaultInUse { pods, .. } = self { pods } else { &[] }
    }

    /// Rewords this blocker for a runtime that is still the node's default, where deleting the pods
    /// would only bring new ones.
    #[must_use]
    pub fn of_default(self) -> Self {
        if self.outlasts_giving_back() {
            return self;
        }
        match self.users_of_runtime() {
            Some(pods) => Self::DefaultInUse { pods: pods.to_vec() },
            None => self,
        }
    }

    /// Joins the blockers that were `found` for a runtime that has given its defaults back, so that
    /// one message names all the pods. A blocker that replacing pods would not end is returned as
    /// it is, if it comes first or names a default snapshotter.
    pub fn of_former_default(found: &[Self]) -> Option<Self> {
        if let Some(lasting) = found.iter().find(|blocker| blocker.outlasts_giving_back()) {
            return Some(lasting.clone());
        }
        let first = found.first()?;
        if first.users_of_runtime().is_none() {
            return Some(first.clone());
        }
        let handlers = BTreeSet::from_iter(found.iter().flat_map(Self::handlers));
        let pods = BTreeSet::from_iter(found.iter().filter_map(Self::users_of_runtime).flatten());
        Some(Self::FormerDefaultInUse {
            handlers: handlers.into_iter().cloned().collect(),
            pods: pods.into_iter().cloned().collect(),
        })
    }

    /// Whether the blocker remains even after the runtime has given its defaults back, since each
    /// pod's successor would be in the way too.
    fn outlasts_giving_back(&self) -> bool {
        matches!(self, Self::SnapshotterIsDefault { .. })
    }

    /// The pods, if they are in the way because they started under the runtime.
    fn users_of_runtime(&self) -> Option<&[String]> {
        match self {
            Self::HandlersInUse { pods, .. }
            | Self::FilesInUse { pods }
            | Self::ServicesInUse { pods, .. }
            | Self::SnapshotterIsDefault { pods, .. }
            | Self::FormerDefaultInUse { pods, .. }
            | Self::DefaultInUse { pods } => Some(pods.as_slice()),
            // These pods are in the way whatever the node's defaults are.
            Self::Handover { .. }
            | Self::RestartWouldKill { .. }
            | Self::ReloadWouldTakeGpus { .. }
            | Self::UnloadWouldCutOff { .. }
            | Self::ResourceInUse { .. } => None,
        }
    }
}

impl fmt::Display for Blocker {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::HandlersInUse { losses, pods, .. } => write!(
                out,
                "{}, and is in use by {}; delete or move those pods",
                listed(&Vec::from_iter(losses.iter().map(HandlerLoss::to_string))),
                listed(pods)
            ),
            Self::FilesInUse { pods } => write!(
                out,
                "a program or a link of the runtime is to go, and is in use by {}; delete or move those pods",
                listed(pods)
            ),
            Self::ServicesInUse { services, pods, .. } if pods.is_empty() => write!(
                out,
                "{} is to be started, restarted or stopped, so new pods are first kept off",
                named(services)
            ),
            Self::ServicesInUse { services, pods, .. } => write!(
                out,
                "{} is to be restarted or stopped, and may be needed by {}; delete or move those pods",
                named(services),
                listed(pods)
            ),
            Self::SnapshotterIsDefault { snapshotter, pods, .. } => write!(
                out,
                "the snapshotter {snapshotter} is to be restarted or stopped, and the node's config or another runtime makes it containerd's default; take that setting out first, and then delete or move {}",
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
            Self::FormerDefaultInUse { pods, .. } => write!(
                out,
                "the node has its own defaults back, and waits for the pods that started under the runtime: {}; delete those pods, restart their DaemonSets with `kubectl rollout restart`, or set removal.pods to Evict",
                listed(pods)
            ),
            Self::DefaultInUse { pods } => write!(
                out,
                "the runtime is the node's default, and is in use by {}; stop those pods, or pass --give-defaults-back, so that their successors start without it",
                listed(pods)
            ),
            Self::RestartWouldKill { pods, why } => {
                write!(out, "a restart of the container runtime would kill {}: {why}", listed(pods))
            }
            Self::ReloadWouldTakeGpus { pods } => write!(
                out,
                "the change needs a reload of systemd, which would take the GPUs from {}, since their units do not list those devices; give them their GPUs through CDI, or {MOVE_BYSTANDERS}",
                listed(pods)
            ),
            Self::UnloadWouldCutOff { pods, .. } => write!(
                out,
                "a network driver is to be unloaded, which would destroy an interface of {}; {MOVE_BYSTANDERS}",
                listed(pods)
            ),
            Self::ResourceInUse { resource, pods } => write!(
                out,
                "the resource {resource} is in use by {}, and its files are to change or go; delete or move those pods",
                listed(pods)
            ),
        }
    }
}

fn named(services: &[ServiceId]) -> String {
    Vec::from_iter(services.iter().map(ServiceId::to_string)).join(" and ")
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
