//! The entry point of a helper process.

use std::ffi::OsString;
use std::process::ExitCode;

use crate::error::Result;
use crate::helper::{FLAG, Helper};
use crate::{node, sandbox};

/// If the lab started this process as a helper, does that work and returns its exit code.
pub fn run_helper_if_asked() -> Option<ExitCode> {
    let mut args = std::env::args_os().skip(1);
    if args.next()? != FLAG {
        return None;
    }
    let request = args.next()?;
    Some(match run(request.as_encoded_bytes(), &Vec::from_iter(args)) {
        Ok(code) => code,
        Err(error) => {
            eprintln!("error: {error}");
            ExitCode::FAILURE
        }
    })
}

fn run(request: &[u8], arguments: &[OsString]) -> Result<ExitCode> {
    match serde_json::from_slice(request)? {
        Helper::Supervise { name, lifetime } => sandbox::supervise(&name, lifetime)?,
        Helper::Anchor { name, lifetime } => sandbox::anchor(&name, lifetime)?,
        Helper::Init { dir, cgroup } => node::init(&dir, &cgroup)?,
        Helper::Relay { address } => return node::relay(&address, arguments),
    }
    Ok(ExitCode::SUCCESS)
}
