//! Decides which images must be pulled again once their snapshotter is no longer the default.
//!
//! An image that was pulled lazily has no layers on the node, so no other snapshotter can unpack it.
//! The kubelet still takes it for present, and would fail each new container of it for good.

use std::collections::BTreeSet;

use shimwright_api::Name;

use crate::check::default_snapshotter_in_config;
use crate::files::NodeFiles;
use crate::layers::Image;
use crate::paths::RECORD;
use crate::record::{Journal, Record, Swap, format};
use crate::sequence::Direction;

/// A default snapshotter of ours that gives way to another.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct SnapshotterSwitch {
    /// The snapshotter that was the default.
    pub from: Name,
    /// The snapshotter that is the default now.
    pub to: Name,
}

impl SnapshotterSwitch {
    /// The switch that the restart of `journal` has made, if any. `files` are the node's, after that
    /// restart. The journal alone tells, so the undo of another installer's change finds it too.
    pub fn of(journal: &Journal, direction: Direction, files: &dyn NodeFiles) -> Option<Self> {
        let swap = journal.swaps().find(|swap| swap.path().as_str() == RECORD)?;
        let Swap::File { before, after, .. } = swap else { return None };
        let left = match direction {
            Direction::Forward => before,
            Direction::Back => after,
        };
        let left: Record = format::parse(left.as_deref()?).ok()?;
        let from = left.default_snapshotter()?.clone();
        let to = default_snapshotter_in_config(&left, files)?;
        if from == to { None } else { Some(Self { from, to }) }
    }

    /// The switch that `record` shows, if the runtime `name` is installed without its default
    /// snapshotter. An undo at boot leaves a runtime so, and cannot ask containerd for its images.
    /// `None` if a class names that snapshotter, since each repair would take its new images too.
    pub fn of_withdrawn(record: &Record, name: &Name, files: &dyn NodeFiles) -> Option<Self> {
        let payload = record.runtimes.get(name).filter(|payload| payload.defaults_withdrawn)?;
        let from = payload.containerd.default_snapshotter.clone()?;
        let mut handlers = record.runtimes.values().flat_map(|payload| &payload.handlers);
        if handlers.any(|handler| handler.containerd.snapshotter.as_ref() == Some(&from)) {
            return None;
        }
        let to = default_snapshotter_in_config(record, files)?;
        if from == to { None } else { Some(Self { from, to }) }
    }

    /// The ids of the `images` that the old default could run, and the new one cannot. Those of
    /// running containers count too, since a container that restarts is made on the new default.
    pub fn stranded<'a>(&self, images: &'a [Image]) -> BTreeSet<&'a str> {
        let mut stranded = BTreeSet::new();
        for image in images {
            // A removal takes all manifests of an id, and a whole one may have no registry.
            let is_whole = images.iter().any(|other| other.id == image.id && !other.lacks_layers());
            if !is_whole
                && image.snapshotters.contains(self.from.as_str())
                && !image.snapshotters.contains(self.to.as_str())
            {
                stranded.insert(image.id.as_str());
            }
        }
        stranded
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::layers::Layer;

    fn lazy(id: &str, snapshotters: &[&str]) -> Image {
        let snapshotters = snapshotters.iter().map(|name| (*name).to_owned()).collect();
        Image {
            id: id.to_owned(),
            layers: vec![Layer::default()],
            snapshotters,
            ..Image::default()
        }
    }

    #[test]
    fn only_an_image_that_the_new_default_can_neither_run_nor_unpack_is_stranded() {
        let switch =
            SnapshotterSwitch { from: "soci".parse().unwrap(), to: "overlayfs".parse().unwrap() };
        let images = [
            lazy("stranded", &["soci"]),
            lazy("unpacked for both", &["soci", "overlayfs"]),
            lazy("of a class", &["nydus"]),
            lazy("of another platform", &[]),
            Image { layers: Vec::new(), ..lazy("whole", &["soci"]) },
            lazy("also imported", &["soci"]),
            Image { layers: Vec::new(), ..lazy("also imported", &["soci"]) },
        ];
        assert_eq!(switch.stranded(&images), BTreeSet::from(["stranded"]));
    }
}
