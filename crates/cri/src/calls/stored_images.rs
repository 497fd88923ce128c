//! Finds what containerd has of each of the kubelet's images, gives an image its layers back, and
//! removes an image.
//!
//! containerd's garbage collector keeps a blob's children and snapshots by labels on that blob. So
//! those labels tell what an image is made of, except for its layers: `discard_unpacked_layers` works
//! by leaving their labels out, and then only the manifest names them.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::os::unix::fs::FileExt;
use std::time::Duration;

use serde::Deserialize;

use crate::client::{Client, QUERY_TIMEOUT};
use crate::error::Error;
use crate::service::Service;
use crate::wire;

/// containerd answers a removal only once it has collected the garbage.
const REMOVAL_TIMEOUT: Duration = Duration::from_secs(60);
/// The timeout of copying one layer from a file on the node into containerd.
const WRITE_TIMEOUT: Duration = Duration::from_secs(600);
/// How much of a layer one request carries.
const CHUNK_BYTES: u64 = 1 << 20;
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
    /// The manifest's digest.
    pub manifest: String,
    /// The names that lead to the manifest. The id may be one of them.
    pub names: BTreeSet<String>,
    /// The layers, the lowest first. There are none if the manifest cannot be parsed.
    pub layers: Vec<StoredLayer>,
    /// The snapshotters that have the image ready to run.
    pub snapshotters: BTreeSet<String>,
}

/// A layer that a manifest names.
#[derive(Debug, Clone, PartialEq, Eq, Deserialize)]
#[non_exhaustive]
pub struct StoredLayer {
    /// The layer's digest.
    pub digest: String,
    /// Its size as the registry has it, in bytes.
    pub size: u64,
    /// Whether containerd has it. It lacks a layer after a lazy pull, or once it has discarded it.
    #[serde(skip)]
    pub is_present: bool,
}

#[derive(Default, Deserialize)]
struct Manifest {
    layers: Vec<StoredLayer>,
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
        let mut names_of_targets = BTreeMap::<String, BTreeSet<String>>::new();
        for record in listed.images {
            if let Some(target) = record.target {
                names_of_targets.entry(target.digest).or_default().insert(record.name);
            }
        }
        let mut images = BTreeMap::<String, StoredImage>::new();
        for (target, names) in names_of_targets {
            for mut image in self.images_under(target).await? {
                // Two indexes may lead to one manifest.
                if let Some(earlier) = images.remove(&image.manifest) {
                    image.names = earlier.names;
                }
                image.names.extend(names.iter().cloned());
                images.insert(image.manifest.clone(), image);
            }
        }
        Ok(images.into_values().collect())
    }

    /// The images of the kubelet's containers, running or not, each by its id or by a name.
    ///
    /// # Errors
    ///
    /// Fails as [any call](Client#errors) may.
    pub async fn images_in_use(&self) -> Result<BTreeSet<String>, Error> {
        let listed: wire::ListContainersResponse =
            self.call(Service::Runtime, "ListContainers", (), QUERY_TIMEOUT).await?;
        Ok(listed.containers.into_iter().map(|container| container.image_ref).collect())
    }

    /// Has containerd keep the `layers` for as long as it keeps the `manifest`, as a pull does. Call
    /// it before [`Self::write_layer`], or the garbage collector takes the layer again.
    ///
    /// # Errors
    ///
    /// Fails as [any call](Client#errors) may.
    ///
    /// # Cancellation
    ///
    /// All of the layers are kept, or none. Calling again is safe.
    pub async fn keep_layers(&self, manifest: &str, layers: &[&str]) -> Result<(), Error> {
        let mut labels = Labels::new();
        for (index, &layer) in layers.iter().enumerate() {
            labels.insert(format!("{LAYERS}{index}"), layer.to_owned());
        }
        // With no path, containerd would replace all of the manifest's labels.
        if labels.is_empty() {
            return Ok(());
        }
        let paths = labels.keys().map(|key| format!("labels.{key}")).collect();
        let request = wire::UpdateBlobRequest {
            info: Some(wire::BlobInfo { digest: manifest.to_owned(), labels }),
            update_mask: Some(wire::FieldMask { paths }),
        };
        self.call(Service::Content, "Update", request, QUERY_TIMEOUT).await
    }

    /// Copies a layer from `file` into containerd, which checks its `digest` and its `size`.
    ///
    /// # Errors
    ///
    /// Fails as [any call](Client#errors) may. containerd refuses a file that cannot be read whole.
    ///
    /// # Cancellation
    ///
    /// A part that is left behind is replaced by the next call, or deleted by containerd after a day.
    pub async fn write_layer(&self, digest: &str, size: u64, file: File) -> Result<(), Error> {
        let requests = requests_to_write(digest.to_owned(), size, file);
        let written: Result<(), Error> =
            self.send_all(Service::Content, "Write", requests, WRITE_TIMEOUT).await;
        // containerd refuses a layer that a pull has brought meanwhile.
        if written.is_err() && self.labels_of_blob(digest).await?.is_some() {
            return Ok(());
        }
        written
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

    /// The images that an index or a manifest leads to, without their names.
    async fn images_under(&self, target: String) -> Result<Vec<StoredImage>, Error> {
        let mut pending = vec![target];
        let mut seen = BTreeSet::new();
        let mut images = Vec::new();
        while let Some(digest) = pending.pop() {
            if seen.insert(digest.clone())
                && let Some(labels) = self.labels_of_blob(&digest).await?
            {
                pending.extend(children(&labels, MANIFESTS));
                images.extend(self.image_of_manifest(digest, &labels).await?);
            }
        }
        Ok(images)
    }

    /// `None` if the blob with these labels is no manifest, or its config was not downloaded.
    async fn image_of_manifest(
        &self,
        manifest: String,
        labels: &Labels,
    ) -> Result<Option<StoredImage>, Error> {
        let Some(id) = labels.get(CONFIG) else { return Ok(None) };
        let Some(config) = self.labels_of_blob(id).await? else { return Ok(None) };
        let names = config.keys().filter_map(|key| key.strip_prefix(SNAPSHOTS));
        let snapshotters = BTreeSet::from_iter(names.map(str::to_owned));
        let mut layers = self.layers_in(&manifest).await?;
        for layer in &mut layers {
            layer.is_present = self.labels_of_blob(&layer.digest).await?.is_some();
        }
        let names = BTreeSet::new();
        Ok(Some(StoredImage { id: id.clone(), manifest, names, layers, snapshotters }))
    }

    /// The layers that a manifest names. containerd's first answer has up to 1 MiB of a blob, which
    /// is far more than any manifest that can run.
    async fn layers_in(&self, manifest: &str) -> Result<Vec<StoredLayer>, Error> {
        let request = wire::BlobRequest { digest: manifest.to_owned() };
        let answer: Result<wire::ReadBlobResponse, Error> =
            self.call(Service::Content, "Read", request, QUERY_TIMEOUT).await;
        match answer {
            Ok(read) => {
                Ok(serde_json::from_slice::<Manifest>(&read.data).unwrap_or_default().layers)
            }
            // The image was removed just now.
            Err(Error::NotFound(_)) => Ok(Vec::new()),
            Err(error) => Err(error),
        }
    }

    /// `None` if containerd's content store has no such blob.
    async fn labels_of_blob(&self, digest: &str) -> Result<Option<Labels>, Error> {
        let request = wire::BlobRequest { digest: digest.to_owned() };
        let answer: Result<wire::BlobInfoResponse, Error> =
            self.call(Service::Content, "Info", request, QUERY_TIMEOUT).await;
        match answer {
            Ok(response) => Ok(Some(response.info.unwrap_or_default().labels)),
            Err(Error::NotFound(_)) => Ok(None),
            Err(error) => Err(error),
        }
    }
}

/// A request for each chunk of `file`, of which the last commits the layer. The first has the offset 0,
/// at which containerd drops what an earlier try has left.
fn requests_to_write(
    digest: String,
    size: u64,
    file: File,
) -> impl Iterator<Item = wire::WriteBlobRequest> + Send + 'static {
    let chunks = size.div_ceil(CHUNK_BYTES).max(1);
    (0..chunks).map(move |index| {
        let offset = index * CHUNK_BYTES;
        let mut data = vec![0; (size - offset).min(CHUNK_BYTES) as usize];
        if file.read_exact_at(&mut data, offset).is_err() {
            // A stream that just ended would count as a success. With a gap, containerd refuses it.
            data.clear();
        }
        wire::WriteBlobRequest {
            action: if index + 1 == chunks { wire::BLOB_COMMIT } else { wire::BLOB_WRITE },
            reference: format!("shimwright-{digest}"),
            total: size,
            expected: digest.clone(),
            offset,
            data,
        }
    })
}

/// The digests in the labels whose keys start with `prefix`.
fn children(labels: &Labels, prefix: &str) -> Vec<String> {
    let named = labels.iter().filter(|(key, _)| key.starts_with(prefix));
    named.map(|(_, digest)| digest.clone()).collect()
}
