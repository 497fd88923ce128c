//! Checks an edit against what containerd itself makes of the config.

use std::collections::{BTreeMap, BTreeSet};
use std::str::FromStr;

use toml::{Table, Value};

use crate::config::cri_settings::CriSettings;
use crate::edit::footprint::Footprint;
use crate::edit::outcome::Edit;
use crate::edit::settings::Setting;
use crate::error::without_input;
use crate::plugin::{IMAGES, Plugin, runs};
use crate::release::Release;
use crate::wanted::value::ConfigValue;
use crate::{duration, keys, spelling, tables};

/// How many side effects an error names.
const MAX_NAMED: usize = 5;

/// What `containerd config dump` printed: the effective config.
#[derive(Debug, Clone)]
pub struct Dump {
    values: Table,
}

/// How containerd's view of an edit differs from ours.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each message says what its variant means")]
pub enum DumpError {
    #[error("what `containerd config dump` printed is not TOML: {}", .0.message())]
    Parse(#[source] Box<toml::de::Error>),
    #[error("the edit would also change {}", .0.join(", "))]
    SideEffects(Vec<String>),
    #[error("containerd would not load the handler {0} from the edited config")]
    NotLoaded(String),
    #[error("containerd would not load {0} from the edited config")]
    NotSet(String),
    #[error(
        "containerd {release} does not know {key}, and would ignore it; the nearest key that it knows is {nearest}"
    )]
    UnknownKey { release: Release, key: String, nearest: String },
    #[error(
        "containerd and Shimwright read different cgroup drivers from the config; set SystemdCgroup on the default handler"
    )]
    CgroupDriver,
}

impl FromStr for Dump {
    type Err = DumpError;

    fn from_str(text: &str) -> Result<Self, DumpError> {
        let values = text.parse().map_err(|error| DumpError::Parse(without_input(error)))?;
        Ok(Self { values })
    }
}

impl Dump {
    /// Checks that the dump `after` has all that `edit` adds, and differs from this one only in our
    /// handlers and settings: those in `ours`, and those of `edit`.
    ///
    /// # Errors
    ///
    /// Fails if another setting has changed, something of `edit` is missing from `after`, or
    /// containerd reads another cgroup driver than this crate does.
    pub fn check(&self, after: &Self, ours: &Footprint, edit: &Edit) -> Result<(), DumpError> {
        for wanted in &edit.values {
            self.check_value(after, wanted, edit.config.release)?;
        }
        let handlers: BTreeSet<_> =
            ours.binaries().chain(edit.footprint.binaries()).map(|(name, _)| name).collect();
        let old = self.settings_outside(&handlers);
        let new = after.settings_outside(&handlers);
        let keys: BTreeSet<_> = old.keys().chain(new.keys()).collect();
        let is_ours = |key: &[&str]| {
            let mut settings = ours.settings.iter().chain(&edit.footprint.settings);
            settings.any(|setting| {
                setting.locate(key).is_some()
                    || keys::canonical(&setting.path()) == keys::canonical(key)
            })
        };
        let changed =
            keys.into_iter().filter(|key| old.get(*key) != new.get(*key) && !is_ours(key));
        let named: Vec<_> = changed.take(MAX_NAMED).map(|key| tables::display(key)).collect();
        if !named.is_empty() {
            return Err(DumpError::SideEffects(named));
        }
        let is_ignored = |setting: &&Setting| {
            let path = keys::canonical(&setting.path());
            let is_checked =
                |wanted: &ConfigValue| wanted.value == setting.value && wanted.path() == path;
            !edit.values.iter().any(is_checked) && !after.has(setting)
        };
        if let Some(ignored) = edit.footprint.settings.iter().find(is_ignored) {
            return Err(DumpError::NotSet(tables::display(&ignored.path())));
        }
        let cri = after.cri();
        for (name, binary) in edit.footprint.binaries() {
            let entry =
                cri.and_then(|plugin| tables::get_table(plugin, &["containerd", "runtimes", name]));
            if !entry.is_some_and(|entry| runs(entry, binary)) {
                return Err(DumpError::NotLoaded(name.to_owned()));
            }
            let config = &edit.config;
            let loaded = cri.map(|plugin| CriSettings::of(config.release, plugin));
            let agrees = |loaded: CriSettings| {
                loaded.has_driver_by_empty_options()
                    || loaded.systemd_cgroup(config.node.runs_systemd) == config.systemd_cgroup()
            };
            if !loaded.is_some_and(agrees) {
                return Err(DumpError::CgroupDriver);
            }
        }
        Ok(())
    }

    /// Checks that the dump `after` shows the `wanted` value. A dump has every key that containerd
    /// knows and no other, so a key that is missing is unknown. But a dump also echoes the table of
    /// an unknown plugin, so the plugin must be in this dump, from before the edit, too.
    fn check_value(
        &self,
        after: &Self,
        wanted: &ConfigValue,
        release: Release,
    ) -> Result<(), DumpError> {
        let path = wanted.path();
        let known = self.by_canonical_path();
        let has_plugin = match path[..] {
            ["plugins", id, ..] => known.keys().any(|key| key.starts_with(&["plugins", id])),
            _ => true,
        };
        match after.by_canonical_path().get(&path) {
            Some(found) if has_plugin && shows(found, &wanted.value) => Ok(()),
            Some(_) if has_plugin => Err(DumpError::NotSet(wanted.key())),
            _ => {
                let key = wanted.key();
                let candidates = known.keys().map(|known| tables::display(known));
                let nearest = spelling::nearest(&key, candidates).unwrap_or_default();
                Err(DumpError::UnknownKey { release, key, nearest })
            }
        }
    }

    /// Every value, by its key's canonical path. Values under a short plugin id such as `cri` are
    /// left out, since a dump only echoes those.
    fn by_canonical_path(&self) -> BTreeMap<Vec<&str>, &Value> {
        let mut leaves = tables::leaves(&self.values);
        leaves.retain(|(path, _)| !matches!(path[..], ["plugins", id, ..] if !id.contains('.')));
        leaves.into_iter().map(|(path, value)| (keys::canonical(&path), value)).collect()
    }

    /// Whether the dump shows `setting`. For a table, one value that matches is enough.
    fn has(&self, setting: &Setting) -> bool {
        tables::leaves(&self.values).iter().any(|(path, found)| {
            match (setting.locate(path), &setting.value) {
                (Some(inner), Value::Table(entry)) => tables::get(entry, inner) == Some(found),
                (inner, value) => inner.is_some() && value == *found,
            }
        })
    }

    /// The default snapshotter.
    pub fn snapshotter(&self) -> Option<&str> {
        let old = self.cri().and_then(|plugin| tables::get(plugin, &["containerd", "snapshotter"]));
        old.or(tables::get(&self.values, &["plugins", IMAGES, "snapshotter"]))?.as_str()
    }

    /// The pause image.
    pub fn sandbox_image(&self) -> Option<&str> {
        let new = tables::get(&self.values, &["plugins", IMAGES, "pinned_images", "sandbox"]);
        self.cri()?.get("sandbox_image").or(new)?.as_str()
    }

    /// The table of CRI's runtime settings.
    fn cri(&self) -> Option<&Table> {
        // The version decides, and not which tables exist: containerd 1.x prints ids that it does
        // not know as it found them, but always prints `version = 2`.
        let version = self.values.get("version").and_then(Value::as_integer);
        let plugin = if version > Some(2) { Plugin::V3 } else { Plugin::V2 };
        tables::get_table(&self.values, &plugin.table())
    }

    /// The settings outside these handlers, by path. Go's zero values are left out, since a dump
    /// prints them only in some places.
    fn settings_outside(&self, handlers: &BTreeSet<&str>) -> BTreeMap<Vec<&str>, String> {
        let matters = |(path, value): &(Vec<&str>, &Value)| match (&path[..], value) {
            (["imports"], _) => false,
            (["plugins", _, "containerd", "runtimes", name, ..], _) if handlers.contains(name) => {
                false
            }
            // A dump shows this default for the built-in runc, but not once runc is written out.
            ([.., "sandbox_mode" | "sandboxer"], Value::String(mode)) if mode == "podsandbox" => {
                false
            }
            _ => !tables::is_zero(value),
        };
        let settings = tables::leaves(&self.values).into_iter().filter(matters);
        settings.map(|(path, value)| (path, value.to_string())).collect()
    }
}

/// Whether `found` is how a dump prints `wanted`. A dump may add keys to a table and items to an
/// array. It also respells durations, so that `5m` comes back as `5m0s`.
fn shows(found: &Value, wanted: &Value) -> bool {
    match (found, wanted) {
        (Value::String(found), Value::String(wanted)) => {
            let length = duration::nanoseconds(wanted);
            found == wanted || length.is_some() && length == duration::nanoseconds(found)
        }
        (Value::Array(found), Value::Array(wanted)) => {
            wanted.iter().all(|wanted| found.iter().any(|found| shows(found, wanted)))
        }
        (Value::Table(found), Value::Table(wanted)) => wanted
            .iter()
            .all(|(key, wanted)| found.get(key).is_some_and(|found| shows(found, wanted))),
        _ => found == wanted,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_duration_is_shown_only_by_one_of_the_same_length() {
        let is_shown = |found: &str, wanted: &str| shows(&found.into(), &wanted.into());
        for (found, wanted) in [("5m0s", "5m"), ("1m30s", "1.5m"), ("0s", "0"), ("zfs", "zfs")] {
            assert!(is_shown(found, wanted), "{found} for {wanted}");
        }
        for (found, wanted) in [("10s", "5m"), ("5ms", "5m"), ("1-things", "2-things")] {
            assert!(!is_shown(found, wanted), "{found} for {wanted}");
        }
    }
}
