//! Finds what containerd has of each of the kubelet's images, and removes an image.
//!
//! containerd's garbage collector keeps a blob's children and snapshots by labels on that blob. So
//! those labels tell what an image is made of, and no manifest needs to be read.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use crate::client::{Client, QUERY_TIMEOUT};
use crate::error::Error;
use crate::service::Service;
use crate::wire;

/// containerd answers a removal only once it has collected the garbage.
const REMOVAL_TIMEOUT: Duration = Duration::from_secs(60);
/// The prefix of the labels of an index that name its manifests.
const MANIFESTS: &str = "containerd.io/gc.ref.content.m.";
/// The label of a manifest that names its config.
const CONFIG: &str = "containerd.io/gc.ref.content.config";
/// The prefix of the labels of a manifest that name its layers.
const LAYERS: &str = "containerd.io/gc.ref.content.l.";
/// The prefix of the labels of a config that end with the name of a snapshotter.
const SNAPSHOTS: &str = "containerd.io/gc.ref.snapshot.";

type Labels = BTreeMap<String, String>;

/// What containerd has of one manifest.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct StoredImage {
    /// The image's id in CRI, which is the digest of its config. Manifests may share one.
    pub id: String,
    /// Whether a layer was never downloaded, as after a lazy pull.
    pub lacks_layers: bool,
    /// The snapshotters that have the image ready to run.
    pub snapshotters: BTreeSet<String>,
}

impl Client {
    /// What containerd has of each of the kubelet's images.
    ///
    /// # Errors
    ///
    /// Fails as [any call](Client#errors) may.
    pub async fn stored_images(&self) -> Result<Vec<StoredImage>, Error> {
        let listed: wire::ListImageRecordsResponse =
            self.call(Service::ImageRecords, "List", (), QUERY_TIMEOUT).await?;
        let targets = listed.images.into_iter().filter_map(|image| image.target);
        let mut pending = Vec::from_iter(targets.map(|target| target.digest));
        let mut seen = BTreeSet::new();
        let mut images = Vec::new();
        while let Some(digest) = pending.pop() {
            if seen.insert(digest.clone())
                && let Some(labels) = self.labels_of_blob(&digest).await?
            {
                pending.extend(children(&labels, MANIFESTS));
                images.extend(self.image_of_manifest(&labels).await?);
            }
        }
        Ok(images)
    }

    /// Removes an image, under all of its names. Its running containers keep their files.
    ///
    /// # Errors
    ///
    /// Fails as [any call](Client#errors) may.
    ///
    /// # Cancellation
    ///
    /// The image may keep some of its names. Calling again is safe.
    pub async fn remove_image(&self, id: &str) -> Result<(), Error> {
        let request = wire::ImageRequest { image: Some(wire::Image { name: id.to_owned() }) };
        self.call(Service::Images, "RemoveImage", request, REMOVAL_TIMEOUT).await
    }

    /// `None` if the blob with these labels is no manifest, or its config was not downloaded.
    async fn image_of_manifest(&self, labels: &Labels) -> Result<Option<StoredImage>, Error> {
        let Some(id) = labels.get(CONFIG) else { return Ok(None) };
        let Some(config) = self.labels_of_blob(id).await? else { return Ok(None) };
        let names = config.keys().filter_map(|key| key.strip_prefix(SNAPSHOTS));
        let snapshotters = BTreeSet::from_iter(names.map(str::to_owned));
        let mut lacks_layers = false;
        for layer in children(labels, LAYERS) {
            if self.labels_of_blob(&layer).await?.is_none() {
                lacks_layers = true;
                break;
            }
        }
        Ok(Some(StoredImage { id: id.clone(), lacks_layers, snapshotters }))
    }

    /// `None` if containerd's content store has no such blob.
    async fn labels_of_blob(&self, digest: &str) -> Result<Option<Labels>, Error> {
        let request = wire::BlobInfoRequest { digest: digest.to_owned() };
        let answer: Result<wire::BlobInfoResponse, Error> =
            self.call(Service::Content, "Info", request, QUERY_TIMEOUT).await;
        match answer {
            Ok(response) => Ok(Some(response.info.unwrap_or_default().labels)),
            Err(Error::NotFound(_)) => Ok(None),
            Err(error) => Err(error),
        }
    }
}

/// The digests in the labels whose keys start with `prefix`.
fn children(labels: &Labels, prefix: &str) -> Vec<String> {
    let named = labels.iter().filter(|(key, _)| key.starts_with(prefix));
    named.map(|(_, digest)| digest.clone()).collect()
}
