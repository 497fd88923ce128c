//! Every node's installer at once: the real state machine and the real reports, with nothing
//! installed.

use std::collections::BTreeMap;
use std::time::Instant;

use futures::{StreamExt, TryStreamExt};
use kube::api::{Patch, PatchParams};
use kube::core::Request;
use kube::runtime::{WatchStreamExt, watcher};
use kube::{Api, Client, Resource, ResourceExt};
use serde_json::json;
use shimwright_api::{NodeInstallation, NodeInstallationStatus};
use shimwright_lab::NAMESPACE;
use shimwright_node_state::installer::InstallerState;

use crate::cluster::WRITERS;
use crate::error::Result;
use crate::objects::BOOT;

/// The header for the node that a pod's token names. The `/` of the key is escaped.
const BOUND_NODE: &str = "impersonate-extra-authentication.kubernetes.io%2fnode-name";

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

/// Sends a node's reports, as its installer. `client` is an administrator's.
pub(crate) async fn send(
    client: &Client,
    node: &str,
    reports: Vec<NodeInstallationStatus>,
) -> Result {
    for status in &reports {
        send_from(client, node, node, status).await?;
    }
    Ok(())
}

/// Reports on `node`, as the installer that runs on `sender`.
///
/// The API server impersonates before it applies its fairness limits, RBAC and policies. So those
/// see what they would see of a pod's token, and no pod has to exist.
pub(crate) async fn send_from(
    client: &Client,
    sender: &str,
    node: &str,
    status: &NodeInstallationStatus,
) -> Result {
    let patch = Patch::Merge(json!({"status": status}));
    let mut request = Request::new(NodeInstallation::url_path(&(), None)).patch_subresource(
        "status",
        node,
        &PatchParams::default(),
        &patch,
    )?;
    let account = format!("system:serviceaccount:{NAMESPACE}:shimwright-installer");
    request.headers_mut().insert("impersonate-user", account.parse()?);
    request.headers_mut().insert(BOUND_NODE, sender.parse()?);
    client.request_text(request).await?;
    Ok(())
}

/// Answers every node's assignments, and returns only if a report cannot be sent.
pub(crate) async fn run(client: &Client) -> Result {
    let boot = BOOT.parse()?;
    let mut states = BTreeMap::new();
    let new = InstallerState::new(None, boot);
    // A channel separates reading the watch from writing the reports. Real installers each have
    // their own watch, which no other node's writes hold up.
    let (sender, work) = futures::channel::mpsc::unbounded();
    let read = watcher(Api::<NodeInstallation>::all(client.clone()), watcher::Config::default())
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
        send(client, &node, reports).await
    });
    tokio::select! {
        () = read => Ok(()),
        result = write => result,
    }
}
