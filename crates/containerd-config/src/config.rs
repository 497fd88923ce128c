//! A config file and its imports, loaded in containerd's order.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::io;

use camino::{Utf8Component, Utf8Path, Utf8PathBuf};
use toml::{Table, Value};

use crate::defaults::Surroundings;
use crate::layout::{IMAGES, Plugin};
use crate::tables;
use crate::{Error, Release};

/// The largest config file that is loaded.
pub const MAX_FILE_BYTES: usize = 1 << 20;
const MAX_FILES: usize = 256;

/// Where config files are read from.
pub trait Files {
    /// The text of a file, or `None` if it does not exist. Reading may stop once it is past
    /// [`MAX_FILE_BYTES`].
    fn read(&self, path: &Utf8Path) -> io::Result<Option<String>>;
    /// The names in a directory. Anything that is not a directory has none.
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

/// containerd's config as one release of it would load it.
#[derive(Debug, Clone)]
pub struct Config {
    pub(crate) root: Utf8PathBuf,
    pub(crate) release: Release,
    /// In load order. Empty if there is no config file.
    pub(crate) files: Vec<File>,
    pub(crate) surroundings: Surroundings,
}

#[derive(Debug, Clone)]
pub(crate) struct File {
    pub(crate) path: Utf8PathBuf,
    pub(crate) text: String,
    pub(crate) values: Table,
    pub(crate) version: Option<i64>,
}

impl Config {
    /// Loads the file at the absolute path `root`, which need not exist, and all that it imports.
    pub fn load(root: &Utf8Path, release: Release, source: &impl Files) -> Result<Self, Error> {
        let mut files = Vec::<File>::new();
        let mut seen = BTreeSet::from([root.to_owned()]);
        let mut pending = VecDeque::from([(root.to_owned(), None)]);
        while let Some((path, importer)) = pending.pop_front() {
            let text = source.read(&path).map_err(|cause| Error::Read(path.clone(), cause))?;
            let file = match (text, importer) {
                (Some(text), _) => File::parse(path, text)?,
                (None, Some(file)) => return Err(Error::MissingImport { file, import: path }),
                (None, None) => break,
            };
            for import in file.imports() {
                let matches =
                    expand(&import, source).map_err(|cause| Error::Read(import, cause))?;
                let unseen = matches.into_iter().filter(|path| seen.insert(path.clone()));
                pending.extend(unseen.map(|path| (path, Some(file.path.clone()))));
            }
            if seen.len() > MAX_FILES {
                return Err(Error::TooManyImports(root.to_owned(), MAX_FILES));
            }
            files.push(file);
        }
        let config =
            Self { root: root.to_owned(), release, files, surroundings: Surroundings::default() };
        Ok(Self { surroundings: Surroundings::of(&config, source), ..config })
    }

    /// The path and text of each file, in load order.
    pub fn files(&self) -> impl Iterator<Item = (&Utf8Path, &str)> {
        self.files.iter().map(|file| (file.path.as_path(), file.text.as_str()))
    }

    /// The CRI plugin's `registry` table, under any of the plugin's names, with the release's
    /// default for `config_path`.
    pub fn registry(&self) -> Table {
        let mut registry = Table::new();
        for file in self.files.iter().rev() {
            for plugin in [IMAGES, Plugin::V2.id(), Plugin::V1.id()] {
                let own = tables::get_table(&file.values, &["plugins", plugin, "registry"]);
                own.into_iter().for_each(|own| tables::fill_in(&mut registry, own));
            }
        }
        let is_unset = |key: &str| registry.get(key).is_none_or(tables::is_zero);
        let has_mirrors =
            tables::get_table(&registry, &["mirrors"]).is_some_and(|all| !all.is_empty());
        if self.release >= Release::new(2, 0) && is_unset("config_path") && !has_mirrors {
            registry.insert(
                "config_path".to_owned(),
                "/etc/containerd/certs.d:/etc/docker/certs.d".into(),
            );
        }
        registry
    }

    /// The config's version: the root's from containerd 2.3, and before that the last one stated.
    pub fn version(&self) -> i64 {
        if self.release.migrates_each_file() {
            return self.files.first().and_then(|root| root.version).unwrap_or(1);
        }
        self.files.iter().rev().find_map(|file| file.version).unwrap_or(1)
    }

    pub(crate) fn texts(&self) -> BTreeMap<Utf8PathBuf, String> {
        self.files().map(|(path, text)| (path.to_owned(), text.to_owned())).collect()
    }

    pub(crate) fn file(&self, path: &Utf8Path) -> Option<&File> {
        self.files.iter().find(|file| file.path == path)
    }
}

impl File {
    pub(crate) fn parse(path: Utf8PathBuf, text: String) -> Result<Self, Error> {
        if text.len() > MAX_FILE_BYTES {
            return Err(Error::TooLarge(path));
        }
        let values: Table = text.parse().map_err(|error: toml::de::Error| {
            let offset = error.span().map_or(0, |span| span.start);
            let line = 1 + text.bytes().take(offset).filter(|byte| *byte == b'\n').count();
            Error::Parse { file: path.clone(), line, cause: error.message().to_owned() }
        })?;
        let version = match values.get("version") {
            None | Some(Value::Integer(0)) => None,
            Some(Value::Integer(version @ 1..=4)) => Some(*version),
            Some(other) => {
                return Err(Error::UnknownVersion { file: path, version: other.to_string() });
            }
        };
        Ok(Self { path, text, values, version })
    }

    pub(crate) fn strings(&self, key: &str) -> impl Iterator<Item = &str> {
        self.values
            .get(key)
            .and_then(Value::as_array)
            .into_iter()
            .flatten()
            .filter_map(Value::as_str)
    }

    /// Each entry of `imports`, made absolute and cleaned as Go cleans a path.
    pub(crate) fn imports(&self) -> impl Iterator<Item = Utf8PathBuf> {
        let directory = self.path.parent().unwrap_or(&self.path);
        self.strings("imports").map(|import| {
            let mut clean = Utf8PathBuf::new();
            for component in directory.join(import).components() {
                match component {
                    Utf8Component::ParentDir => drop(clean.pop()),
                    other => clean.push(other),
                }
            }
            clean
        })
    }
}

/// Whether a file name matches one component of a glob.
pub(crate) fn name_matches(pattern: &str, name: &str) -> bool {
    glob::Pattern::new(&pattern.replace("[^", "[!")).is_ok_and(|pattern| pattern.matches(name))
}

/// The files that an import names. To containerd, it is a glob only if it holds a `*`.
fn expand(import: &Utf8Path, source: &impl Files) -> io::Result<Vec<Utf8PathBuf>> {
    if !import.as_str().contains('*') {
        return Ok(vec![import.to_owned()]);
    }
    let mut paths = BTreeSet::from([Utf8PathBuf::from("/")]);
    for pattern in import.iter().skip(1) {
        let mut deeper = BTreeSet::new();
        for directory in &paths {
            let names = source.list(directory)?.into_iter();
            deeper
                .extend(names.filter(|it| name_matches(pattern, it)).map(|it| directory.join(it)));
        }
        paths = deeper;
    }
    Ok(paths.into_iter().collect())
}
