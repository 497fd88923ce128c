//! Gathers the facts that decide whether a node can have a payload.

mod facts;
mod family;

use shimwright_api::{CgroupDriver, Name, Payload, Requires};

pub(crate) use self::facts::Facts;
use self::facts::{Cgroups, Cri, Running};
use self::family::Family;
use crate::daemon::{Daemon, Engine, Version};
use crate::root::Root;
use crate::service::systemd::Systemd;
use crate::socket::Socket;
use crate::transaction::Transaction;
use crate::{Change, Error, Host, LeftOut, selinux};

impl Host {
    /// `daemon` is the one whose config is edited, if there is such a one.
    pub(crate) async fn facts(
        &self,
        payload: &Payload,
        daemon: Option<&Daemon>,
    ) -> Result<Facts, Error> {
        let mut facts = self.facts_without_daemon(payload)?;
        if asks_for_containerd(payload) {
            facts.containerd = self.containerd_version(payload, daemon).await?;
        }
        if let Some((socket, running)) = self.socket.as_ref().zip(facts.running.as_mut())
            && depends_on_cri(payload)
        {
            let cri = cri_facts(&self.root, socket).await?;
            let mut families = payload.handlers.iter().filter_map(|handler| cri.family_of(handler));
            if cri.driver == CgroupDriver::Systemd
                && families.any(|family| family == Family::Gvisor)
                && Systemd::is_running(&self.root)
            {
                running.systemd = Systemd::connect(&self.root).await?.version().await?;
            }
            running.cri = Some(cri);
        }
        Ok(facts)
    }

    /// What can be told of any node, even one whose daemon cannot be asked or edited.
    fn facts_without_daemon(&self, payload: &Payload) -> Result<Facts, Error> {
        let running = || Running {
            missing_devices: (requirements(payload).flat_map(|requires| &requires.devices))
                .filter(|device| !self.root.exists(device.as_str()))
                .cloned()
                .collect(),
            cgroups: cgroups(&self.root),
            ..Running::default()
        };
        let running = self.socket.is_some().then(running);
        Ok(Facts { kernel: crate::placement::kernel()?, containerd: None, running })
    }

    async fn containerd_version(
        &self,
        payload: &Payload,
        daemon: Option<&Daemon>,
    ) -> Result<Option<Version>, Error> {
        Ok(match (daemon, &self.socket) {
            (Some(daemon), _) if matches!(daemon.engine, Engine::Crio { .. }) => None,
            // The one that is supplied is held against them once it is there.
            (Some(daemon), _) if daemon.is_outdone_by(payload) => {
                self.ensure_replaceable(daemon).map(|()| None)?
            }
            (Some(daemon), _) => Some(daemon.binary.version),
            (None, Some(socket)) => {
                let version = socket.connect(&self.root).await?.containerd_version().await;
                version.map_err(|cause| socket.error(cause))?.as_deref().and_then(Version::find)
            }
            (None, None) => None,
        })
    }
}

fn cgroups(root: &Root) -> Option<Cgroups> {
    if root.exists("/sys/fs/cgroup/cgroup.controllers") {
        return Some(Cgroups::V2);
    }
    if let Ok(Some(controllers)) = root.text("/sys/fs/cgroup/unified/cgroup.controllers".into()) {
        return Some(Cgroups::Hybrid { v2_controllers: controllers.trim().to_owned() });
    }
    // The kubelet does not start on cgroup v1 without this controller.
    root.exists("/sys/fs/cgroup/memory").then_some(Cgroups::V1)
}

async fn cri_facts(root: &Root, socket: &Socket) -> Result<Cri, Error> {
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
    let families = (status.handlers.iter())
        .filter_map(|(name, loaded)| Some((name.clone(), Family::of_loaded(loaded)?)));
    Ok(Cri {
        is_crio: status.containerd.is_none(),
        driver: match status.cgroup_driver {
            shimwright_cri::CgroupDriver::Systemd => CgroupDriver::Systemd,
            shimwright_cri::CgroupDriver::Cgroupfs => CgroupDriver::Cgroupfs,
        },
        labels_containers,
        families: families.collect(),
    })
}

fn requirements(payload: &Payload) -> impl Iterator<Item = &Requires> {
    let handlers = payload.handlers.iter().chain(&payload.unmet);
    handlers.map(|handler| &handler.requires).chain([&payload.requires])
}

fn asks_for_containerd(payload: &Payload) -> bool {
    requirements(payload).any(|requires| requires.containerd.is_some())
}

fn depends_on_cri(payload: &Payload) -> bool {
    let mut handlers = payload.handlers.iter().chain(&payload.unmet);
    requirements(payload).any(|requires| requires.cgroup_version_for.is_some())
        || handlers.any(|handler| !handler.is_installed() || Family::of(&handler.binary).is_some())
}

impl Transaction<'_> {
    /// Checks an installed payload, and says whether the node could have more of its handlers.
    pub(crate) async fn ensure_still_eligible(
        &mut self,
        name: &Name,
        payload: &Payload,
    ) -> Result<bool, Error> {
        let left_out = self.narrow(name, payload).await?.1;
        match left_out.iter().find(|left| payload.handler(left.handler.as_str()).is_some()) {
            Some(lost) => Err(Error::Unmet(lost.to_string())),
            None => Ok(left_out.len() < payload.unmet.len()),
        }
    }

    pub(crate) async fn narrow(
        &mut self,
        name: &Name,
        payload: &Payload,
    ) -> Result<(Payload, Vec<LeftOut>), Error> {
        let whole = payload.clone().meeting(|_| true);
        self.host.facts_without_daemon(&whole)?.narrow(whole.clone())?;
        if asks_for_containerd(&whole) || depends_on_cri(&whole) {
            self.find_daemon(&[&Change::Install(name.clone(), whole.clone())]).await?;
        }
        let facts = self.host.facts(&whole, self.daemon.as_ref()).await?;
        if let Some(installed) = self.record.runtimes.get(name)
            && installed.revision() == self.record.pin(name, &whole).revision()
        {
            facts.ensure_installed_can_work(installed)?;
        }
        facts.narrow(whole)
    }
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
            cgroups(&Root::open(scratch.path()).unwrap())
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
