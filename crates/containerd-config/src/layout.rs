//! Where handlers must go, in a given config, for a given release to load them.

use camino::{Utf8Path, Utf8PathBuf};
use serde::{Deserialize, Serialize};
use toml::{Table, Value};

use crate::config::{File, name_matches};
use crate::handler::RUNC_SHIM;
use crate::{Config, Error, Release, tables};

pub(crate) const DROP_IN: &str = "shimwright.toml";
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
    /// The id under which this release reads handlers from this config.
    pub(crate) fn plugin(&self) -> Plugin {
        let version =
            if self.files.is_empty() { self.version_for_new_root() } else { self.version() };
        let has_runtimes = |plugin: &Plugin| {
            self.files.iter().any(|file| tables::get(&file.values, &plugin.runtimes()).is_some())
        };
        // Migration copies an older id's runtimes only if the newer id has none, so handlers must
        // join the ones that are there, whatever the version says.
        match (self.release.merges_imports(), version) {
            (false, 1) => Plugin::V1,
            (false, _) => Plugin::V2,
            (true, 1) if self.release.migrates_version_1() => {
                Plugin::NEWEST_FIRST.into_iter().find(has_runtimes).unwrap_or(Plugin::V3)
            }
            (true, 2)
                if !has_runtimes(&Plugin::V3)
                    && (has_runtimes(&Plugin::V2) || !self.has_dormant_image_settings()) =>
            {
                Plugin::V2
            }
            (true, _) => Plugin::V3,
        }
    }

    /// 2.x migrates these only from beside a `runtimes` table, so adding one would switch them on.
    fn has_dormant_image_settings(&self) -> bool {
        let paths = ["snapshotter", "disable_snapshot_annotations", "discard_unpacked_layers"]
            .map(|key| ["plugins", Plugin::V2.id(), "containerd", key]);
        self.files.iter().any(|file| paths.iter().any(|it| tables::get(&file.values, it).is_some()))
    }

    fn version_for_new_root(&self) -> i64 {
        if self.release.merges_imports() { 3 } else { 2 }
    }

    /// The files whose settings for `plugin` take effect, the strongest first.
    pub(crate) fn effective_files(&self, plugin: Plugin) -> impl Iterator<Item = &File> {
        let mentions = move |file: &&File| tables::get(&file.values, &plugin.table()).is_some();
        let count = if self.release.merges_imports() { usize::MAX } else { 1 };
        self.files.iter().rev().filter(mentions).take(count)
    }

    pub(crate) fn target(&self) -> Target<'_> {
        let Some(root) = self.files.first() else {
            return Target::New { path: self.root.clone(), version: self.version_for_new_root() };
        };
        if !self.release.merges_imports() {
            return Target::Present(self.effective_files(self.plugin()).next().unwrap_or(root));
        }
        // A drop-in states the root's version, and must not thereby change the config's.
        let version = root.version.filter(|version| *version == self.version() && *version > 1);
        match version.zip(root.imports().find_map(|import| drop_in_for(&import))) {
            Some((version, path)) => {
                self.file(&path).map_or(Target::New { path, version }, Target::Present)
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

    /// Whether the node's pods use the systemd cgroup driver, by its default handler.
    pub fn systemd_cgroup(&self) -> bool {
        let plugin = self.plugin();
        let settings = self.effective_files(plugin);
        systemd_cgroup(
            self.release,
            &settings
                .filter_map(|it| tables::get_table(&it.values, &plugin.table()))
                .collect::<Vec<_>>(),
        )
    }
}

/// Our drop-in's path, if the import is a glob over one directory that would match it.
fn drop_in_for(import: &Utf8Path) -> Option<Utf8PathBuf> {
    let (directory, pattern) = (import.parent()?, import.file_name()?);
    let fixed = !directory.as_str().contains(['*', '?', '[']);
    (fixed && pattern.contains('*') && name_matches(pattern, DROP_IN))
        .then(|| directory.join(DROP_IN))
}

/// Reads the driver from layers of the CRI plugin's settings, the strongest first.
pub(crate) fn systemd_cgroup(release: Release, layers: &[&Table]) -> bool {
    let get = |path: &[&str]| layers.iter().find_map(|layer| tables::get(layer, path));
    let of_handler =
        |name: &str, key: &[&str]| get(&[&["containerd", "runtimes", name], key].concat());
    let default = get(&["containerd", "default_runtime_name"]).and_then(Value::as_str);
    // A default handler that is not run by the runc shim says nothing about the driver.
    let runs_runc = |name: &&str| {
        let kind = of_handler(name, &["runtime_type"]).and_then(Value::as_str);
        kind == Some(RUNC_SHIM) || of_handler(name, &["options", "SystemdCgroup"]).is_some()
    };
    // 2.x ignores this key.
    let legacy = get(&["systemd_cgroup"]).filter(|_| release < Release::new(2, 0));
    let handler = default.filter(runs_runc).unwrap_or("runc");
    [of_handler(handler, &["options", "SystemdCgroup"]), legacy]
        .contains(&Some(&Value::Boolean(true)))
}
