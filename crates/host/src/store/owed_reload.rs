//! The services that must not start before systemd is reloaded, since it may still have the units of a
//! change that was undone.

use shimwright_node_plan::record::ServiceId;

use crate::interface::error::Error;
use crate::sys::root::Root;

/// One unit's name on each line. The file is in `/run`, since a boot reads every unit anew.
const OWED: &str = "/run/shimwright-reload-owed";

pub(crate) fn is_reload_owed(root: &Root, service: &ServiceId) -> Result<bool, Error> {
    let units = root.text(OWED.into())?.unwrap_or_default();
    Ok(units.lines().any(|unit| unit == service.unit()))
}

pub(crate) fn owe_reload(root: &Root, service: &ServiceId) -> Result<(), Error> {
    if is_reload_owed(root, service)? {
        return Ok(());
    }
    let units = root.text(OWED.into())?.unwrap_or_default();
    root.write(OWED.into(), &format!("{units}{}\n", service.unit()))
}

/// Call this after each reload.
pub(crate) fn forget_owed_reload(root: &Root) -> Result<(), Error> {
    root.remove(OWED.into())
}
