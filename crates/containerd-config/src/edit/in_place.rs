//! Edits the files that containerd itself loads.

use std::collections::BTreeSet;

use camino::Utf8Path;

use super::adoption::Adoption;
use super::footprint::{Footprint, Scaffolding};
use super::outcome::{Edit, FileChange};
use crate::config::defaults::Defaults;
use crate::config::layout::Target;
use crate::config::model::Config;
use crate::error::Error;
use crate::plugin::built_in_runc;
use crate::tables;
use crate::text::file::File;
use crate::text::render;
use crate::wanted::handler::Handler;
use crate::wanted::request::Wanted;

impl Config {
    /// Replaces all that is in the footprint `ours` with `wanted`. Nothing else changes.
    ///
    /// # Errors
    ///
    /// Fails if CRI is turned off, a name is taken or given twice, the release cannot do what a
    /// handler asks, or a file cannot be edited without changing other settings. Also fails if the
    /// edit would remove the default handler, or a snapshotter that the config still names.
    pub fn edit(&self, ours: &Footprint, wanted: &Wanted) -> Result<Edit, Error> {
        let mut target = self.without(ours)?;
        let mut footprint = Footprint::default();
        if *wanted != Wanted::default() {
            footprint = target.add(wanted)?;
        }
        let changes = self.changes_to(&target);
        let config = self.with_changes(&changes)?;
        config.ensure_snapshotters_outlast_users(self)?;
        config.ensure_default_outlasts(self)?;
        // An entry that only moves, to another file or id, is the same to the daemon.
        let outdates_daemon = ours
            .handlers
            .keys()
            .any(|name| self.entry(name).is_some_and(|before| Some(before) != config.entry(name)));
        let values = wanted.values.clone();
        Ok(Edit { config, preview: changes.clone(), changes, footprint, outdates_daemon, values })
    }

    /// The changes that turn this config into `target`. A file whose values are the same is left
    /// alone, so that another tool's formatting causes no write.
    fn changes_to(&self, target: &Self) -> Vec<FileChange> {
        let paths: BTreeSet<&Utf8Path> =
            self.files().chain(target.files()).map(|(path, _)| path).collect();
        let mut changes = Vec::new();
        for path in paths {
            let old = self.file(path);
            let new = target.file(path);
            let before = old.map(|file| file.text.clone());
            let after = new.map(|file| file.text.clone());
            // The texts are compared too, because a NaN makes equal values differ.
            if before != after && old.map(|file| &file.values) != new.map(|file| &file.values) {
                changes.push(FileChange { path: path.to_owned(), before, after });
            }
        }
        changes
    }

    /// Loads the config again with `changes` made, since a new file must find its place in the
    /// load order.
    fn with_changes(&self, changes: &[FileChange]) -> Result<Self, Error> {
        let mut texts = self.texts();
        for change in changes {
            match &change.after {
                Some(text) => texts.insert(change.path.clone(), text.clone()),
                None => texts.remove(&change.path),
            };
        }
        let loaded = Self::load(&self.root, self.release, &texts)?;
        Ok(Self { node: self.node.clone(), ..loaded })
    }

    /// Adds `wanted` to a config that has nothing of ours, and returns what was added.
    fn add(&mut self, wanted: &Wanted) -> Result<Footprint, Error> {
        self.ensure_cri_is_enabled()?;
        // The plugin id, the file and the defaults are read while any adopted handler is still
        // there.
        let plugin = self.plugin();
        let Adoption { cleared, displaced } = self.adopt(&wanted.handlers)?;
        let runtimes = plugin.runtimes();
        let mut has_handlers = false;
        let mut created_with_version = None;
        let mut file = match self.target() {
            Target::Present(file) => {
                has_handlers = tables::get_table(&file.values, &runtimes)
                    .is_some_and(|table| !table.is_empty());
                cleared.file(&file.path).unwrap_or(file).clone()
            }
            Target::New { path, version } => {
                created_with_version = Some(version);
                File::parse(path, render::new_file(version))?
            }
        };
        let tables_found = file.depth_of(&runtimes);
        // On containerd 1.x, a first handler would displace the built-in runc.
        let added_runc = !wanted.handlers.is_empty()
            && wanted.handlers.iter().all(|handler| handler.name != "runc")
            && self.is_read_by_1_x(plugin)
            && !has_handlers;
        if added_runc {
            file = file.with_table(&plugin.handler("runc"), &built_in_runc())?;
        }

        let mut footprint = Footprint { displaced, ..Footprint::default() };
        let inherited = self.defaults();
        let driver_alone =
            Defaults { systemd_cgroup: self.systemd_cgroup_by_exact_keys(), ..Defaults::default() };
        for handler in &wanted.handlers {
            cleared.ensure_name_is_free(handler)?;
            if footprint.handlers.contains_key(&handler.name) {
                return Err(Error::DuplicateHandler(handler.name.clone()));
            }
            footprint.claim(handler);
            if handler.inherits {
                footprint.inheriting.insert(handler.name.clone());
            }
            let defaults = if handler.inherits { &inherited } else { &driver_alone };
            let entry = handler.entry(self.release, defaults)?;
            file = file.with_table(&plugin.handler(&handler.name), &entry)?;
        }

        let change = FileChange { path: file.path.clone(), before: None, after: Some(file.text) };
        *self = cleared.with_changes(&[change])?;
        footprint.settings = self.add_settings(&file.path, plugin, wanted)?;
        footprint.scaffolding = Some(Scaffolding {
            file: file.path,
            created_with_version,
            plugin,
            tables_found,
            added_runc,
        });
        Ok(footprint)
    }

    fn ensure_name_is_free(&self, handler: &Handler) -> Result<(), Error> {
        if handler.name == "runc" && !handler.adopt {
            return Err(Error::BuiltInHandler);
        }
        match self.definition(&handler.name) {
            Some(theirs) => Err(Error::HandlerTaken {
                file: theirs.file.path.clone(),
                handler: handler.name.clone(),
            }),
            None => Ok(()),
        }
    }
}
