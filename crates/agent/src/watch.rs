//! Watches the node's NodeInstallation, and starts afresh each time that object is created again.

use std::pin::pin;
use std::sync::Arc;

use futures::{FutureExt, StreamExt};
use kube::api::ApiResource;
use kube::runtime::{WatchStreamExt, watcher};
use kube::{Api, Client, ResourceExt};
use shimwright_api::NodeInstallation;
use shimwright_host::{DevicePlugins, Host};

use crate::inputs::{Input, Inputs};
use crate::jobs::Runner;
use crate::probes::ClusterProbes;
use crate::rest::rest;
use crate::secrets::ClusterSecrets;
use crate::worker;

/// Runs the installer for the node `node` until `shutdown` ends. A change that is under way is
/// finished first, and a download is abandoned.
///
/// `on_ready` is called once the API server has answered. A `secretRef` is looked up in the default
/// namespace of `client`.
///
/// # Errors
///
/// Fails only if `host` is not a running node. Failures of the API server are logged and retried.
///
/// # Cancellation
///
/// Stop it through `shutdown`. Dropping the future undoes a change that is not proven yet, which
/// may restart the daemon once more.
pub async fn run(
    client: Client,
    node: &str,
    host: Host,
    on_ready: impl FnOnce(),
    shutdown: impl Future<Output = ()>,
) -> Result<(), shimwright_host::Error> {
    run_with(client, node, host, on_ready, || {}, shutdown).await
}

/// [`run`] for a caller that owns the process, and gives its memory back between jobs.
///
/// `on_rest` is called once no job or download has run for a few seconds, and once more if that
/// lasts. It must not block.
///
/// # Errors
///
/// As for [`run`].
///
/// # Cancellation
///
/// As for [`run`].
pub async fn run_with(
    client: Client,
    node: &str,
    host: Host,
    on_ready: impl FnOnce(),
    on_rest: impl Fn(),
    shutdown: impl Future<Output = ()>,
) -> Result<(), shimwright_host::Error> {
    let host = host.with_secrets(ClusterSecrets::new(client.clone()));
    // The object is read untyped, since one value that this release does not know would fail every
    // list.
    let kind = ApiResource::erase::<NodeInstallation>(&());
    let listing = Api::all_with(shimwright_lists::patient(&client), &kind);
    let api = Api::all_with(client, &kind);
    let boot_id = host.boot_id()?;
    let updates = watcher::watch_object(listing, node).default_backoff();
    let mut inputs = Inputs { updates: updates.boxed(), shutdown: pin!(shutdown.fuse()) };
    let mut input = inputs.next().await;
    if !matches!(input, Input::Shutdown) {
        on_ready();
    }
    loop {
        input = match input {
            Input::Shutdown => return Ok(()),
            Input::Gone => tokio::select! {
                input = inputs.next() => input,
                () = rest(&host, &on_rest) => Input::Gone,
            },
            Input::Object(object) => {
                let probes = Arc::new(ClusterProbes::new(api.clone(), &object));
                let runner = Runner {
                    host: &host.clone().giving_defaults_back().with_probe_pods(probes.clone()),
                    probes: &probes,
                    api: &api,
                    node,
                    uid: object.uid(),
                    plugins: DevicePlugins::default(),
                    drift: None,
                    hurried_since: None,
                };
                worker::serve(&object, runner, &mut inputs, boot_id.clone(), &on_rest).await
            }
        };
    }
}
