//! The loaded config.

use std::collections::{BTreeMap, BTreeSet};

use camino::{Utf8Path, Utf8PathBuf};
use toml::Table;

use crate::plugin::{IMAGES, Plugin};
use crate::release::Release;
use crate::tables;
use crate::text::file::File;

/// containerd's config, as one release of containerd would load it.
#[derive(Debug, Clone)]
pub struct Config {
    /// The path of the main file, which imports the others.
    pub(crate) root: Utf8PathBuf,
    pub(crate) release: Release,
    /// The files in load order, the root first. Empty if the root does not exist.
    pub(crate) files: Vec<File>,
    pub(crate) node: NodeFacts,
}

/// The facts about the node, outside the config's own files, that the config's meaning depends on.
#[derive(Debug, Clone, Default)]
pub(crate) struct NodeFacts {
    pub(crate) runs_systemd: bool,
    /// The paths of the handlers' base specs that have no hooks.
    pub(super) hookless_specs: BTreeSet<String>,
}

impl Config {
    /// The path and text of each file, in load order.
    pub fn files(&self) -> impl Iterator<Item = (&Utf8Path, &str)> {
        self.files.iter().map(|file| (file.path.as_path(), file.text.as_str()))
    }

    /// The CRI plugin's `registry` table, under any of the plugin's ids, as the files state it.
    pub fn stated_registry(&self) -> Table {
        let mut registry = Table::new();
        for file in self.files.iter().rev() {
            for plugin in [IMAGES, Plugin::V2.id(), Plugin::V1.id()] {
                let path = ["plugins", plugin, "registry"];
                if let Some(weaker) = tables::get_table(&file.values, &path) {
                    tables::fill_in(&mut registry, weaker);
                }
            }
        }
        registry
    }

    /// Like [`Self::stated_registry`], with the release's default for `config_path` filled in.
    pub fn registry(&self) -> Table {
        let mut registry = self.stated_registry();
        let is_unset = |key: &str| registry.get(key).is_none_or(tables::is_zero);
        let has_mirrors =
            tables::get_table(&registry, &["mirrors"]).is_some_and(|mirrors| !mirrors.is_empty());
        if self.release >= Release::new(2, 0) && is_unset("config_path") && !has_mirrors {
            registry.insert(
                "config_path".to_owned(),
                "/etc/containerd/certs.d:/etc/docker/certs.d".into(),
            );
        }
        registry
    }

    /// The config's version. From containerd 2.3 that is the root file's. Before, it is the last
    /// version that any file states.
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
