//! Gives the node's images their missing layers back, so that a class's snapshotter can unpack them.
//!
//! A pull through CRI would not do. For the default snapshotter it fetches no layer that is unpacked
//! already, and for the class's it would unpack every image, also into a small thin pool. So each
//! layer is downloaded as an artifact is, and written to containerd's content store. That only adds to
//! an image, so it can be cut short anywhere.

use std::collections::BTreeSet;
use std::fs::File;
use std::time::Duration;

use shimwright_api::Name;
use shimwright_artifact::{Digest, Keyring, Location, Store};
use shimwright_cri::Client;
use shimwright_node_plan::layers::{Image, images_to_restore};
use shimwright_node_plan::logs::clean;
use shimwright_node_plan::record::Record;
use tokio::time::{Instant, timeout, timeout_at};

use crate::interface::error::Error;
use crate::interface::progress::Control;
use crate::node::context::Node;
use crate::observe::disk::reserve::allowance_for_layers;
use crate::observe::images::images_of;
use crate::stage::cache::{keep_downloads, open_store};
use crate::stage::registries::repository::{OpenedRepository, open_with};
use crate::stage::revision::needed_downloads;

/// How long all images together may take, for a whole batch. It is well within the default of
/// `rollout.timeout`.
const TIME_LIMIT: Duration = Duration::from_secs(180);
/// How long a registry may take to give an image's config. It outlasts one failed try to connect.
const ANSWER_LIMIT: Duration = Duration::from_secs(20);

/// Why an image has not got its layers back.
#[derive(Debug, thiserror::Error)]
enum NotRestored {
    #[error("it has no name in a registry")]
    Nameless,
    #[error("{0} does not answer, or has a rate limit")]
    Unavailable(String),
    #[error("its {0} bytes would leave too little of the disk free")]
    NoRoom(u64),
    #[error("the {} s for all images are over", TIME_LIMIT.as_secs())]
    NoTime,
    #[error("containerd refused a layer: {0}")]
    Containerd(#[from] shimwright_cri::Error),
    #[error(transparent)]
    Other(#[from] Error),
}

/// Restores the images that the `snapshotters` of classes could not unpack, by way of the store of
/// `runtime`, and gives a warning for each that is left. Call it once containerd keeps layers. It fails
/// no change, since the classes work with every other image.
pub(crate) async fn restore_layers(
    node: &Node,
    control: &Control,
    record: &mut Record,
    runtime: &Name,
    snapshotters: &BTreeSet<Name>,
) -> Vec<String> {
    let work = restore_all(node, record, runtime, snapshotters);
    let result = control.cancel.run_until_cancelled(work).await.unwrap_or(Err(Error::Cancelled));
    result.unwrap_or_else(|error| {
        keep_downloads(node, runtime, &needed_downloads(node, record, runtime));
        vec![format!(
            "images that lack their layers may not start under a class with a snapshotter of its own: {error}"
        )]
    })
}

async fn restore_all(
    node: &Node,
    record: &mut Record,
    runtime: &Name,
    snapshotters: &BTreeSet<Name>,
) -> Result<Vec<String>, Error> {
    let mut warnings = Vec::new();
    let Some(socket) = node.socket() else { return Ok(warnings) };
    let client = socket.connect(&node.root).await?;
    let status = client.status().await.map_err(|cause| socket.error(cause))?;
    let Some(containerd) = status.containerd else { return Ok(warnings) };
    let images = images_of(&client).await.map_err(|cause| socket.error(cause))?;
    let in_use = client.images_in_use().await.map_err(|cause| socket.error(cause))?;
    let wanted = images_to_restore(&images, snapshotters, &in_use);
    if wanted.is_empty() {
        return Ok(warnings);
    }
    let mut restorer = Restorer {
        node,
        client,
        runtime,
        store: open_store(node, record, runtime)?,
        own_downloads: needed_downloads(node, record, runtime),
        allowance: allowance_for_layers(node, containerd.root.as_str().into()),
        restored: BTreeSet::new(),
        unavailable_hosts: BTreeSet::new(),
    };
    let deadline = Instant::now() + TIME_LIMIT;
    for image in wanted {
        let name = image.references().first().copied().unwrap_or(image.id.as_str());
        let mut result = Err(NotRestored::NoTime);
        if Instant::now() < deadline {
            tracing::info!(image = name, "fetching the layers that an image has lost");
            result = timeout_at(deadline, restorer.restore(image)).await.unwrap_or(result);
            restorer.delete_downloads();
        }
        if let Err(why) = result {
            warnings.push(format!(
                "the image {name} lacks its layers, and cannot start under a class with a snapshotter of its own: {}; fetch them with `ctr -n k8s.io content fetch`",
                clean(&why.to_string())
            ));
        }
    }
    Ok(warnings)
}

struct Restorer<'a> {
    node: &'a Node,
    client: Client,
    runtime: &'a Name,
    /// The runtime's store. What a killed installer leaves there goes at the runtime's next change.
    store: Store,
    /// The files in the store that the runtime itself needs.
    own_downloads: BTreeSet<String>,
    /// How many more bytes containerd may get.
    allowance: u64,
    /// The layers that containerd has got so far.
    restored: BTreeSet<String>,
    /// The registries that are not asked again.
    unavailable_hosts: BTreeSet<String>,
}

impl Restorer<'_> {
    async fn restore(&mut self, image: &Image) -> Result<(), NotRestored> {
        let bytes = image.missing_bytes(&self.restored);
        if bytes > self.allowance {
            return Err(NotRestored::NoRoom(bytes));
        }
        let digests = Vec::from_iter(image.layers.iter().map(|layer| layer.digest.as_str()));
        self.client.keep_layers(&image.manifest, &digests).await?;
        let missing = image.missing_layers(&self.restored);
        if missing.is_empty() {
            return Ok(());
        }
        let mut origin = self.find_origin(image).await?;
        for layer in missing {
            let file = origin.download(&layer.digest, &mut self.store).await?;
            self.client.write_layer(&layer.digest, layer.size, file).await?;
            self.allowance = self.allowance.saturating_sub(layer.size);
            self.restored.insert(layer.digest.clone());
            self.delete_downloads();
        }
        Ok(())
    }

    /// The first of the image's repositories that gives its config. That is asked for, and not the
    /// manifest, which Docker Hub would count against the pulls of the node's pods.
    async fn find_origin(&mut self, image: &Image) -> Result<Origin, NotRestored> {
        let mut failure = NotRestored::Nameless;
        let mut asked = BTreeSet::new();
        for name in image.references() {
            let location = Location::of(name);
            if !asked.insert(location.to_string()) {
                continue;
            }
            if !self.unavailable_hosts.contains(&location.host) {
                let open = Origin::open(self.node, name, &image.id, &mut self.store);
                match timeout(ANSWER_LIMIT, open).await {
                    Ok(Ok(origin)) => return Ok(origin),
                    Ok(Err(error)) => {
                        if is_about_the_host(&error) {
                            self.unavailable_hosts.insert(location.host);
                        }
                        failure = error.into();
                        continue;
                    }
                    Err(_) => {
                        self.unavailable_hosts.insert(location.host.clone());
                    }
                }
            }
            failure = NotRestored::Unavailable(location.host);
        }
        Err(failure)
    }

    fn delete_downloads(&self) {
        keep_downloads(self.node, self.runtime, &self.own_downloads);
    }
}

/// A repository that has an image, and lets this node in.
struct Origin {
    name: String,
    opened: OpenedRepository,
}

impl Origin {
    async fn open(node: &Node, name: &str, config: &str, store: &mut Store) -> Result<Self, Error> {
        let opened = open_with(node, Keyring::default(), name).await?;
        let mut origin = Self { name: name.to_owned(), opened };
        origin.download(config, store).await?;
        Ok(origin)
    }

    async fn download(&mut self, digest: &str, store: &mut Store) -> Result<File, Error> {
        let downloaded = match digest.parse::<Digest>() {
            Ok(digest) => self.opened.repository.blob(&digest, store).await,
            Err(cause) => Err(cause),
        };
        downloaded.map_err(|cause| self.opened.explain(&self.name, cause))
    }
}

/// Whether every other image of the same registry would fail likewise.
fn is_about_the_host(error: &Error) -> bool {
    let (Error::Artifact(_, cause) | Error::PulledWithoutLogin { cause, .. }) = error else {
        return false;
    };
    let is_unavailable =
        |cause: &shimwright_artifact::Error| cause.is_unanswered() || cause.retry_after().is_some();
    match cause {
        shimwright_artifact::Error::Nowhere(places) => {
            places.iter().all(|(_, cause)| is_unavailable(cause))
        }
        other => is_unavailable(other),
    }
}
