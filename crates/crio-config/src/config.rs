//! CRI-O's config files, merged as CRI-O merges them.

use std::collections::BTreeMap;

use camino::{Utf8Path, Utf8PathBuf};
use toml::{Table, Value};

use crate::error::{Error, MAX_FILE_BYTES};
use crate::handler::Handler;
use crate::inheritance::{BuiltIn, Inheritance, is_shim};
use crate::setting::{Setting, commented_in};

/// The name of our file in the drop-in folder.
pub const DROP_IN: &str = "99-shimwright.conf";

const HEADER: &str = "# Written by Shimwright, which will undo any edit, and also remove it.\n";
/// The second line of our drop-in. Shimwright 0.1 did not write it, so it also tells a drop-in of
/// that release from a later one.
const INHERITANCE_NOTE: &str = "# What a class does not set is copied from the default handler.\n";
const BUILT_IN_HANDLERS: [&str; 2] = ["crun", "runc"];

/// CRI-O's config, made from the files that are not ours or from what `crio config` printed.
#[derive(Debug, Clone, Default)]
pub struct Config {
    /// Each setting outside the handlers, by its dotted key. Keys are in lower case, since CRI-O
    /// ignores their case.
    settings: BTreeMap<String, Value>,
    /// The handlers, by name. A later file replaces a handler whole.
    handlers: BTreeMap<String, DefinedHandler>,
    built_in: BuiltIn,
    /// The settings that our drop-in is to have.
    wanted: Vec<Setting>,
}

/// A handler's table, and the file that defines it.
#[derive(Debug, Clone)]
struct DefinedHandler {
    file: Utf8PathBuf,
    table: Table,
}

impl Config {
    /// The config of CRI-O 1.30 with no file. That release has runc built in, where later ones have
    /// crun.
    pub fn with_runc_built_in() -> Self {
        Self { built_in: BuiltIn::Runc, ..Self::default() }
    }

    /// Has every drop-in that is written for this config hold `settings` too.
    pub fn want(&mut self, settings: &[Setting]) {
        self.wanted = settings.to_vec();
    }

    /// This config without the keys of `settings`, so that [`Self::check`] passes over them.
    #[must_use]
    pub fn ignoring(&self, settings: &[Setting]) -> Self {
        let mut rest = self.clone();
        for setting in settings {
            rest.settings.remove(&setting.key());
        }
        rest
    }

    /// Checks that this config has each of the `wanted` settings. `printed` is the output of
    /// `crio config` that this config was read from. `nearest` picks the known key that an unknown
    /// one was meant to be.
    ///
    /// # Errors
    ///
    /// [`Error::UnknownKey`] for a key that is not printed, and [`Error::NotSet`] for another value.
    pub fn check_settings(
        &self,
        printed: &str,
        wanted: &[Setting],
        nearest: impl Fn(&str, Vec<String>) -> Option<String>,
    ) -> Result<(), Error> {
        let mut shown = commented_in(printed);
        shown.extend(self.settings.iter().map(|(key, value)| (key.clone(), Some(value.clone()))));
        for setting in wanted {
            let key = setting.key();
            match shown.get(&key) {
                Some(Some(found)) if found != setting.value() => return Err(Error::NotSet(key)),
                Some(_) => {}
                None => {
                    let nearest =
                        nearest(&key, shown.keys().cloned().collect()).unwrap_or_default();
                    return Err(Error::UnknownKey { key, nearest });
                }
            }
        }
        Ok(())
    }

    /// Merges the next file in. Add the main file first, and then the drop-ins in the order of
    /// their names.
    ///
    /// # Errors
    ///
    /// Fails if the text is larger than [`MAX_FILE_BYTES`], or is not TOML.
    pub fn add(&mut self, path: &Utf8Path, text: &str) -> Result<(), Error> {
        if text.len() > MAX_FILE_BYTES {
            return Err(Error::TooLarge(path.to_owned()));
        }
        let values: Table = text.parse().map_err(|mut error: toml::de::Error| {
            let before = error.span().and_then(|span| text.get(..span.start)).unwrap_or_default();
            let line = before.split('\n').count();
            // The error would otherwise carry a copy of the whole file.
            error.set_input(None);
            Error::Parse { file: path.to_owned(), line, cause: Box::new(error) }
        })?;
        self.merge(path, "", values);
        Ok(())
    }

    fn merge(&mut self, path: &Utf8Path, prefix: &str, table: Table) {
        for (key, value) in table {
            let dotted = format!("{prefix}{}", key.to_ascii_lowercase());
            match value {
                Value::Table(entry) if prefix == "crio.runtime.runtimes." => {
                    self.handlers
                        .insert(key, DefinedHandler { file: path.to_owned(), table: entry });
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
        self.handlers.iter().map(|(name, defined)| (name.as_str(), &defined.table))
    }

    /// CRI-O's own log level, if one is set.
    pub fn log_level(&self) -> Option<&str> {
        self.text("crio.runtime.log_level")
    }

    /// Checks that the default handler is still defined once our `replaced` handlers give way to
    /// `wanted`.
    ///
    /// # Errors
    ///
    /// [`Error::DefaultHandler`] if it is not, since CRI-O would then not start.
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

    /// The text of a drop-in with these handlers, the log level if one is given, and the settings
    /// that [`Self::want`] has asked for. The drop-in changes nothing else.
    ///
    /// # Errors
    ///
    /// Fails if a handler's name is built in, is given twice, or is taken by a handler that it does
    /// not adopt.
    pub fn drop_in(&self, wanted: &[Handler], log_level: Option<&str>) -> Result<String, Error> {
        let tables = self.tables(wanted, log_level, &self.inheritance())?;
        Ok(format!("{HEADER}{INHERITANCE_NOTE}{tables}"))
    }

    /// Like [`Self::drop_in`], but returns the `present` drop-in unchanged if Shimwright 0.1 wrote
    /// it for the same handlers. An upgrade of Shimwright alone therefore never restarts CRI-O.
    ///
    /// # Errors
    ///
    /// Fails as [`Self::drop_in`] does.
    pub fn drop_in_after(
        &self,
        present: Option<&str>,
        wanted: &[Handler],
        log_level: Option<&str>,
    ) -> Result<String, Error> {
        let with_conmon = self.likely_defaults().next();
        let tables = self.tables(wanted, log_level, &Inheritance::of_first_release(with_conmon))?;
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
            Some(defined) => &defined.table,
            None if name == self.built_in.name() => &built_in,
            // Someone has made one of our handlers the default.
            None => self.likely_defaults().next().unwrap_or(&built_in),
        };
        // CRI-O does not start if it cannot find conmon for a handler, and conmon may not be on
        // PATH. So its settings come from the first handler that is not a shim.
        let others = self.likely_defaults().chain(self.handlers().map(|(_, table)| table));
        let with_conmon = [default].into_iter().chain(others).find(|table| !is_shim(table));
        Inheritance::new(default, with_conmon.unwrap_or(&built_in))
    }

    /// The tables that the files have for the default handler, for crun and for runc.
    fn likely_defaults(&self) -> impl Iterator<Item = &Table> {
        let names = self.text("crio.runtime.default_runtime").into_iter().chain(BUILT_IN_HANDLERS);
        names.filter_map(|name| self.handlers.get(name)).map(|defined| &defined.table)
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
            if !handler.adopt
                && let Some(theirs) = self.handlers.get(&name)
            {
                return Err(Error::HandlerTaken { file: theirs.file.clone(), handler: name });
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
        if let Some(level) = log_level {
            runtime.insert("log_level".to_owned(), level.into());
        }
        let mut tables = wrap(wrap(runtime, "runtime"), "crio");
        for setting in &self.wanted {
            setting.add_to(&mut tables);
        }
        Ok(tables)
    }

    /// Checks that the config `after` has the `wanted` handlers, and otherwise differs from this
    /// one only in the `replaced` handlers and the log level.
    ///
    /// Both configs are what `crio config` printed. That command comments the handlers out if all
    /// of them are built in, so a built-in handler may be missing from `after`.
    ///
    /// # Errors
    ///
    /// [`Error::SideEffect`] for any other difference, and [`Error::NotLoaded`] for a wanted
    /// handler that is missing.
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
        for (name, old) in &self.handlers {
            let is_ours = replaced.iter().chain(wanted).any(|ours| ours.name == *name);
            let is_kept = match after.handlers.get(name) {
                Some(new) => new.table == old.table,
                None => BUILT_IN_HANDLERS.contains(&name.as_str()),
            };
            if !is_ours && !is_kept {
                return Err(Error::SideEffect(format!("the handler {name}")));
            }
        }
        let path = |name: &String| after.handlers.get(name)?.table.get("runtime_path")?.as_str();
        match wanted.iter().find(|ours| path(&ours.name) != Some(&ours.path)) {
            Some(missing) => Err(Error::NotLoaded(missing.name.clone())),
            None => Ok(()),
        }
    }
}
