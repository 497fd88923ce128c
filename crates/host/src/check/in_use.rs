//! Runs a plan's checks: finds the pods that use what a change would take away.

use std::collections::BTreeSet;

use shimwright_api::{Name, ResourceName};
use shimwright_cri::TaskState;
use shimwright_node_plan::Change;
use shimwright_node_plan::blocker::Blocker;
use shimwright_node_plan::check::{Check, Parts, wait_for_added_services, wait_for_closed_node};
use shimwright_node_plan::distribution::USUAL_KUBELET_ROOT;
use shimwright_node_plan::record::Record;
use shimwright_node_plan::workload::{ResolvedParts, ResolvedPath, Workload};

use crate::interface::error::Error;
use crate::node::context::Node;
use crate::observe::usage::workloads;
use crate::sys::bundle::Bundle;
use crate::sys::process::Process;
use crate::sys::root::{Root, failed};
use crate::sys::socket::Socket;

const POD_RESOURCES: &str = "pod-resources/kubelet.sock";

/// Runs the checks in order, and returns the pods of the first one that finds any.
pub(crate) async fn first_blocker(node: &Node, checks: &[Check]) -> Result<Option<Blocker>, Error> {
    let Some(socket) = node.socket() else { return Ok(None) };
    for check in checks {
        let pods = match check {
            Check::ResourceIsUnused(resource) => users_of_resource(&node.root, resource).await?,
            Check::PartsAreUnused(parts) => {
                Vec::from_iter(pods_using(&node.root, socket, parts).await?)
            }
            Check::ServicesAreUnused { parts, snapshotters, .. } => {
                let mut pods = pods_using(&node.root, socket, parts).await?;
                for name in snapshotters {
                    pods.extend(pods_on_snapshotter(&node.root, socket, name).await?);
                }
                Vec::from_iter(pods)
            }
        };
        if let Some(blocker) = check.blocker(pods) {
            return Ok(Some(blocker));
        }
    }
    Ok(None)
}

/// Makes an upgrade that stops or adds a service wait once, even with no pod in its way, so that the
/// node takes no new pods of the runtime. An undo would stop the new service, and could not wait for a
/// pod that had come meanwhile.
pub(crate) fn close_before_services_stop(
    node: &Node,
    record: &Record,
    changes: &[&Change],
    checks: &[Check],
) -> Option<Blocker> {
    let for_added = changes.iter().find_map(|change| wait_for_added_services(record, change));
    let blocker = for_added.or_else(|| wait_for_closed_node(changes, checks))?;
    node.handover_waits.close(changes);
    Some(blocker)
}

/// The pods that blocked the last try for the runtime `name`, and that still live. They were in the
/// way of its restart, its reload of systemd, its unload of a driver or its new OCI runtime. Finding
/// them anew would take a plan, a rehearsal or a trial.
pub(crate) async fn remembered_blocker(node: &Node, name: &Name) -> Result<Option<Blocker>, Error> {
    let Some(socket) = node.socket() else { return Ok(None) };
    if let Some(wait) = node.restart_waits.of(name) {
        let sandboxes = socket.sandboxes(&node.root).await?;
        let running = Vec::from_iter(sandboxes.iter().map(|sandbox| sandbox.pod.as_str()));
        if let Some(blocker) = wait.among_running(&running) {
            return Ok(Some(blocker));
        }
    }
    let Some(wait) = node.handover_waits.of(name) else { return Ok(None) };
    let is_awaited = |workload: &Workload| wait.users.contains_key(&workload.id);
    let alive = workloads::find(&node.root, socket, is_awaited).await?;
    Ok(wait.among(alive.into_iter().map(|user| (user.id, user.name)).collect()))
}

/// The pods to which the kubelet has given some of an extended resource.
async fn users_of_resource(root: &Root, resource: &ResourceName) -> Result<Vec<String>, Error> {
    let directory = Process::kubelet(root).and_then(|kubelet| kubelet.path_flag(&["root-dir"]));
    let socket = directory.unwrap_or(USUAL_KUBELET_ROOT.into()).join(POD_RESOURCES);
    // With no socket, no kubelet has run here, and so no pod has the resource.
    if !root.exists(&socket) {
        return Ok(Vec::new());
    }
    let local = root.local(&socket).map_err(failed("open", &socket))?;
    let pods = shimwright_device_plugin::pods_using(&local, resource.as_str()).await;
    pods.map_err(|cause| Error::Kubelet(resource.clone(), cause))
}

/// The live pods that have a container on the snapshotter `name`. Each container is asked about, since
/// one that has restarted may be on another snapshotter than its pod's sandbox.
pub(crate) async fn pods_on_snapshotter(
    root: &Root,
    socket: &Socket,
    name: &Name,
) -> Result<BTreeSet<String>, Error> {
    let Some(containerd) = socket.status(root).await?.containerd else {
        return Ok(BTreeSet::new());
    };
    let client = socket.connect(root).await?;
    let mut pods = BTreeSet::new();
    for bundle in Bundle::all(root, &containerd)? {
        let snapshotter =
            client.snapshotter_of(&bundle.task).await.map_err(|cause| socket.error(cause))?;
        let pod = bundle.name(root);
        if snapshotter.as_deref() == Some(name.as_str())
            && !workloads::is_probe(&pod)
            && matches!(client.task_state(&bundle.task).await, TaskState::Alive | TaskState::Silent)
        {
            pods.insert(pod);
        }
    }
    Ok(pods)
}

/// The live pods that use any of `parts`.
async fn pods_using(
    root: &Root,
    socket: &Socket,
    parts: &Parts,
) -> Result<BTreeSet<String>, Error> {
    // A machine that only loads modules may never have run a container runtime.
    if parts.handlers.is_empty() && !root.exists(&socket.0) {
        return Ok(BTreeSet::new());
    }
    let resolved = ResolvedParts {
        handlers: parts.handlers.clone(),
        files: parts.files.iter().map(|file| ResolvedPath::of(root, file)).collect(),
        links: parts.links.clone(),
    };
    let users = workloads::find(root, socket, |workload| resolved.are_used_by(workload)).await?;
    Ok(users.into_iter().map(|user| user.name).collect())
}
