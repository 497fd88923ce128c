//! Holds a payload against the facts of a node. No I/O.

use std::collections::BTreeMap;

use shimwright_api::{AbsolutePath, CgroupDriver, Handler, Payload, Requires};

use super::family::Family;
use crate::daemon::Version;
use crate::{Error, LeftOut};

/// runsc refuses to ask an older one for a cgroup.
const OLDEST_SYSTEMD_FOR_GVISOR: u32 = 244;

/// What is not known passes.
pub(crate) struct Facts {
    pub(super) kernel: String,
    pub(super) containerd: Option<Version>,
    /// `None` for a root at rest, which boots on a machine that we know nothing of.
    pub(super) running: Option<Running>,
}

#[derive(Default)]
pub(super) struct Running {
    /// Of the devices that the payload asks for.
    pub(super) missing_devices: Vec<AbsolutePath>,
    pub(super) cgroups: Option<Cgroups>,
    /// systemd's version.
    pub(super) systemd: Option<u32>,
    pub(super) cri: Option<Cri>,
}

/// What is mounted at `/sys/fs/cgroup`.
#[derive(Debug, PartialEq)]
pub(super) enum Cgroups {
    V1,
    /// Version 2 is mounted beside version 1, which has the controllers that limit pods.
    Hybrid {
        v2_controllers: String,
    },
    V2,
}

/// What the daemon says of itself.
pub(super) struct Cri {
    pub(super) is_crio: bool,
    pub(super) driver: CgroupDriver,
    /// Whether containers get SELinux labels.
    pub(super) labels_containers: bool,
    /// By the name of each handler that it has loaded.
    pub(super) families: BTreeMap<String, Family>,
}

impl Facts {
    /// The payload with only the handlers that the node can have, and why it cannot have the rest.
    pub(crate) fn narrow(&self, payload: Payload) -> Result<(Payload, Vec<LeftOut>), Error> {
        if let Some(lack) = self.lack(&payload.requires) {
            return Err(Error::Unmet(lack));
        }
        let lacks_modules =
            !payload.kernel_modules.is_empty() && payload.modules_for(&self.kernel).is_none();
        if lacks_modules && self.running.is_some() {
            return Err(Error::Unmet(format!(
                "no mapping of kernelModules matches the kernel {}",
                self.kernel
            )));
        }
        let mut left_out = Vec::new();
        let payload = payload.meeting(|handler| {
            let Some(why) = self.lack(&handler.requires).or_else(|| self.obstacle(handler)) else {
                return true;
            };
            left_out.push(LeftOut { handler: handler.name.clone(), why });
            false
        });
        if payload.handlers.is_empty() && !left_out.is_empty() {
            return Err(Error::Unmet(LeftOut::describe(&left_out)));
        }
        Ok((payload, left_out))
    }

    /// A handler that is installed and cannot work fails its whole runtime. To leave it out would
    /// restart the daemon, at no more than a new installer's start and with nothing asked for.
    pub(super) fn ensure_installed_can_work(&self, installed: &Payload) -> Result<(), Error> {
        for handler in &installed.handlers {
            if self.lack(&handler.requires).is_none()
                && let Some(why) = self.obstacle(handler)
            {
                return Err(Error::Unmet(format!("{} cannot work, since {why}", handler.name)));
            }
        }
        Ok(())
    }

    /// What the node lacks, in words.
    fn lack(&self, requires: &Requires) -> Option<String> {
        if let Some((version, range)) = self.containerd.zip(requires.containerd.as_ref())
            && !requires.admits_containerd(version.0)
        {
            return Some(format!("containerd {version} is not {range}"));
        }
        let running = self.running.as_ref()?;
        let is_missing = |device: &&AbsolutePath| running.missing_devices.contains(device);
        if let Some(device) = requires.devices.iter().find(is_missing) {
            return Some(format!("the node has no {device}"));
        }
        if let Some(pattern) = &requires.kernel
            && !requires.admits_kernel(&self.kernel)
        {
            return Some(format!("the kernel {} does not match {pattern}", self.kernel));
        }
        running.lack_of_cgroups(
            "the runtime",
            requires.cgroup_version?,
            requires.cgroup_version_for,
        )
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

impl Running {
    /// `subject` needs cgroup `version`, on every node or on those with `driver`.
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

impl Cri {
    pub(super) fn family_of(&self, handler: &Handler) -> Option<Family> {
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

    fn node(cgroups: Cgroups, driver: CgroupDriver) -> Running {
        let families = [("theirs".to_owned(), Family::Gvisor)].into();
        let cri = Cri { is_crio: false, driver, labels_containers: false, families };
        Running { cgroups: Some(cgroups), cri: Some(cri), systemd: Some(252), ..Running::default() }
    }

    fn hybrid(v2_controllers: &str) -> Cgroups {
        Cgroups::Hybrid { v2_controllers: v2_controllers.to_owned() }
    }

    fn facts(running: Option<Running>) -> Facts {
        Facts { kernel: "6.1".to_owned(), containerd: None, running }
    }

    fn verdict(running: Running, payload: &Value) -> String {
        match facts(Some(running)).narrow(serde_json::from_value(payload.clone()).unwrap()) {
            Ok((_, left_out)) if left_out.is_empty() => "eligible".to_owned(),
            Ok((_, left_out)) => format!("in part: {}", LeftOut::describe(&left_out)),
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
        let with = |change: fn(&mut Cri)| {
            let mut running = node(Cgroups::V2, Systemd);
            change(running.cri.as_mut().unwrap());
            running
        };
        let old_systemd = |driver| Running { systemd: Some(239), ..node(Cgroups::V2, driver) };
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
