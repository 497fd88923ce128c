//! Edits a generated config, by changing the files that its generator reads.

use std::collections::BTreeMap;

use camino::Utf8PathBuf;

use super::footprint::{Carrier, Footprint};
use super::generator::{Generator, MICROK8S_TEMPLATE, k0s_drop_in, read};
use super::outcome::{Edit, FileChange};
use super::settings::Setting;
use crate::config::layout::{DROP_IN, Target};
use crate::config::model::Config;
use crate::error::Error;
use crate::files::Files;
use crate::plugin::{Plugin, built_in_runc};
use crate::tables;
use crate::text::file::File;
use crate::text::{render, template};
use crate::wanted::handler::Handler;
use crate::wanted::request::Wanted;

/// A template that renders to all of k3s' built-in one, whichever release of k3s reads it.
const K3S_BASE: &str = "{{ template \"base\" . }}\n";
/// The handlers that k3s defines by itself once it finds their binaries. A second table of the same
/// name would keep containerd from starting.
const K3S_OWN_HANDLERS: [&str; 11] = [
    "crun",
    "lunatic",
    "nvidia",
    "nvidia-cdi",
    "nvidia-experimental",
    "slight",
    "spin",
    "wasmedge",
    "wasmer",
    "wasmtime",
    "wws",
];
/// The first line of a file that is wholly ours.
const OWNED: &str = "# Written by Shimwright, which will undo any edit, and also remove it.\n";

/// The text that each file is to have. `None` if the file is not to exist.
type Texts = BTreeMap<Utf8PathBuf, Option<String>>;

/// The file that is to hold our handlers, and its whole text.
struct CarrierText {
    carrier: Carrier,
    text: String,
}

impl Generator {
    /// Whether the generator's built-in template may define the handler `name`.
    pub fn may_define(&self, name: &str) -> bool {
        *self == Self::K3s && K3S_OWN_HANDLERS.contains(&name)
    }
}

impl Footprint {
    /// The changes that take all that is ours out of a generated config's sources. The config
    /// itself is not needed.
    ///
    /// # Errors
    ///
    /// Fails if a source cannot be read, or one of the comments around our block is missing.
    pub fn withdraw(&self, files: &impl Files) -> Result<Vec<FileChange>, Error> {
        changes(self.carrier_without_ours(files)?, files)
    }

    fn carrier_without_ours(&self, files: &impl Files) -> Result<Texts, Error> {
        match &self.carrier {
            None => Ok(Texts::new()),
            Some(Carrier::File(path)) => Ok([(path.clone(), None)].into()),
            Some(Carrier::Template { path, created }) => {
                let rest = read(files, path)?.map(|text| template::with_block(path, &text, None));
                let rest = rest.transpose()?;
                // A template that we created goes too, unless someone has added to it.
                let is_as_created = *created && rest.as_deref() == Some(K3S_BASE);
                Ok([(path.clone(), if is_as_created { None } else { rest })].into())
            }
        }
    }
}

impl Config {
    /// Like [`Self::edit`], for a config that `generator` wrote. The changes are to the files that
    /// the generator reads. A handler is adopted only from one of those files, or from an import,
    /// since the generator would write any other again. The default handler is never adopted.
    ///
    /// # Errors
    ///
    /// Fails as [`Self::edit`] does. Also fails if the config has not been generated yet, a setting
    /// cannot be made from outside the template, or someone else's file is in the way of ours.
    pub fn edit_generated(
        &self,
        generator: &Generator,
        ours: &Footprint,
        wanted: &Wanted,
        files: &impl Files,
    ) -> Result<Edit, Error> {
        if self.files.is_empty() {
            return Err(Error::NotGenerated(self.root.clone()));
        }
        let mut wanted = wanted.clone();
        let theirs = self.without(ours)?;
        let mut adopted = Vec::new();
        for handler in wanted.handlers.iter_mut().filter(|handler| handler.adopt) {
            let definitions = theirs.definitions_in_sources(generator, &handler.name, files)?;
            handler.adopt =
                !definitions.is_empty() || self.is_awaiting_rendering(ours, handler, files)?;
            adopted.extend(definitions);
        }
        let is_copied = matches!(generator, Generator::Image(_));
        let mut edit = self.edit(ours, &wanted)?;
        let mut texts = ours.carrier_without_ours(files)?;
        if wanted != Wanted::default() {
            if !is_copied {
                self.ensure_settings_are_with_handlers(&edit.footprint)?;
            }
            let CarrierText { carrier, text } =
                self.carrier_for(generator, ours, &wanted.handlers, &edit, files)?;
            let (Carrier::File(path) | Carrier::Template { path, .. }) = &carrier;
            let is_new = matches!(carrier, Carrier::File(_)) && !texts.contains_key(path);
            if is_new && read(files, path)?.is_some_and(|text| !text.starts_with(OWNED)) {
                return Err(Error::Foreign(path.clone()));
            }
            texts.insert(path.clone(), Some(text));
            edit.footprint.carrier = Some(carrier);
        }
        for definition in adopted {
            let text = match texts.get(&definition.source) {
                Some(edited) => edited.clone(),
                None => read(files, &definition.source)?,
            };
            if let Some(rest) = text.and_then(|text| definition.remove_from(&text)) {
                texts.insert(definition.source, Some(rest));
            }
        }
        edit.changes = changes(texts, files)?;
        if is_copied {
            // Only the root is read-only, so an import that the edit went to is changed in place.
            let to_imports = edit.preview.iter().filter(|change| change.path != self.root);
            edit.changes.extend(to_imports.cloned());
            edit.outdates_daemon |= edit.changes.iter().any(outdates_copy);
        }
        Ok(edit)
    }

    /// Whether the root still shows a handler that an earlier edit has replaced in the sources. That
    /// lasts until the distribution next starts.
    fn is_awaiting_rendering(
        &self,
        ours: &Footprint,
        handler: &Handler,
        files: &impl Files,
    ) -> Result<bool, Error> {
        let Some(Carrier::File(carrier) | Carrier::Template { path: carrier, .. }) = &ours.carrier
        else {
            return Ok(false);
        };
        let name = handler.name.as_str();
        let is_in_root = self.files.first().is_some_and(|root| {
            tables::get(&root.values, &self.plugin_of(root).handler(name)).is_some()
        });
        let header = format!("[{}]", tables::display(&self.plugin().handler(name)));
        let text = read(files, carrier)?.unwrap_or_default();
        let is_in_carrier = text.contains(&header) && text.contains(handler.path());
        Ok(is_in_root && is_in_carrier && !K3S_OWN_HANDLERS.contains(&name))
    }

    /// Finds the file that holds our handlers, by our comments in it.
    pub(crate) fn find_carrier(
        &self,
        generator: &Generator,
        files: &impl Files,
    ) -> Result<Option<Carrier>, Error> {
        let imported = self.files().skip(1).map(|(path, _)| path.to_owned());
        for path in generator.sources(&self.root).into_iter().chain(imported) {
            let Some(text) = read(files, &path)? else { continue };
            if text.starts_with(OWNED) {
                return Ok(Some(Carrier::File(path)));
            }
            let rest = template::with_block(&path, &text, None)?;
            if rest != text {
                return Ok(Some(Carrier::Template { path, created: rest == K3S_BASE }));
            }
        }
        Ok(None)
    }

    /// Fails if a setting had to go in a later file than the handlers, since that file would
    /// override whatever our carrier says. Also fails for a key outside any table.
    fn ensure_settings_are_with_handlers(&self, footprint: &Footprint) -> Result<(), Error> {
        // In a carrier our settings follow tables, so a key outside any table would land in the
        // last of them.
        let is_out_of_reach =
            |setting: &&Setting| Some(&setting.file) != footprint.file() || setting.path.len() < 2;
        match footprint.settings.iter().find(is_out_of_reach) {
            Some(overridden) => Err(self.unsettable(overridden)),
            None => Ok(()),
        }
    }

    fn unsettable(&self, setting: &Setting) -> Error {
        Error::Unsettable {
            file: self.root.clone(),
            key: tables::display(&setting.path()),
            value: setting.value.to_string(),
        }
    }

    /// Chooses the file from which `generator` will pick `edit` up, and writes that file's text.
    fn carrier_for(
        &self,
        generator: &Generator,
        ours: &Footprint,
        handlers: &[Handler],
        edit: &Edit,
        files: &impl Files,
    ) -> Result<CarrierText, Error> {
        match generator {
            Generator::K3s => match self.without(ours)?.target() {
                Target::New { path, .. } => drop_in(path, edit),
                Target::Present(file) if file.path != self.root && file.path.ends_with(DROP_IN) => {
                    drop_in(file.path.clone(), edit)
                }
                Target::Present(_) => self.in_template(
                    self.k3s_template(files)?,
                    generator,
                    ours,
                    handlers,
                    edit,
                    files,
                ),
            },
            Generator::MicroK8s => {
                let path = self.root.with_file_name(MICROK8S_TEMPLATE);
                self.in_template(path, generator, ours, handlers, edit, files)
            }
            Generator::K0s => drop_in(k0s_drop_in(&self.root), edit),
            Generator::Image(copy) => {
                let root = edit.config.files().map(|(_, text)| text).next().unwrap_or_default();
                Ok(CarrierText {
                    carrier: Carrier::File(copy.clone()),
                    text: format!("{OWNED}{root}"),
                })
            }
        }
    }

    /// Puts `edit` in our block of the template at `path`.
    fn in_template(
        &self,
        path: Utf8PathBuf,
        generator: &Generator,
        ours: &Footprint,
        handlers: &[Handler],
        edit: &Edit,
        files: &impl Files,
    ) -> Result<CarrierText, Error> {
        let uneditable = || Error::Uneditable(path.clone());
        let mut content = String::new();
        for (name, block) in handler_blocks(edit) {
            let block = template::escape(&block).ok_or_else(uneditable)?;
            if *generator == Generator::K3s && K3S_OWN_HANDLERS.contains(&name) {
                content += &unless_k3s_defines(name, &block);
            } else {
                content += &block;
            }
        }
        // Our block follows whatever the template renders to, and TOML lets it open no table that
        // is defined there already. The tables of the handlers that we adopt will be gone.
        let mut cleared = self.without(ours)?.adopt(handlers)?.cleared;
        let rendered = cleared.files.swap_remove(0).text;
        let fits =
            |content: &str| File::parse(path.clone(), format!("{rendered}\n{content}")).is_ok();
        let settings = &edit.footprint.settings;
        if let Some(setting) = settings.iter().find(|setting| !fits(&setting_blocks([*setting]))) {
            return Err(self.unsettable(setting));
        }
        content += &template::escape(&setting_blocks(settings)).ok_or_else(uneditable)?;
        if !fits(&content) {
            return Err(uneditable());
        }

        let present = read(files, &path)?;
        let created = present.is_none()
            || ours.carrier == Some(Carrier::Template { path: path.clone(), created: true });
        let text =
            template::with_block(&path, present.as_deref().unwrap_or(K3S_BASE), Some(&content))?;
        Ok(CarrierText { carrier: Carrier::Template { path, created }, text })
    }
}

/// Wraps a handler's block in a template condition, so that k3s' own definition wins.
fn unless_k3s_defines(name: &str, block: &str) -> String {
    format!(
        "# {{{{ if not (index .ExtraRuntimes \"{name}\").RuntimeType }}}}\n{block}# {{{{ end }}}}\n"
    )
}

/// Whether a daemon that runs from the copy of a read-only config would notice `change`. Writing
/// runc out does not count, since the daemon has that built in.
fn outdates_copy(change: &FileChange) -> bool {
    let Some(before) = &change.before else { return false };
    let runc = Plugin::V2.handler("runc");
    let parse = |text: &String| File::parse(change.path.clone(), text.clone()).ok();
    let with_runc = parse(before).and_then(|file| file.with_table(&runc, &built_in_runc()).ok());
    let after = change.after.as_ref().and_then(parse);
    with_runc.zip(after).is_none_or(|(with_runc, after)| with_runc.values != after.values)
}

/// The name of each handler that an edit added, and its entry as TOML that stands alone.
fn handler_blocks(edit: &Edit) -> impl Iterator<Item = (&str, String)> {
    edit.footprint.entries().filter_map(|name| {
        Some((name, render::block(&edit.config.plugin().handler(name), edit.config.entry(name)?)))
    })
}

/// The settings as TOML that stands alone. Values of one table share a header, since TOML allows a
/// header only once.
fn setting_blocks<'a>(settings: impl IntoIterator<Item = &'a Setting>) -> String {
    let mut tables = BTreeMap::<_, toml::Table>::new();
    for setting in settings {
        let mut path = setting.path();
        let entry = match &setting.value {
            toml::Value::Table(entry) => entry.clone(),
            value => path.pop().map(|key| (key.to_owned(), value.clone())).into_iter().collect(),
        };
        tables.entry(path).or_default().extend(entry);
    }
    tables.iter().map(|(path, entry)| render::block(path, entry)).collect()
}

/// Puts `edit` in a file of our own at `path`.
fn drop_in(path: Utf8PathBuf, edit: &Edit) -> Result<CarrierText, Error> {
    let mut text = format!("{OWNED}{}", render::new_file(edit.config.version()));
    text.extend(handler_blocks(edit).map(|(_, block)| block));
    text += &setting_blocks(&edit.footprint.settings);
    let file = File::parse(path, text)?;
    Ok(CarrierText { carrier: Carrier::File(file.path), text: file.text })
}

/// The changes that give `files` these texts.
fn changes(texts: Texts, files: &impl Files) -> Result<Vec<FileChange>, Error> {
    let mut changes = Vec::new();
    for (path, after) in texts {
        let before = read(files, &path)?;
        if before != after {
            changes.push(FileChange { path, before, after });
        }
    }
    Ok(changes)
}
