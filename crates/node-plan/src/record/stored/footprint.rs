//! The stored form of what is ours in containerd's config. [`containerd::Footprint`] says what each
//! field means.

use std::collections::{BTreeMap, BTreeSet};

use camino::Utf8PathBuf;
use serde::{Deserialize, Serialize};
use shimwright_containerd_config as containerd;
use shimwright_containerd_config::footprint as parts;

use super::form::Stored;

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Footprint {
    handlers: BTreeMap<String, String>,
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    inheriting: BTreeSet<String>,
    scaffolding: Option<Scaffolding>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    settings: Vec<Setting>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    carrier: Option<Carrier>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    displaced: Vec<Displaced>,
}

impl Stored for containerd::Footprint {
    type Form = Footprint;

    fn to_stored(&self) -> Footprint {
        let Self { handlers, inheriting, scaffolding, settings, carrier, displaced } = self.clone();
        Footprint {
            handlers,
            inheriting,
            scaffolding: scaffolding.to_stored(),
            settings: settings.to_stored(),
            carrier: carrier.to_stored(),
            displaced: displaced.to_stored(),
        }
    }

    fn from_stored(stored: Footprint) -> Self {
        let Footprint { handlers, inheriting, scaffolding, settings, carrier, displaced } = stored;
        Self {
            handlers,
            inheriting,
            scaffolding: Stored::from_stored(scaffolding),
            settings: Stored::from_stored(settings),
            carrier: Stored::from_stored(carrier),
            displaced: Stored::from_stored(displaced),
        }
    }
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Scaffolding {
    file: Utf8PathBuf,
    created_with_version: Option<i64>,
    plugin: Plugin,
    tables_found: usize,
    added_runc: bool,
}

impl Stored for parts::Scaffolding {
    type Form = Scaffolding;

    fn to_stored(&self) -> Scaffolding {
        let Self { file, created_with_version, plugin, tables_found, added_runc } = self.clone();
        Scaffolding {
            file,
            created_with_version,
            plugin: plugin.to_stored(),
            tables_found,
            added_runc,
        }
    }

    fn from_stored(stored: Scaffolding) -> Self {
        let Scaffolding { file, created_with_version, plugin, tables_found, added_runc } = stored;
        Self {
            file,
            created_with_version,
            plugin: Stored::from_stored(plugin),
            tables_found,
            added_runc,
        }
    }
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Plugin {
    V1,
    V2,
    V3,
}

impl Stored for parts::Plugin {
    type Form = Plugin;

    fn to_stored(&self) -> Plugin {
        match self {
            Self::V1 => Plugin::V1,
            Self::V2 => Plugin::V2,
            Self::V3 => Plugin::V3,
        }
    }

    fn from_stored(stored: Plugin) -> Self {
        match stored {
            Plugin::V1 => Self::V1,
            Plugin::V2 => Self::V2,
            Plugin::V3 => Self::V3,
        }
    }
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Setting {
    file: Utf8PathBuf,
    path: Vec<String>,
    value: toml::Value,
    replaced: Option<String>,
    tables_found: usize,
}

impl Stored for parts::Setting {
    type Form = Setting;

    fn to_stored(&self) -> Setting {
        let Self { file, path, value, replaced, tables_found } = self.clone();
        Setting { file, path, value, replaced, tables_found }
    }

    fn from_stored(stored: Setting) -> Self {
        let Setting { file, path, value, replaced, tables_found } = stored;
        Self { file, path, value, replaced, tables_found }
    }
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Carrier {
    File(Utf8PathBuf),
    Template { path: Utf8PathBuf, created: bool },
}

impl Stored for parts::Carrier {
    type Form = Carrier;

    fn to_stored(&self) -> Carrier {
        match self.clone() {
            Self::File(path) => Carrier::File(path),
            Self::Template { path, created } => Carrier::Template { path, created },
        }
    }

    fn from_stored(stored: Carrier) -> Self {
        match stored {
            Carrier::File(path) => Self::File(path),
            Carrier::Template { path, created } => Self::Template { path, created },
        }
    }
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Displaced {
    file: Utf8PathBuf,
    plugin: Plugin,
    name: String,
    entry: toml::Table,
    cuts: Vec<Cut>,
    length: usize,
}

impl Stored for parts::Displaced {
    type Form = Displaced;

    fn to_stored(&self) -> Displaced {
        let Self { file, plugin, name, entry, cuts, length } = self.clone();
        Displaced { file, plugin: plugin.to_stored(), name, entry, cuts: cuts.to_stored(), length }
    }

    fn from_stored(stored: Displaced) -> Self {
        let Displaced { file, plugin, name, entry, cuts, length } = stored;
        Self {
            file,
            plugin: Stored::from_stored(plugin),
            name,
            entry,
            cuts: Stored::from_stored(cuts),
            length,
        }
    }
}

#[derive(Serialize, Deserialize)]
pub struct Cut {
    offset: usize,
    text: String,
}

impl Stored for parts::Cut {
    type Form = Cut;

    fn to_stored(&self) -> Cut {
        let Self { offset, text } = self.clone();
        Cut { offset, text }
    }

    fn from_stored(stored: Cut) -> Self {
        let Cut { offset, text } = stored;
        Self { offset, text }
    }
}
