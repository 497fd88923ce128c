//! Makes a config hold the wanted handlers: take out all that is ours, then add what is wanted.

use std::collections::{BTreeMap, BTreeSet};

use camino::Utf8PathBuf;
use serde::{Deserialize, Serialize};

use crate::adoption::Displaced;
use crate::config::File;
use crate::defaults::Defaults;
use crate::generated::Carrier;
use crate::handler::{built_in_runc, runs};
use crate::layout::{Plugin, Target};
use crate::settings::Setting;
use crate::{Config, Error, Handler, Wanted, render, tables};

/// All that an edit added to a config. Store it, and pass it to the next edit.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Footprint {
    /// Each handler and its binary. An entry of that name is ours only while it runs that binary.
    handlers: BTreeMap<String, String>,
    /// The handlers that [inherit](Handler::inherits).
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub(crate) inheriting: BTreeSet<String>,
    pub(crate) scaffolding: Option<Scaffolding>,
    /// In the order in which they were made.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(crate) settings: Vec<Setting>,
    /// The file that holds the handlers, if the config is generated from it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) carrier: Option<Carrier>,
    /// The default handler as it was, if ours adopted it.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    displaced: Vec<Displaced>,
}

/// What was added to hold the handlers.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Scaffolding {
    pub(crate) file: Utf8PathBuf,
    /// The version that the file was created with, if we created it.
    pub(crate) created_with_version: Option<i64>,
    pub(crate) plugin: Plugin,
    /// How many of the tables down to `runtimes` were there before.
    pub(crate) tables_found: usize,
    pub(crate) added_runc: bool,
}

impl Footprint {
    /// Counts an entry as ours if it has this handler's name and binary, and none of that name is.
    pub fn claim(&mut self, handler: &Handler) {
        self.handlers.entry(handler.name.clone()).or_insert(handler.path().to_owned());
    }

    /// Whether it has this handler, and that does not [inherit](Handler::inherits).
    pub fn predates_inheritance(&self, handler: &str) -> bool {
        self.handlers.contains_key(handler) && !self.inheriting.contains(handler)
    }

    /// The name of every entry that was added, runc's included.
    pub(crate) fn entries(&self) -> impl Iterator<Item = &str> {
        let runc = self.scaffolding.as_ref().filter(|it| it.added_runc).map(|_| "runc");
        runc.into_iter().chain(self.handlers.keys().map(String::as_str))
    }

    /// The file that the handlers went to.
    pub(crate) fn file(&self) -> Option<&Utf8PathBuf> {
        self.scaffolding.as_ref().map(|it| &it.file)
    }

    /// The name of each handler that was added, and the path of its binary.
    pub fn binaries(&self) -> impl Iterator<Item = (&str, &str)> {
        self.handlers.iter().map(|(name, binary)| (name.as_str(), binary.as_str()))
    }
}

/// The result of [`Config::edit`].
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Edit {
    /// The files to write or delete. None if the config already means what is wanted.
    pub changes: Vec<FileChange>,
    /// What the files that containerd loads will come to. It differs from `changes` only where
    /// the config is generated.
    pub preview: Vec<FileChange>,
    /// The config after the edit.
    pub config: Config,
    /// What in it is ours.
    pub footprint: Footprint,
    /// Whether a daemon that has loaded our handlers now has stale settings. Putting back what
    /// went missing does not count.
    pub outdates_daemon: bool,
}

/// A change to one file.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct FileChange {
    /// The file.
    pub path: Utf8PathBuf,
    /// Its text now, or `None` if it is to be created.
    pub before: Option<String>,
    /// Its new text, or `None` if it is to be deleted.
    pub after: Option<String>,
}

impl Config {
    /// Replaces what `ours` records with `wanted`. Nothing else changes.
    pub fn edit(&self, ours: &Footprint, wanted: &Wanted) -> Result<Edit, Error> {
        let base = self.stripped(ours)?;
        let (config, footprint) = if *wanted == Wanted::default() {
            (base, Footprint::default())
        } else {
            base.extended(wanted)?
        };
        let paths: BTreeSet<_> = self.files().chain(config.files()).map(|(path, _)| path).collect();
        let differs = |path: &&_| {
            let values = |config: &Self| config.file(path).map(|file| file.values.clone());
            values(self) != values(&config)
        };
        let text = |config: &Self, path| config.file(path).map(|file| file.text.clone());
        let changes: Vec<_> = (paths.into_iter().filter(differs))
            .map(|path| FileChange {
                path: path.to_owned(),
                before: text(self, path),
                after: text(&config, path),
            })
            .filter(|change| change.before != change.after)
            .collect();
        let config = self.changed(&changes)?;
        config.ensure_snapshotters_outlast_users(self)?;
        config.ensure_default_outlasts(self)?;
        // An entry that only moves, to another file or id, is the same to the daemon.
        let outdates_daemon = ours
            .handlers
            .keys()
            .any(|name| self.entry(name).is_some_and(|before| Some(before) != config.entry(name)));
        Ok(Edit { config, preview: changes.clone(), changes, footprint, outdates_daemon })
    }

    /// The strongest definition of a handler.
    pub(crate) fn entry(&self, name: &str) -> Option<&toml::Table> {
        self.definition(name)?.1.as_table()
    }

    fn definition(&self, name: &str) -> Option<(&File, &toml::Value)> {
        let path = ["containerd", "runtimes", name];
        self.layers().find_map(|(file, layer)| Some((file, tables::get(layer, &path)?)))
    }

    fn changed(&self, changes: &[FileChange]) -> Result<Self, Error> {
        let mut texts = self.texts();
        for change in changes {
            match &change.after {
                Some(text) => texts.insert(change.path.clone(), text.clone()),
                None => texts.remove(&change.path),
            };
        }
        let loaded = Self::load(&self.root, self.release, &texts)?;
        Ok(Self { surroundings: self.surroundings.clone(), ..loaded })
    }

    /// Looks in every file and under every id, since other tools copy and migrate whole configs.
    pub(crate) fn stripped(&self, ours: &Footprint) -> Result<Self, Error> {
        let mut files = Vec::new();
        for file in &self.files {
            let mut file =
                ours.settings.iter().rev().try_fold(file.clone(), |file, it| it.take_from(file))?;
            for plugin in Plugin::NEWEST_FIRST {
                for (name, binary) in &ours.handlers {
                    let path = plugin.handler(name);
                    if tables::get_table(&file.values, &path).is_some_and(|it| runs(it, binary)) {
                        file = file.without(&path)?;
                    }
                }
            }
            let file = match ours.scaffolding.as_ref().filter(|built| built.file == file.path) {
                Some(scaffolding) => scaffolding.take_down(file)?,
                None => Some(file),
            };
            if let Some(file) = file {
                let mut displaced = ours.displaced.iter().rev();
                files.push(displaced.try_fold(file, |file, theirs| theirs.return_to(file))?);
            }
        }
        Ok(Self {
            root: self.root.clone(),
            release: self.release,
            files,
            surroundings: self.surroundings.clone(),
        })
    }

    fn extended(&self, wanted: &Wanted) -> Result<(Self, Footprint), Error> {
        self.ensure_cri_is_enabled()?;
        // The place and the defaults go by the config with any adopted handler still in it.
        let plugin = self.plugin();
        let (cleared, displaced) = self.cleared_for(&wanted.handlers)?;
        let runtimes = plugin.runtimes();
        let mut has_runtimes = false;
        let (mut file, created_with_version) = match self.target() {
            Target::Present(file) => {
                has_runtimes = tables::get_table(&file.values, &runtimes)
                    .is_some_and(|table| !table.is_empty());
                (cleared.file(&file.path).unwrap_or(file).clone(), None)
            }
            Target::New { path, version } => {
                (File::parse(path, render::new_file(version))?, Some(version))
            }
        };
        let tables_found = file.tables_on(&runtimes);
        let added_runc = !wanted.handlers.is_empty()
            && wanted.handlers.iter().all(|handler| handler.name != "runc")
            && self.is_read_by_1_x(plugin)
            && !has_runtimes;
        if added_runc {
            file = file.with(&plugin.handler("runc"), &built_in_runc())?;
        }
        let defaults = self.defaults();
        let driver_alone =
            Defaults { systemd_cgroup: self.systemd_cgroup_by_exact_keys(), ..Defaults::default() };
        let (mut handlers, mut inheriting) = (BTreeMap::new(), BTreeSet::new());
        for handler in &wanted.handlers {
            cleared.ensure_free(handler)?;
            if handlers.insert(handler.name.clone(), handler.path().to_owned()).is_some() {
                return Err(Error::DuplicateHandler(handler.name.clone()));
            }
            let entry = if handler.inherits {
                inheriting.insert(handler.name.clone());
                handler.entry(self.release, &defaults)?
            } else {
                handler.entry(self.release, &driver_alone)?
            };
            file = file.with(&plugin.handler(&handler.name), &entry)?;
        }
        let change = FileChange { path: file.path.clone(), before: None, after: Some(file.text) };
        let (config, settings) = cleared.changed(&[change])?.set(&file.path, plugin, wanted)?;
        let scaffolding =
            Scaffolding { file: file.path, created_with_version, plugin, tables_found, added_runc };
        Ok((
            config,
            Footprint {
                handlers,
                inheriting,
                scaffolding: Some(scaffolding),
                settings,
                carrier: None,
                displaced,
            },
        ))
    }

    fn ensure_free(&self, handler: &Handler) -> Result<(), Error> {
        if handler.name == "runc" && !handler.adopt {
            return Err(Error::BuiltInHandler);
        }
        match self.definition(&handler.name) {
            Some((file, _)) => {
                Err(Error::HandlerTaken { file: file.path.clone(), handler: handler.name.clone() })
            }
            None => Ok(()),
        }
    }
}

impl Scaffolding {
    /// Removes what nobody has come to rely on. Gives `None` if the file itself should go.
    fn take_down(&self, mut file: File) -> Result<Option<File>, Error> {
        let runtimes = self.plugin.runtimes();
        // Beside someone else's handler, runc must stay: without it CRI would not load.
        let only_our_runc = toml::Table::from_iter([("runc".to_owned(), built_in_runc().into())]);
        if self.added_runc && tables::get_table(&file.values, &runtimes) == Some(&only_our_runc) {
            file = file.without(&self.plugin.handler("runc"))?;
        }
        let file = file.pruned(&runtimes, self.tables_found)?;
        let as_created = self.created_with_version.map(render::new_file);
        Ok(Some(file).filter(|file| Some(&file.text) != as_created.as_ref()))
    }
}
