//! Decides whether a node needs the containerd that a runtime supplies, and whether it can run it.

use camino::{Utf8Path, Utf8PathBuf};
use shimwright_api::Payload;

use crate::facts::Daemon;
use crate::placement::Placement;
use crate::record::{DaemonBinary, Manager, Version};
use crate::refusal::Refusal;

/// Whether a payload supplies a containerd, and requires a version that the node's `own` is not.
pub(crate) fn needs_replacement(payload: &Payload, own: &DaemonBinary) -> bool {
    payload.replace_containerd.is_some() && !payload.requires.admits_containerd(own.version.0)
}

/// The version to compare with a payload's `requires.containerd` before anything is fetched. `None`
/// under CRI-O. Also `None` if the payload's own containerd is to run, since the plan checks that
/// one once it is staged.
///
/// # Errors
///
/// If the node's containerd must be replaced, and a distribution runs it.
pub fn containerd_to_judge(daemon: &Daemon, payload: &Payload) -> Result<Option<Version>, Refusal> {
    if !daemon.engine.is_containerd() {
        return Ok(None);
    }
    if !needs_replacement(payload, &daemon.own) {
        return Ok(Some(daemon.binary.version));
    }
    let service = daemon.service();
    if service.is_some_and(|service| service.manager == Manager::Systemd && service.is_its_own) {
        return Ok(None);
    }
    Err(Refusal::Unmet(format!(
        "containerd {} fails requires.containerd, and can be replaced only where it runs as a systemd service of its own",
        daemon.own.version
    )))
}

/// The containerd of a payload whose files are in `directory`, if it supplies one.
pub fn supplied_containerd(
    placement: &Placement,
    directory: &Utf8Path,
    payload: &Payload,
) -> Option<Utf8PathBuf> {
    let folder = placement.variables.expand(payload.replace_containerd.as_ref()?.path.as_str());
    Some(directory.join(folder).join("containerd").components().collect())
}
