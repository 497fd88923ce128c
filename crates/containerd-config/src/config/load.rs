//! Loads a config file and its imports, in containerd's order.

use std::collections::{BTreeSet, VecDeque};

use camino::{Utf8Path, Utf8PathBuf};

use super::cri_settings::BASE_SPEC;
use super::model::{Config, NodeFacts};
use crate::error::Error;
use crate::files::{Files, expand};
use crate::release::Release;
use crate::text::file::File;

const MAX_FILES: usize = 256;

/// A file that is still to be loaded.
struct Pending {
    path: Utf8PathBuf,
    /// The file that imports this one. `None` for the root.
    importer: Option<Utf8PathBuf>,
}

impl Config {
    /// Loads the file at the absolute path `root`, which need not exist, and all that it imports.
    ///
    /// # Errors
    ///
    /// Fails if a file cannot be read, is too large, is not TOML or has an unknown version, or if
    /// an import is missing or there are too many.
    pub fn load(root: &Utf8Path, release: Release, source: &impl Files) -> Result<Self, Error> {
        let mut files = Vec::<File>::new();
        let mut seen = BTreeSet::from([root.to_owned()]);
        let mut pending = VecDeque::from([Pending { path: root.to_owned(), importer: None }]);
        while let Some(Pending { path, importer }) = pending.pop_front() {
            let text = source.read(&path).map_err(|cause| Error::Read(path.clone(), cause))?;
            let file = match (text, importer) {
                (Some(text), _) => File::parse(path, text)?,
                (None, Some(file)) => return Err(Error::MissingImport { file, import: path }),
                (None, None) => break,
            };
            for import in file.imports() {
                for path in expand(&import, source).map_err(|cause| Error::Read(import, cause))? {
                    if seen.insert(path.clone()) {
                        pending.push_back(Pending { path, importer: Some(file.path.clone()) });
                    }
                }
            }
            if seen.len() > MAX_FILES {
                return Err(Error::TooManyImports(root.to_owned(), MAX_FILES));
            }
            files.push(file);
        }
        let config = Self { root: root.to_owned(), release, files, node: NodeFacts::default() };
        Ok(Self { node: config.read_node_facts(source), ..config })
    }

    fn read_node_facts(&self, source: &impl Files) -> NodeFacts {
        let settings = self.cri_settings();
        let specs = settings.handlers().filter_map(|entry| settings.text(entry, BASE_SPEC));
        let hookless_specs = specs.filter(|path| is_hookless(path, source)).map(str::to_owned);
        // systemd itself tests for this folder, in `sd_booted`.
        let in_run = source.list("/run/systemd".into()).unwrap_or_default();
        NodeFacts {
            runs_systemd: in_run.iter().any(|name| name == "system"),
            hookless_specs: hookless_specs.collect(),
        }
    }
}

/// Whether the OCI runtime spec at `path` has no hooks. A spec that cannot be read may have some.
fn is_hookless(path: &str, source: &impl Files) -> bool {
    let text = source.read(path.into()).ok().flatten().unwrap_or_default();
    serde_json::from_str(&text).is_ok_and(|spec: serde_json::Value| {
        let mut stages = spec["hooks"].as_object().into_iter().flatten();
        stages.all(|(_, hooks)| hooks.as_array().is_none_or(Vec::is_empty))
    })
}
