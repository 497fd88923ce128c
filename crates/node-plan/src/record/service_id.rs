//! What a service is called on a node.

use std::fmt;

use camino::{Utf8Path, Utf8PathBuf};
use serde::{Deserialize, Serialize};
use shimwright_api::Name;

const PREFIX: &str = "shimwright-service-";
const SNAPSHOTTER_PREFIX: &str = "shimwright-snapshotter-";

/// One service on a node.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum ServiceId {
    /// One of a runtime's `services`. No name holds a dot, so two runtimes never share a unit.
    Listed {
        /// The runtime that has the service.
        runtime: Name,
        /// The service's name within the runtime.
        name: Name,
    },
    /// One of a runtime's `snapshotters`. containerd knows it by its name alone, and so does its unit.
    Snapshotter(Name),
}

impl ServiceId {
    /// The entry `name` in the `services` of `runtime`.
    pub fn new(runtime: &Name, name: &Name) -> Self {
        Self::Listed { runtime: runtime.clone(), name: name.clone() }
    }

    /// The entry of a runtime's `services` that has this unit, if any.
    pub fn of_unit(unit: &str) -> Option<Self> {
        let (runtime, name) =
            unit.strip_prefix(PREFIX)?.strip_suffix(".service")?.split_once('.')?;
        Some(Self::Listed { runtime: runtime.parse().ok()?, name: name.parse().ok()? })
    }

    /// The snapshotter's name, if the service is one.
    pub fn as_snapshotter(&self) -> Option<&Name> {
        if let Self::Snapshotter(name) = self { Some(name) } else { None }
    }

    /// The name of the service's unit.
    pub fn unit(&self) -> String {
        format!("{}.service", self.stem())
    }

    /// The `RuntimeDirectory` of a listed service, which systemd keeps from the service's start to
    /// its end.
    pub fn runtime_directory(&self) -> Utf8PathBuf {
        Utf8Path::new("/run").join(self.stem())
    }

    pub(crate) fn stem(&self) -> String {
        match self {
            Self::Listed { runtime, name } => format!("{PREFIX}{runtime}.{name}"),
            Self::Snapshotter(name) => format!("{SNAPSHOTTER_PREFIX}{name}"),
        }
    }
}

/// The service as a message about its runtime names it: `the snapshotter nydus`.
impl fmt::Display for ServiceId {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Listed { name, .. } => write!(out, "the service {name}"),
            Self::Snapshotter(name) => write!(out, "the snapshotter {name}"),
        }
    }
}
