//! What must be out of use before a change is made.
//!
//! A check is data, and not its answer, because a pod may start at any time. The host runs the checks
//! before it stages anything, and again just before the switch. One that finds pods gives a
//! [`Blocker`].

use std::collections::BTreeSet;

use camino::Utf8PathBuf;
use shimwright_api::{Handler, Name, OptionValue, Payload, ResourceName};
use shimwright_containerd_config::Config;

use crate::blocker::{Blocker, HandlerLoss};
use crate::change::Change;
use crate::facts::Machine;
use crate::files::NodeFiles;
use crate::holders::resource_to_vacate;
use crate::needs::files_of;
use crate::placement::Placement;
use crate::record::{Directory, Engine, Record, ServiceId};
use crate::refusal::Refusal;
use crate::services::Transition;

/// Something that no running pod may use when a change is made.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Check {
    /// The pods that hold this extended resource would lose their files, and maybe their module.
    ResourceIsUnused(ResourceName),
    /// A running pod needs its handler to restart a container, and it needs its programs' paths to
    /// be entered, to be stopped, and to live through a restart of the daemon.
    PartsAreUnused(Parts),
    /// Any pod of a runtime's may need any of its `services`. A snapshotter is needed by the pods
    /// that run on it, since it may serve their files over FUSE, and lose those mounts as it stops.
    ServicesAreUnused {
        /// The services and snapshotters that are to be restarted or stopped.
        services: Vec<ServiceId>,
        /// What shows that a pod may need them.
        parts: Parts,
        /// The snapshotters whose containers may need them, whatever their class.
        snapshotters: Vec<Name>,
        /// A snapshotter that is to stop, and that someone else has made containerd's default. New
        /// pods keep using it until they take that setting out.
        foreign_default: Option<Name>,
    },
}

impl Check {
    /// The blocker for the `pods` that were found to use what this check names. `None` if there are
    /// no such pods.
    pub fn blocker(&self, pods: Vec<String>) -> Option<Blocker> {
        if pods.is_empty() {
            return None;
        }
        Some(match self.clone() {
            Self::ResourceIsUnused(resource) => Blocker::ResourceInUse { resource, pods },
            Self::PartsAreUnused(parts) if parts.handlers.is_empty() => {
                Blocker::FilesInUse { pods }
            }
            Self::PartsAreUnused(parts) => {
                Blocker::HandlersInUse { handlers: parts.handlers, losses: parts.losses, pods }
            }
            Self::ServicesAreUnused { parts, foreign_default: Some(snapshotter), .. } => {
                Blocker::SnapshotterIsDefault { snapshotter, handlers: parts.handlers, pods }
            }
            Self::ServicesAreUnused { services, parts, foreign_default: None, .. } => {
                Blocker::ServicesInUse { services, handlers: parts.handlers, pods }
            }
        })
    }
}

/// Some of what a runtime has put on the node.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Parts {
    /// Handlers in the daemon's config.
    pub handlers: Vec<Name>,
    /// Programs, or whole directories.
    pub files: Vec<Utf8PathBuf>,
    /// Symbolic links. A link is in use by those who run a program through it, and not by all who
    /// use its target. Pods that may only read through it are found by their `handlers`.
    pub links: Vec<Utf8PathBuf>,
    /// What a change takes from the pods of `handlers`, for the message of a wait.
    pub losses: Vec<HandlerLoss>,
}

/// The checks for one change. They need none of the new revision's files, so they can be made
/// before staging.
///
/// # Errors
///
/// If the installed revision cannot be placed, or an undo could take the default program from a pod.
pub fn checks_for(
    record: &Record,
    machine: &Machine,
    files: &dyn NodeFiles,
    change: &Change,
) -> Result<Vec<Check>, Refusal> {
    let mut checks = Vec::from_iter(check_of_default_programs(record, machine, files, change)?);
    let Some(old) = record.runtimes.get(change.name()) else { return Ok(checks) };
    if let Some(resource) = outdated_resource(record, change) {
        checks.push(Check::ResourceIsUnused(resource.clone()));
    }
    let placement = Placement::new(machine, files, record, change.name(), old)?;
    let mut going = parts_that_go(&placement, old, change.payload());
    // A node that leaves a handler out still has its program, so pods of no class that call it need
    // not be waited for.
    if record.directories.get(change.name()).is_some_and(Directory::has_been_default)
        && let Some(new) = change.payload()
    {
        going.files = without(going.files, &placement.binaries_with_left_out(new));
    }
    for handler in &old.handlers {
        // No process shows which files it will open, and a runtime's own config may name any of its
        // links, as Kata's names `/opt/kata`. So a link that goes concerns every handler.
        let lost_path = lost_named_path(&placement, handler, change.payload());
        if !going.links.is_empty() || lost_path.is_some() {
            let directory = record.directories.get(change.name());
            add_pods_of_handler(&mut going, &placement, handler, directory);
        }
        if let Some(path) = lost_path {
            going.losses.push(HandlerLoss::NamedPath(handler.name.clone(), path));
        }
    }
    // In a removal all links go, which says no more than that the handlers do.
    if change.payload().is_some() || going.losses.is_empty() {
        going.losses.extend(going.links.iter().cloned().map(HandlerLoss::Link));
    }
    let outdated = Transition::of(record, machine, files, change)?.outdated;
    let stopping = Vec::from_iter(outdated.into_iter().map(|service| service.id));
    checks.extend(check_of_services(record, files, &placement, old, stopping, &going));
    if going != Parts::default() {
        checks.push(Check::PartsAreUnused(going));
    }
    Ok(checks)
}

/// The check that must pass before the services in `stopping`, which belong to the payload `old`,
/// are stopped. `going` is what else the change takes away.
fn check_of_services(
    record: &Record,
    files: &dyn NodeFiles,
    placement: &Placement,
    old: &Payload,
    stopping: Vec<ServiceId>,
    going: &Parts,
) -> Option<Check> {
    if stopping.is_empty() {
        return None;
    }
    let mut snapshotters =
        BTreeSet::from_iter(stopping.iter().filter_map(ServiceId::as_snapshotter));
    let foreign_default = default_snapshotter_in_config(record, files)
        .filter(|name| snapshotters.contains(name) && old.default_snapshotter() != Some(name));
    let mut parts = Parts::default();
    let concerns_every_pod = stopping.iter().any(|service| service.as_snapshotter().is_none());
    if concerns_every_pod {
        snapshotters.extend(old.snapshotters.iter().map(|snapshotter| &snapshotter.name));
        snapshotters.extend(&old.containerd.default_snapshotter);
        if files_of(old).is_some() {
            parts.files.push(placement.directory.clone());
        }
    }
    for handler in &old.handlers {
        let named = handler.containerd.snapshotter.as_ref();
        // A handler that goes is closed to new pods during this wait too. Otherwise those pods
        // would cause a second wait.
        if concerns_every_pod
            || named.is_some_and(|name| snapshotters.contains(name))
            || going.handlers.contains(&handler.name)
        {
            parts.handlers.push(handler.name.clone());
        }
    }
    if parts == Parts::default() && snapshotters.is_empty() {
        return None;
    }
    let snapshotters = Vec::from_iter(snapshotters.into_iter().cloned());
    Some(Check::ServicesAreUnused { services: stopping, parts, snapshotters, foreign_default })
}

/// containerd's default snapshotter. `None` if the config cannot be read, which fails no change.
pub(crate) fn default_snapshotter_in_config(
    record: &Record,
    files: &dyn NodeFiles,
) -> Option<Name> {
    let Some(Engine::Containerd { release, config, .. }) = &record.engine else { return None };
    let config = Config::load(config, *release, &files).ok()?;
    config.default_snapshotter().parse().ok()
}

/// The withdrawal that must come before `change`, if its `checks` wait for pods of no class. A
/// withdrawal gives the node its own default handler and snapshotter back. Without it such pods
/// keep starting under the runtime, and the wait would never end.
pub fn withdrawal_before(record: &Record, change: &Change, checks: &[Check]) -> Option<Change> {
    let installed = record.runtimes.get(change.name())?;
    let default_handler = installed.default_handler();
    let default_snapshotter = installed.default_snapshotter();
    let directory = record.directories.get(change.name());
    let holds_default_program = |path: &Utf8PathBuf| {
        let mut programs = directory.into_iter().flat_map(|directory| &directory.default_programs);
        programs.any(|program| program.starts_with(path))
    };
    let would_never_pass = |check: &Check| match check {
        Check::PartsAreUnused(parts) => default_handler.is_some_and(|handler| {
            let may_lose_its_link =
                !parts.links.is_empty() && parts.handlers.contains(&handler.name);
            may_lose_its_link || parts.files.iter().any(holds_default_program)
        }),
        Check::ServicesAreUnused { parts, snapshotters, .. } => {
            default_handler.is_some_and(|handler| parts.handlers.contains(&handler.name))
                || default_snapshotter.is_some_and(|name| snapshotters.contains(name))
        }
        Check::ResourceIsUnused(_) => false,
    };
    checks.iter().any(would_never_pass).then(|| {
        let withdrawn = Payload { defaults_withdrawn: true, ..installed.clone() };
        Change::Install(change.name().clone(), withdrawn)
    })
}

/// A blocker with no pods, which has the node closed to new pods before `changes` are made. It is
/// needed if a pod that started during their proof could depend on a service that an undo would
/// stop.
pub fn wait_for_closed_node(changes: &[&Change], checks: &[Check]) -> Option<Blocker> {
    let payloads = Vec::from_iter(changes.iter().filter_map(|change| change.payload()));
    // A removal starts no service that an undo would have to stop.
    if payloads.is_empty() {
        return None;
    }
    let is_for_every_pod = payloads.iter().any(|payload| payload.serves_default_snapshotter());
    checks.iter().find_map(|check| match check {
        Check::ServicesAreUnused { services, parts, .. }
            if is_for_every_pod || !parts.handlers.is_empty() =>
        {
            Some(Blocker::ServicesInUse {
                services: services.clone(),
                handlers: parts.handlers.clone(),
                pods: Vec::new(),
            })
        }
        _ => None,
    })
}

/// A blocker with no pods, which has the node closed to new pods before an upgrade that adds a
/// service. The runtime takes pods during that upgrade's proof, and an undo would stop the service
/// under them.
pub fn wait_for_added_services(record: &Record, change: &Change) -> Option<Blocker> {
    let old = record.runtimes.get(change.name())?;
    let new = change.payload()?;
    let mut services = Vec::new();
    for service in &new.services {
        if old.services.iter().all(|installed| installed.name != service.name) {
            services.push(ServiceId::new(change.name(), &service.name));
        }
    }
    // CRI-O runs no snapshotter.
    if record.engine.as_ref().is_some_and(Engine::is_containerd) {
        services.extend(added_snapshotters_of_classes(old, new).map(ServiceId::Snapshotter));
    }
    let handlers = Vec::from_iter(old.handlers.iter().map(|handler| handler.name.clone()));
    let takes_pods = !handlers.is_empty() || old.default_snapshotter().is_some();
    if services.is_empty() || !takes_pods {
        return None;
    }
    Some(Blocker::ServicesInUse { services, handlers, pods: Vec::new() })
}

/// The new snapshotters that an installed class is moved to. No pod meets any other before its proof:
/// a new class has no label yet, and a new default comes in a commit of its own.
fn added_snapshotters_of_classes(old: &Payload, new: &Payload) -> impl Iterator<Item = Name> {
    let is_installed = |handler: &&Handler| old.handlers.iter().any(|own| own.name == handler.name);
    let named = (new.handlers.iter().filter(is_installed))
        .filter_map(|handler| handler.containerd.snapshotter.as_ref());
    let named = BTreeSet::from_iter(named);
    let supplied = new.snapshotters.iter().map(|snapshotter| snapshotter.name.clone());
    supplied.filter(move |name| {
        named.contains(name) && old.snapshotters.iter().all(|installed| installed.name != *name)
    })
}

/// The runtime's extended resource, if the change may take anything from the pods that hold it.
pub fn outdated_resource<'a>(record: &'a Record, change: &Change) -> Option<&'a ResourceName> {
    resource_to_vacate(record.runtimes.get(change.name())?, change.payload())
}

/// The check that no pod of no class still calls a program that the change takes away. Such a pod
/// keeps its program even after its class has stopped being the default, or its install was undone.
fn check_of_default_programs(
    record: &Record,
    machine: &Machine,
    files: &dyn NodeFiles,
    change: &Change,
) -> Result<Option<Check>, Refusal> {
    let (Some(new), Some(directory)) = (change.payload(), record.directories.get(change.name()))
    else {
        return Ok(None);
    };
    let placement = Placement::new(machine, files, record, change.name(), new)?;
    // A pod of no class may start under the new default program before the proof ends. An undo
    // would take that program from it, unless the old revision has the program too.
    if let Some(program) = placement.default_program(new)
        && let Some(old) = record.runtimes.get(change.name())
        && files_of(old).is_some()
        && !placement.binaries_with_left_out(old).contains(&program)
        && !files.has(&program)
    {
        return Err(Refusal::NewDefault(program));
    }
    let called = Vec::from_iter(directory.default_programs.iter().cloned());
    let going = without(called, &placement.binaries_with_left_out(new));
    if going.is_empty() {
        return Ok(None);
    }
    Ok(Some(Check::PartsAreUnused(Parts { files: going, ..Parts::default() })))
}

/// The handlers, programs and links of `old` that `new` no longer has, or has at another path.
fn parts_that_go(placement: &Placement, old: &Payload, new: Option<&Payload>) -> Parts {
    let is_ours =
        |path: &Utf8PathBuf| files_of(old).is_some() && path.starts_with(&placement.directory);
    let goes = |handler: &&Handler| {
        let Some(binary) = placement.binary(handler) else { return false };
        let successor = new.and_then(|new| new.handler(handler.name.as_str()));
        let Some(new_binary) = successor.and_then(|next| placement.binary(next)) else {
            return true;
        };
        is_ours(&binary) && new_binary != binary
    };
    let mut links = placement.links(old);
    let mut files = vec![placement.directory.clone()];
    if let Some(new) = new {
        files = without(placement.binaries(old), &placement.binaries(new));
        links = without(links, &placement.links(new));
    }
    files.retain(is_ours);
    let mut parts = Parts { files, links, ..Parts::default() };
    for handler in old.handlers.iter().filter(goes) {
        let name = handler.name.clone();
        let successor = new.and_then(|new| new.handler(name.as_str()));
        parts.handlers.push(name.clone());
        if successor.is_some_and(|next| placement.binary(next).is_some()) {
            parts.losses.push(HandlerLoss::Program(name));
        } else {
            parts.losses.push(HandlerLoss::Handler(name));
        }
    }
    parts
}

/// A path in the runtime's directory that `new` may lack, if `handler` stays and names one. A pod
/// keeps the settings that it started with, and gVisor's shim, for one, reads its config file again
/// for each container. The checks come before staging, so a path counts as staying only if `new`
/// names or writes it.
fn lost_named_path(
    placement: &Placement,
    handler: &Handler,
    new: Option<&Payload>,
) -> Option<Utf8PathBuf> {
    let new = new.filter(|new| new.handler(handler.name.as_str()).is_some())?;
    let mut staying = placement.binaries(new);
    staying.extend(new.handlers.iter().flat_map(|next| named_paths(placement, next)));
    let written = new.files.iter().filter(|file| !file.optional);
    staying.extend(written.map(|file| placement.inside(file.path.as_str())));
    // A folder stays if anything in it does.
    let goes = |path: &Utf8PathBuf| !staying.iter().any(|kept| kept.starts_with(path));
    named_paths(placement, handler).into_iter().find(goes)
}

/// The paths in the runtime's directory that a handler's config file and options name.
fn named_paths(placement: &Placement, handler: &Handler) -> Vec<Utf8PathBuf> {
    let mut paths = Vec::from_iter(handler.config_file.iter().map(|file| placement.resolve(file)));
    let mut pending: Vec<OptionValue> = Vec::new();
    for options in [&handler.containerd.options, &handler.crio.options] {
        pending.extend(placement.variables.expand_options(options).0.into_values());
    }
    while let Some(value) = pending.pop() {
        match value {
            OptionValue::String(text) => paths.push(Utf8PathBuf::from(text)),
            OptionValue::Array(items) => pending.extend(items),
            OptionValue::Table(table) => pending.extend(table.0.into_values()),
            OptionValue::Boolean(_) | OptionValue::Integer(_) | OptionValue::Float(_) => {}
        }
    }
    paths.retain(|path| path.starts_with(&placement.directory));
    paths
}

/// Makes `parts` cover every pod that started under `handler`. A pod of no class names no handler,
/// and is found by its program.
fn add_pods_of_handler(
    parts: &mut Parts,
    placement: &Placement,
    handler: &Handler,
    directory: Option<&Directory>,
) {
    if !parts.handlers.contains(&handler.name) {
        parts.handlers.push(handler.name.clone());
    }
    if let Some(program) = placement.binary(handler)
        && directory.is_some_and(|directory| directory.default_programs.contains(&program))
        && !parts.files.iter().any(|file| program.starts_with(file))
    {
        parts.files.push(program);
    }
}

fn without(mut paths: Vec<Utf8PathBuf>, staying: &[Utf8PathBuf]) -> Vec<Utf8PathBuf> {
    paths.retain(|path| !staying.contains(path));
    paths
}
