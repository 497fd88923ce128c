//! Adoption: one of our handlers takes the place of someone else's handler of the same name.

use camino::Utf8PathBuf;
use serde::{Deserialize, Serialize};
use toml::Table;

use crate::config::model::Config;
use crate::error::Error;
use crate::plugin::Plugin;
use crate::tables;
use crate::text::file::File;
use crate::text::surgery::{Cut, Deletion};
use crate::wanted::handler::Handler;

/// The result of [`Config::adopt`].
pub(super) struct Adoption {
    /// The config without the adopted handlers.
    pub(super) cleared: Config,
    /// The definitions that must come back when our handlers go.
    pub(super) displaced: Vec<Displaced>,
}

/// One file's definition of the default handler, which must come back when ours goes: containerd
/// serves no CRI without its default handler.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Displaced {
    /// The file that had the definition.
    pub file: Utf8PathBuf,
    /// The plugin whose table had it.
    pub plugin: Plugin,
    /// The handler's name.
    pub name: String,
    /// The definition's values.
    pub entry: Table,
    /// The definition's text, in the order in which it was taken out.
    pub cuts: Vec<Cut>,
    /// The file's length without the definition. If that has changed, the cuts no longer fit.
    pub length: usize,
}

impl Displaced {
    /// Puts the definition back, byte for byte if the cuts still fit. Does nothing if someone has
    /// defined the handler in that file since.
    pub(super) fn return_to(&self, file: File) -> Result<File, Error> {
        let path = self.plugin.handler(&self.name);
        if file.path != self.file || tables::get(&file.values, &path).is_some() {
            return Ok(file);
        }
        let entry = self.entry.clone().into();
        let as_written = self.text_with_cuts(&file.text);
        match as_written.and_then(|text| file.checked(text, &path, Some(&entry)).ok()) {
            Some(restored) => Ok(restored),
            None => file.with_table(&path, &self.entry),
        }
    }

    fn text_with_cuts(&self, text: &str) -> Option<String> {
        if text.len() != self.length {
            return None;
        }
        self.cuts.iter().rev().try_fold(text.to_owned(), |text, cut| {
            let (head, tail) = text.split_at_checked(cut.offset)?;
            Some([head, &cut.text, tail].concat())
        })
    }
}

impl Config {
    /// Takes out every definition of the handlers that `wanted` adopts.
    pub(super) fn adopt(&self, wanted: &[Handler]) -> Result<Adoption, Error> {
        let mut cleared = self.clone();
        let mut displaced = Vec::new();
        for handler in wanted.iter().filter(|handler| handler.adopt) {
            let name = handler.name.as_str();
            for (original, file) in self.files.iter().zip(&mut cleared.files) {
                let plugin = self.plugin_of(original);
                let path = plugin.handler(name);
                let Some(found) = tables::get(&original.values, &path) else { continue };
                let Deletion { file: rest, cuts } = file.cut(&path)?;
                *file = rest;
                if let Some(entry) = found.as_table()
                    && [self.default_handler(), "runc"].contains(&name)
                {
                    displaced.push(Displaced {
                        file: file.path.clone(),
                        plugin,
                        name: name.to_owned(),
                        entry: entry.clone(),
                        cuts,
                        length: file.text.len(),
                    });
                }
            }
        }
        Ok(Adoption { cleared, displaced })
    }

    /// Fails if the edit from `before` to this config removes the default handler. That happens if
    /// someone has made one of our handlers the default.
    pub(super) fn ensure_default_outlasts(&self, before: &Self) -> Result<(), Error> {
        let default = self.default_handler();
        if default == "runc" || before.entry(default).is_none() || self.entry(default).is_some() {
            return Ok(());
        }
        Err(Error::DefaultHandler { file: self.root.clone(), handler: default.to_owned() })
    }
}
