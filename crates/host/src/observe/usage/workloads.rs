//! Finds the node's live pods and containers, and the programs that each really runs under.

use camino::Utf8PathBuf;
use shimwright_api::ProbeRequest;
use shimwright_cri::{Client, ContainerdSettings, Sandbox, SandboxHandler, TaskState};
use shimwright_node_plan::workload::{PodHandler, ResolvedPath, Workload};

use crate::interface::error::Error;
use crate::sys::bundle::{Bundle, Owner};
use crate::sys::keeper::Keeper;
use crate::sys::root::Root;
use crate::sys::socket::Socket;

/// The live workloads that `is_wanted` picks. Only those are asked whether they live.
pub(crate) async fn find(
    root: &Root,
    socket: &Socket,
    is_wanted: impl Fn(&Workload) -> bool,
) -> Result<Vec<Workload>, Error> {
    let client = socket.connect(root).await?;
    let status = client.status().await.map_err(|cause| socket.error(cause))?;
    let sandboxes = client.running_sandboxes(&status).await.map_err(|cause| socket.error(cause))?;
    let Some(containerd) = &status.containerd else {
        let mut pods = pods_of_crio(root, socket, &sandboxes).await;
        pods.retain(is_wanted);
        return Ok(pods);
    };
    let pods = sandboxes.iter().map(|sandbox| {
        let bundle = Bundle::in_kubernetes(containerd, sandbox.id.as_str());
        let oci_runtime = bundle.oci_runtime_as_called(root);
        Workload { oci_runtime, ..pod(root, sandbox, &bundle.programs(root)) }
    });
    let mut found: Vec<Workload> = pods.filter(&is_wanted).collect();
    let others = other_containers(root, &client, containerd, &found, is_wanted).await?;
    found.extend(others);
    Ok(found)
}

fn pod(root: &Root, sandbox: &Sandbox, programs: &[Utf8PathBuf]) -> Workload {
    Workload {
        id: sandbox.id.to_string(),
        name: sandbox.pod.clone(),
        handler: match &sandbox.handler {
            SandboxHandler::Default => PodHandler::Default,
            SandboxHandler::Named(name) => PodHandler::Named(name.clone()),
            SandboxHandler::Unknown => PodHandler::Unknown,
        },
        programs: programs.iter().map(|program| ResolvedPath::of(root, program)).collect(),
        oci_runtime: None,
    }
}

/// The live containers outside `pods`: those of Docker or `ctr`, and those whose sandbox is still
/// starting or has already ended.
async fn other_containers(
    root: &Root,
    client: &Client,
    containerd: &ContainerdSettings,
    pods: &[Workload],
    is_wanted: impl Fn(&Workload) -> bool,
) -> Result<Vec<Workload>, Error> {
    let is_accounted_for =
        |owner: Owner| pods.iter().any(|pod| pod.id == owner.sandbox) || is_probe(&owner.pod);
    let mut containers = Vec::new();
    for bundle in Bundle::all(root, containerd)? {
        let container = Workload {
            id: bundle.task.container.clone(),
            name: bundle.task.to_string(),
            handler: PodHandler::Default,
            programs: bundle
                .programs(root)
                .iter()
                .map(|path| ResolvedPath::of(root, path))
                .collect(),
            oci_runtime: bundle.oci_runtime_as_called(root),
        };
        if !is_wanted(&container) || bundle.owner(root).is_some_and(is_accounted_for) {
            continue;
        }
        // A shim that does not answer may well have a live container.
        if let TaskState::Alive | TaskState::Silent = client.task_state(&bundle.task).await {
            containers.push(Workload { name: bundle.name(root), ..container });
        }
    }
    Ok(containers)
}

/// The pods under CRI-O. CRI-O looks a pod's handler up at each call, so a pod with no class counts
/// as a user of the handler that is the default now.
async fn pods_of_crio(root: &Root, socket: &Socket, sandboxes: &[Sandbox]) -> Vec<Workload> {
    let loaded = socket.crio_config(root).await.ok();
    let default = loaded.as_ref().and_then(|config| {
        config.get("crio")?.get("runtime")?.get("default_runtime")?.as_str().map(str::to_owned)
    });
    let keepers = Keeper::all();
    let describe = |sandbox: &Sandbox| {
        let own = keepers.iter().filter(|keeper| keeper.keeps(sandbox));
        let mut workload = pod(root, sandbox, &Vec::from_iter(own.filter_map(Keeper::runtime)));
        if workload.handler == PodHandler::Default {
            workload.handler = default.clone().map_or(PodHandler::Unknown, PodHandler::Named);
        }
        workload
    };
    sandboxes.iter().map(describe).collect()
}

/// Whether `pod`, given as `namespace/name`, is one of our probe Pods.
pub(crate) fn is_probe(pod: &str) -> bool {
    pod.split_once('/').is_some_and(|(_, name)| ProbeRequest::is_pod_name(name))
}
