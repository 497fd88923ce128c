//! The ids under which containerd's CRI plugin has its settings and its handlers.

use serde::{Deserialize, Serialize};
use toml::{Table, Value};

use crate::tables;

/// The id of the plugin that has CRI's image settings from config version 3.
pub(crate) const IMAGES: &str = "io.containerd.cri.v1.images";
/// The id of the plugin that has CRI's runtime settings from config version 3.
pub(crate) const RUNTIME: &str = "io.containerd.cri.v1.runtime";
/// The `runtime_type` of containerd's own shim, which runs any OCI runtime.
pub(crate) const RUNC_SHIM: &str = "io.containerd.runc.v2";

/// The id of the plugin that has CRI's runtime settings, by the config version that introduced it.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Plugin {
    /// `cri`.
    V1,
    /// `io.containerd.grpc.v1.cri`.
    V2,
    /// `io.containerd.cri.v1.runtime`.
    V3,
}

impl Plugin {
    pub(crate) const NEWEST_FIRST: [Self; 3] = [Self::V3, Self::V2, Self::V1];

    pub(crate) fn id(self) -> &'static str {
        match self {
            Self::V1 => "cri",
            Self::V2 => "io.containerd.grpc.v1.cri",
            Self::V3 => RUNTIME,
        }
    }

    /// The path of the plugin's table.
    pub(crate) fn table(self) -> [&'static str; 2] {
        ["plugins", self.id()]
    }

    /// The path of the table of handlers.
    pub(crate) fn runtimes(self) -> [&'static str; 4] {
        ["plugins", self.id(), "containerd", "runtimes"]
    }

    /// The path of one handler's entry.
    pub(crate) fn handler(self, name: &str) -> [&str; 5] {
        ["plugins", self.id(), "containerd", "runtimes", name]
    }
}

/// The entry of containerd's built-in handler, as a config would write it.
pub(crate) fn built_in_runc() -> Table {
    Table::from_iter([("runtime_type".to_owned(), RUNC_SHIM.into())])
}

/// Whether an entry of a `runtimes` table runs the binary at `path`.
pub(crate) fn runs(entry: &Table, path: &str) -> bool {
    [&["runtime_type"][..], &["runtime_path"], &["options", "BinaryName"]]
        .iter()
        .any(|key| tables::get(entry, key).and_then(Value::as_str) == Some(path))
}
