//! What we put outside the table of handlers: proxy plugins, and single values.

use camino::{Utf8Path, Utf8PathBuf};
use serde::{Deserialize, Serialize};
use toml::Value;

use crate::config::File;
use crate::layout::{IMAGES, Plugin};
use crate::{Config, Error, Wanted, tables};

pub(crate) const PROXY_PLUGINS: &str = "proxy_plugins";

/// One table or value of ours, and how to take it back.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Setting {
    pub(crate) file: Utf8PathBuf,
    path: Vec<String>,
    pub(crate) value: Value,
    /// The text of the value that it replaced.
    pub(crate) replaced: Option<String>,
    /// How many of the tables on the way to it were there before.
    tables_found: usize,
}

impl Setting {
    /// One that was found in `file`, and is taken to have replaced nothing.
    pub(crate) fn added(file: &File, path: &[&str], value: &Value) -> Self {
        Self {
            file: file.path.clone(),
            path: path.iter().map(|key| (*key).to_owned()).collect(),
            value: value.clone(),
            replaced: None,
            tables_found: path.len(),
        }
    }

    pub(crate) fn path(&self) -> Vec<&str> {
        self.path.iter().map(String::as_str).collect()
    }

    /// A value that someone has changed since is theirs, and stays.
    pub(crate) fn take_from(&self, file: File) -> Result<File, Error> {
        let path = self.path();
        let is_ours =
            |found: &Value| *found == self.value || found.is_table() && self.value.is_table();
        if file.path != self.file || !tables::get(&file.values, &path).is_some_and(is_ours) {
            return Ok(file);
        }
        match &self.replaced {
            Some(text) => file.with_text_at(&path, text).map(|it| it.0),
            None => file.without_value(&path)?.pruned(&path[..path.len() - 1], self.tables_found),
        }
    }

    /// Where `path`, as a dump prints it, is inside this setting. A dump may have migrated it.
    pub(crate) fn locate<'a, 'b>(&self, path: &'a [&'b str]) -> Option<&'a [&'b str]> {
        fn within_plugin<'a, 'b>(path: &'a [&'b str]) -> &'a [&'b str] {
            match path {
                ["plugins", _, "containerd", rest @ ..] | ["plugins", _, rest @ ..] => rest,
                other => other,
            }
        }
        let own = self.path();
        let (head, rest) = within_plugin(path).split_at_checked(within_plugin(&own).len())?;
        (head == within_plugin(&own)).then_some(rest)
    }
}

impl Config {
    /// Adds the settings that are not as wanted yet: to `target`, unless a later file would win.
    pub(crate) fn set(
        mut self,
        target: &Utf8Path,
        plugin: Plugin,
        wanted: &Wanted,
    ) -> Result<(Self, Vec<Setting>), Error> {
        let mut settings = Vec::new();
        for (path, value) in self.settings_for(plugin, wanted) {
            let found = self.strongest(&path).map(|(index, it)| (index, it.clone()));
            let in_target = self.files.iter().position(|it| it.path == target);
            let index = match found {
                Some((_, found)) if found == value => continue,
                Some((index, _)) if value.is_table() => {
                    return Err(Error::SettingTaken {
                        file: self.files[index].path.clone(),
                        key: tables::display(&path),
                    });
                }
                found => found.map(|it| it.0).max(in_target),
            };
            let file = index
                .and_then(|it| self.files.get_mut(it))
                .ok_or_else(|| Error::Uneditable(target.to_owned()))?;
            let tables_found = file.tables_on(&path[..path.len() - 1]);
            let (edited, replaced) = file.with_value(&path, &value)?;
            *file = edited;
            let path = path.into_iter().map(str::to_owned).collect();
            settings.push(Setting { file: file.path.clone(), path, value, replaced, tables_found });
        }
        Ok((self, settings))
    }

    /// containerd starts no pod, or no CRI at all, with a snapshotter that it does not have.
    pub(crate) fn ensure_snapshotters_outlast_users(&self, before: &Self) -> Result<(), Error> {
        let defined = |config: &Self| {
            let plugins = config
                .files
                .iter()
                .filter_map(|it| tables::get_table(&it.values, &[PROXY_PLUGINS]));
            plugins.flat_map(|it| it.keys().cloned()).collect::<std::collections::BTreeSet<_>>()
        };
        for name in defined(before).difference(&defined(self)) {
            if let Some(file) = self.files.iter().find(|it| names_snapshotter(&it.values, name)) {
                return Err(Error::SnapshotterInUse {
                    file: file.path.clone(),
                    name: name.clone(),
                });
            }
        }
        Ok(())
    }

    /// The value that takes effect, and the index of its file.
    fn strongest(&self, path: &[&str]) -> Option<(usize, &Value)> {
        let replaces_all = |file: &File| {
            !self.release.merges_imports()
                && path[0] == "plugins"
                && tables::get(&file.values, &path[..2]).is_some()
        };
        let (index, file) = self
            .files
            .iter()
            .enumerate()
            .rfind(|(_, it)| replaces_all(it) || tables::get(&it.values, path).is_some())?;
        Some((index, tables::get(&file.values, path)?))
    }

    fn settings_for<'a>(&self, plugin: Plugin, wanted: &'a Wanted) -> Vec<(Vec<&'a str>, Value)> {
        let mut settings = Vec::new();
        for snapshotter in &wanted.snapshotters {
            settings.push((vec![PROXY_PLUGINS, &snapshotter.name], snapshotter.entry().into()));
        }
        if !wanted.snapshotters.is_empty() {
            // Under an older id they are migrated over whatever the newer one says.
            let of_images = |key| match plugin {
                Plugin::V3 => vec!["plugins", IMAGES, key],
                _ => vec!["plugins", plugin.id(), "containerd", key],
            };
            // A remote snapshotter learns from these which layer it is asked for.
            settings.push((of_images("disable_snapshot_annotations"), false.into()));
            // An image that is on the node already must be unpacked once more, for the new one.
            let discard = of_images("discard_unpacked_layers");
            settings.extend(self.strongest(&discard).map(|_| (discard.clone(), false.into())));
        }
        for handler in wanted.handlers.iter().filter(|_| self.release.pulls_by_runtime_platform()) {
            let path = vec!["plugins", IMAGES, "runtime_platforms", &handler.name, "snapshotter"];
            settings.extend(handler.snapshotter.as_deref().map(|it| (path, it.into())));
        }
        settings.extend(wanted.log_level.as_deref().map(|it| (vec!["debug", "level"], it.into())));
        settings
    }
}

fn names_snapshotter(table: &toml::Table, name: &str) -> bool {
    table.get("snapshotter").and_then(Value::as_str) == Some(name)
        || table.values().filter_map(Value::as_table).any(|it| names_snapshotter(it, name))
}
