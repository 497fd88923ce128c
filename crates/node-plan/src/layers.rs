//! Decides which images get their layers back when a class brings a snapshotter to a node.
//!
//! containerd unpacks an image for a class's snapshotter as it creates the container, and fetches
//! nothing then. So an image that has lost its layers, to `discard_unpacked_layers` or a lazy pull,
//! cannot run under the class, and the kubelet sees no reason to pull it.
//!
//! No image is removed for that. It may have been preloaded, and a pull would still skip each layer
//! that the default snapshotter has from another image.

use std::collections::BTreeSet;

use shimwright_api::{Name, Payload};

use crate::change::Change;
use crate::record::Record;

/// By default the kubelet deletes unused images once less than this share of their disk is free.
const COLLECTION_PERCENT: u64 = 15;

/// What a node has of one manifest.
#[derive(Debug, Clone, Default)]
pub struct Image {
    /// The image's id, which is the digest of its config. Manifests may share one.
    pub id: String,
    /// The manifest's digest.
    pub manifest: String,
    /// The image's names. The id may be one of them.
    pub names: BTreeSet<String>,
    /// The layers, the lowest first.
    pub layers: Vec<Layer>,
    /// The snapshotters that have the image ready to run.
    pub snapshotters: BTreeSet<String>,
}

/// A layer of an image.
#[derive(Debug, Clone, Default)]
pub struct Layer {
    /// The layer's digest.
    pub digest: String,
    /// Its size as the registry has it, in bytes.
    pub size: u64,
    /// Whether the node has it.
    pub is_present: bool,
}

impl Image {
    /// Whether a layer was discarded, or never downloaded.
    pub fn lacks_layers(&self) -> bool {
        self.layers.iter().any(|layer| !layer.is_present)
    }

    /// The layers that the node lacks, but for those that were `restored` for another image.
    pub fn missing_layers(&self, restored: &BTreeSet<String>) -> Vec<&Layer> {
        let absent = self.layers.iter().filter(|layer| !layer.is_present);
        absent.filter(|layer| !restored.contains(&layer.digest)).collect()
    }

    /// The size of [`Self::missing_layers`].
    pub fn missing_bytes(&self, restored: &BTreeSet<String>) -> u64 {
        self.missing_layers(restored).iter().map(|layer| layer.size).fold(0, u64::saturating_add)
    }

    /// The names that lead to a registry. Those with a digest come first, since a tag may have moved.
    pub fn references(&self) -> Vec<&str> {
        let mut names = Vec::from_iter(self.names.iter().map(String::as_str));
        names.retain(|name| *name != self.id);
        names.sort_by_key(|name| !name.contains('@'));
        names
    }
}

/// The snapshotters of classes that `change` brings to a node with this `record`.
///
/// An upgrade brings only those that its runtime did not have. A revision that is applied again, or
/// that follows one without its defaults, may finish the work of a killed installer, so it brings all.
pub fn arriving_snapshotters(record: &Record, change: &Change) -> BTreeSet<Name> {
    let Some(payload) = change.payload() else { return BTreeSet::new() };
    let wanted = snapshotters_of_classes(payload);
    match record.runtimes.get(change.name()) {
        Some(installed) if installed != payload && !installed.defaults_withdrawn => {
            &wanted - &snapshotters_of_classes(installed)
        }
        _ => wanted,
    }
}

fn snapshotters_of_classes(payload: &Payload) -> BTreeSet<Name> {
    payload.handlers.iter().filter_map(|handler| handler.containerd.snapshotter.clone()).collect()
}

/// The `images` that one of the `snapshotters` can neither run nor unpack. Time and space may run
/// out, so those that are `in_use` come first, and then the smallest.
pub fn images_to_restore<'a>(
    images: &'a [Image],
    snapshotters: &BTreeSet<Name>,
    in_use: &BTreeSet<String>,
) -> Vec<&'a Image> {
    let mut chosen = Vec::new();
    for image in images {
        // An image that was never unpacked is one for another platform.
        let can_run_here = !image.snapshotters.is_empty();
        let is_ready = snapshotters.iter().all(|name| image.snapshotters.contains(name.as_str()));
        if image.lacks_layers() && can_run_here && !is_ready {
            chosen.push(image);
        }
    }
    chosen.sort_by_cached_key(|image| {
        let is_unused = !in_use.contains(&image.id) && in_use.is_disjoint(&image.names);
        (is_unused, image.missing_bytes(&BTreeSet::new()))
    });
    chosen
}

/// How many bytes of layers a disk may get, if `reserve` must stay free to avoid disk pressure. They
/// must not make the kubelet delete images either. Half of the room is left, for a layer's second
/// copy while it is downloaded, and for the node's pods.
pub fn allowance(capacity: u64, free: u64, reserve: u64) -> u64 {
    free.saturating_sub(reserve.max(capacity / 100 * COLLECTION_PERCENT)) / 2
}

#[cfg(test)]
mod tests {
    use super::*;

    fn set(texts: &[&str]) -> BTreeSet<String> {
        texts.iter().map(|text| (*text).to_owned()).collect()
    }

    /// An image that has lost its one layer, whose digest is the image's id too.
    fn discarded(id: &str, size: u64, snapshotters: &[&str]) -> Image {
        Image {
            id: id.to_owned(),
            layers: vec![Layer { digest: id.to_owned(), size, is_present: false }],
            snapshotters: set(snapshotters),
            ..Image::default()
        }
    }

    fn restored_for_devmapper<'a>(images: &'a [Image], in_use: &[&str]) -> Vec<&'a str> {
        let snapshotters = BTreeSet::from(["devmapper".parse().unwrap()]);
        let chosen = images_to_restore(images, &snapshotters, &set(in_use));
        chosen.into_iter().map(|image| image.id.as_str()).collect()
    }

    #[test]
    fn only_an_image_that_the_class_can_neither_run_nor_unpack_is_restored() {
        let mut whole = discarded("whole", 1, &["overlayfs"]);
        whole.layers[0].is_present = true;
        let images = [
            whole,
            discarded("discarded", 1, &["overlayfs"]),
            discarded("unpacked for both", 1, &["overlayfs", "devmapper"]),
            discarded("of another platform", 1, &[]),
        ];
        assert_eq!(restored_for_devmapper(&images, &[]), ["discarded"]);
    }

    #[test]
    fn an_image_is_restored_once_for_all_the_snapshotters_of_a_batch() {
        let images = [
            discarded("for neither", 1, &["overlayfs"]),
            discarded("for one", 2, &["overlayfs", "nydus"]),
            discarded("for both", 3, &["devmapper", "nydus"]),
        ];
        let snapshotters = BTreeSet::from(["devmapper", "nydus"].map(|name| name.parse().unwrap()));
        let chosen = images_to_restore(&images, &snapshotters, &BTreeSet::new());
        let ids = Vec::from_iter(chosen.into_iter().map(|image| image.id.as_str()));
        assert_eq!(ids, ["for neither", "for one"]);
    }

    #[test]
    fn images_in_use_come_first_and_then_the_smallest() {
        let images = [
            discarded("large", 9, &["overlayfs"]),
            discarded("small", 1, &["overlayfs"]),
            discarded("used", 30, &["overlayfs"]),
            Image {
                names: set(&["r.example/a@sha256:0"]),
                ..discarded("named", 20, &["overlayfs"])
            },
        ];
        let order = restored_for_devmapper(&images, &["used", "r.example/a@sha256:0"]);
        assert_eq!(order, ["named", "used", "small", "large"]);
    }

    #[test]
    fn a_layer_that_another_image_has_brought_back_is_not_fetched_again() {
        let mut image = discarded("base", 100, &["overlayfs"]);
        image.layers.push(Layer { digest: "top".to_owned(), size: 7, is_present: false });
        assert_eq!([set(&[]), set(&["base"])].map(|done| image.missing_bytes(&done)), [107, 7]);
    }

    #[test]
    fn layers_take_half_of_the_room_above_eviction_and_image_collection() {
        assert_eq!(allowance(1000, 550, 100), 200);
        assert_eq!(allowance(1000, 550, 250), 150);
        assert_eq!(allowance(1000, 140, 100), 0);
    }
}
