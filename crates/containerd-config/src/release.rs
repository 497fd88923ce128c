//! containerd's releases, and how they differ.

use std::fmt;

/// A minor release of containerd.
#[derive(
    Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, serde::Serialize, serde::Deserialize,
)]
pub struct Release {
    major: u32,
    minor: u32,
}

impl Release {
    /// The oldest release that can run a shim from a path of our choice.
    pub const OLDEST: Self = Self::new(1, 6);

    /// The release `major.minor`.
    pub const fn new(major: u32, minor: u32) -> Self {
        Self { major, minor }
    }

    /// Finds the release in a version, or in what `containerd --version` prints.
    pub fn find(text: &str) -> Option<Self> {
        text.split_whitespace().find_map(|word| {
            let mut numbers = word.trim_start_matches('v').split('.').map(str::parse);
            Some(Self::new(numbers.next()?.ok()?, numbers.next()?.ok()?))
        })
    }

    /// Before 2.0, the last file that mentions a plugin replaces all of that plugin's settings.
    pub(crate) fn merges_imports(self) -> bool {
        self.major >= 2
    }

    /// Before 2.0, any `runtimes` table replaces the built-in one, and runc with it.
    pub(crate) fn keeps_built_in_runc(self) -> bool {
        self.major >= 2
    }

    /// 1.6 accepts and lists `runtime_path`, and then runs another shim.
    pub(crate) fn honours_runtime_path(self) -> bool {
        self >= Self::new(1, 7)
    }

    /// 2.0 to 2.2 drop the CRI settings of a version 1 file unless they are under the newest id.
    pub(crate) fn migrates_version_1(self) -> bool {
        self >= Self::new(2, 3)
    }
}

impl fmt::Display for Release {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{}.{}", self.major, self.minor)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn is_found_in_each_vendors_version_line() {
        for (line, expected) in [
            ("containerd github.com/containerd/containerd 1.6.20~ds1 1.6.20~ds1-1", Some((1, 6))),
            ("containerd github.com/k3s-io/containerd/v2 v2.0.4-k3s2 ", Some((2, 0))),
            ("containerd containerd.io 1.7.27 05044ec", Some((1, 7))),
            ("containerd", None),
        ] {
            assert_eq!(Release::find(line), expected.map(|(a, b)| Release::new(a, b)), "{line}");
        }
    }
}
