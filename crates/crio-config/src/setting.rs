//! Single values of CRI-O's own settings, and the keys that a user may not set.

use std::collections::BTreeMap;

use toml::{Table, Value};

use crate::error::Error;

const LOSES_PODS: &str = "the node would lose its running pods; set it in the node's image";
const USE_CLASSES: &str = "handlers are set by `classes`";

/// The keys, and whole tables, that are refused, each with the reason.
const REFUSED: &[(&str, &str)] = &[
    ("crio.root", LOSES_PODS),
    ("crio.runroot", LOSES_PODS),
    ("crio.imagestore", LOSES_PODS),
    ("crio.storage_driver", LOSES_PODS),
    ("crio.storage_option", LOSES_PODS),
    ("crio.version_file", LOSES_PODS),
    ("crio.version_file_persist", LOSES_PODS),
    ("crio.clean_shutdown_file", LOSES_PODS),
    ("crio.api.listen", LOSES_PODS),
    ("crio.network.network_dir", LOSES_PODS),
    ("crio.network.plugin_dirs", LOSES_PODS),
    ("crio.runtime.cgroup_manager", LOSES_PODS),
    ("crio.runtime.container_attach_socket_dir", LOSES_PODS),
    ("crio.runtime.container_exits_dir", LOSES_PODS),
    ("crio.runtime.default_runtime", LOSES_PODS),
    ("crio.runtime.namespaces_dir", LOSES_PODS),
    ("crio.runtime.selinux", LOSES_PODS),
    ("crio.runtime.log_level", "it is set by `runtimeLogLevel`"),
    ("crio.runtime.runtimes", USE_CLASSES),
];

/// The keys of `[crio.runtime]` that `crio config` prints after the tables of the handlers.
const PRINTED_LATE: [&str; 3] =
    ["disable_hostport_mapping", "hostnetwork_disable_selinux", "timezone"];

/// One value that CRI-O is to have.
#[derive(Debug, Clone, PartialEq)]
pub struct Setting {
    path: Vec<String>,
    value: Value,
}

impl Setting {
    /// Every value of a config.
    ///
    /// # Errors
    ///
    /// Fails if the text is not TOML, or has a key that is not safe to set under running pods.
    pub fn parse_all(text: &str) -> Result<Vec<Self>, Error> {
        let table: Table = text.parse().map_err(|mut error: toml::de::Error| {
            error.set_input(None);
            Error::Settings(Box::new(error))
        })?;
        let mut settings = Vec::new();
        collect(&[], table, &mut settings);
        for setting in &settings {
            let key = setting.key();
            let overlaps = |refused: &str| {
                refused.split('.').zip(key.split('.')).all(|(one, other)| one == other)
            };
            if let Some(&(_, why)) = REFUSED.iter().find(|(refused, _)| overlaps(refused)) {
                return Err(Error::RefusedKey { key, why });
            }
        }
        Ok(settings)
    }

    /// The dotted key, in lower case, since CRI-O ignores its case.
    pub fn key(&self) -> String {
        self.path.join(".").to_ascii_lowercase()
    }

    /// The value.
    pub fn value(&self) -> &Value {
        &self.value
    }

    pub(crate) fn add_to(&self, config: &mut Table) {
        let Some((key, parents)) = self.path.split_last() else { return };
        let table = parents.iter().try_fold(config, |table, parent| {
            table.entry(parent.as_str()).or_insert(Value::Table(Table::new())).as_table_mut()
        });
        if let Some(table) = table {
            table.insert(key.clone(), self.value.clone());
        }
    }
}

fn collect(parents: &[String], table: Table, settings: &mut Vec<Setting>) {
    for (key, value) in table {
        let mut path = parents.to_vec();
        path.push(key);
        match value {
            Value::Table(inner) => collect(&path, inner, settings),
            value => settings.push(Setting { path, value }),
        }
    }
}

/// The output of `crio config`, with each key moved to the table that it belongs to. That command
/// prints a few keys of `[crio.runtime]` after the handlers, where TOML would read them as keys of
/// the last handler.
pub fn regrouped(printed: &str) -> String {
    let is_late = |line: &&str| {
        let pair = line.trim_start_matches("# ").split_once(" = ");
        pair.is_some_and(|(key, _)| PRINTED_LATE.contains(&key))
    };
    let (late, mut lines): (Vec<&str>, Vec<&str>) = printed.lines().partition(is_late);
    let Some(header) = lines.iter().position(|line| *line == "[crio.runtime]") else {
        return printed.to_owned();
    };
    let rest = lines.split_off(header + 1);
    [lines, late, rest].concat().join("\n") + "\n"
}

/// The settings that `crio config` has printed as comments, which it does for those at their
/// defaults. A value that takes several lines is `None`.
pub(crate) fn commented_in(printed: &str) -> BTreeMap<String, Option<Value>> {
    let mut section = "";
    let mut found = BTreeMap::new();
    for line in printed.lines() {
        if let Some(header) = line.strip_prefix('[').and_then(|rest| rest.strip_suffix(']')) {
            section = header;
        } else if let Some((key, value)) =
            line.strip_prefix("# ").and_then(|pair| pair.split_once(" = "))
            && !key.contains(' ')
        {
            found.insert(format!("{section}.{key}"), value.trim().parse().ok());
        }
    }
    found
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_key_that_is_printed_after_a_handler_is_not_the_handlers() {
        let printed = regrouped(
            "[crio.runtime]\n# pids_limit = -1\n[crio.runtime.runtimes.a]\n\
             # disable_hostport_mapping = false\ntimezone = \"UTC\"\n",
        );
        let values: Table = printed.parse().unwrap();
        assert_eq!(values["crio"]["runtime"]["timezone"].as_str(), Some("UTC"));
        let defaults = commented_in(&printed);
        assert_eq!(defaults["crio.runtime.pids_limit"], Some(Value::Integer(-1)));
        assert_eq!(defaults["crio.runtime.disable_hostport_mapping"], Some(Value::Boolean(false)));
    }
}
