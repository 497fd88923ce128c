//! Where handlers must go, in a given config, for a given release to load them.

use camino::{Utf8Path, Utf8PathBuf};
use toml::{Table, Value};

use super::model::Config;
use crate::error::Error;
use crate::files::name_matches;
use crate::plugin::Plugin;
use crate::tables;
use crate::text::file::File;
use crate::text::render::NO_VERSION;

/// The name of our file in a folder that the config imports.
pub(crate) const DROP_IN: &str = "shimwright.toml";
/// The version of a root file that we create. It is the only one that every release reads.
const NEW_ROOT_VERSION: i64 = 2;

/// The CRI plugin's runtime settings in one file. containerd lays later files over earlier ones.
pub(super) struct Layer<'a> {
    file: &'a File,
    pub(super) settings: &'a Table,
}

/// Where a handler is defined.
pub(crate) struct Definition<'a> {
    pub(crate) file: &'a File,
    entry: &'a Value,
}

/// The file that handlers go in.
pub(crate) enum Target<'a> {
    Present(&'a File),
    New { path: Utf8PathBuf, version: i64 },
}

impl Config {
    /// The plugin id under which our handlers must go, for this release to read them from this
    /// config.
    pub(crate) fn plugin(&self) -> Plugin {
        match self.files.first() {
            None => Plugin::V2,
            // From 2.3 the root file alone decides the id, unless a downgrade to 1.x could load
            // this config.
            Some(root) if self.release.migrates_each_file() && !self.suits_1_x() => {
                self.plugin_among(std::slice::from_ref(root), self.version())
            }
            Some(_) => self.plugin_among(&self.files, self.version()),
        }
    }

    /// The plugin id under which this release reads handlers from one file.
    pub(crate) fn plugin_of(&self, file: &File) -> Plugin {
        if self.release.migrates_each_file() {
            self.plugin_among(std::slice::from_ref(file), file.version.unwrap_or(1))
        } else {
            self.plugin()
        }
    }

    fn plugin_among(&self, files: &[File], version: i64) -> Plugin {
        let has =
            |path: &[&str]| files.iter().any(|file| tables::get(&file.values, path).is_some());
        let has_runtimes = |plugin: &Plugin| has(&plugin.runtimes());
        // 2.x migrates these image settings only if a `runtimes` table stands beside them, so
        // adding that table would switch them on.
        let has_dormant_image_settings =
            ["snapshotter", "disable_snapshot_annotations", "discard_unpacked_layers"]
                .into_iter()
                .any(|key| has(&["plugins", Plugin::V2.id(), "containerd", key]));
        // containerd's migration of an older config copies an older id's runtimes only if the newer
        // id has none. So our handlers must join the ones that are there, whatever the version
        // says.
        match (self.release.merges_imports(), version) {
            (false, 1) => Plugin::V1,
            (false, _) => Plugin::V2,
            (true, 1) if self.release.migrates_each_file() => {
                Plugin::NEWEST_FIRST.into_iter().find(has_runtimes).unwrap_or(Plugin::V3)
            }
            (true, 2)
                if !has_runtimes(&Plugin::V3)
                    && (has_runtimes(&Plugin::V2) || !has_dormant_image_settings) =>
            {
                Plugin::V2
            }
            (true, _) => Plugin::V3,
        }
    }

    /// Whether containerd 1.x knows the version of every file.
    fn suits_1_x(&self) -> bool {
        self.files.iter().all(|file| file.version <= Some(2))
    }

    /// Whether containerd 1.x reads what goes under `plugin`, now or after a downgrade. In 1.x, the
    /// last file that mentions the plugin replaces all of its settings, and any `runtimes` table
    /// replaces the built-in one, and runc with it.
    pub(crate) fn is_read_by_1_x(&self, plugin: Plugin) -> bool {
        !self.release.merges_imports() || (plugin != Plugin::V3 && self.suits_1_x())
    }

    /// The layers that take effect, the strongest first. On containerd 1.x there is at most one.
    pub(super) fn layers(&self) -> impl Iterator<Item = Layer<'_>> {
        let count = if self.release.merges_imports() { usize::MAX } else { 1 };
        let layers = self.files.iter().rev().filter_map(|file| {
            let settings = tables::get_table(&file.values, &self.plugin_of(file).table())?;
            Some(Layer { file, settings })
        });
        layers.take(count)
    }

    /// The definition of a handler in the strongest layer that has one.
    pub(crate) fn definition(&self, name: &str) -> Option<Definition<'_>> {
        let path = ["containerd", "runtimes", name];
        self.layers().find_map(|layer| {
            Some(Definition { file: layer.file, entry: tables::get(layer.settings, &path)? })
        })
    }

    /// The table of a handler's strongest definition.
    pub(crate) fn entry(&self, name: &str) -> Option<&Table> {
        self.definition(name)?.entry.as_table()
    }

    /// The handler of pods that name none.
    pub(crate) fn default_handler(&self) -> &str {
        let key = ["containerd", "default_runtime_name"];
        self.layers()
            .find_map(|layer| tables::get(layer.settings, &key)?.as_str())
            .unwrap_or("runc")
    }

    /// Chooses the file for our handlers. If containerd 1.x reads them, that is the last file that
    /// mentions the plugin. Otherwise it is a drop-in if the root imports one, or else the root.
    pub(crate) fn target(&self) -> Target<'_> {
        let Some(root) = self.files.first() else {
            return Target::New { path: self.root.clone(), version: NEW_ROOT_VERSION };
        };
        let plugin = self.plugin();
        if self.is_read_by_1_x(plugin) {
            let mentions = |file: &&File| tables::get(&file.values, &plugin.table()).is_some();
            return Target::Present(self.files.iter().rfind(mentions).unwrap_or(root));
        }
        if plugin == Plugin::V3
            && root.version > Some(1)
            && let Some(path) = root.imports().find_map(|import| drop_in_for(&import))
        {
            // Our drop-in states no version, so it takes the root's, whatever that becomes. A
            // drop-in that is newer than the root stops containerd 1.x, and 2.3.0 to 2.3.4.
            return match self.file(&path) {
                Some(file) => Target::Present(file),
                None => Target::New { path, version: NO_VERSION },
            };
        }
        Target::Present(root)
    }

    pub(crate) fn ensure_cri_is_enabled(&self) -> Result<(), Error> {
        let is_cri = |id: &str| Plugin::NEWEST_FIRST.iter().any(|plugin| plugin.id() == id);
        match self.files.iter().find(|file| file.strings("disabled_plugins").any(is_cri)) {
            Some(file) => Err(Error::CriDisabled(file.path.clone())),
            None => Ok(()),
        }
    }
}

/// Our drop-in's path, if the import is a glob over one directory that would match it.
fn drop_in_for(import: &Utf8Path) -> Option<Utf8PathBuf> {
    let directory = import.parent()?;
    let pattern = import.file_name()?;
    let is_one_directory = !directory.as_str().contains(['*', '?', '[']);
    (is_one_directory && pattern.contains('*') && name_matches(pattern, DROP_IN))
        .then(|| directory.join(DROP_IN))
}
