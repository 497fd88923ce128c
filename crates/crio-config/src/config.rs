//! CRI-O's config files, merged as it merges them.

use std::collections::BTreeMap;

use camino::{Utf8Path, Utf8PathBuf};
use toml::{Table, Value};

use crate::{Error, Handler};

/// The name of our file in the drop-in folder.
pub const DROP_IN: &str = "99-shimwright.conf";
/// The largest config file that is loaded.
pub const MAX_FILE_BYTES: usize = 1 << 20;

const HEADER: &str = "# Written by Shimwright, which will undo any edit, and also remove it.\n";
const BUILT_IN_HANDLERS: [&str; 2] = ["crun", "runc"];

/// The config files that are not ours, or what `crio config` printed.
#[derive(Debug, Clone, Default)]
pub struct Config {
    /// Each setting outside the handlers, by its dotted key.
    settings: BTreeMap<String, Value>,
    /// A later file replaces a handler whole.
    handlers: BTreeMap<String, (Utf8PathBuf, Table)>,
}

impl Config {
    /// Merges the next file in: the main one first, then the drop-ins in the order of their names.
    pub fn add(&mut self, path: &Utf8Path, text: &str) -> Result<(), Error> {
        if text.len() > MAX_FILE_BYTES {
            return Err(Error::TooLarge(path.to_owned()));
        }
        let values: Table = text.parse().map_err(|error: toml::de::Error| {
            let before = error.span().and_then(|span| text.get(..span.start)).unwrap_or_default();
            let line = before.split('\n').count();
            Error::Parse { file: path.to_owned(), line, cause: error.message().to_owned() }
        })?;
        self.merge(path, "", values);
        Ok(())
    }

    fn merge(&mut self, path: &Utf8Path, prefix: &str, table: Table) {
        for (key, value) in table {
            match value {
                Value::Table(entry) if prefix == "crio.runtime.runtimes." => {
                    self.handlers.insert(key, (path.to_owned(), entry));
                }
                Value::Table(inner) => self.merge(path, &format!("{prefix}{key}."), inner),
                value => drop(self.settings.insert(format!("{prefix}{key}"), value)),
            }
        }
    }

    fn text(&self, key: &str) -> Option<&str> {
        self.settings.get(key)?.as_str()
    }

    /// Whether pods use the systemd cgroup driver, which is CRI-O's default.
    pub fn systemd_cgroup(&self) -> bool {
        self.text("crio.runtime.cgroup_manager") != Some("cgroupfs")
    }

    /// Each handler's name and table.
    pub fn handlers(&self) -> impl Iterator<Item = (&str, &Table)> {
        self.handlers.iter().map(|(name, (_, entry))| (name.as_str(), entry))
    }

    /// CRI-O's own log level, if one is set.
    pub fn log_level(&self) -> Option<&str> {
        self.text("crio.runtime.log_level")
    }

    /// Fails if the default handler is one of ours that goes, since CRI-O would then not start.
    pub fn ensure_default_outlasts(
        &self,
        replaced: &[Handler],
        wanted: &[Handler],
    ) -> Result<(), Error> {
        let Some(default) = self.text("crio.runtime.default_runtime") else { return Ok(()) };
        let is_among =
            |handlers: &[Handler]| handlers.iter().any(|handler| handler.name == default);
        if is_among(replaced) && !is_among(wanted) && !self.handlers.contains_key(default) {
            return Err(Error::DefaultHandler(default.to_owned()));
        }
        Ok(())
    }

    /// The text of a drop-in that adds these handlers and sets any log level, and nothing else.
    pub fn drop_in(&self, wanted: &[Handler], log_level: Option<&str>) -> Result<String, Error> {
        let names = self.text("crio.runtime.default_runtime").into_iter().chain(BUILT_IN_HANDLERS);
        let default = names.filter_map(|name| self.handlers.get(name)).map(|it| &it.1).next();
        let mut entries = Table::new();
        for handler in wanted {
            let name = handler.name.clone();
            if let Some((file, _)) = self.handlers.get(&name).filter(|_| !handler.adopt) {
                return Err(Error::HandlerTaken { file: file.clone(), handler: name });
            }
            if BUILT_IN_HANDLERS.contains(&name.as_str()) {
                return Err(Error::BuiltInHandler(name));
            }
            if entries.insert(name.clone(), handler.entry(default).into()).is_some() {
                return Err(Error::DuplicateHandler(name));
            }
        }
        let wrap = |inner: Table, key: &str| Table::from_iter([(key.to_owned(), inner.into())]);
        let mut runtime = wrap(entries, "runtimes");
        runtime.extend(log_level.map(|it| ("log_level".to_owned(), it.into())));
        Ok(format!("{HEADER}{}", ["runtime", "crio"].into_iter().fold(runtime, wrap)))
    }

    /// Checks that `after` has `wanted`, and otherwise differs from this only in `replaced` and its
    /// log level.
    ///
    /// Both are what `crio config` printed. It comments out a list of handlers that is all its own.
    pub fn check(
        &self,
        after: &Self,
        replaced: &[Handler],
        wanted: &[Handler],
    ) -> Result<(), Error> {
        let mut keys = self
            .settings
            .keys()
            .chain(after.settings.keys())
            .filter(|it| *it != "crio.runtime.log_level");
        if let Some(key) = keys.find(|it| self.settings.get(*it) != after.settings.get(*it)) {
            return Err(Error::SideEffect(key.clone()));
        }
        for (name, (_, old)) in &self.handlers {
            let is_ours = replaced.iter().chain(wanted).any(|it| it.name == *name);
            let is_kept = match after.handlers.get(name) {
                Some((_, new)) => new == old,
                None => BUILT_IN_HANDLERS.contains(&name.as_str()),
            };
            if !is_ours && !is_kept {
                return Err(Error::SideEffect(format!("the handler {name}")));
            }
        }
        let path = |name: &String| after.handlers.get(name)?.1.get("runtime_path")?.as_str();
        match wanted.iter().find(|it| path(&it.name) != Some(&it.path)) {
            Some(missing) => Err(Error::NotLoaded(missing.name.clone())),
            None => Ok(()),
        }
    }
}
