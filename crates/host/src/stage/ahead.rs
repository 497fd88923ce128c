//! Downloads a payload's artifacts ahead of its change, without the node's lock.

use shimwright_api::{Name, Payload, Pin};
use shimwright_node_plan::artifact_history::{history_of, pin_of};
use shimwright_node_plan::needs::{concerns_daemon, files_of};
use shimwright_node_plan::record::{Inventory, Record, salvaged};

use super::cache::store_in;
use super::download::{ArtifactAddress, pull_artifact, resolve_tags};
use super::incoming::{Incoming, Purpose, Receipt};
use super::module_image::find_module_image;
use super::revision::is_whole;
use crate::interface::error::{Error, ErrorClass};
use crate::node::context::Node;
use crate::observe::capabilities::capabilities_for;
use crate::observe::daemon::find::find_daemon;
use crate::observe::facts::note_cgroup_driver;
use crate::observe::kubelet_root::note_kubelet_root;
use crate::store::record::read_record;

/// Fills the runtime's incoming folder for `purpose`, and gives the digests of the payload's images.
pub(crate) async fn download_for(
    node: &Node,
    purpose: Purpose,
    name: &Name,
    payload: &Payload,
) -> Result<Vec<Pin>, Error> {
    if files_of(payload).is_none() || salvaged::is_salvaged(payload) {
        return Ok(Vec::new());
    }
    let mut record = read_record(node)?;
    let mut payload = record.pin(name, payload);
    note_cgroup_driver(node, &mut record, name, &payload, None).await?;
    note_kubelet_root(node, &mut record, name, &payload)?;
    let was_pinned = payload.unpinned().next().is_none();
    if was_pinned && is_staged(node, &record, name, &payload).await? {
        return Ok(payload.pins());
    }
    ensure_worth_downloading(node, &record, &payload).await?;
    payload = resolve_tags(node, payload).await?;
    if !was_pinned && is_staged(node, &record, name, &payload).await? {
        return Ok(payload.pins());
    }
    let incoming = Incoming::take(&node.root, name, purpose).await?;
    let result = fill_incoming(node, &incoming, &record, name, &payload).await;
    let is_retried = |error: &Error| error.class() == ErrorClass::RetryDownload;
    if result.as_ref().err().is_none_or(is_retried) {
        incoming.keep();
    }
    result.map(|()| payload.pins())
}

/// Whether the payload's revision is whole on the node already, and so needs no download.
async fn is_staged(
    node: &Node,
    record: &Record,
    name: &Name,
    payload: &Payload,
) -> Result<bool, Error> {
    let placement = node.place(record, name, payload)?;
    Inventory::ensure_understood(&node.root, &placement.directory)?;
    is_whole(node, &placement, payload).await
}

/// Fails only if the node is not eligible for the runtime. Other errors are ignored, because the
/// daemon may be down until this very download has repaired it.
async fn ensure_worth_downloading(
    node: &Node,
    record: &Record,
    payload: &Payload,
) -> Result<(), Error> {
    let check = async {
        let daemon =
            if concerns_daemon(payload) { Some(find_daemon(node, record).await?) } else { None };
        let capabilities = capabilities_for(node, payload, daemon.as_ref()).await?;
        Ok::<_, Error>(capabilities.narrow(payload.clone())?)
    };
    match check.await {
        Err(error) if error.class() == ErrorClass::Ineligible => Err(error),
        _ => Ok(()),
    }
}

/// Downloads each artifact that is not a file of the node's, and then marks the receipt complete.
async fn fill_incoming(
    node: &Node,
    incoming: &Incoming<'_>,
    record: &Record,
    name: &Name,
    payload: &Payload,
) -> Result<(), Error> {
    let placement = node.place(record, name, payload)?;
    let variables = placement.own_variables();
    let artifacts = placement.artifacts(payload)?;
    let known = record.modules.get(name).map(|staged| &staged.image);
    let module_image = find_module_image(node, payload, &variables, known).await?;
    let module_artifact = module_image.map(|image| image.artifact);
    let receipt = Receipt {
        revision: payload.revision(),
        pins: payload.pins(),
        module_image: module_artifact.as_ref().and_then(pin_of),
        is_complete: false,
    };
    incoming.dedicate(&receipt)?;
    let mut store = store_in(node, &incoming.folder)?;
    for artifact in artifacts.into_iter().chain(&module_artifact) {
        let url = match ArtifactAddress::of(artifact, &variables)? {
            ArtifactAddress::Node(_) => continue,
            ArtifactAddress::Web(url) => Some(url),
            ArtifactAddress::Registry => None,
        };
        let history = history_of(record, name, artifact);
        pull_artifact(node, artifact, url, &variables, history, &mut store).await?;
    }
    incoming.dedicate(&Receipt { is_complete: true, ..receipt })
}
