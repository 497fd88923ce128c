//! The steps that need a process of their own, for which the current program is started again.

use std::ffi::OsString;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use crate::cgroups::Cgroup;
use crate::error::{At, Result};

/// The first argument of a process that the lab has started as a helper.
pub(crate) const FLAG: &str = "--lab-helper";

/// When a lab ends.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub enum Lifetime {
    /// The lab ends with the process that started it, however that process ends.
    Attached,
    /// The lab ends when it is taken down.
    Detached,
}

/// A request to a helper process. `helper_main` carries it out.
#[derive(Serialize, Deserialize)]
pub(crate) enum Helper {
    /// Outlives the lab, and cleans up after it.
    Supervise { name: String, lifetime: Lifetime },
    /// The first process of the lab.
    Anchor { name: String, lifetime: Lifetime },
    /// The first process of a node, until it becomes systemd.
    Init { dir: PathBuf, cgroup: Cgroup },
    /// Runs the arguments that follow on a node under QEMU.
    Relay { address: String },
}

impl Helper {
    pub(crate) fn command_line(&self) -> Result<[OsString; 3]> {
        let program = std::env::current_exe().at("find", "/proc/self/exe")?;
        Ok([program.into(), FLAG.into(), serde_json::to_string(self)?.into()])
    }
}
