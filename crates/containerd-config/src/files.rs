//! Where config files are read from, and which of them an import names.

use std::collections::{BTreeMap, BTreeSet};
use std::io;

use camino::{Utf8Path, Utf8PathBuf};

/// Where config files are read from. A map from paths to texts will do.
pub trait Files {
    /// The text of a file, or `None` if the file does not exist. Reading may stop once it is past
    /// [`MAX_FILE_BYTES`](crate::MAX_FILE_BYTES).
    ///
    /// # Errors
    ///
    /// Fails if the file exists and cannot be read.
    fn read(&self, path: &Utf8Path) -> io::Result<Option<String>>;

    /// The names in a directory. A path that is missing, or is not a directory, has none.
    ///
    /// # Errors
    ///
    /// Fails if the directory exists and cannot be read.
    fn list(&self, directory: &Utf8Path) -> io::Result<Vec<String>>;
}

impl Files for BTreeMap<Utf8PathBuf, String> {
    fn read(&self, path: &Utf8Path) -> io::Result<Option<String>> {
        Ok(self.get(path).cloned())
    }

    fn list(&self, directory: &Utf8Path) -> io::Result<Vec<String>> {
        let names = self.keys().filter_map(|path| path.strip_prefix(directory).ok()?.iter().next());
        Ok(names.map(str::to_owned).collect())
    }
}

/// Whether a file name matches one component of a glob. Go negates a set of characters with `[^`,
/// where the `glob` crate has `[!`.
pub(crate) fn name_matches(pattern: &str, name: &str) -> bool {
    glob::Pattern::new(&pattern.replace("[^", "[!")).is_ok_and(|pattern| pattern.matches(name))
}

/// The files that an import names. containerd treats an import as a glob only if it holds a `*`.
pub(crate) fn expand(import: &Utf8Path, source: &impl Files) -> io::Result<Vec<Utf8PathBuf>> {
    if !import.as_str().contains('*') {
        return Ok(vec![import.to_owned()]);
    }
    let mut paths = BTreeSet::from([Utf8PathBuf::from("/")]);
    for pattern in import.iter().skip(1) {
        let mut deeper = BTreeSet::new();
        for directory in &paths {
            let names = source.list(directory)?.into_iter();
            let matching = names.filter(|name| name_matches(pattern, name));
            deeper.extend(matching.map(|name| directory.join(name)));
        }
        paths = deeper;
    }
    Ok(paths.into_iter().collect())
}
