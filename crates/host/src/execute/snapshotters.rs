//! Starts and stops snapshotters. Where the node is not live, they start at its next boot.

use std::time::SystemTime;

use shimwright_api::Name;
use shimwright_node_plan::record::SnapshotterChange;
use shimwright_node_plan::units;

use crate::interface::error::Error;
use crate::node::context::Node;
use crate::sys::systemd::client::Systemd;
use crate::sys::unit_log::log_of;

pub(super) async fn change_snapshotter(
    node: &Node,
    change: &SnapshotterChange,
) -> Result<(), Error> {
    if change.has_unit {
        restart_unit(node, &change.name).await
    } else {
        stop_unit(node, &change.name).await
    }
}

pub(super) async fn undo_snapshotter(node: &Node, change: &SnapshotterChange) -> Result<(), Error> {
    if !change.had_unit {
        return stop_unit(node, &change.name).await;
    }
    let Err(error) = restart_unit(node, &change.name).await else { return Ok(()) };
    tracing::warn!(%error, "cannot put a snapshotter back");
    // One that was down before the change need not come up.
    if change.was_up { Err(error) } else { Ok(()) }
}

/// The unit's job ends only once the snapshotter's socket is there.
async fn restart_unit(node: &Node, name: &Name) -> Result<(), Error> {
    if !node.is_live() {
        return Ok(());
    }
    let unit = units::snapshotter_unit(name);
    let mut systemd = Systemd::connect(&node.root).await?;
    tracing::info!(service = unit, "starting");
    let began = SystemTime::now();
    let job = systemd.restart(&unit).await?;
    let Some(result) = systemd.outcome_of(&job).await? else { return Ok(()) };
    let log = log_of(&node.root, &unit, began).await;
    let why = format!("did not open its socket, and its job ended as {result:?}; {log}");
    Err(Error::Snapshotter(name.to_string(), why.into()))
}

async fn stop_unit(node: &Node, name: &Name) -> Result<(), Error> {
    if !Systemd::is_running(&node.root) {
        return Ok(());
    }
    Systemd::connect(&node.root).await?.stop(&units::snapshotter_unit(name)).await
}
