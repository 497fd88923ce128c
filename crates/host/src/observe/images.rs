//! Finds what containerd has of each of the kubelet's images.

use shimwright_cri::{Client, StoredImage, StoredLayer};
use shimwright_node_plan::layers::{Image, Layer};

pub(crate) async fn images_of(client: &Client) -> Result<Vec<Image>, shimwright_cri::Error> {
    Ok(client.stored_images().await?.into_iter().map(image_of).collect())
}

fn image_of(stored: StoredImage) -> Image {
    let StoredImage { id, manifest, names, layers, snapshotters, .. } = stored;
    Image { id, manifest, names, layers: layers.into_iter().map(layer_of).collect(), snapshotters }
}

fn layer_of(stored: StoredLayer) -> Layer {
    Layer { digest: stored.digest, size: stored.size, is_present: stored.is_present }
}
