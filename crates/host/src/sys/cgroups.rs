//! The cgroups that a process is in.

use procfs::ProcessCGroup;

/// One cgroup for each hierarchy. It is empty for a process that has ended.
#[derive(Debug, Default)]
pub(crate) struct Membership(pub(super) Vec<ProcessCGroup>);

impl Membership {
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
