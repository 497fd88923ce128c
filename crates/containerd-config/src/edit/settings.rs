//! Our settings outside the table of handlers: proxy plugins, and single values.

use std::collections::BTreeSet;

use camino::{Utf8Path, Utf8PathBuf};
use serde::{Deserialize, Serialize};
use toml::Value;

use crate::config::model::Config;
use crate::error::Error;
use crate::keys::Dialect;
use crate::plugin::{IMAGES, Plugin};
use crate::release::Release;
use crate::tables;
use crate::text::file::File;
use crate::text::values::ValueEdit;
use crate::wanted::request::Wanted;

pub(crate) const PROXY_PLUGINS: &str = "proxy_plugins";

/// One table or value of ours, and how to take it back.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Setting {
    /// The file that has the setting.
    pub file: Utf8PathBuf,
    /// The keys that lead to it.
    pub path: Vec<String>,
    /// What we set it to.
    pub value: Value,
    /// The earlier value as it was written, if the setting replaced one.
    pub replaced: Option<String>,
    /// How many of the tables on the way to the setting were there before.
    pub tables_found: usize,
}

impl Setting {
    /// A setting that was found in `file` with no footprint. It is taken to have replaced nothing.
    pub(crate) fn found_in(file: &File, path: &[&str], value: &Value) -> Self {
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

    /// Takes the setting back. A value that someone has changed since is theirs, and stays. A table
    /// of ours goes, whatever it holds by now.
    pub(super) fn remove_from(&self, file: File) -> Result<File, Error> {
        let path = self.path();
        let is_ours =
            |found: &Value| *found == self.value || (found.is_table() && self.value.is_table());
        if file.path != self.file || !tables::get(&file.values, &path).is_some_and(is_ours) {
            return Ok(file);
        }
        match &self.replaced {
            Some(text) => Ok(file.with_text_at(&path, text)?.file),
            None => file.without_value(&path)?.pruned(&path[..path.len() - 1], self.tables_found),
        }
    }

    /// The rest of `path` below this setting, or `None` if `path` is not at or under the setting.
    /// `path` is from a dump, which may have migrated the setting, so plugin ids are ignored.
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

/// A setting that [`Wanted`] calls for.
struct WantedSetting<'a> {
    path: Vec<&'a str>,
    value: Value,
}

/// The value that takes effect at a path.
struct Effective<'a> {
    /// The place of the value's file in the load order.
    file_index: usize,
    value: &'a Value,
}

impl Config {
    /// Makes the settings that are not yet as wanted, and returns those. Each goes in the file
    /// `target`, unless a later file has a value that would win. Then that value is replaced.
    pub(super) fn add_settings(
        &mut self,
        target: &Utf8Path,
        plugin: Plugin,
        wanted: &Wanted,
    ) -> Result<Vec<Setting>, Error> {
        let target_index = self.files.iter().position(|file| file.path == target);
        let mut settings = Vec::new();
        for WantedSetting { path, value } in self.settings_for(plugin, wanted) {
            let index = match self.effective(&path) {
                Some(present) if *present.value == value => continue,
                Some(present) if value.is_table() => {
                    return Err(Error::SettingTaken {
                        file: self.files[present.file_index].path.clone(),
                        key: tables::display(&path),
                    });
                }
                Some(present) => target_index.max(Some(present.file_index)),
                None => target_index,
            };
            let file = index
                .and_then(|index| self.files.get_mut(index))
                .ok_or_else(|| Error::Uneditable(target.to_owned()))?;
            let tables_found = file.depth_of(&path[..path.len() - 1]);
            let ValueEdit { file: edited, replaced } = file.with_value(&path, &value)?;
            *file = edited;
            let path = path.into_iter().map(str::to_owned).collect();
            settings.push(Setting { file: file.path.clone(), path, value, replaced, tables_found });
        }
        Ok(settings)
    }

    /// Fails if the edit from `before` to this config removes a snapshotter that a file still
    /// names. containerd would then start no pod, or no CRI at all.
    pub(super) fn ensure_snapshotters_outlast_users(&self, before: &Self) -> Result<(), Error> {
        for name in before.proxy_plugins().difference(&self.proxy_plugins()) {
            if let Some(file) = self.files.iter().find(|file| names_snapshotter(&file.values, name))
            {
                return Err(Error::SnapshotterInUse {
                    file: file.path.clone(),
                    name: name.clone(),
                });
            }
        }
        Ok(())
    }

    fn proxy_plugins(&self) -> BTreeSet<String> {
        let plugins =
            self.files.iter().filter_map(|file| tables::get_table(&file.values, &[PROXY_PLUGINS]));
        plugins.flat_map(|table| table.keys().cloned()).collect()
    }

    fn effective(&self, path: &[&str]) -> Option<Effective<'_>> {
        // On containerd 1.x, a file that mentions a plugin hides all of its earlier settings.
        let hides_earlier_files = |file: &File| {
            !self.release.merges_imports()
                && path[0] == "plugins"
                && tables::get(&file.values, &path[..2]).is_some()
        };
        let file_index = self.files.iter().rposition(|file| {
            hides_earlier_files(file) || tables::get(&file.values, path).is_some()
        })?;
        Some(Effective { file_index, value: tables::get(&self.files[file_index].values, path)? })
    }

    /// The default snapshotter.
    pub fn default_snapshotter(&self) -> &str {
        let named = self.image_setting("snapshotter").and_then(Value::as_str);
        named.filter(|name| !name.is_empty()).unwrap_or("overlayfs")
    }

    /// Whether containerd deletes an image's layers once it has unpacked them.
    pub fn discards_layers(&self) -> bool {
        self.image_setting("discard_unpacked_layers").and_then(Value::as_bool) == Some(true)
    }

    /// Whether the transfer service may pull CRI's images. From containerd 2.1 that is the default.
    pub fn may_pull_by_transfer(&self) -> bool {
        let is_local = self.image_setting("use_local_image_pull").and_then(Value::as_bool);
        self.release >= Release::new(2, 1) && is_local != Some(true)
    }

    fn image_setting(&self, key: &str) -> Option<&Value> {
        let path = self.dialect(self.plugin()).place(&["plugins", IMAGES, key]);
        Some(self.effective(&path)?.value)
    }

    fn dialect(&self, plugin: Plugin) -> Dialect {
        let knows_new_ids = self.release.merges_imports();
        let has_runtimes = |file: &File| tables::get(&file.values, &plugin.runtimes()).is_some();
        // Image settings go under the id that the handlers have, since containerd's migration
        // copies them over whatever the newer id says. But with no `runtimes` table beside them the
        // migration ignores them, so then they go under the newer id.
        let is_left_behind = knows_new_ids && !self.files.iter().any(has_runtimes);
        let snapshot_plugin = if is_left_behind { Plugin::V3 } else { plugin };
        Dialect { version: self.version(), plugin, snapshot_plugin, knows_new_ids }
    }

    fn settings_for<'a>(&self, plugin: Plugin, wanted: &'a Wanted) -> Vec<WantedSetting<'a>> {
        let mut settings = Vec::new();
        let mut set =
            |path: Vec<&'a str>, value: Value| settings.push(WantedSetting { path, value });
        let dialect = self.dialect(plugin);
        for asked in &wanted.values {
            set(dialect.place(&asked.path()), asked.value.clone());
        }
        for snapshotter in &wanted.snapshotters {
            set(vec![PROXY_PLUGINS, &snapshotter.name], snapshotter.entry().into());
        }
        if !wanted.snapshotters.is_empty() {
            let image_setting = |key: &'a str| dialect.place(&["plugins", IMAGES, key]);
            // A remote snapshotter learns from the annotations which layer it is asked for.
            set(image_setting("disable_snapshot_annotations"), false.into());
            // An image that is on the node already must be unpacked again for the new snapshotter,
            // which needs the image's layers. containerd keeps them unless the config says
            // otherwise.
            let discard = image_setting("discard_unpacked_layers");
            if self.effective(&discard).is_some() {
                set(discard, false.into());
            }
        }
        if self.release.pulls_by_runtime_platform() {
            for handler in &wanted.handlers {
                if let Some(snapshotter) = &handler.snapshotter {
                    let path =
                        vec!["plugins", IMAGES, "runtime_platforms", &handler.name, "snapshotter"];
                    set(path, snapshotter.as_str().into());
                }
            }
        }
        if let Some(level) = &wanted.log_level {
            set(vec!["debug", "level"], level.as_str().into());
        }
        settings
    }
}

/// Whether `table`, or any table in it, has `snapshotter = name`.
fn names_snapshotter(table: &toml::Table, name: &str) -> bool {
    table.get("snapshotter").and_then(Value::as_str) == Some(name)
        || table.values().filter_map(Value::as_table).any(|inner| names_snapshotter(inner, name))
}
