//! Parses the NodeRuntimes of several files, of which no two may have one name.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use shimwright_api::{Manifest, ManifestError};

use crate::error::Error;

/// The file that each NodeRuntime so far has come from.
#[derive(Debug, Default)]
pub struct Origins(BTreeMap<String, PathBuf>);

impl Origins {
    /// Notes that the file at `path` has a NodeRuntime of this name.
    ///
    /// # Errors
    ///
    /// Fails if a NodeRuntime of that name has been added already.
    pub fn add(&mut self, name: &str, path: &Path) -> Result<(), Error> {
        let Some(first) = self.0.insert(name.to_owned(), path.to_owned()) else { return Ok(()) };
        Err(Error::Duplicate { name: name.to_owned(), first, second: path.to_owned() })
    }
}

/// The NodeRuntimes that `parse` finds in the texts, each of which comes with its file's path.
///
/// # Errors
///
/// Fails if `parse` refuses a text, or if two NodeRuntimes have one name.
pub fn parse_all<'a>(
    texts: impl Iterator<Item = (&'a Path, &'a str)>,
    parse: fn(&str) -> Result<Vec<Manifest>, ManifestError>,
) -> Result<Vec<Manifest>, Error> {
    let mut origins = Origins::default();
    let mut all = Vec::new();
    for (path, text) in texts {
        for manifest in parse(text).map_err(|cause| Error::Manifest(path.to_owned(), cause))? {
            origins.add(manifest.name.as_str(), path)?;
            all.push(manifest);
        }
    }
    Ok(all)
}
