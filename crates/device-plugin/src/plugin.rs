//! Keeps one resource registered with the kubelet, and its health current.

use std::collections::BTreeMap;
use std::io;
use std::path::{Path, PathBuf};
use std::time::Duration;

use sha2::{Digest, Sha256};
use tokio::net::UnixListener;
use tokio::task::JoinSet;
use tokio::time::sleep;

use crate::kubelet;
use crate::service::{Shelf, Stock, answer};

/// Each look is a `stat` for each device, and one for the socket.
const LOOK_EVERY: Duration = Duration::from_secs(1);

/// How many devices there are, and what a container that is allocated any of them gets.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Offer {
    /// How many.
    pub count: u32,
    /// Device nodes: each one's path on the node, and where this process finds it.
    pub devices: BTreeMap<String, PathBuf>,
    /// Read-only mounts: each one's path in the container, and its path on the node.
    pub mounts: BTreeMap<String, String>,
    /// The environment.
    pub env: BTreeMap<String, String>,
}

/// Serves one resource until it is dropped, and registers again whenever the kubelet restarts.
#[derive(Debug)]
pub struct Plugin {
    shelf: Shelf,
    socket: PathBuf,
    _task: JoinSet<()>,
}

impl Offer {
    fn has_its_devices(&self) -> bool {
        self.devices.values().all(|it| it.exists())
    }
}

impl Plugin {
    /// Starts with nothing on offer. `folder` holds `kubelet.sock`. It needs a Tokio runtime.
    pub fn start(folder: &Path, resource: &str) -> Self {
        // A socket's path holds 107 bytes, which a resource's name could outgrow.
        let endpoint = format!("shimwright-{}.sock", hex::encode(&Sha256::digest(resource)[..8]));
        let (shelf, socket) = (Shelf::default(), folder.join(&endpoint));
        let keeper = Keeper {
            folder: folder.to_owned(),
            endpoint,
            resource: resource.to_owned(),
            shelf: shelf.clone(),
        };
        let mut task = JoinSet::new();
        task.spawn(keeper.run());
        Self { shelf, socket, _task: task }
    }

    /// Replaces what is on offer.
    pub fn offer(&self, offer: Offer) {
        let stock = Stock { is_healthy: offer.has_its_devices(), offer };
        self.shelf.send_if_modified(|old| std::mem::replace(old, stock) != *old);
    }

    /// Offers nothing. From the moment that this returns, no allocation succeeds.
    pub fn withdraw(&self) {
        self.offer(Offer::default());
    }
}

impl Drop for Plugin {
    fn drop(&mut self) {
        // A stream that the kubelet has open outlives the listener.
        self.withdraw();
        let _ = std::fs::remove_file(&self.socket);
    }
}

struct Keeper {
    folder: PathBuf,
    endpoint: String,
    resource: String,
    shelf: Shelf,
}

impl Keeper {
    async fn run(self) {
        let (resource, mut last_failure) = (self.resource.as_str(), None);
        loop {
            let failure = self.serve_one_kubelet().await.err().map(|it| it.to_string());
            if let Some(error) = failure.as_ref().filter(|_| failure != last_failure) {
                tracing::warn!(resource, error, "cannot register with the kubelet; trying again");
            }
            last_failure = failure;
            sleep(LOOK_EVERY).await;
        }
    }

    /// A kubelet that starts deletes every plugin's socket.
    async fn serve_one_kubelet(&self) -> io::Result<()> {
        let socket = self.folder.join(&self.endpoint);
        let _ = std::fs::remove_file(&socket);
        let routes = axum::Router::new().fallback(answer).with_state(self.shelf.clone());
        let server = axum::serve(UnixListener::bind(&socket)?, routes);
        let attend = async {
            let registered = kubelet::register(&self.folder, &self.endpoint, &self.resource).await;
            registered.map_err(io::Error::other)?;
            tracing::info!(resource = self.resource, "registered with the kubelet");
            loop {
                self.shelf.send_if_modified(|stock| {
                    let is_healthy = stock.offer.has_its_devices();
                    std::mem::replace(&mut stock.is_healthy, is_healthy) != is_healthy
                });
                sleep(LOOK_EVERY).await;
                if !socket.exists() || self.shelf.receiver_count() == 0 {
                    return Ok(());
                }
            }
        };
        tokio::select! {
            result = server.into_future() => result,
            result = attend => result,
        }
    }
}
