//! Gathers the facts that decide whether a node can have a payload.

use shimwright_api::{CgroupDriver, Payload};
use shimwright_node_plan::eligibility::{
    Capabilities, Cgroups, CriCapabilities, Family, LiveCapabilities, asks_for_containerd,
    containerd_to_judge, depends_on_cri,
};
use shimwright_node_plan::facts::Daemon;
use shimwright_node_plan::record::Version;

use super::equipment::missing_equipment;
use crate::interface::error::Error;
use crate::node::context::Node;
use crate::sys::kernel::running::kernel_release;
use crate::sys::root::Root;
use crate::sys::selinux;
use crate::sys::socket::Socket;
use crate::sys::systemd::client::Systemd;

/// All facts about the node that bear on `payload`. `daemon` is given if its config is to be
/// edited.
pub(crate) async fn capabilities_for(
    node: &Node,
    payload: &Payload,
    daemon: Option<&Daemon>,
) -> Result<Capabilities, Error> {
    let mut capabilities = capabilities_without_daemon(node, payload)?;
    if asks_for_containerd(payload) {
        capabilities.containerd = containerd_version(node, payload, daemon).await?;
    }
    if let Some(socket) = node.socket()
        && let Some(running) = &mut capabilities.running
        && depends_on_cri(payload)
    {
        let cri = ask_cri(&node.root, socket).await?;
        let mut families = payload.handlers.iter().filter_map(|handler| cri.family_of(handler));
        if cri.driver == CgroupDriver::Systemd
            && families.any(|family| family == Family::Gvisor)
            && Systemd::is_running(&node.root)
        {
            running.systemd = Systemd::connect(&node.root).await?.version().await?;
        }
        running.cri = Some(cri);
    }
    Ok(capabilities)
}

/// The facts that can be had of any node, even one whose daemon cannot be asked or edited.
pub(crate) fn capabilities_without_daemon(
    node: &Node,
    payload: &Payload,
) -> Result<Capabilities, Error> {
    let mut capabilities =
        Capabilities { kernel: kernel_release()?, containerd: None, running: None };
    if node.is_live() {
        capabilities.running = Some(LiveCapabilities {
            cgroups: cgroup_layout(&node.root),
            missing_equipment: missing_equipment(&node.root, payload)?,
            ..LiveCapabilities::default()
        });
    }
    Ok(capabilities)
}

async fn containerd_version(
    node: &Node,
    payload: &Payload,
    daemon: Option<&Daemon>,
) -> Result<Option<Version>, Error> {
    if let Some(daemon) = daemon {
        return Ok(containerd_to_judge(daemon, payload)?);
    }
    let Some(socket) = node.socket() else { return Ok(None) };
    let version = socket.connect(&node.root).await?.containerd_version().await;
    Ok(version.map_err(|cause| socket.error(cause))?.as_deref().and_then(Version::find))
}

fn cgroup_layout(root: &Root) -> Option<Cgroups> {
    if root.exists("/sys/fs/cgroup/cgroup.controllers") {
        return Some(Cgroups::V2);
    }
    if let Ok(Some(controllers)) = root.text("/sys/fs/cgroup/unified/cgroup.controllers".into()) {
        return Some(Cgroups::Hybrid { v2_controllers: controllers.trim().to_owned() });
    }
    // The kubelet does not start on cgroup v1 without this controller.
    root.exists("/sys/fs/cgroup/memory").then_some(Cgroups::V1)
}

async fn ask_cri(root: &Root, socket: &Socket) -> Result<CriCapabilities, Error> {
    let status = socket.status(root).await?;
    let labels_containers = selinux::is_enabled(root)
        && match &status.containerd {
            Some(containerd) => containerd.enable_selinux,
            None => {
                let config = socket.crio_config(root).await?;
                let key = ["crio", "runtime", "selinux"];
                shimwright_containerd_config::tables::get(&config, &key) != Some(&false.into())
            }
        };
    let families = status.handlers.iter().filter_map(|(name, loaded)| {
        let binary = loaded.options["BinaryName"].as_str();
        let family = Family::of_loaded(&loaded.runtime_type, binary)?;
        Some((name.clone(), family))
    });
    Ok(CriCapabilities {
        is_crio: status.containerd.is_none(),
        driver: match status.cgroup_driver {
            shimwright_cri::CgroupDriver::Systemd => CgroupDriver::Systemd,
            shimwright_cri::CgroupDriver::Cgroupfs => CgroupDriver::Cgroupfs,
        },
        labels_containers,
        families: families.collect(),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_cgroup_layout_is_told_by_what_is_mounted() {
        let layout = |files: &[(&str, &str)]| {
            let scratch = tempfile::tempdir().unwrap();
            for (path, text) in files {
                let path = scratch.path().join("sys/fs/cgroup").join(path);
                std::fs::create_dir_all(path.parent().unwrap()).unwrap();
                std::fs::write(path, text).unwrap();
            }
            cgroup_layout(&Root::open(scratch.path()).unwrap())
        };
        let memory = ("memory/tasks", "");
        assert_eq!(layout(&[]), None);
        assert_eq!(layout(&[memory]), Some(Cgroups::V1));
        assert_eq!(layout(&[("cgroup.controllers", "cpu memory\n")]), Some(Cgroups::V2));
        assert_eq!(
            layout(&[memory, ("unified/cgroup.controllers", "hugetlb\n")]),
            Some(Cgroups::Hybrid { v2_controllers: "hugetlb".to_owned() })
        );
    }
}
