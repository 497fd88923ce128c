//! Watches the node's NodeInstallation, and serves each object of that name in turn.

use std::pin::{Pin, pin};
use std::sync::Arc;

use futures::future::Fuse;
use futures::{FutureExt, Stream, StreamExt};
use kube::api::{ApiResource, DynamicObject};
use kube::runtime::{WatchStreamExt, watcher};
use kube::{Api, Client, ResourceExt};
use shimwright_api::NodeInstallation;
use shimwright_host::{DevicePlugins, Host};

use crate::jobs::Runner;
use crate::probes::ClusterProbes;
use crate::secrets::ClusterSecrets;
use crate::worker;

/// Serves the node `node` until `shutdown` ends. A change that is under way is finished first, and
/// a download is abandoned.
///
/// `on_ready` is called once the API server has answered. It fails only if `host` is not a
/// running node. A `secretRef` is looked up in the default namespace of `client`.
pub async fn run(
    client: Client,
    node: &str,
    host: Host,
    on_ready: impl FnOnce(),
    shutdown: impl Future<Output = ()>,
) -> Result<(), shimwright_host::Error> {
    let host = host.with_secrets(ClusterSecrets::new(client.clone()));
    // Untyped, since one value that this release does not know would fail every list.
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
            Input::Gone => inputs.next().await,
            Input::Object(object) => {
                let probes = Arc::new(ClusterProbes::new(api.clone(), &object));
                let runner = Runner {
                    host: &host.clone().with_probe_pods(probes.clone()),
                    probes: &probes,
                    api: &api,
                    node,
                    uid: object.uid(),
                    plugins: DevicePlugins::default(),
                    drift: None,
                };
                worker::serve(&object, runner, &mut inputs, boot_id.clone()).await
            }
        };
    }
}

/// News from outside the node.
pub(crate) enum Input {
    Object(Box<DynamicObject>),
    Gone,
    Shutdown,
}

pub(crate) struct Inputs<'a, Shutdown> {
    updates: Pin<Box<dyn Stream<Item = watcher::Result<Option<DynamicObject>>> + Send>>,
    shutdown: Pin<&'a mut Fuse<Shutdown>>,
}

impl<Shutdown: Future<Output = ()>> Inputs<'_, Shutdown> {
    /// The latest input. It may be dropped and called again. [`Input::Shutdown`] comes only once.
    pub(crate) async fn next(&mut self) -> Input {
        loop {
            let mut update = tokio::select! {
                biased;
                () = &mut self.shutdown => return Input::Shutdown,
                Some(update) = self.updates.next() => Some(update),
            };
            let mut latest = None;
            while let Some(result) = update {
                match result {
                    Ok(Some(object)) => latest = Some(Input::Object(object.into())),
                    Ok(None) => latest = Some(Input::Gone),
                    Err(error) => tracing::warn!(%error, "cannot watch the NodeInstallation"),
                }
                update = self.updates.next().now_or_never().flatten();
            }
            if let Some(input) = latest {
                return input;
            }
        }
    }
}
