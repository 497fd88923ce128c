//! The directory that artifacts are unpacked into.

use std::io::{self, Read};
use std::path::{Path, PathBuf};

use super::destination::Destination;
use super::extract::Extraction;
use super::kata::{COMPONENT_LIST, KataShims};
use super::selection::{PathMap, Selection, confined, is_match, parse_pattern};
use crate::disk::space::Reserve;
use crate::disk::spool::spool_error;
use crate::disk::verified::{Blob, Content, Verified};
use crate::error::Error;

/// A directory that artifacts are unpacked into, one over another.
///
/// Files belong to the caller, whatever an archive says, and only the caller can write to them.
#[derive(Debug)]
pub struct Tree {
    pub(crate) destination: Destination,
}

impl Tree {
    /// Opens an existing directory.
    ///
    /// # Errors
    ///
    /// Fails if the directory cannot be opened.
    pub fn open(path: &Path) -> Result<Self, Error> {
        Self::open_keeping(path, Reserve::default())
    }

    /// Opens an existing directory. The tree refuses any write that would leave less than `reserve`
    /// free.
    ///
    /// # Errors
    ///
    /// Fails if the directory cannot be opened.
    pub fn open_keeping(path: &Path, reserve: Reserve) -> Result<Self, Error> {
        Ok(Self { destination: Destination::open(path, reserve)? })
    }

    /// Unpacks the selected part of an artifact over what is there. This call blocks.
    ///
    /// # Errors
    ///
    /// Fails if the selection matches nothing, the artifact is damaged or of an unknown format, an
    /// entry is unsafe, or a limit or the reserve is reached. What was unpacked until then stays.
    pub fn unpack(&mut self, artifact: Verified, selection: &Selection) -> Result<(), Error> {
        let paths = selection.path_map()?;
        let is_empty = if selection.unpack.is_empty() && selection.kata_shims.is_none() {
            Extraction::run(&mut self.destination, &artifact.content, &paths)?.count == 0
        } else {
            self.unpack_nested(&artifact.content, selection, &paths)? == 0
        };
        if is_empty {
            return Err(Error::NoMatch {
                field: "from",
                path: Path::new(".").join(&selection.from).components().collect(),
            });
        }
        Ok(())
    }

    /// Copies the archives that `selection` names to a temporary folder, and unpacks each
    /// one. Returns how many entries were taken from them.
    fn unpack_nested(
        &mut self,
        source: &Content,
        selection: &Selection,
        paths: &PathMap,
    ) -> Result<usize, Error> {
        let scratch =
            cap_tempfile::TempDir::new_in(&self.destination.directory).map_err(spool_error)?;
        let directory = scratch.try_clone().map_err(spool_error)?;
        let space = self.destination.space.try_clone().map_err(spool_error)?;
        let mut archives = Destination::temporary(directory, space);
        let of_shims = match &selection.kata_shims {
            Some(shims) => archives_of(shims, source, &mut archives)?,
            None => Vec::new(),
        };
        let patterns = of_shims.iter().chain(&selection.unpack).map(|text| parse_pattern(text));
        let patterns = patterns.collect::<Result<Vec<_>, _>>()?;
        let mut found =
            Extraction::run(&mut archives, source, &PathMap::Matching(patterns.clone()))?.matches;
        if let Some(unmatched) =
            patterns.iter().find(|pattern| !found.iter().any(|path| is_match(pattern, path)))
        {
            return Err(Error::NoMatch { field: "unpack", path: unmatched.as_str().into() });
        }
        let mut taken = 0;
        for pattern in &patterns {
            for path in found.extract_if(.., |path| is_match(pattern, path)) {
                let mut unpack = || {
                    let file = archives.directory.open(&path).map_err(Error::Read)?.into_std();
                    let name = path.file_name().map(PathBuf::from);
                    Extraction::run(
                        &mut self.destination,
                        &Content::File(Blob { file, name }),
                        paths,
                    )
                };
                match unpack() {
                    Ok(entries) => taken += entries.count,
                    // A failure to write is the node's fault, so the error does not name this
                    // archive.
                    Err(cause @ Error::Write(..)) => return Err(cause),
                    Err(cause) => return Err(Error::Nested(path, cause.into())),
                }
            }
        }
        Ok(taken)
    }

    /// Writes a file over what is there. `mode` loses its setuid bits and any that let others
    /// write. This call blocks.
    ///
    /// # Errors
    ///
    /// Fails if `path` leads outside the tree or clashes with a folder, or the file cannot be
    /// written.
    pub fn write(&mut self, path: &Path, mut content: impl Read, mode: u32) -> Result<(), Error> {
        self.destination.write_file(&confined(path)?, mode, &mut content).map(drop)
    }

    /// Opens a file in the tree, following any link that stays inside.
    ///
    /// # Errors
    ///
    /// Fails if the file cannot be opened, or `path` leads outside the tree.
    pub fn open_file(&self, path: &Path) -> io::Result<std::fs::File> {
        self.destination.directory.open(path).map(cap_std::fs::File::into_std)
    }

    /// Checks that no symbolic link leads outside. Only the finished tree can tell, since one link
    /// may lead through another.
    ///
    /// # Errors
    ///
    /// [`Error::Escapes`] for such a link. Also fails if the tree cannot be read.
    pub fn finish(self) -> Result<(), Error> {
        self.destination.ensure_no_link_escapes()
    }
}

/// The patterns of the archives that `shims` need. The list of components in Kata's image is copied
/// to `scratch`.
fn archives_of(
    shims: &KataShims,
    source: &Content,
    scratch: &mut Destination,
) -> Result<Vec<String>, Error> {
    let only_the_list = PathMap::Matching(vec![parse_pattern(COMPONENT_LIST)?]);
    let found = Extraction::run(scratch, source, &only_the_list)?.matches;
    let path = found.first().ok_or(Error::NoComponentList)?;
    let list = scratch.directory.open(path).map_err(Error::Read)?.into_std();
    shims.archives(io::BufReader::new(list))
}
