//! Which replaced revisions are in use, going by what containers really run or mount. What cannot be
//! told counts as in use, and a container that has ended never counts.

use std::collections::BTreeSet;

use camino::Utf8PathBuf;
use shimwright_api::{Name, Payload, Revision};
use shimwright_node_plan::garbage;
use shimwright_node_plan::garbage::{Sighting, User, Users};
use shimwright_node_plan::record::{Record, Retired};
use shimwright_node_plan::workload::{ResolvedParts, ResolvedPath, Workload};

use super::workloads;
use crate::interface::error::Error;
use crate::node::context::Node;
use crate::sys::bundle::Bundle;
use crate::sys::keeper::Keeper;
use crate::sys::process::Process;
use crate::sys::socket::Socket;

/// Drops from the record each replaced revision that no live workload keeps.
pub(crate) async fn release_retired(node: &Node, record: &mut Record) -> Result<(), Error> {
    let mut listed: Option<Vec<PodContainer>> = None;
    for (name, directory) in &mut record.directories {
        if directory.retired.is_empty() {
            continue;
        }
        let payload = record.runtimes.get(name);
        let mut users = Users::new();
        if let Some(socket) = node.socket()
            && (payload.is_some() || directory.has_been_default())
        {
            let containers = match listed.take() {
                Some(containers) => containers,
                None => pod_containers(node, socket).await?,
            };
            users = users_of(node, socket, payload, &directory.path, &containers).await?;
            let plugin = payload.and_then(|payload| payload.device_plugin.as_ref());
            if plugin.is_some_and(|plugin| !plugin.mounts.is_empty()) {
                add_users_of_mounts(&mut users, &directory.retired, &containers);
            }
            listed = Some(containers);
        }
        directory.retired = match payload {
            Some(_) => garbage::still_in_use(&directory.retired, &users),
            None => garbage::still_called(&directory.retired, &users),
        };
    }
    Ok(())
}

/// The live workloads that use a runtime, each with the revisions that it is seen to run.
async fn users_of(
    node: &Node,
    socket: &Socket,
    payload: Option<&Payload>,
    directory: &Utf8PathBuf,
    containers: &[PodContainer],
) -> Result<Users, Error> {
    let directory = ResolvedPath::of(&node.root, directory);
    let installed = payload.into_iter().flat_map(|payload| &payload.handlers);
    let handlers: Vec<Name> = installed.map(|own| own.name.clone()).collect();
    let whole = ResolvedParts { handlers, files: vec![directory.clone()], links: Vec::new() };
    // A pod that calls our OCI runtime by a bare name counts even if the node has another of that
    // name, because ours has written that pod's state.
    let calls_our_runtime = |workload: &Workload| {
        let called = workload.oci_runtime.as_ref();
        let program = called.and_then(|name| node.root.programs_named(name.as_str()).next());
        program.is_some_and(|path| {
            ResolvedPath::of(&node.root, &path).real.starts_with(&directory.real)
        })
    };
    let is_user = |workload: &Workload| whole.are_used_by(workload) || calls_our_runtime(workload);
    let found = workloads::find(&node.root, socket, is_user).await?;
    let processes = Vec::from_iter(Process::all().filter_map(|process| {
        let revision = revision_run_by(process, &directory.real)?;
        let with_parent = process.lineage().take(2).map(|process| process.text("cmdline"));
        Some(Sighting { revision, command_lines: with_parent.collect() })
    }));
    let seen_in = |user: Workload| {
        let own = containers.iter().filter(|container| container.sandbox == user.id);
        let own = Vec::from_iter(own.map(|container| container.id.as_str()));
        let revisions = garbage::revisions_seen(&processes, &user.id, &own);
        (User::Workload(user.id), revisions)
    };
    let mut users: Users = found.into_iter().map(seen_in).collect();
    if socket.status(&node.root).await?.containerd.is_none() {
        users.extend(shims_run_from(&directory.real));
    }
    Ok(users)
}

/// Adds the containers that have a device plugin's mounts from a `retired` revision. A mounted folder
/// would turn empty if its revision were deleted.
fn add_users_of_mounts(users: &mut Users, retired: &Retired, containers: &[PodContainer]) {
    for (process, mountinfo) in Process::mount_tables() {
        let mounted = garbage::revisions_mounted(retired, &mountinfo);
        if mounted.is_empty() {
            continue;
        }
        // A container's id lets an inspection watch for its end. A virtual machine's mounts are
        // outside any container.
        let cgroups = process.cgroups();
        let own = containers.iter().find(|container| cgroups.any_path_contains(&container.id));
        let user = match own {
            Some(container) => User::Workload(container.id.clone()),
            None => User::Process(process.pid),
        };
        users.entry(user).or_default().extend(mounted);
    }
}

/// A container that is in a pod.
struct PodContainer {
    id: String,
    /// The id of the pod's sandbox.
    sandbox: String,
}

/// Each of containerd's containers that is in a pod. Under CRI-O there are none.
async fn pod_containers(node: &Node, socket: &Socket) -> Result<Vec<PodContainer>, Error> {
    let Some(containerd) = socket.status(&node.root).await?.containerd else {
        return Ok(Vec::new());
    };
    let bundles = Bundle::all(&node.root, &containerd)?.into_iter();
    let in_pod = |bundle: Bundle| {
        let sandbox = bundle.owner(&node.root)?.sandbox;
        Some(PodContainer { id: bundle.task.container, sandbox })
    };
    Ok(bundles.filter_map(in_pod).collect())
}

/// The shims that run from a runtime's `directory`, each as a user of its revision.
///
/// Under CRI-O each container may have a shim of its own, which does not name its pod. That shim
/// lives until its container is deleted, even long after the pod has ended, and needs its files for
/// the deletion.
fn shims_run_from(directory: &Utf8PathBuf) -> Users {
    let user = |keeper: Keeper| {
        let revision = revision_run_by(keeper.process, directory)?;
        Some((User::Process(keeper.process.pid), BTreeSet::from([revision])))
    };
    Keeper::all().into_iter().filter_map(user).collect()
}

/// The revision in a runtime's `directory` that a process was started from, if any.
fn revision_run_by(process: Process, directory: &Utf8PathBuf) -> Option<Revision> {
    process.executable().ok()?.strip_prefix(directory).ok()?.iter().next()?.parse().ok()
}
