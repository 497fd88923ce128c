//! The firmware of a module image.

use camino::Utf8Path;
use sha2::{Digest, Sha256};
use shimwright_api::Payload;
use shimwright_artifact::Selection;
use shimwright_node_plan::files::files_under;
use shimwright_node_plan::modules::firmware::IN_REVISION;
use shimwright_node_plan::placement::Placement;
use shimwright_node_plan::record::Firmware;

use super::download::SelectedArtifact;
use crate::interface::error::Error;
use crate::sys::root::{Root, failed};

/// The part of `module_image` that holds the firmware for the kernel `release`, if it has any.
pub(super) fn select_firmware(
    payload: &Payload,
    release: &str,
    module_image: &SelectedArtifact,
) -> Option<SelectedArtifact> {
    let folder = payload.modules_for(release)?.firmware_path.as_ref()?;
    let mut selection = Selection::default();
    selection.from = folder.as_str().trim_start_matches('/').into();
    selection.to = format!("{IN_REVISION}/").into();
    Some(SelectedArtifact {
        artifact: module_image.artifact.clone(),
        selection,
        module_field: Some("firmwarePath"),
    })
}

/// Hashes the firmware that was unpacked into `unfinished`.
pub(super) fn examine_firmware(
    root: &Root,
    unfinished: &Utf8Path,
    placement: &Placement,
) -> Result<Firmware, Error> {
    let top = unfinished.join(IN_REVISION);
    let mut hash = Sha256::new();
    for file in files_under(root, &top)? {
        let content = match root.link(&file) {
            Some(target) => target.into_string().into_bytes(),
            None => root.local(&file).and_then(std::fs::read).map_err(failed("read", &file))?,
        };
        hash.update(Sha256::digest(file.as_str().trim_start_matches(top.as_str())));
        hash.update(Sha256::digest(content));
    }
    let folder = placement.own_directory().join(IN_REVISION);
    Ok(Firmware { folder, sha256: hex::encode(hash.finalize()) })
}
