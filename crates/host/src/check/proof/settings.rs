//! Proves that the node's own settings are as a runtime wants them, once all else has started.

use shimwright_api::{Name, Payload};
use shimwright_node_plan::files::NodeFiles;
use shimwright_node_plan::proof::kernel::{Mismatch, in_sysctls};
use shimwright_node_plan::record::Record;

use crate::interface::error::Error;
use crate::sys::kernel::sysctls::read_sysctls;
use crate::sys::root::{Root, failed};

/// Fails unless each sysctl still reads as the payload sets it. A module or a service that has started
/// since may have set it again.
pub(super) fn prove_sysctls(root: &Root, payload: &Payload) -> Result<(), Error> {
    let names = payload.sysctls.keys().map(|name| name.as_str());
    let Some(live) = read_sysctls(root, names)? else { return Ok(()) };
    match in_sysctls(payload, &live) {
        Some(Mismatch { name, why }) => Err(Error::Sysctl(name, why.into())),
        None => Ok(()),
    }
}

/// Fails if someone has changed one of the runtime's host files since it was written.
pub(super) fn prove_host_files(root: &Root, record: &Record, runtime: &Name) -> Result<(), Error> {
    for (path, held) in record.host_files.iter().filter(|(_, held)| held.runtimes.contains(runtime))
    {
        let now = root.file_state(path).map_err(failed("read", path))?;
        if !now.is_some_and(|now| now.is_like(&held.ours)) {
            return Err(Error::ConcurrentEdit(path.clone()));
        }
    }
    Ok(())
}
