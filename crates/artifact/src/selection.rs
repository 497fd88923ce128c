//! Which part of an artifact is taken, and where each entry of it goes.

use std::path::{Component, Path, PathBuf};

use glob::{MatchOptions, Pattern};

use crate::Error;

/// Which part of an artifact is taken, and where it goes. By default all of it, to the top.
#[derive(Debug, Clone, Default)]
#[non_exhaustive]
pub struct Selection {
    /// Patterns of archives in the artifact. What they hold takes the artifact's place.
    pub unpack: Vec<String>,
    /// The one folder or file to take.
    pub from: PathBuf,
    /// A folder or, for one file, its path. If that ends in `/`, the file keeps its name.
    pub to: PathBuf,
    /// Leaves symbolic links out, wherever they lead.
    pub skips_links: bool,
}

/// From an entry's path in an artifact to its path in a tree.
pub(crate) enum Route {
    Subtree {
        from: PathBuf,
        to: PathBuf,
        to_is_folder: bool,
        skips_links: bool,
    },
    /// The files that match keep their paths.
    Matching(Vec<Pattern>),
}

pub(crate) fn is_match(pattern: &Pattern, path: &Path) -> bool {
    pattern.matches_path_with(
        path,
        MatchOptions { require_literal_separator: true, ..MatchOptions::new() },
    )
}

impl Selection {
    pub(crate) fn route(&self) -> Result<Route, Error> {
        let to_is_folder =
            self.to.file_name().is_none() || self.to.to_string_lossy().ends_with('/');
        Ok(Route::Subtree {
            from: plain(&self.from)?,
            to: plain(&self.to)?,
            to_is_folder,
            skips_links: self.skips_links,
        })
    }

    pub(crate) fn patterns(&self) -> Result<Vec<Pattern>, Error> {
        let parse = |text: &String| {
            Pattern::new(&plain(text.as_ref())?.to_string_lossy())
                .map_err(|it| Error::BadPattern(text.clone(), it.msg))
        };
        self.unpack.iter().map(parse).collect()
    }
}

impl Route {
    pub(crate) fn of(&self, path: &Path, is_folder: bool) -> Option<PathBuf> {
        match self {
            Self::Matching(patterns) => (!is_folder
                && patterns.iter().any(|it| is_match(it, path)))
            .then(|| path.to_owned()),
            Self::Subtree { from, to, to_is_folder, .. } => match path.strip_prefix(from).ok()? {
                rest if rest != Path::new("") => Some(to.join(rest)),
                _ if *to_is_folder && !is_folder => Some(to.join(path.file_name()?)),
                _ => Some(to.clone()),
            },
        }
    }

    /// Where an artifact that is one file goes.
    pub(crate) fn of_lone_file(&self, name: Option<&Path>) -> Result<Option<PathBuf>, Error> {
        match self {
            Self::Subtree { from, to, to_is_folder: false, .. } if from == Path::new("") => {
                Ok(Some(to.clone()))
            }
            _ => Ok(self.of(&plain(name.ok_or(Error::Unnamed)?)?, false)),
        }
    }

    /// The target of a link that goes to `link`. An absolute one is followed to where it went.
    pub(crate) fn target(
        &self,
        link: &Path,
        target: &Path,
        is_image: bool,
    ) -> Result<PathBuf, Error> {
        let Ok(inner) = target.strip_prefix("/") else { return Ok(target.to_owned()) };
        // Only an image, or a `from`, shows that the artifact's top stands for `/`.
        let is_rooted =
            is_image || matches!(self, Self::Subtree { from, .. } if from != Path::new(""));
        let moved = self.of(&plain(inner)?, true).filter(|_| is_rooted);
        let up: PathBuf = link.components().skip(1).map(|_| Component::ParentDir).collect();
        moved
            .map(|it| Path::new(".").join(up).join(it))
            .ok_or_else(|| Error::Escapes(link.to_owned()))
    }
}

/// `path` without its `.` parts, if it is relative and does not climb.
pub(crate) fn plain(path: &Path) -> Result<PathBuf, Error> {
    let parts = path.components().filter(|it| *it != Component::CurDir);
    parts
        .map(|it| {
            matches!(it, Component::Normal(_))
                .then_some(it)
                .ok_or_else(|| Error::Escapes(path.to_owned()))
        })
        .collect()
}
