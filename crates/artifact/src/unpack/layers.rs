//! What an image's upper layers hide of its lower ones.

use std::collections::BTreeMap;
use std::path::Path;

use super::path_key::PathKey;

const WHITEOUT: &str = ".wh.";
const OPAQUE: &str = ".wh..wh..opq";

/// The paths that the layers read so far cover. Layers are read from the top down, so that nothing
/// is written only to be deleted.
#[derive(Default)]
pub(super) struct Mask {
    upper_layers: BTreeMap<PathKey, Cover>,
    /// What the current layer covers. It is kept apart until [`Self::descend`], because a whiteout
    /// hides nothing in its own layer.
    current_layer: BTreeMap<PathKey, Cover>,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Cover {
    /// A folder, through which lower layers show.
    Folder,
    /// Nothing lower shows at this path, or under it.
    Whole,
}

impl Mask {
    /// Notes an entry of the current layer, and returns whether it shows in the finished image.
    pub(super) fn admits(&mut self, path: &Path, is_folder: bool) -> bool {
        let name = path.file_name().and_then(|name| name.to_str()).unwrap_or_default();
        let cover_of = |path: &Path| self.upper_layers.get(&PathKey::of(path)).copied();
        let is_hidden = cover_of(path).is_some()
            || path.ancestors().skip(1).any(|ancestor| cover_of(ancestor) == Some(Cover::Whole));
        let (covered, cover) = match name.strip_prefix(WHITEOUT) {
            Some(_) if name == OPAQUE => (path.parent().unwrap_or(path).to_owned(), Cover::Whole),
            Some(deleted) => (path.with_file_name(deleted), Cover::Whole),
            None => (path.to_owned(), if is_folder { Cover::Folder } else { Cover::Whole }),
        };
        for parent in covered.ancestors().skip(1).map(PathKey::of) {
            if self.current_layer.contains_key(&parent) {
                break;
            }
            self.current_layer.insert(parent, Cover::Folder);
        }
        raise(&mut self.current_layer, PathKey::of(&covered), cover);
        !is_hidden && !name.starts_with(WHITEOUT)
    }

    /// Goes on to the next layer down.
    pub(super) fn descend(&mut self) {
        for (path, cover) in std::mem::take(&mut self.current_layer) {
            raise(&mut self.upper_layers, path, cover);
        }
    }
}

/// Stores `cover` for `path`, unless the path is covered more fully already.
fn raise(covers: &mut BTreeMap<PathKey, Cover>, path: PathKey, cover: Cover) {
    let known = covers.entry(path).or_insert(cover);
    *known = cover.max(*known);
}
