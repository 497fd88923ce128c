//! Finds what an edit added when its [`Footprint`] is lost, by our comments and our paths.

use toml::Value;

use crate::config::layout::DROP_IN;
use crate::config::model::Config;
use crate::edit::footprint::{Carrier, Footprint, Scaffolding};
use crate::edit::generator::Generator;
use crate::edit::settings::{PROXY_PLUGINS, Setting};
use crate::error::Error;
use crate::files::Files;
use crate::plugin::{IMAGES, Plugin, built_in_runc};
use crate::tables;
use crate::text::file::File;
use crate::text::lines::whole_lines;
use crate::text::render::{MARKER, NO_VERSION};
use crate::text::spans::walk;
use crate::wanted::handler::Handler;
use crate::wanted::request::{Snapshotter, Wanted};
use crate::wanted::value::ConfigValue;

/// What a config shows of an earlier edit. Two things leave no trace: a value that the edit
/// replaced, and whether the edit created the root file.
#[derive(Debug, Clone, Default)]
#[non_exhaustive]
pub struct Traces {
    /// The footprint to pass to the next edit.
    pub footprint: Footprint,
    /// What to ask that edit for, so that it changes nothing.
    pub wanted: Wanted,
}

impl Config {
    /// Finds what is ours: all that stands under our comment, and any handler whose binary
    /// `is_our_binary` accepts. The second test is needed because a tool that rewrites the file
    /// drops its comments.
    ///
    /// # Errors
    ///
    /// Fails if a source of `generator` cannot be read, or one of the comments around our block in
    /// it is missing.
    pub fn traces(
        &self,
        generator: Option<&Generator>,
        files: &impl Files,
        is_our_binary: impl Fn(&str) -> bool,
    ) -> Result<Traces, Error> {
        let mut traces = Traces::default();
        if let Some(generator) = generator {
            traces.footprint.carrier = self.find_carrier(generator, files)?;
            // With no carrier, whatever the config still shows goes when it is generated again.
            if traces.footprint.carrier.is_none() {
                return Ok(traces);
            }
        }
        // k0s merges our drop-in into another file, without the comments.
        let drop_in = match &traces.footprint.carrier {
            Some(Carrier::File(path)) => {
                let text = files.read(path).ok().flatten();
                text.and_then(|text| File::parse(path.clone(), text).ok())
            }
            _ => None,
        };
        for file in &self.files {
            let is_marked =
                |path: &[&str]| [file].into_iter().chain(&drop_in).any(|file| file.is_marked(path));
            for plugin in Plugin::NEWEST_FIRST {
                traces.find_handlers(file, plugin, is_marked, &is_our_binary);
            }
            traces.find_settings(file, is_marked);
            traces.find_values(file, is_marked);
        }
        Ok(traces)
    }

    /// Makes the next edit treat `value` as ours, wherever the config has it. The value that it
    /// replaced is not known, so taking `value` back leaves containerd's own default.
    pub fn claim(&self, value: &ConfigValue, ours: &mut Footprint) {
        if ours.has_set(value) {
            return;
        }
        for file in &self.files {
            for (path, found) in tables::leaves(&file.values) {
                if ConfigValue::found(&path, found).as_ref() == Some(value) {
                    ours.settings.push(Setting::found_in(file, &path, found));
                }
            }
        }
    }
}

impl Traces {
    fn find_handlers(
        &mut self,
        file: &File,
        plugin: Plugin,
        is_marked: impl Fn(&[&str]) -> bool,
        is_our_binary: impl Fn(&str) -> bool,
    ) {
        let Some(runtimes) = tables::get_table(&file.values, &plugin.runtimes()) else { return };
        let mut holds_ours = false;
        for (name, entry) in runtimes {
            let handler = entry.as_table().and_then(|entry| Handler::from_entry(name, entry));
            let Some(handler) = handler else { continue };
            if is_marked(&plugin.handler(name)) || is_our_binary(handler.path()) {
                holds_ours = true;
                self.footprint.claim(&handler);
                if handler.inherits {
                    self.footprint.inheriting.insert(name.clone());
                }
                self.wanted.handlers.retain(|earlier| earlier.name != handler.name);
                self.wanted.handlers.push(handler);
            }
        }
        if holds_ours {
            self.footprint.scaffolding = Some(Scaffolding {
                file: file.path.clone(),
                created_with_version: (file.path.file_name() == Some(DROP_IN))
                    .then(|| file.version.unwrap_or(NO_VERSION)),
                plugin,
                // We write no header for the tables above a handler. One that has a header is
                // someone else's, so all of them are kept.
                tables_found: plugin.runtimes().len(),
                added_runc: is_marked(&plugin.handler("runc"))
                    && runtimes.get("runc") == Some(&built_in_runc().into()),
            });
        }
    }

    fn find_settings(&mut self, file: &File, is_marked: impl Fn(&[&str]) -> bool) {
        let proxies = tables::get_table(&file.values, &[PROXY_PLUGINS]).into_iter().flatten();
        for (name, entry) in proxies.filter(|(name, _)| is_marked(&[PROXY_PLUGINS, name])) {
            let text = |path: &[&str]| tables::get(entry.as_table()?, path).and_then(Value::as_str);
            let mut snapshotter = Snapshotter::new(name, text(&["address"]).unwrap_or_default());
            snapshotter.root = text(&["exports", "root"]).map(str::to_owned);
            self.wanted.snapshotters.push(snapshotter);
            self.footprint.settings.push(Setting::found_in(file, &[PROXY_PLUGINS, name], entry));
        }
        for (path, value) in tables::leaves(&file.values) {
            let is_one_we_set = matches!(
                path[..],
                ["debug", "level"]
                    | ["plugins", .., "disable_snapshot_annotations" | "discard_unpacked_layers"]
                    | ["plugins", IMAGES, "runtime_platforms", _, "snapshotter"]
            );
            if is_one_we_set && (is_marked(&path) || is_marked(&path[..path.len() - 1])) {
                if path[0] == "debug" {
                    self.wanted.log_level = value.as_str().map(str::to_owned);
                }
                // An edit sets these keys for a snapshotter. With no snapshotter of ours, the value
                // must have been asked for by itself.
                if self.wanted.snapshotters.is_empty() {
                    self.wanted.values.extend(ConfigValue::found(&path, value));
                }
                self.footprint.settings.push(Setting::found_in(file, &path, value));
            }
        }
    }

    /// Finds the values that an edit has added, other than those that `find_settings` finds.
    fn find_values(&mut self, file: &File, is_marked: impl Fn(&[&str]) -> bool) {
        let has_carrier = self.footprint.carrier.is_some();
        if !has_carrier && !file.text.contains(MARKER) {
            return;
        }
        for (path, value) in tables::leaves(&file.values) {
            let Some(found) = ConfigValue::found(&path, value) else { continue };
            // A key is ours if it has our comment. The comment above a header covers all of the
            // table's keys in a carrier. Elsewhere it covers only the first key, since each further
            // key of ours gets a comment of its own.
            let is_ours = is_marked(&path)
                || is_marked(&path[..path.len() - 1])
                    && (has_carrier || file.follows_header(&path));
            let is_their_default = value.as_str().is_some_and(|name| {
                found == ConfigValue::default_handler(name)
                    && !self.footprint.handlers.contains_key(name)
            });
            if !is_ours || is_their_default || self.footprint.has_set(&found) {
                continue;
            }
            self.wanted.values.push(found);
            self.footprint.settings.push(Setting::found_in(file, &path, value));
            if self.footprint.scaffolding.is_none() && file.path.file_name() == Some(DROP_IN) {
                self.footprint.scaffolding = Some(Scaffolding {
                    file: file.path.clone(),
                    created_with_version: Some(file.version.unwrap_or(NO_VERSION)),
                    plugin: Plugin::V3,
                    tables_found: Plugin::V3.runtimes().len(),
                    added_runc: false,
                });
            }
        }
    }
}

impl File {
    /// Whether our comment stands above the header or the key at `path`.
    fn is_marked(&self, path: &[&str]) -> bool {
        self.start_of(path)
            .is_some_and(|start| self.text[whole_lines(&self.text, start..start)].contains(MARKER))
    }

    /// Whether the key at `path` is on the line below its table's header.
    fn follows_header(&self, path: &[&str]) -> bool {
        let Some((_, parent)) = path.split_last() else { return false };
        let (Some(header), Some(key)) = (self.start_of(parent), self.start_of(path)) else {
            return false;
        };
        self.text.get(header..key).is_some_and(|between| between.matches('\n').count() == 1)
    }

    /// The offset of the header or the key at `path`. `None` if that has no line of its own.
    fn start_of(&self, path: &[&str]) -> Option<usize> {
        let document = self.document().ok()?;
        let (name, parent) = path.split_last()?;
        let walk = walk(document.as_table(), parent);
        if walk.depth < parent.len() || walk.braces.is_some() {
            return None;
        }
        let (key, item) = walk.table.get_key_value(name)?;
        let span = match item.as_table() {
            Some(table) if table.is_implicit() => None,
            Some(table) => table.span(),
            None => key.span(),
        };
        span.map(|span| span.start)
    }
}
