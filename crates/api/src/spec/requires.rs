//! What a node must have.

use regex_lite::Regex;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::spec::cel;
use crate::types::serialization::display_as_serialized;
use crate::types::text::{AbsolutePath, PciVendor, ProgramName, Text, VersionRange};

/// What a node must have.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-validations" = cel::requires_rules()))]
#[non_exhaustive]
pub struct Requires {
    /// The accepted versions of containerd, such as `>=1.7`. Nodes with CRI-O ignore it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub containerd: Option<VersionRange>,
    /// For a default class: the versions of the node's own runc that it replaces, such as `<1.4.3`.
    /// A node with another version does not get the class.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub runc: Option<VersionRange>,
    /// A regular expression that must match somewhere in the kernel's release.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub kernel: Option<Text>,
    /// Devices, or other paths, that must exist.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 16))]
    pub devices: Vec<AbsolutePath>,
    /// The node's cgroup version: 1 or 2. A hybrid layout counts as 1.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 1, max = 2))]
    pub cgroup_version: Option<u8>,
    /// Requires `cgroupVersion` only of nodes with this cgroup driver. Absent: of every node.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cgroup_version_for: Option<CgroupDriver>,
    /// Programs that must all be in the node's usual folders, such as `/usr/bin`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 16))]
    pub programs: Vec<ProgramName>,
    /// PCI vendor IDs, such as `"10de"`. The node must have a device of one of them.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 8))]
    pub pci_vendors: Vec<PciVendor>,
    /// Devices, or other paths, of which at least one must exist.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 4))]
    pub any_device: Vec<AbsolutePath>,
}

/// The cgroup driver, which creates the cgroups of a node's pods.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
#[allow(missing_docs, reason = "the kubelet's own names")]
pub enum CgroupDriver {
    Cgroupfs,
    Systemd,
}

display_as_serialized!(CgroupDriver);

impl Requires {
    /// Whether this version of containerd, as major, minor and patch, meets the requirement.
    pub fn admits_containerd(&self, version: [u32; 3]) -> bool {
        self.containerd.as_ref().is_none_or(|range| is_within(range, version))
    }

    /// Whether this version of the node's own runc meets the requirement.
    pub fn admits_runc(&self, version: [u32; 3]) -> bool {
        self.runc.as_ref().is_none_or(|range| is_within(range, version))
    }

    /// Whether this release of the kernel meets the requirement.
    pub fn admits_kernel(&self, release: &str) -> bool {
        self.kernel_pattern()
            .is_none_or(|compiled| compiled.is_ok_and(|regex| regex.is_match(release)))
    }

    pub(crate) fn kernel_pattern(&self) -> Option<Result<Regex, regex_lite::Error>> {
        self.kernel.as_ref().map(|pattern| Regex::new(pattern.as_str()))
    }
}

fn is_within(range: &VersionRange, version: [u32; 3]) -> bool {
    let [major, minor, patch] = version.map(u64::from);
    let version = semver::Version::new(major, minor, patch);
    semver::VersionReq::parse(range.as_str()).is_ok_and(|range| range.matches(&version))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_version_with_parts_left_out_stands_for_its_whole_series() {
        for (range, version, expected) in [
            (">=1.7", [1, 6, 39], false),
            (">=1.7", [2, 0, 0], true),
            (">= 1.7.25, <2", [1, 7, 24], false),
            (">= 1.7.25, <2", [1, 7, 25], true),
            ("<=2.1", [2, 1, 9], true),
            (">2.1", [2, 1, 9], false),
            ("=1.7", [1, 7, 3], true),
        ] {
            let requires =
                Requires { containerd: Some(range.parse().unwrap()), ..Requires::default() };
            assert_eq!(requires.admits_containerd(version), expected, "{range} {version:?}");
        }
    }
}
