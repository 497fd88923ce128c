//! Files from which a node applies a runtime's settings again at each boot.

use camino::{Utf8Path, Utf8PathBuf};
use shimwright_api::{Name, Payload};

/// One kind of boot file, such as those in `sysctl.d`. Each runtime has at most one of each kind.
pub struct BootFile {
    /// The folder in which the node looks for such files.
    pub folder: &'static str,
    /// The start of the file's name, before the runtime's. The node reads a folder's files in the
    /// order of their names, so this decides which file wins.
    pub(crate) prefix: &'static str,
    /// Gives the file's lines for a payload.
    pub(crate) lines: fn(&Payload) -> Vec<String>,
}

impl BootFile {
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
