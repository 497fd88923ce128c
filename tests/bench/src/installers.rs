//! Every node's installer at once: the real state machine and the real reports, with nothing
//! installed.

use std::collections::BTreeMap;
use std::time::Instant;

use futures::{StreamExt, TryStreamExt};
use kube::api::{Patch, PatchParams};
use kube::runtime::{WatchStreamExt, watcher};
use kube::{Api, Client, ResourceExt};
use serde_json::json;
use shimwright_api::{NodeInstallation, NodeInstallationStatus};
use shimwright_node_state::installer::InstallerState;

use crate::cluster::WRITERS;
use crate::error::Result;
use crate::objects::BOOT;

/// The two reports of an install: that the node has begun, and that it is done. The list is empty
/// if no assignment is due.
pub(crate) fn reports(
    state: &mut InstallerState,
    object: &NodeInstallation,
) -> Vec<NodeInstallationStatus> {
    let due = state.begin(&object.spec, Instant::now());
    if due.is_empty() {
        return Vec::new();
    }
    let begun = state.status();
    due.iter().for_each(|turn| state.succeeded(turn.assignment, Instant::now()));
    state.acknowledge(&object.spec, object.metadata.generation);
    vec![begun, state.status()]
}

pub(crate) async fn send(
    api: &Api<NodeInstallation>,
    node: &str,
    reports: Vec<NodeInstallationStatus>,
) -> Result {
    for status in reports {
        api.patch_status(node, &PatchParams::default(), &Patch::Merge(json!({"status": status})))
            .await?;
    }
    Ok(())
}

/// Answers every node's assignments, and returns only if a report cannot be sent.
pub(crate) async fn run(client: &Client) -> Result {
    let api = &Api::<NodeInstallation>::all(client.clone());
    let boot = BOOT.parse()?;
    let mut states = BTreeMap::new();
    let new = InstallerState::new(None, boot);
    // A channel separates reading the watch from writing the reports. Real installers each have
    // their own watch, which no other node's writes hold up.
    let (sender, work) = futures::channel::mpsc::unbounded();
    let read = watcher(api.clone(), watcher::Config::default())
        .default_backoff()
        .applied_objects()
        .for_each(|object| {
            if let Ok(object) = object {
                let reports = reports(
                    states.entry(object.name_any()).or_insert_with(|| new.clone()),
                    &object,
                );
                drop(sender.unbounded_send((object.name_any(), reports)));
            }
            async {}
        });
    let write = work.map(Ok).try_for_each_concurrent(WRITERS, |(node, reports)| async move {
        send(api, &node, reports).await
    });
    tokio::select! {
        () = read => Ok(()),
        result = write => result,
    }
}
