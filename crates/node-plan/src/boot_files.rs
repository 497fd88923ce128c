//! The files that give a runtime its sysctls and the node's own modules at boot.

use camino::{Utf8Path, Utf8PathBuf};
use shimwright_api::Name;

/// One kind of file, of which each runtime may have one.
pub struct BootFile {
    /// The folder in which the node looks for such files.
    pub folder: &'static str,
    /// What stands before the runtime's name, and so decides when the file is read.
    prefix: &'static str,
}

impl BootFile {
    /// Sorts after the numbered files, and so after `99-sysctl.conf`, which is `/etc/sysctl.conf`.
    pub(crate) const SYSCTLS: Self = Self { folder: "/etc/sysctl.d", prefix: "zz-shimwright-" };
    pub(crate) const LOADS: Self = Self { folder: "/etc/modules-load.d", prefix: "00-shimwright-" };
    /// Sorts first, since modprobe takes the first `install` and `softdep` of a module.
    pub(crate) const BLOCKS: Self = Self { folder: "/etc/modprobe.d", prefix: "00-shimwright-" };
    /// Every kind.
    pub const ALL: [Self; 3] = [Self::SYSCTLS, Self::LOADS, Self::BLOCKS];

    pub(crate) fn name(&self, runtime: &Name) -> String {
        format!("{}{runtime}.conf", self.prefix)
    }

    pub(crate) fn path(&self, runtime: &Name) -> Utf8PathBuf {
        Utf8Path::new(self.folder).join(self.name(runtime))
    }

    /// The runtime whose file of this kind has the name `file`.
    pub fn owner(&self, file: &str) -> Option<Name> {
        file.strip_prefix(self.prefix)?.strip_suffix(".conf")?.parse().ok()
    }
}
