//! Wakes the worker when the node's orders change, a retry is due, or the node has drifted.

use std::pin::pin;

use futures::future::OptionFuture;
use futures::{FutureExt, StreamExt};
use kube::runtime::{WatchStreamExt, watcher};
use kube::{Api, Client};
use shimwright_api::NodeInstallation;
use shimwright_host::Host;

use crate::secrets::ClusterSecrets;
use crate::worker::Worker;

/// Serves the node `node` until `shutdown` ends. A change that is under way is finished first.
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
    let api = Api::<NodeInstallation>::all(client);
    let boot_id = host.boot_id()?;
    let mut updates = pin!(watcher::watch_object(api.clone(), node).default_backoff());
    let mut shutdown = pin!(shutdown);
    let mut on_ready = Some(on_ready);
    let mut worker: Option<Worker<'_>> = None;
    loop {
        let retry = OptionFuture::from(worker.as_mut().map(Worker::due));
        let mut update = tokio::select! {
            biased;
            () = &mut shutdown => return Ok(()),
            update = updates.next() => update,
            Some(()) = retry => None,
        };
        // Orders may have changed several times during a long install, and only the last count.
        while let Some(result) = update {
            match result {
                Err(error) => tracing::warn!(%error, "cannot watch the NodeInstallation"),
                Ok(latest) => {
                    on_ready.take().into_iter().for_each(|ready| ready());
                    worker = latest.map(|object| match worker.take() {
                        Some(worker) if worker.serves(&object) => worker.with_orders(object),
                        _ => Worker::new(&api, &host, object, boot_id.clone()),
                    });
                }
            }
            update = updates.next().now_or_never().flatten();
        }
        if let Some(worker) = &mut worker {
            worker.step().await;
        }
    }
}
