//! What an image's upper layers hide of its lower ones.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

const WHITEOUT: &str = ".wh.";
const OPAQUE: &str = ".wh..wh..opq";

/// Layers are read from the top down, so that nothing is written only to be deleted.
#[derive(Default)]
pub(crate) struct Mask {
    above: BTreeMap<PathBuf, Cover>,
    /// A whiteout does not concern its own layer.
    this: BTreeMap<PathBuf, Cover>,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Cover {
    /// A folder, through which lower layers show.
    Folder,
    /// Nothing lower shows at this path, or under it.
    Whole,
}

impl Mask {
    /// Notes an entry of the layer that is being read, and says whether the image has it.
    pub(crate) fn admits(&mut self, path: &Path, is_folder: bool) -> bool {
        let name = path.file_name().and_then(|it| it.to_str()).unwrap_or_default();
        let is_hidden = self.above.contains_key(path)
            || path.ancestors().any(|it| self.above.get(it) == Some(&Cover::Whole));
        let (covered, cover) = match name.strip_prefix(WHITEOUT) {
            Some(_) if name == OPAQUE => (path.parent().unwrap_or(path).to_owned(), Cover::Whole),
            Some(deleted) => (path.with_file_name(deleted), Cover::Whole),
            None => (path.to_owned(), if is_folder { Cover::Folder } else { Cover::Whole }),
        };
        for parent in covered.ancestors().skip(1) {
            if self.this.contains_key(parent) {
                break;
            }
            self.this.insert(parent.to_owned(), Cover::Folder);
        }
        raise(&mut self.this, covered, cover);
        !is_hidden && !name.starts_with(WHITEOUT)
    }

    /// Goes on to the next layer down.
    pub(crate) fn descend(&mut self) {
        std::mem::take(&mut self.this)
            .into_iter()
            .for_each(|(path, it)| raise(&mut self.above, path, it));
    }
}

fn raise(covers: &mut BTreeMap<PathBuf, Cover>, path: PathBuf, cover: Cover) {
    let known = covers.entry(path).or_insert(cover);
    *known = cover.max(*known);
}
