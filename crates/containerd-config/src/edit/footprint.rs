//! The footprint: all that an edit added. Callers store it, so its serialized form must not change.

use std::collections::{BTreeMap, BTreeSet};

use camino::Utf8PathBuf;
use serde::{Deserialize, Serialize};

use super::adoption::Displaced;
use super::settings::Setting;
use crate::keys;
use crate::plugin::Plugin;
use crate::wanted::handler::Handler;
use crate::wanted::value::ConfigValue;

/// All that an edit added to a config. Store it, and pass it to the next edit.
///
/// Store it with serde, or in a format of your own. For the latter, this struct and
/// [its parts](crate::footprint) are exhaustive, so that a new field cannot be forgotten.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Footprint {
    /// Each handler's binary, by the handler's name. An entry of that name is ours only while it
    /// runs that binary.
    pub handlers: BTreeMap<String, String>,
    /// The handlers that [inherit](Handler::inherits).
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub inheriting: BTreeSet<String>,
    /// What was added only to hold the handlers.
    pub scaffolding: Option<Scaffolding>,
    /// Our settings outside the handlers, in the order in which they were made.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub settings: Vec<Setting>,
    /// The file that holds the handlers, if a distribution generates the config from that file.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub carrier: Option<Carrier>,
    /// The earlier definitions of the default handler, if one of our handlers adopted it.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub displaced: Vec<Displaced>,
}

/// What was added only to hold the handlers: a file, the tables above them, or an entry for runc.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Scaffolding {
    /// The file that the handlers went to.
    pub file: Utf8PathBuf,
    /// The version that the file was created with, if we created it.
    pub created_with_version: Option<i64>,
    /// The plugin whose table holds the handlers.
    pub plugin: Plugin,
    /// How many of the tables down to `runtimes` were there before.
    pub tables_found: usize,
    /// Whether we wrote an entry for runc. On containerd 1.x, our first handler would otherwise
    /// displace the built-in runc.
    pub added_runc: bool,
}

/// The file that holds our handlers when the config is generated. The generator reads this file,
/// and so carries the handlers into each config that it writes.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Carrier {
    /// A file that is wholly ours.
    File(Utf8PathBuf),
    /// A template in which one block is ours.
    Template {
        /// Where the template is.
        path: Utf8PathBuf,
        /// Whether we made the file too.
        created: bool,
    },
}

impl Footprint {
    /// Makes the next edit treat an entry with this handler's name and binary as ours. Does nothing
    /// if the footprint has a handler of that name already.
    pub fn claim(&mut self, handler: &Handler) {
        self.handlers.entry(handler.name.clone()).or_insert(handler.path().to_owned());
    }

    /// Whether the footprint has this handler as one that does not [inherit](Handler::inherits),
    /// which is how Shimwright 0.1 wrote every handler.
    pub fn predates_inheritance(&self, handler: &str) -> bool {
        self.handlers.contains_key(handler) && !self.inheriting.contains(handler)
    }

    /// Whether the edit has set the key of `value`. An edit leaves a key alone that has the wanted
    /// value already.
    pub fn has_set(&self, value: &ConfigValue) -> bool {
        self.settings.iter().any(|setting| keys::canonical(&setting.path()) == value.path())
    }

    /// The name of every entry that was added, runc's included.
    pub(crate) fn entries(&self) -> impl Iterator<Item = &str> {
        let added_runc =
            self.scaffolding.as_ref().is_some_and(|scaffolding| scaffolding.added_runc);
        let runc = added_runc.then_some("runc");
        runc.into_iter().chain(self.handlers.keys().map(String::as_str))
    }

    /// The file that the handlers went to.
    pub(crate) fn file(&self) -> Option<&Utf8PathBuf> {
        self.scaffolding.as_ref().map(|scaffolding| &scaffolding.file)
    }

    /// The name of each handler that was added, and the path of its binary.
    pub fn binaries(&self) -> impl Iterator<Item = (&str, &str)> {
        self.handlers.iter().map(|(name, binary)| (name.as_str(), binary.as_str()))
    }
}
