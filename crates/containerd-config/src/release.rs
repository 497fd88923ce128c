//! containerd's releases, and how they differ.

use std::fmt;

/// A minor release of containerd.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Release {
    /// The first number of its version.
    pub major: u32,
    /// The second number of its version.
    pub minor: u32,
}

impl Release {
    /// The oldest release that can run a shim from a path of our choice.
    pub const OLDEST: Self = Self::new(1, 6);

    /// The release `major.minor`.
    pub const fn new(major: u32, minor: u32) -> Self {
        Self { major, minor }
    }

    /// From 2.0, the settings of all files are merged key by key. Before that, the last file
    /// that mentions a plugin replaces all of that plugin's settings.
    pub(crate) fn merges_imports(self) -> bool {
        self.major >= 2
    }

    /// From 2.3, each file is migrated from its own version, and the results are merged. Earlier
    /// 2.x releases drop the CRI settings of a version 1 file unless they are under the newest id.
    pub(crate) fn migrates_each_file(self) -> bool {
        self >= Self::new(2, 3)
    }

    /// From 2.0 containerd works out the cgroup driver, and the kubelet asks containerd for it.
    pub(crate) fn tells_cgroup_driver(self) -> bool {
        self.major >= 2
    }

    /// From 2.0, the case of a key is ignored. 1.x accepts a key in only four spellings.
    pub(crate) fn takes_keys_in_any_case(self) -> bool {
        self.major >= 2
    }

    /// From 1.7, `runtime_path` picks the shim. 1.6 accepts and lists the key, but ignores it.
    pub(crate) fn honours_runtime_path(self) -> bool {
        self >= Self::new(1, 7)
    }

    /// From 1.7, a handler may have its own snapshotter. 1.6 has one for all handlers.
    pub(crate) fn has_handler_snapshotters(self) -> bool {
        self >= Self::new(1, 7)
    }

    /// In 2.0 to 2.2, an image pull learns a handler's snapshotter only from `runtime_platforms`.
    pub(crate) fn pulls_by_runtime_platform(self) -> bool {
        (Self::new(2, 0)..Self::new(2, 3)).contains(&self)
    }
}

impl fmt::Display for Release {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{}.{}", self.major, self.minor)
    }
}
