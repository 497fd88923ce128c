//! Which part of an artifact is taken, and where each entry of it goes.

use std::path::{Component, Path, PathBuf};

use glob::{MatchOptions, Pattern};

use super::kata::KataShims;
use crate::error::Error;

/// Which part of an artifact is taken, and where it goes. By default all of it, to the top.
#[derive(Debug, Clone, Default)]
#[non_exhaustive]
pub struct Selection {
    /// Glob patterns of archives inside the artifact. What those archives hold is unpacked in place
    /// of the artifact.
    pub unpack: Vec<String>,
    /// Shims of Kata's payload image, whose archives are unpacked before those of `unpack`.
    pub kata_shims: Option<KataShims>,
    /// The one folder or file to take.
    pub from: PathBuf,
    /// The folder to unpack into or, for one file, its new path. If that path ends in `/`, the file
    /// keeps its name.
    pub to: PathBuf,
    /// Leaves symbolic links out, wherever they lead.
    pub skips_links: bool,
}

/// Maps an entry's path in an artifact to its path in a tree.
pub(super) enum PathMap {
    /// What is at or under `from` goes to `to`.
    Subtree { from: PathBuf, to: PathBuf, to_is_folder: bool, skips_links: bool },
    /// The files that match keep their paths.
    Matching(Vec<Pattern>),
}

pub(super) fn is_match(pattern: &Pattern, path: &Path) -> bool {
    pattern.matches_path_with(
        path,
        MatchOptions { require_literal_separator: true, ..MatchOptions::new() },
    )
}

impl Selection {
    pub(super) fn path_map(&self) -> Result<PathMap, Error> {
        let to_is_folder =
            self.to.file_name().is_none() || self.to.to_string_lossy().ends_with('/');
        Ok(PathMap::Subtree {
            from: confined(&self.from)?,
            to: confined(&self.to)?,
            to_is_folder,
            skips_links: self.skips_links,
        })
    }
}

/// Parses a pattern of paths inside an artifact.
pub(super) fn parse_pattern(text: &str) -> Result<Pattern, Error> {
    Pattern::new(&confined(text.as_ref())?.to_string_lossy())
        .map_err(|cause| Error::BadPattern(text.to_owned(), cause))
}

impl PathMap {
    /// Where an entry goes, or `None` if it is not selected.
    pub(super) fn map(&self, path: &Path, is_folder: bool) -> Option<PathBuf> {
        match self {
            Self::Matching(patterns) => {
                let is_selected =
                    !is_folder && patterns.iter().any(|pattern| is_match(pattern, path));
                is_selected.then(|| path.to_owned())
            }
            Self::Subtree { from, to, to_is_folder, .. } => match path.strip_prefix(from).ok()? {
                rest if rest != Path::new("") => Some(to.join(rest)),
                _ if *to_is_folder && !is_folder => Some(to.join(path.file_name()?)),
                _ => Some(to.clone()),
            },
        }
    }

    /// Where an artifact that is one file goes.
    pub(super) fn map_lone_file(&self, name: Option<&Path>) -> Result<Option<PathBuf>, Error> {
        match self {
            Self::Subtree { from, to, to_is_folder: false, .. } if from == Path::new("") => {
                Ok(Some(to.clone()))
            }
            _ => Ok(self.map(&confined(name.ok_or(Error::Unnamed)?)?, false)),
        }
    }

    /// The target to give the symbolic link that is created at `link`. An absolute target becomes a
    /// relative one, which leads to where that path was unpacked.
    pub(super) fn map_link_target(
        &self,
        link: &Path,
        target: &Path,
        is_image: bool,
    ) -> Result<PathBuf, Error> {
        let Ok(inner) = target.strip_prefix("/") else { return Ok(target.to_owned()) };
        // An absolute target has a meaning only if the artifact's top stands for `/`. That is taken
        // to hold for an image, and for an archive of which `from` selects a part.
        let is_rooted =
            is_image || matches!(self, Self::Subtree { from, .. } if from != Path::new(""));
        match self.map(&confined(inner)?, true) {
            Some(moved) if is_rooted => {
                let up: PathBuf = link.components().skip(1).map(|_| Component::ParentDir).collect();
                Ok(Path::new(".").join(up).join(moved))
            }
            _ => Err(Error::Escapes(link.to_owned())),
        }
    }
}

/// Returns `path` without its `.` parts. Fails if the path is absolute or has a `..` part.
pub(super) fn confined(path: &Path) -> Result<PathBuf, Error> {
    let mut confined = PathBuf::new();
    for component in path.components() {
        match component {
            Component::CurDir => {}
            Component::Normal(name) => confined.push(name),
            _ => return Err(Error::Escapes(path.to_owned())),
        }
    }
    Ok(confined)
}
