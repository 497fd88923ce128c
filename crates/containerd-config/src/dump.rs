//! Checks an edit against what containerd itself makes of the config.

use std::collections::{BTreeMap, BTreeSet};
use std::str::FromStr;

use toml::{Table, Value};

use crate::defaults::CriSettings;
use crate::handler::runs;
use crate::layout::{IMAGES, Plugin};
use crate::settings::Setting;
use crate::{Edit, Footprint, tables};

/// What `containerd config dump` printed: the effective config.
#[derive(Debug, Clone)]
pub struct Dump(Table);

/// How containerd's view of an edit differs from ours.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each message says what its variant means")]
pub enum DumpError {
    #[error("what `containerd config dump` printed is not TOML: {0}")]
    Parse(String),
    #[error("the edit would also change {}", .0.join(", "))]
    SideEffects(Vec<String>),
    #[error("containerd would not load the handler {0} from the edited config")]
    NotLoaded(String),
    #[error("containerd would not load {0} from the edited config")]
    NotSet(String),
    #[error(
        "containerd and Shimwright read different cgroup drivers from the config; set SystemdCgroup on the default handler"
    )]
    CgroupDriver,
}

impl FromStr for Dump {
    type Err = DumpError;

    fn from_str(text: &str) -> Result<Self, DumpError> {
        let parsed = text.parse().map(Self);
        parsed.map_err(|error: toml::de::Error| DumpError::Parse(error.message().to_owned()))
    }
}

impl Dump {
    /// Checks that `after` differs from this dump by our handlers and settings alone: those that were `ours`,
    /// and those of `edit`.
    pub fn check(&self, after: &Self, ours: &Footprint, edit: &Edit) -> Result<(), DumpError> {
        let handlers: BTreeSet<_> =
            ours.binaries().chain(edit.footprint.binaries()).map(|(name, _)| name).collect();
        let (old, new) = (self.settings_but(&handlers), after.settings_but(&handlers));
        let keys: BTreeSet<_> = old.keys().chain(new.keys()).collect();
        let is_ours = |key: &[&str]| {
            ours.settings.iter().chain(&edit.footprint.settings).any(|it| it.locate(key).is_some())
        };
        let changed =
            keys.into_iter().filter(|key| old.get(*key) != new.get(*key) && !is_ours(key));
        let named: Vec<_> = changed.take(5).map(|key| tables::display(key)).collect();
        if !named.is_empty() {
            return Err(DumpError::SideEffects(named));
        }
        if let Some(ignored) = edit.footprint.settings.iter().find(|it| !after.has(it)) {
            return Err(DumpError::NotSet(tables::display(&ignored.path())));
        }
        let cri = after.cri();
        for (name, binary) in edit.footprint.binaries() {
            let entry = cri.and_then(|it| tables::get_table(it, &["containerd", "runtimes", name]));
            if !entry.is_some_and(|entry| runs(entry, binary)) {
                return Err(DumpError::NotLoaded(name.to_owned()));
            }
            let config = &edit.config;
            let loaded = cri.map(|plugin| CriSettings::of(config.release, plugin));
            let driver =
                loaded.map(|loaded| loaded.systemd_cgroup(config.surroundings.runs_systemd));
            if driver != Some(config.systemd_cgroup()) {
                return Err(DumpError::CgroupDriver);
            }
        }
        Ok(())
    }

    fn has(&self, setting: &Setting) -> bool {
        tables::leaves(&self.0).iter().any(|(path, found)| {
            match (setting.locate(path), &setting.value) {
                (Some(inner), Value::Table(entry)) => tables::get(entry, inner) == Some(found),
                (inner, value) => inner.is_some() && value == *found,
            }
        })
    }

    /// The default snapshotter.
    pub fn snapshotter(&self) -> Option<&str> {
        let old = self.cri().and_then(|it| tables::get(it, &["containerd", "snapshotter"]));
        old.or(tables::get(&self.0, &["plugins", IMAGES, "snapshotter"]))?.as_str()
    }

    /// The pause image.
    pub fn sandbox_image(&self) -> Option<&str> {
        let new = tables::get(&self.0, &["plugins", IMAGES, "pinned_images", "sandbox"]);
        self.cri()?.get("sandbox_image").or(new)?.as_str()
    }

    fn cri(&self) -> Option<&Table> {
        // 1.x prints the ids that it does not know as it found them, but always `version = 2`.
        let version = self.0.get("version").and_then(Value::as_integer);
        tables::get_table(&self.0, &if version > Some(2) { Plugin::V3 } else { Plugin::V2 }.table())
    }

    /// The settings that are not at Go's zero value, which a dump prints in some places only.
    fn settings_but(&self, handlers: &BTreeSet<&str>) -> BTreeMap<Vec<&str>, String> {
        let matters = |(path, value): &(Vec<&str>, &Value)| match (&path[..], value) {
            (["imports"], _) => false,
            (["plugins", _, "containerd", "runtimes", name, ..], _) if handlers.contains(name) => {
                false
            }
            // This default is filled in after the dump for a written handler, and before for runc.
            ([.., "sandbox_mode" | "sandboxer"], Value::String(mode)) if mode == "podsandbox" => {
                false
            }
            _ => !tables::is_zero(value),
        };
        let settings = tables::leaves(&self.0).into_iter().filter(matters);
        settings.map(|(path, value)| (path, value.to_string())).collect()
    }
}
