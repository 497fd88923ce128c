//! The revision of each runtime that took the node's network interfaces down, and was then undone.
//!
//! The note is in `/run`, so it outlasts the installer, and a boot clears it.

use camino::Utf8PathBuf;
use serde::{Deserialize, Serialize};
use shimwright_api::{Name, Revision};
use shimwright_node_plan::Change;
use shimwright_node_plan::record::format;

use crate::interface::error::Error;
use crate::sys::root::Root;

#[derive(Serialize, Deserialize)]
struct FailedUnload {
    revision: Revision,
    cause: String,
}

fn path_for(runtime: &Name) -> Utf8PathBuf {
    Utf8PathBuf::from(format!("/run/shimwright-failed-unload-{runtime}.json"))
}

/// Why the revision of `change` was undone, if it is the one that is noted.
pub(crate) fn failed_unload_of(root: &Root, change: &Change) -> Result<Option<String>, Error> {
    if let Some(payload) = change.payload()
        && let Some(noted) = format::load::<FailedUnload>(root, &path_for(change.name()))?
        && noted.revision == payload.revision()
    {
        return Ok(Some(noted.cause));
    }
    Ok(None)
}

pub(crate) fn note_failed_unload(root: &Root, change: &Change, cause: &Error) -> Result<(), Error> {
    let Some(payload) = change.payload() else { return Ok(()) };
    let path = path_for(change.name());
    let noted = FailedUnload { revision: payload.revision(), cause: cause.to_string() };
    root.write(&path, &format::text(&path, &noted)?)
}

pub(crate) fn forget_failed_unload(root: &Root, runtime: &Name) -> Result<(), Error> {
    root.remove(&path_for(runtime))
}
