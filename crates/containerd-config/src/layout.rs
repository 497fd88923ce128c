//! Where handlers must go, in a given config, for a given release to load them.

use camino::{Utf8Path, Utf8PathBuf};
use serde::{Deserialize, Serialize};
use toml::Table;

use crate::config::{File, name_matches};
use crate::render::NO_VERSION;
use crate::{Config, Error, tables};

pub(crate) const DROP_IN: &str = "shimwright.toml";
/// The one version that every release reads.
const NEW_ROOT_VERSION: i64 = 2;
pub(crate) const IMAGES: &str = "io.containerd.cri.v1.images";

/// The ids that the CRI plugin's runtime settings have had.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Plugin {
    V1,
    V2,
    V3,
}

impl Plugin {
    pub(crate) const NEWEST_FIRST: [Self; 3] = [Self::V3, Self::V2, Self::V1];

    pub(crate) fn id(self) -> &'static str {
        match self {
            Self::V1 => "cri",
            Self::V2 => "io.containerd.grpc.v1.cri",
            Self::V3 => "io.containerd.cri.v1.runtime",
        }
    }

    pub(crate) fn table(self) -> [&'static str; 2] {
        ["plugins", self.id()]
    }

    pub(crate) fn runtimes(self) -> [&'static str; 4] {
        ["plugins", self.id(), "containerd", "runtimes"]
    }

    pub(crate) fn handler(self, name: &str) -> [&str; 5] {
        ["plugins", self.id(), "containerd", "runtimes", name]
    }
}

/// The file that handlers go in.
pub(crate) enum Target<'a> {
    Present(&'a File),
    New { path: Utf8PathBuf, version: i64 },
}

impl Config {
    /// The id under which our handlers go, for this release to read them from this config.
    pub(crate) fn plugin(&self) -> Plugin {
        match self.files.first() {
            None => Plugin::V2,
            // A config that 1.x can load must be written to as 1.x reads it.
            Some(root) if self.release.migrates_each_file() && !self.suits_1_x() => {
                self.plugin_among(std::slice::from_ref(root), self.version())
            }
            Some(_) => self.plugin_among(&self.files, self.version()),
        }
    }

    /// The id under which this release reads handlers from one file.
    pub(crate) fn plugin_of(&self, file: &File) -> Plugin {
        match self.release.migrates_each_file() {
            true => self.plugin_among(std::slice::from_ref(file), file.version.unwrap_or(1)),
            false => self.plugin(),
        }
    }

    fn plugin_among(&self, files: &[File], version: i64) -> Plugin {
        let has =
            |path: &[&str]| files.iter().any(|file| tables::get(&file.values, path).is_some());
        let has_runtimes = |plugin: &Plugin| has(&plugin.runtimes());
        // 2.x migrates these only from beside a `runtimes` table, so adding one would switch them on.
        let has_dormant_image_settings =
            ["snapshotter", "disable_snapshot_annotations", "discard_unpacked_layers"]
                .into_iter()
                .any(|key| has(&["plugins", Plugin::V2.id(), "containerd", key]));
        // Migration copies an older id's runtimes only if the newer id has none, so handlers must
        // join the ones that are there, whatever the version says.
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

    fn suits_1_x(&self) -> bool {
        self.files.iter().all(|file| file.version <= Some(2))
    }

    /// Whether containerd 1.x reads what goes under `plugin`, now or after a downgrade. There, the
    /// last file that mentions the plugin replaces all of its settings, and any `runtimes` table
    /// replaces the built-in one, and runc with it.
    pub(crate) fn is_read_by_1_x(&self, plugin: Plugin) -> bool {
        !self.release.merges_imports() || plugin != Plugin::V3 && self.suits_1_x()
    }

    /// The CRI plugin's runtime settings in each file whose settings take effect, the strongest first.
    pub(crate) fn layers(&self) -> impl Iterator<Item = (&File, &Table)> {
        let count = if self.release.merges_imports() { usize::MAX } else { 1 };
        let files = self.files.iter().rev();
        files
            .filter_map(|file| {
                Some((file, tables::get_table(&file.values, &self.plugin_of(file).table())?))
            })
            .take(count)
    }

    /// The handler of pods that name none.
    pub(crate) fn default_handler(&self) -> &str {
        let key = ["containerd", "default_runtime_name"];
        self.layers().find_map(|(_, layer)| tables::get(layer, &key)?.as_str()).unwrap_or("runc")
    }

    pub(crate) fn target(&self) -> Target<'_> {
        let Some(root) = self.files.first() else {
            return Target::New { path: self.root.clone(), version: NEW_ROOT_VERSION };
        };
        let plugin = self.plugin();
        if self.is_read_by_1_x(plugin) {
            let mentions = |file: &&File| tables::get(&file.values, &plugin.table()).is_some();
            return Target::Present(self.files.iter().rfind(mentions).unwrap_or(root));
        }
        // A drop-in that states no version takes the root's, whatever that becomes. One that is
        // newer than the root stops 1.x, and 2.3.0 to 2.3.4.
        let drop_in = root.imports().find_map(|import| drop_in_for(&import));
        match drop_in.filter(|_| plugin == Plugin::V3 && root.version > Some(1)) {
            Some(path) => {
                self.file(&path).map_or(Target::New { path, version: NO_VERSION }, Target::Present)
            }
            None => Target::Present(root),
        }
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
    let (directory, pattern) = (import.parent()?, import.file_name()?);
    let fixed = !directory.as_str().contains(['*', '?', '[']);
    (fixed && pattern.contains('*') && name_matches(pattern, DROP_IN))
        .then(|| directory.join(DROP_IN))
}
