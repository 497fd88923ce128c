//! Every node's installer at once: the real ledger and the real reports, with nothing installed.

use std::collections::BTreeMap;
use std::time::Instant;

use futures::{StreamExt, TryStreamExt};
use kube::api::{Patch, PatchParams};
use kube::runtime::{WatchStreamExt, watcher};
use kube::{Api, Client, ResourceExt};
use serde_json::json;
use shimwright_api::{NodeInstallation, NodeInstallationStatus};
use shimwright_node_state::installer::InstallerState;

use crate::Result;
use crate::fleet::WRITERS;
use crate::objects::BOOT;

/// The report that a node has begun, and the report that it is done. None if nothing is due.
pub(crate) fn reports(
    ledger: &mut InstallerState,
    object: &NodeInstallation,
) -> Vec<NodeInstallationStatus> {
    let due = ledger.begin(&object.spec, Instant::now());
    if due.is_empty() {
        return Vec::new();
    }
    let begun = ledger.status();
    due.iter().for_each(|(_, orders)| ledger.succeeded(orders, Instant::now()));
    ledger.acknowledge(&object.spec, object.metadata.generation);
    vec![begun, ledger.status()]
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

/// It ends only if a report fails.
pub(crate) async fn run(client: &Client) -> Result {
    let (api, boot) = (&Api::<NodeInstallation>::all(client.clone()), BOOT.parse()?);
    let (mut ledgers, new) = (BTreeMap::new(), InstallerState::new(None, boot));
    // The watch is read apart from the writes, as 5,000 separate ones would be.
    let (sender, work) = futures::channel::mpsc::unbounded();
    let read = watcher(api.clone(), watcher::Config::default())
        .default_backoff()
        .applied_objects()
        .for_each(|object| {
            if let Ok(object) = object {
                let reports = reports(
                    ledgers.entry(object.name_any()).or_insert_with(|| new.clone()),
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
