//! Compares what a payload requires with what a node is capable of.

use std::collections::BTreeMap;
use std::fmt;

use serde::Serialize;
use shimwright_api::{CgroupDriver, Equipment, Handler, Name, Payload, Requires};

use super::family::Family;
use crate::record::Version;
use crate::refusal::Refusal;

/// The oldest systemd that gVisor's runsc will ask for a cgroup.
const OLDEST_SYSTEMD_FOR_GVISOR: u32 = 244;

/// What a node is capable of. A requirement on something that is not known passes.
#[derive(Debug)]
pub struct Capabilities {
    /// The kernel's release.
    pub kernel: String,
    /// The version of the containerd that is to run the runtime.
    pub containerd: Option<Version>,
    /// What the running node shows. `None` for a root at rest, which will boot on a machine that we
    /// know nothing of.
    pub running: Option<LiveCapabilities>,
}

/// What only a running node shows.
#[derive(Debug, Default)]
pub struct LiveCapabilities {
    /// The devices and the programs that the payload asks for, and that the node lacks.
    pub missing_equipment: Vec<Equipment>,
    /// The node's cgroups.
    pub cgroups: Option<Cgroups>,
    /// systemd's version.
    pub systemd: Option<u32>,
    /// What the daemon says of itself.
    pub cri: Option<CriCapabilities>,
}

/// What is mounted at `/sys/fs/cgroup`.
#[derive(Debug, PartialEq, Eq)]
pub enum Cgroups {
    /// Version 1 alone.
    V1,
    /// Version 2 is mounted beside version 1, which has the controllers that limit pods.
    Hybrid {
        /// The controllers that version 2 has, with spaces between them.
        v2_controllers: String,
    },
    /// Version 2 alone.
    V2,
}

/// What the daemon says of itself.
#[derive(Debug)]
pub struct CriCapabilities {
    /// Whether the daemon is CRI-O.
    pub is_crio: bool,
    /// The cgroup driver of its pods.
    pub driver: CgroupDriver,
    /// Whether containers get SELinux labels.
    pub labels_containers: bool,
    /// The family of each handler that it has loaded, by the handler's name.
    pub families: BTreeMap<String, Family>,
}

/// A payload as one node can have it.
#[derive(Debug)]
pub struct Narrowed {
    /// The payload, with only the handlers that the node can have.
    pub payload: Payload,
    /// The other handlers.
    pub left_out: Vec<LeftOut>,
}

/// A handler whose `requires` the node fails.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct LeftOut {
    /// The handler's name.
    pub handler: Name,
    /// What the node lacks.
    pub why: String,
}

impl LeftOut {
    /// All of them, in one line.
    pub fn describe(all: &[Self]) -> String {
        Vec::from_iter(all.iter().map(Self::to_string)).join("; ")
    }
}

impl fmt::Display for LeftOut {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{} is left out, since {}", self.handler, self.why)
    }
}

/// The `requires` of a payload and of each of its handlers, also of those that were left out.
pub fn requirements(payload: &Payload) -> impl Iterator<Item = &Requires> {
    let handlers = payload.handlers.iter().chain(&payload.unmet);
    handlers.map(|handler| &handler.requires).chain([&payload.requires])
}

/// Whether a payload can be judged only with [`Capabilities::containerd`].
pub fn asks_for_containerd(payload: &Payload) -> bool {
    requirements(payload).any(|requires| requires.containerd.is_some())
}

/// Whether a payload can be judged only with [`LiveCapabilities::cri`].
pub fn depends_on_cri(payload: &Payload) -> bool {
    let mut handlers = payload.handlers.iter().chain(&payload.unmet);
    requirements(payload).any(|requires| requires.cgroup_version_for.is_some())
        || handlers.any(|handler| !handler.is_installed() || Family::of(&handler.binary).is_some())
}

impl Capabilities {
    /// Checks what the runtime as a whole requires, whatever its handlers do.
    ///
    /// # Errors
    ///
    /// With [`Refusal::Missing`] or [`Refusal::Unmet`], if the node lacks any of it.
    pub fn ensure_runtime_fits(&self, payload: &Payload) -> Result<(), Refusal> {
        if let Some(lack) = self.lack(&payload.requires) {
            return Err(lack);
        }
        let lacks_modules =
            !payload.kernel_modules.is_empty() && payload.modules_for(&self.kernel).is_none();
        if lacks_modules && self.running.is_some() {
            return Err(Refusal::Unmet(format!(
                "no mapping of kernelModules matches the kernel {}",
                self.kernel
            )));
        }
        Ok(())
    }

    /// Leaves out of a payload the handlers that the node cannot have.
    ///
    /// # Errors
    ///
    /// As [`Self::ensure_runtime_fits`] does, or with [`Refusal::Unmet`] if the node can have none
    /// of the handlers.
    pub fn narrow(&self, payload: Payload) -> Result<Narrowed, Refusal> {
        self.ensure_runtime_fits(&payload)?;
        let mut left_out = Vec::new();
        let payload = payload.meeting(|handler| {
            let lack = self.lack(&handler.requires).map(|lack| lack.to_string());
            let Some(why) = lack.or_else(|| self.obstacle(handler)) else {
                return true;
            };
            left_out.push(LeftOut { handler: handler.name.clone(), why });
            false
        });
        if payload.handlers.is_empty() && !left_out.is_empty() {
            return Err(Refusal::Unmet(LeftOut::describe(&left_out)));
        }
        Ok(Narrowed { payload, left_out })
    }

    /// Checks the handlers of a payload that is installed.
    ///
    /// # Errors
    ///
    /// With [`Refusal::Unmet`], if one of them can never work. That fails the whole runtime, because
    /// leaving the handler out would restart the daemon merely because a new installer has started.
    pub fn ensure_installed_can_work(&self, installed: &Payload) -> Result<(), Refusal> {
        for handler in &installed.handlers {
            if self.lack(&handler.requires).is_none()
                && let Some(why) = self.obstacle(handler)
            {
                return Err(Refusal::Unmet(format!("{} cannot work, since {why}", handler.name)));
            }
        }
        Ok(())
    }

    /// What the node lacks.
    fn lack(&self, requires: &Requires) -> Option<Refusal> {
        if let Some((version, range)) = self.containerd.zip(requires.containerd.as_ref())
            && !requires.admits_containerd(version.0)
        {
            return Some(Refusal::Unmet(format!("containerd {version} is not {range}")));
        }
        let running = self.running.as_ref()?;
        for equipment in Equipment::required_by(requires) {
            if running.missing_equipment.contains(&equipment) {
                return Some(Refusal::Missing(equipment));
            }
        }
        if let Some(pattern) = &requires.kernel
            && !requires.admits_kernel(&self.kernel)
        {
            let why = format!("the kernel {} does not match {pattern}", self.kernel);
            return Some(Refusal::Unmet(why));
        }
        running
            .lack_of_cgroups("the runtime", requires.cgroup_version?, requires.cgroup_version_for)
            .map(Refusal::Unmet)
    }

    /// Why a handler's program can never work here, whatever its manifest requires.
    fn obstacle(&self, handler: &Handler) -> Option<String> {
        let running = self.running.as_ref()?;
        let cri = running.cri.as_ref()?;
        let family = cri.family_of(handler)?;
        match (family, &running.cgroups, running.systemd) {
            (Family::Crun, Some(Cgroups::Hybrid { v2_controllers }), _)
                if !v2_controllers.is_empty() =>
            {
                Some(format!(
                    "crun refuses hybrid cgroups in which v2 has a controller, and here it has {v2_controllers}; boot the node with cgroup v2"
                ))
            }
            (Family::Crun, ..) => None,
            (Family::Runwasi, ..) if cri.is_crio => {
                Some("a Wasm shim needs containerd, and the node has CRI-O".to_owned())
            }
            (Family::Gvisor, ..) if cri.labels_containers => {
                let setting = if cri.is_crio {
                    "selinux in CRI-O's"
                } else {
                    "enable_selinux in containerd's"
                };
                Some(format!(
                    "gVisor refuses a container with an SELinux label, and the node gives each one; use other nodes, or turn off {setting} config"
                ))
            }
            (Family::Gvisor, Some(Cgroups::V2), Some(systemd))
                if cri.driver == CgroupDriver::Systemd && systemd < OLDEST_SYSTEMD_FOR_GVISOR =>
            {
                Some(format!(
                    "gVisor needs systemd {OLDEST_SYSTEMD_FOR_GVISOR} with the systemd cgroup driver, and the node has {systemd}"
                ))
            }
            // On cgroup v1 these take systemd's `slice:prefix:name` for a path, whatever they are
            // told, so their pods would run outside their limits.
            (Family::Gvisor | Family::Runwasi | Family::Youki, ..) => {
                running.lack_of_cgroups(&family.to_string(), 2, Some(CgroupDriver::Systemd))
            }
        }
    }
}

impl LiveCapabilities {
    /// What the node lacks, if `subject` needs cgroup `version` on every node, or on those with `driver`.
    fn lack_of_cgroups(
        &self,
        subject: &str,
        version: u8,
        driver: Option<CgroupDriver>,
    ) -> Option<String> {
        let (found, described) = match self.cgroups.as_ref()? {
            Cgroups::V1 => (1, "cgroup v1"),
            Cgroups::Hybrid { .. } => (1, "hybrid cgroups, which count as v1"),
            Cgroups::V2 => (2, "cgroup v2"),
        };
        let condition = match driver {
            _ if found == version => return None,
            Some(driver) if driver != self.cri.as_ref()?.driver => return None,
            Some(driver) => format!(" with the {driver} cgroup driver"),
            None => String::new(),
        };
        Some(format!("{subject} needs cgroup v{version}{condition}, and the node has {described}"))
    }
}

impl CriCapabilities {
    /// The family of one of our handlers or, for an `existing` class, of the daemon's own.
    pub fn family_of(&self, handler: &Handler) -> Option<Family> {
        if handler.is_installed() {
            Family::of(&handler.binary)
        } else {
            self.families.get(handler.name.as_str()).copied()
        }
    }
}

#[cfg(test)]
mod tests {
    use CgroupDriver::{Cgroupfs, Systemd};
    use serde_json::{Value, json};

    use super::*;

    fn node(cgroups: Cgroups, driver: CgroupDriver) -> LiveCapabilities {
        let families = [("theirs".to_owned(), Family::Gvisor)].into();
        let cri = CriCapabilities { is_crio: false, driver, labels_containers: false, families };
        LiveCapabilities {
            cgroups: Some(cgroups),
            cri: Some(cri),
            systemd: Some(252),
            ..LiveCapabilities::default()
        }
    }

    fn hybrid(v2_controllers: &str) -> Cgroups {
        Cgroups::Hybrid { v2_controllers: v2_controllers.to_owned() }
    }

    fn facts(running: Option<LiveCapabilities>) -> Capabilities {
        Capabilities { kernel: "6.1".to_owned(), containerd: None, running }
    }

    fn verdict(running: LiveCapabilities, payload: &Value) -> String {
        match facts(Some(running)).narrow(serde_json::from_value(payload.clone()).unwrap()) {
            Ok(Narrowed { left_out, .. }) if left_out.is_empty() => "eligible".to_owned(),
            Ok(Narrowed { left_out, .. }) => format!("in part: {}", LeftOut::describe(&left_out)),
            Err(error) => error.to_string(),
        }
    }

    fn running(binary: &Value) -> Value {
        json!({"handlers": [{"name": "theirs", "binary": binary}]})
    }

    fn gvisor() -> Value {
        json!({"shim": {"path": "shim", "type": "io.containerd.runsc.v1"}})
    }

    #[test]
    fn a_cgroup_version_is_asked_of_every_node_or_of_those_with_one_driver() {
        let always = json!({"requires": {"cgroupVersion": 2}});
        let with_systemd = json!({"requires": {"cgroupVersion": 2, "cgroupVersionFor": "systemd"}});
        let old = json!({"requires": {"cgroupVersion": 1}});
        let verdicts = [
            verdict(node(Cgroups::V2, Systemd), &always),
            verdict(node(Cgroups::V1, Cgroupfs), &always),
            verdict(node(hybrid(""), Cgroupfs), &always),
            verdict(node(Cgroups::V1, Cgroupfs), &with_systemd),
            verdict(node(Cgroups::V1, Systemd), &with_systemd),
            verdict(node(hybrid(""), Systemd), &old),
            verdict(node(Cgroups::V2, Systemd), &old),
        ];
        insta::assert_snapshot!(verdicts.join("\n"), @r"
        eligible
        the runtime needs cgroup v2, and the node has cgroup v1
        the runtime needs cgroup v2, and the node has hybrid cgroups, which count as v1
        eligible
        the runtime needs cgroup v2 with the systemd cgroup driver, and the node has cgroup v1
        eligible
        the runtime needs cgroup v1, and the node has cgroup v2
        ");
        assert!(facts(None).narrow(serde_json::from_value(always).unwrap()).is_ok());
    }

    #[test]
    fn what_ignores_the_systemd_driver_on_cgroup_v1_needs_no_requirement_to_be_kept_off() {
        for binary in [
            gvisor(),
            json!({"shim": {"path": "bin/containerd-shim-runsc-v1"}}),
            json!({"shim": {"path": "containerd-shim-spin-v2", "type": "io.containerd.spin.v2"}}),
            json!({"shim": {"path": "/usr/bin/containerd-shim-wasmtime-v1"}}),
            json!({"ociRuntime": {"path": "runsc"}}),
            json!({"ociRuntime": {"path": "bin/youki"}}),
            json!({"existing": {}}),
        ] {
            let payload = running(&binary);
            for cgroups in [Cgroups::V1, hybrid("")] {
                let refusal = verdict(node(cgroups, Systemd), &payload);
                assert!(
                    refusal.contains("needs cgroup v2 with the systemd"),
                    "{binary}: {refusal}"
                );
            }
            assert_eq!(verdict(node(Cgroups::V1, Cgroupfs), &payload), "eligible");
            assert_eq!(verdict(node(Cgroups::V2, Systemd), &payload), "eligible");
        }
        for binary in [
            json!({"shim": {"path": "containerd-shim-runsc-v1", "type": "io.containerd.runc.v2"}}),
            json!({"shim": {"path": "containerd-shim-kata-v2"}}),
            json!({"ociRuntime": {"path": "crun"}}),
        ] {
            assert_eq!(verdict(node(Cgroups::V1, Systemd), &running(&binary)), "eligible");
        }
    }

    #[test]
    fn each_other_known_limit_names_its_cause() {
        let with = |change: fn(&mut CriCapabilities)| {
            let mut running = node(Cgroups::V2, Systemd);
            change(running.cri.as_mut().unwrap());
            running
        };
        let old_systemd =
            |driver| LiveCapabilities { systemd: Some(239), ..node(Cgroups::V2, driver) };
        let gvisor = running(&gvisor());
        let crun = running(&json!({"ociRuntime": {"path": "crun"}}));
        let spin = running(&json!({"shim": {"path": "containerd-shim-spin-v2"}}));
        let verdicts = [
            verdict(with(|cri| cri.labels_containers = true), &gvisor),
            verdict(with(|cri| (cri.labels_containers, cri.is_crio) = (true, true)), &gvisor),
            verdict(with(|cri| cri.labels_containers = true), &crun),
            verdict(old_systemd(Systemd), &gvisor),
            verdict(old_systemd(Cgroupfs), &gvisor),
            verdict(with(|cri| cri.is_crio = true), &spin),
            verdict(node(hybrid("hugetlb"), Systemd), &crun),
            verdict(node(hybrid(""), Systemd), &crun),
        ];
        insta::assert_snapshot!(verdicts.join("\n"), @r"
        theirs is left out, since gVisor refuses a container with an SELinux label, and the node gives each one; use other nodes, or turn off enable_selinux in containerd's config
        theirs is left out, since gVisor refuses a container with an SELinux label, and the node gives each one; use other nodes, or turn off selinux in CRI-O's config
        eligible
        theirs is left out, since gVisor needs systemd 244 with the systemd cgroup driver, and the node has 239
        eligible
        theirs is left out, since a Wasm shim needs containerd, and the node has CRI-O
        theirs is left out, since crun refuses hybrid cgroups in which v2 has a controller, and here it has hugetlb; boot the node with cgroup v2
        eligible
        ");
    }

    #[test]
    fn a_class_that_cannot_work_is_left_out_unless_it_is_installed_already() {
        let both = json!({"handlers": [
            {"name": "crun", "binary": {"ociRuntime": {"path": "crun"}}},
            {"name": "runsc", "binary": gvisor()},
        ]});
        insta::assert_snapshot!(verdict(node(Cgroups::V1, Systemd), &both), @"in part: runsc is left out, since gVisor needs cgroup v2 with the systemd cgroup driver, and the node has cgroup v1");
        let installed = serde_json::from_value(both).unwrap();
        let check =
            |driver| facts(Some(node(Cgroups::V1, driver))).ensure_installed_can_work(&installed);
        assert!(check(Systemd).is_err() && check(Cgroupfs).is_ok());
    }
}
