//! The cgroups that a process is in.

use procfs::ProcessCGroup;

/// One cgroup for each hierarchy. It is empty for a process that has ended.
#[derive(Debug, Default)]
pub(crate) struct Membership(pub(super) Vec<ProcessCGroup>);

impl Membership {
    /// The cgroups of the installer itself.
    pub(crate) fn own() -> Self {
        let listed = procfs::process::Process::myself().and_then(|own| own.cgroups());
        listed.map(|cgroups| Self(cgroups.0)).unwrap_or_default()
    }

    /// Whether the process is in the pod with this uid. The systemd cgroup driver spells a uid with
    /// `_` in place of `-`.
    pub(crate) fn is_in_pod(&self, uid: &str) -> bool {
        let pod = format!("pod{uid}");
        !uid.is_empty()
            && self.0.iter().any(|cgroup| cgroup.pathname.replace('_', "-").contains(&pod))
    }

    /// The path in the cgroup v1 hierarchy that has this controller.
    pub(crate) fn v1_path(&self, controller: &str) -> Option<&str> {
        let has_controller =
            |cgroup: &&ProcessCGroup| cgroup.controllers.iter().any(|name| name == controller);
        self.0.iter().find(has_controller).map(|cgroup| cgroup.pathname.as_str())
    }

    /// The path in the cgroup v2 hierarchy.
    pub(crate) fn v2_path(&self) -> Option<&str> {
        self.0.iter().find(|cgroup| cgroup.hierarchy == 0).map(|cgroup| cgroup.pathname.as_str())
    }

    /// Whether the node has no cgroup v1 hierarchy.
    pub(crate) fn is_v2_alone(&self) -> bool {
        self.0.iter().all(|cgroup| cgroup.hierarchy == 0)
    }

    pub(crate) fn any_path_contains(&self, text: &str) -> bool {
        self.0.iter().any(|cgroup| cgroup.pathname.contains(text))
    }

    /// Parses the text of `/proc/<pid>/cgroup`.
    #[cfg(test)]
    pub(crate) fn parse(text: &str) -> Self {
        Self(
            <procfs::ProcessCGroups as procfs::FromBufRead>::from_buf_read(text.as_bytes())
                .unwrap()
                .0,
        )
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pod_is_known_by_its_uid_under_either_cgroup_driver() {
        for text in [
            "4:memory:/kubepods/burstable/pod12-ab/c1\n",
            "0::/kubepods.slice/kubepods-pod12_ab.slice/cri-containerd-c1.scope\n",
            "4:memory:/system.slice/kubepods-pod12_ab.slice:cri-containerd:c1\n",
        ] {
            let cgroups = Membership::parse(text);
            assert!(cgroups.is_in_pod("12-ab"), "{text}");
            assert!(!cgroups.is_in_pod("34-cd") && !cgroups.is_in_pod(""), "{text}");
        }
    }
}
