//! CRI-O's config files, merged as it merges them.

use std::collections::BTreeMap;

use camino::{Utf8Path, Utf8PathBuf};
use toml::{Table, Value};

use crate::inheritance::{BuiltIn, Inheritance, is_shim};
use crate::{Error, Handler};

/// The name of our file in the drop-in folder.
pub const DROP_IN: &str = "99-shimwright.conf";
/// The largest config file that is loaded.
pub const MAX_FILE_BYTES: usize = 1 << 20;

const HEADER: &str = "# Written by Shimwright, which will undo any edit, and also remove it.\n";
/// It also tells a drop-in from one that Shimwright 0.1 wrote.
const INHERITANCE_NOTE: &str = "# What a class does not set is copied from the default handler.\n";
const BUILT_IN_HANDLERS: [&str; 2] = ["crun", "runc"];

/// The config files that are not ours, or what `crio config` printed.
#[derive(Debug, Clone, Default)]
pub struct Config {
    /// Each setting outside the handlers, by its dotted key in lower case: CRI-O takes any.
    settings: BTreeMap<String, Value>,
    /// A later file replaces a handler whole.
    handlers: BTreeMap<String, (Utf8PathBuf, Table)>,
    built_in: BuiltIn,
}

impl Config {
    /// The config of CRI-O 1.30 with no file. Its own handler is runc, where later ones have crun.
    pub fn with_runc_built_in() -> Self {
        Self { built_in: BuiltIn::Runc, ..Self::default() }
    }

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
            let dotted = format!("{prefix}{}", key.to_ascii_lowercase());
            match value {
                Value::Table(entry) if prefix == "crio.runtime.runtimes." => {
                    self.handlers.insert(key, (path.to_owned(), entry));
                }
                Value::Table(inner) => self.merge(path, &format!("{dotted}."), inner),
                value => drop(self.settings.insert(dotted, value)),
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
        let tables = self.tables(wanted, log_level, &self.inheritance())?;
        Ok(format!("{HEADER}{INHERITANCE_NOTE}{tables}"))
    }

    /// As [`Self::drop_in`], but it keeps `present` if Shimwright 0.1 wrote that for the same
    /// handlers. So a newer Shimwright alone never restarts CRI-O.
    pub fn drop_in_after(
        &self,
        present: Option<&str>,
        wanted: &[Handler],
        log_level: Option<&str>,
    ) -> Result<String, Error> {
        let monitored = self.likely_defaults().next();
        let tables = self.tables(wanted, log_level, &Inheritance::of_first_release(monitored))?;
        let as_first_written = format!("{HEADER}{tables}");
        if present == Some(&as_first_written) {
            return Ok(as_first_written);
        }
        self.drop_in(wanted, log_level)
    }

    fn inheritance(&self) -> Inheritance {
        let built_in = self.built_in.table();
        let named = self.text("crio.runtime.default_runtime").filter(|name| !name.is_empty());
        let name = named.unwrap_or(self.built_in.name());
        let default = match self.handlers.get(name) {
            Some((_, table)) => table,
            None if name == self.built_in.name() => &built_in,
            // One of ours has been made the default.
            None => self.likely_defaults().next().unwrap_or(&built_in),
        };
        // CRI-O does not start if it cannot find conmon for a handler, and it may not be on PATH.
        let others = self.likely_defaults().chain(self.handlers().map(|(_, table)| table));
        let monitored = [default].into_iter().chain(others).find(|table| !is_shim(table));
        Inheritance::new(default, monitored.unwrap_or(&built_in))
    }

    /// The tables that the files have for the default handler, for crun and for runc.
    fn likely_defaults(&self) -> impl Iterator<Item = &Table> {
        let names = self.text("crio.runtime.default_runtime").into_iter().chain(BUILT_IN_HANDLERS);
        names.filter_map(|name| self.handlers.get(name)).map(|(_, table)| table)
    }

    fn tables(
        &self,
        wanted: &[Handler],
        log_level: Option<&str>,
        inheritance: &Inheritance,
    ) -> Result<Table, Error> {
        let mut entries = Table::new();
        for handler in wanted {
            let name = handler.name.clone();
            if let Some((file, _)) = self.handlers.get(&name).filter(|_| !handler.adopt) {
                return Err(Error::HandlerTaken { file: file.clone(), handler: name });
            }
            if BUILT_IN_HANDLERS.contains(&name.as_str()) {
                return Err(Error::BuiltInHandler(name));
            }
            if entries.insert(name.clone(), handler.entry(inheritance).into()).is_some() {
                return Err(Error::DuplicateHandler(name));
            }
        }
        let wrap = |inner: Table, key: &str| Table::from_iter([(key.to_owned(), inner.into())]);
        let mut runtime = wrap(entries, "runtimes");
        runtime.extend(log_level.map(|level| ("log_level".to_owned(), level.into())));
        Ok(["runtime", "crio"].into_iter().fold(runtime, wrap))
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
            .filter(|key| *key != "crio.runtime.log_level");
        if let Some(key) = keys.find(|key| self.settings.get(*key) != after.settings.get(*key)) {
            return Err(Error::SideEffect(key.clone()));
        }
        for (name, (_, old)) in &self.handlers {
            let is_ours = replaced.iter().chain(wanted).any(|ours| ours.name == *name);
            let is_kept = match after.handlers.get(name) {
                Some((_, new)) => new == old,
                None => BUILT_IN_HANDLERS.contains(&name.as_str()),
            };
            if !is_ours && !is_kept {
                return Err(Error::SideEffect(format!("the handler {name}")));
            }
        }
        let path = |name: &String| after.handlers.get(name)?.1.get("runtime_path")?.as_str();
        match wanted.iter().find(|ours| path(&ours.name) != Some(&ours.path)) {
            Some(missing) => Err(Error::NotLoaded(missing.name.clone())),
            None => Ok(()),
        }
    }
}
