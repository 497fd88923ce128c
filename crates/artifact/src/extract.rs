//! Reads archives and layers into a tree.

use std::collections::{BTreeMap, BTreeSet};
use std::io::Read;
use std::path::{Path, PathBuf};

use tar::EntryType;

use crate::fetch::{Blob, Content};
use crate::format::{self, Format, TAR_BLOCK};
use crate::headers::Allowance;
use crate::layers::Mask;
use crate::selection::{Route, plain};
use crate::{Error, Space, Tree};

/// A file of this size is begun only if all of it will fit.
const WORTH_MEASURING: u64 = 1 << 20;

type Entry<'a, 'r> = tar::Entry<'a, crate::headers::Metered<'r, Box<dyn Read>>>;

/// One artifact on its way into a tree.
pub(crate) struct Extraction<'a> {
    tree: &'a mut Tree,
    route: &'a Route,
    /// `None` unless it is an image.
    mask: Option<Mask>,
    /// What was taken, by its path in the artifact.
    taken: BTreeSet<PathBuf>,
    /// Where each file of the archive that is being read went.
    files: BTreeMap<PathBuf, PathBuf>,
    /// Files that were passed over or are still to come, and the hard links to each that are wanted.
    owed: BTreeMap<PathBuf, Vec<PathBuf>>,
}

fn each_entry(
    reader: Box<dyn Read>,
    mut visit: impl FnMut(&mut Entry<'_, '_>) -> Result<(), Error>,
) -> Result<(), Error> {
    let allowance = Allowance::default();
    let mut archive = tar::Archive::new(allowance.meter(reader));
    let mut entries = archive.entries().map_err(Error::Damaged)?;
    let mut padding = 0..0;
    while let Some(entry) = allowance.limit(|| entries.next()) {
        // Go's reader takes an archive that ends after its last file's content, and umoci writes such.
        if entry.is_err() && padding.contains(&allowance.position.get()) {
            break;
        }
        let mut entry = entry.map_err(Error::Damaged)?;
        let end = entry.raw_file_position().saturating_add(entry.size());
        padding = end..end.checked_next_multiple_of(TAR_BLOCK).unwrap_or(end);
        visit(&mut entry)?;
        // What is skipped would count as the next entry's headers.
        std::io::copy(&mut entry, &mut std::io::sink()).map_err(Error::Damaged)?;
    }
    Ok(())
}

impl<'a> Extraction<'a> {
    /// Gives the paths, in the artifact, of all that was taken.
    pub(crate) fn run(
        tree: &'a mut Tree,
        source: &Content,
        route: &'a Route,
    ) -> Result<BTreeSet<PathBuf>, Error> {
        let (blobs, mask) = match source {
            Content::File(blob) => (std::slice::from_ref(blob), None),
            Content::Image(layers) => (&layers[..], Some(Mask::default())),
        };
        let mut extraction = Self {
            tree,
            route,
            mask,
            taken: BTreeSet::new(),
            files: BTreeMap::new(),
            owed: BTreeMap::new(),
        };
        for blob in blobs.iter().rev() {
            extraction.read(blob, blobs.len() == 1)?;
            extraction.mask.iter_mut().for_each(Mask::descend);
        }
        match extraction.owed.pop_first() {
            Some((path, _)) => Err(Error::NoMatch { field: "the hard link to", path }),
            None => Ok(extraction.taken),
        }
    }

    fn read(&mut self, blob: &Blob, is_alone: bool) -> Result<(), Error> {
        let is_layer = self.mask.is_some();
        match format::open(&blob.file)? {
            Format::Archive(reader) => {
                self.files.clear();
                each_entry(reader, |entry| self.take(entry))?;
                self.settle_links(blob)
            }
            Format::Executable(reader) => self.take_whole(blob, is_alone, 0o755, reader),
            // ORAS pushes any file as a layer, with its name as the title.
            Format::Empty | Format::Unknown if is_layer && blob.name.is_some() => {
                self.take_whole(blob, is_alone, 0o644, format::raw(&blob.file)?)
            }
            Format::Empty if is_layer => Ok(()),
            Format::Empty | Format::Unknown => Err(Error::UnknownFormat),
        }
    }

    /// Takes a blob that is one file.
    fn take_whole(
        &mut self,
        blob: &Blob,
        is_alone: bool,
        mode: u32,
        mut content: impl Read,
    ) -> Result<(), Error> {
        let name = blob.name.as_deref();
        let path = if is_alone {
            self.route.of_lone_file(name)?
        } else {
            self.route.of(&plain(name.ok_or(Error::UnknownFormat)?)?, false)
        };
        let Some(path) = path else { return Ok(()) };
        self.taken.insert(name.unwrap_or(&path).to_owned());
        self.tree.write_file(&path, mode, &mut content).map(drop)
    }

    /// A layer may begin its paths with `/`, which is the image's own.
    fn inner(&self, path: &Path) -> Result<PathBuf, Error> {
        plain(path.strip_prefix("/").ok().filter(|_| self.mask.is_some()).unwrap_or(path))
    }

    fn take(&mut self, entry: &mut Entry<'_, '_>) -> Result<(), Error> {
        self.tree.count_entry(entry.size())?;
        let kind = entry.header().entry_type();
        // This describes the archive, as the header that git writes does.
        if kind.is_pax_global_extensions() {
            return Ok(());
        }
        let inner = self.inner(&entry.path().map_err(Error::Damaged)?)?;
        let is_shown = self.mask.as_mut().is_none_or(|it| it.admits(&inner, kind.is_dir()));
        let Some(path) = self.route.of(&inner, kind.is_dir()).filter(|_| is_shown) else {
            return Ok(());
        };
        self.taken.insert(inner.clone());
        let target = entry.link_name().map_err(Error::Damaged)?.unwrap_or_default().into_owned();
        match kind {
            EntryType::Directory => self.tree.create_folder(&path),
            EntryType::Regular | EntryType::Continuous | EntryType::GNUSparse => {
                self.write(entry, &path)?;
                self.files.insert(inner, path);
                Ok(())
            }
            EntryType::Symlink
                if matches!(self.route, Route::Subtree { skips_links: true, .. }) =>
            {
                Ok(())
            }
            EntryType::Symlink => {
                self.tree.link(&path, &self.route.target(&path, &target, self.mask.is_some())?)
            }
            EntryType::Link => {
                let target = self.inner(&target)?;
                match self.files.get(&target) {
                    Some(file) => self.tree.hard_link(&path, file),
                    None => {
                        self.owed.entry(target).or_default().push(path);
                        Ok(())
                    }
                }
            }
            // A base image may have a `/dev`, which is of no use here.
            EntryType::Char | EntryType::Block | EntryType::Fifo if self.mask.is_none() => {
                Err(Error::SpecialFile(path))
            }
            _ => Ok(()),
        }
    }

    fn write(&mut self, entry: &mut Entry<'_, '_>, path: &Path) -> Result<(), Error> {
        let (mode, size) = (entry.header().mode().map_err(Error::Damaged)?, entry.size());
        if size >= WORTH_MEASURING {
            self.tree.room.ensure(Space::of_bytes(size), path)?;
        }
        let is_whole = self.tree.write_file(path, mode, entry)? == size;
        is_whole
            .then_some(())
            .ok_or_else(|| Error::Damaged(std::io::ErrorKind::UnexpectedEof.into()))
    }

    /// A hard link has no content of its own, so the archive is read once more for its file. That
    /// may be in a lower layer.
    fn settle_links(&mut self, blob: &Blob) -> Result<(), Error> {
        if !self.owed.is_empty()
            && let Format::Archive(reader) = format::open(&blob.file)?
        {
            each_entry(reader, |entry| {
                let inner = self.inner(&entry.path().map_err(Error::Damaged)?)?;
                let links = entry
                    .header()
                    .entry_type()
                    .is_file()
                    .then(|| self.owed.remove(&inner))
                    .flatten();
                let Some((first, rest)) = links.as_deref().and_then(<[_]>::split_first) else {
                    return Ok(());
                };
                self.write(entry, first)?;
                rest.iter().try_for_each(|it| self.tree.hard_link(it, first))
            })?;
        }
        Ok(())
    }
}
