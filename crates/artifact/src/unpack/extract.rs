//! Reads archives and layers into a tree.

use std::collections::{BTreeMap, BTreeSet};
use std::io::Read;
use std::path::{Path, PathBuf};

use tar::EntryType;

use super::destination::Destination;
use super::format::{self, Format, TAR_BLOCK};
use super::headers::{HeaderLimit, Metered};
use super::layers::Mask;
use super::path_key::PathKey;
use super::selection::{PathMap, confined};
use super::write_behind::{SMALL_FILE_BYTES, WriteBehind};
use crate::disk::space::Space;
use crate::disk::verified::{Blob, Content};
use crate::error::Error;

/// Free space is checked before a file of at least this size is begun.
const WORTH_MEASURING: u64 = 1 << 20;

type Entry<'a, 'r> = tar::Entry<'a, Metered<'r, Box<dyn Read>>>;

/// The entries of an artifact that were unpacked.
#[derive(Default)]
pub(super) struct Taken {
    pub(super) count: usize,
    /// Their paths in the artifact, if [`PathMap::Matching`] chose them. A whole tree may have too
    /// many paths to hold.
    pub(super) matches: BTreeSet<PathBuf>,
}

/// One artifact on its way into a tree.
pub(super) struct Extraction<'a> {
    destination: &'a mut Destination,
    paths: &'a PathMap,
    /// What upper layers hide. `None` unless the artifact is an image.
    mask: Option<Mask>,
    taken: Taken,
    /// The files of the current archive that were written, by their paths in the artifact.
    files: BTreeSet<PathKey>,
    /// The hard links that still have to be made, by the file that they link to. That file was not
    /// selected, or is still to come.
    pending_links: BTreeMap<PathBuf, Vec<PathBuf>>,
    small_files: WriteBehind,
}

fn each_entry(
    reader: Box<dyn Read>,
    mut visit: impl FnMut(&mut Entry<'_, '_>) -> Result<(), Error>,
) -> Result<(), Error> {
    let header_limit = HeaderLimit::default();
    let mut archive = tar::Archive::new(header_limit.meter(reader));
    let mut entries = archive.entries().map_err(Error::Damaged)?;
    let mut padding = 0..0;
    while let Some(entry) = header_limit.apply(|| entries.next()) {
        // Go's reader accepts an archive that ends right after its last file's content, and umoci
        // writes such archives.
        if entry.is_err() && padding.contains(&header_limit.position.get()) {
            break;
        }
        let mut entry = entry.map_err(Error::Damaged)?;
        let end = entry.raw_file_position().saturating_add(entry.size());
        padding = end..end.checked_next_multiple_of(TAR_BLOCK).unwrap_or(end);
        visit(&mut entry)?;
        // Content that is left unread would count against the limit on the next entry's headers.
        std::io::copy(&mut entry, &mut std::io::sink()).map_err(Error::Damaged)?;
    }
    Ok(())
}

impl<'a> Extraction<'a> {
    /// Unpacks `source`, and returns what was taken from it.
    pub(super) fn run(
        destination: &'a mut Destination,
        source: &Content,
        paths: &'a PathMap,
    ) -> Result<Taken, Error> {
        let (blobs, mask) = match source {
            Content::File(blob) => (std::slice::from_ref(blob), None),
            Content::Image(layers) => (&layers[..], Some(Mask::default())),
        };
        let mut extraction = Self {
            destination,
            paths,
            mask,
            taken: Taken::default(),
            files: BTreeSet::new(),
            pending_links: BTreeMap::new(),
            small_files: WriteBehind::default(),
        };
        for blob in blobs.iter().rev() {
            extraction.read(blob, blobs.len() == 1)?;
            if let Some(mask) = &mut extraction.mask {
                mask.descend();
            }
        }
        extraction.small_files.finish()?;
        match extraction.pending_links.pop_first() {
            Some((path, _)) => Err(Error::NoMatch { field: "the hard link to", path }),
            None => Ok(extraction.taken),
        }
    }

    /// Opens a blob, and tells its format. A downloaded Debian package is opened as the archive of
    /// its files. One that is an image's layer stays a file, as ORAS pushed it, and `unpack` can
    /// name it.
    fn open(&self, blob: &Blob) -> Result<Format, Error> {
        if self.mask.is_some() {
            format::open(&blob.file)
        } else {
            format::open_download(&blob.file)
        }
    }

    fn read(&mut self, blob: &Blob, is_alone: bool) -> Result<(), Error> {
        let is_layer = self.mask.is_some();
        match self.open(blob)? {
            Format::Archive(reader) => {
                self.files.clear();
                each_entry(reader, |entry| self.take(entry))?;
                self.resolve_pending_links(blob)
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

    /// Unpacks a blob that is one file, and not an archive. `is_alone` says that the artifact has
    /// no other blob.
    fn take_whole(
        &mut self,
        blob: &Blob,
        is_alone: bool,
        mode: u32,
        mut content: impl Read,
    ) -> Result<(), Error> {
        let name = blob.name.as_deref();
        let path = if is_alone {
            self.paths.map_lone_file(name)?
        } else {
            self.paths.map(&confined(name.ok_or(Error::UnknownFormat)?)?, false)
        };
        let Some(path) = path else { return Ok(()) };
        self.note_taken(name.unwrap_or(&path));
        self.destination.write_file(&path, mode, &mut content).map(drop)
    }

    fn note_taken(&mut self, source_path: &Path) {
        self.taken.count += 1;
        if matches!(self.paths, PathMap::Matching(_)) {
            self.taken.matches.insert(source_path.to_owned());
        }
    }

    /// An entry's path from the top of the artifact. A layer may begin its paths with `/`, which is
    /// the image's own root.
    fn path_in_artifact(&self, path: &Path) -> Result<PathBuf, Error> {
        match path.strip_prefix("/") {
            Ok(relative) if self.mask.is_some() => confined(relative),
            _ => confined(path),
        }
    }

    fn take(&mut self, entry: &mut Entry<'_, '_>) -> Result<(), Error> {
        self.destination.count_entry(entry.size())?;
        let kind = entry.header().entry_type();
        // A global header, such as the one that git writes, describes the archive and is no file.
        if kind.is_pax_global_extensions() {
            return Ok(());
        }
        let source_path = self.path_in_artifact(&entry.path().map_err(Error::Damaged)?)?;
        let is_shown =
            self.mask.as_mut().is_none_or(|mask| mask.admits(&source_path, kind.is_dir()));
        if !is_shown {
            return Ok(());
        }
        let Some(path) = self.paths.map(&source_path, kind.is_dir()) else { return Ok(()) };
        self.note_taken(&source_path);
        let target = entry.link_name().map_err(Error::Damaged)?.unwrap_or_default().into_owned();
        match kind {
            EntryType::Directory => self.destination.create_folder(&path),
            EntryType::Regular | EntryType::Continuous | EntryType::GNUSparse => {
                self.write(entry, &path)?;
                self.files.insert(PathKey::of(&source_path));
                Ok(())
            }
            EntryType::Symlink
                if matches!(self.paths, PathMap::Subtree { skips_links: true, .. }) =>
            {
                Ok(())
            }
            EntryType::Symlink => {
                let target = self.paths.map_link_target(&path, &target, self.mask.is_some())?;
                self.destination.symlink(&path, &target)
            }
            EntryType::Link => {
                let target = self.path_in_artifact(&target)?;
                let is_written = self.files.contains(&PathKey::of(&target));
                match self.paths.map(&target, false) {
                    Some(file) if is_written => self.destination.hard_link(&path, &file),
                    _ => {
                        self.pending_links.entry(target).or_default().push(path);
                        Ok(())
                    }
                }
            }
            // A device is an error only in an archive. An image's base may have a `/dev`, which is
            // skipped.
            EntryType::Char | EntryType::Block | EntryType::Fifo if self.mask.is_none() => {
                Err(Error::SpecialFile(path))
            }
            _ => Ok(()),
        }
    }

    fn write(&mut self, entry: &mut Entry<'_, '_>, path: &Path) -> Result<(), Error> {
        let mode = entry.header().mode().map_err(Error::Damaged)?;
        let size = entry.size();
        if size <= SMALL_FILE_BYTES {
            let mut content = vec![0; size as usize];
            entry.read_exact(&mut content).map_err(Error::Damaged)?;
            return self.small_files.push(self.destination.begin_file(path, mode, content)?);
        }
        if size >= WORTH_MEASURING {
            self.destination.space.ensure(Space::of_bytes(size), path)?;
        }
        if self.destination.write_file(path, mode, entry)? != size {
            return Err(Error::Damaged(std::io::ErrorKind::UnexpectedEof.into()));
        }
        Ok(())
    }

    /// Reads the archive once more for the files that pending hard links need, since a hard link
    /// has no content of its own. A file that is not found stays pending, as it may be in a lower
    /// layer.
    fn resolve_pending_links(&mut self, blob: &Blob) -> Result<(), Error> {
        if !self.pending_links.is_empty()
            && let Format::Archive(reader) = self.open(blob)?
        {
            each_entry(reader, |entry| {
                let source_path = self.path_in_artifact(&entry.path().map_err(Error::Damaged)?)?;
                if !entry.header().entry_type().is_file() {
                    return Ok(());
                }
                let links = self.pending_links.remove(&source_path).unwrap_or_default();
                let Some((first, rest)) = links.split_first() else {
                    return Ok(());
                };
                self.write(entry, first)?;
                rest.iter().try_for_each(|link| self.destination.hard_link(link, first))
            })?;
        }
        Ok(())
    }
}
