//! The steps that need a process of their own, for which the current program is started again.

use std::ffi::OsString;
use std::path::PathBuf;
use std::process::ExitCode;

use serde::{Deserialize, Serialize};

use crate::cgroups::Cgroup;
use crate::error::{At, Result};
use crate::sandbox::{self, Lifetime};

const FLAG: &str = "--lab-helper";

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

    fn run(request: &[u8], arguments: &[OsString]) -> Result<ExitCode> {
        match serde_json::from_slice(request)? {
            Self::Supervise { name, lifetime } => sandbox::supervise(&name, lifetime)?,
            Self::Anchor { name, lifetime } => sandbox::anchor(&name, lifetime)?,
            Self::Init { dir, cgroup } => crate::node::init(&dir, &cgroup)?,
            Self::Relay { address } => return crate::node::relay(&address, arguments),
        }
        Ok(ExitCode::SUCCESS)
    }
}

/// If the lab started this process as a helper, does that work and returns its exit code.
pub fn run_helper_if_asked() -> Option<ExitCode> {
    let mut args = std::env::args_os().skip(1);
    let request = args.next().filter(|it| it == FLAG).and(args.next())?;
    Some(match Helper::run(request.as_encoded_bytes(), &Vec::from_iter(args)) {
        Ok(code) => code,
        Err(error) => {
            eprintln!("error: {error}");
            ExitCode::FAILURE
        }
    })
}
