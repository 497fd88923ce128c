//! Finds the catalog's entry that a NodeRuntime was made from, and compares the two.

use std::cmp::Reverse;

use serde_json::Value;

use crate::catalog::{ENTRIES, Entry};
use crate::commands::upgrade::source::Source;
use crate::manifests::artifacts::{self, Artifact};
use crate::yaml;

/// Other names of a project's releases, each with the name that the catalog has.
const OTHER_NAMES: [(&str, &str); 1] = [("kata-go-static", "kata-static")];

/// The fields that differ with the version or with a mirror, and so are not compared.
const VERSIONED_FIELDS: [&str; 5] = ["digest", "image", "runc", "url", "version"];

/// An entry of the catalog, parsed.
pub(super) struct Template {
    pub(super) entry: &'static Entry,
    pub(super) runtime: Value,
    pub(super) artifacts: Vec<Artifact>,
}

impl Template {
    pub(super) fn all() -> Vec<Self> {
        let parse = |entry: &'static Entry| {
            let runtime = yaml::documents(entry.text).ok()?.get(0)?.clone();
            Some(Self { entry, artifacts: artifacts::of_runtime("", &runtime), runtime })
        };
        ENTRIES.iter().filter_map(parse).collect()
    }

    /// The entry that is most like `runtime`. It must share a source's project with it or, failing
    /// that, a class or its name.
    pub(super) fn find<'a>(all: &'a [Self], runtime: &Value) -> Option<&'a Self> {
        let artifacts = artifacts::of_runtime("", runtime);
        if artifacts.is_empty() {
            return None;
        }
        let likeness = |template: &Self| {
            let has_source = artifacts.iter().any(|artifact| template.is_source_of(artifact));
            let has_name = template.runtime["metadata"]["name"] == runtime["metadata"]["name"];
            (has_source, template.shared_classes(runtime), has_name)
        };
        all.iter().filter(|template| likeness(template) != (false, 0, false)).min_by_key(
            |template| (Reverse(likeness(template)), template.differences(runtime).len()),
        )
    }

    /// What entries with one version have in common, such as `kata`.
    pub(super) fn family(&self) -> &'static str {
        self.entry.name.split('-').next().unwrap_or_default()
    }

    /// Whether `artifact` is a release of the same project as one of the entry's.
    pub(super) fn is_source_of(&self, artifact: &Artifact) -> bool {
        let project = Source::of(artifact).project;
        let other_name = OTHER_NAMES.iter().find(|(other, _)| *other == project);
        let project = other_name.map_or(project, |(_, name)| *name);
        self.artifacts.iter().any(|own| Source::of(own).project == project)
    }

    /// The fields that the entry sets, and that `runtime` lacks or has another value for.
    pub(super) fn differences(&self, runtime: &Value) -> Vec<String> {
        differences("spec", &self.runtime["spec"], &runtime["spec"])
    }

    fn shared_classes(&self, runtime: &Value) -> usize {
        let theirs = items(&runtime["spec"]["classes"]);
        let ours = items(&self.runtime["spec"]["classes"]).iter();
        ours.filter(|class| theirs.iter().any(|other| other["name"] == class["name"])).count()
    }
}

/// The items of a list. Anything else has none.
pub(super) fn items(list: &Value) -> &[Value] {
    list.as_array().map(Vec::as_slice).unwrap_or_default()
}

fn differences(at: &str, catalogs: &Value, users: &Value) -> Vec<String> {
    match (catalogs, users) {
        (Value::Object(fields), Value::Object(_)) => fields
            .iter()
            .filter(|(key, _)| !VERSIONED_FIELDS.contains(&key.as_str()))
            .flat_map(|(key, field)| differences(&format!("{at}.{key}"), field, &users[key]))
            .collect(),
        (Value::Array(list), Value::Array(others)) if list.iter().all(Value::is_object) => {
            let mut found = Vec::new();
            for (index, item) in list.iter().enumerate() {
                let at = match identity(item) {
                    Some(name) => format!("{at}[{name}]"),
                    None => format!("{at}[{index}]"),
                };
                let nearest = others
                    .iter()
                    .filter(|other| identity(other) == identity(item))
                    .map(|other| differences(&at, item, other))
                    .min_by_key(Vec::len);
                found.extend(nearest.unwrap_or_else(|| vec![at]));
            }
            found
        }
        (Value::Bool(false), Value::Null) => Vec::new(),
        _ if catalogs == users => Vec::new(),
        _ => vec![at.to_owned()],
    }
}

/// What tells an item from the others of its list, wherever the user has put it.
fn identity(item: &Value) -> Option<&str> {
    ["name", "path", "arch"].into_iter().find_map(|key| item[key].as_str())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn each_entry_is_found_under_another_name() {
        let all = Template::all();
        assert_eq!(all.len(), ENTRIES.len());
        for template in &all {
            let mut runtime = template.runtime.clone();
            runtime["metadata"]["name"] = json!("mine");
            let found = Template::find(&all, &runtime).unwrap();
            assert_eq!(
                found.differences(&runtime),
                Vec::<String>::new(),
                "{}",
                template.entry.name
            );
            assert_eq!(found.family(), template.family());
        }
    }

    #[test]
    fn what_the_entry_sets_is_compared_and_what_the_user_adds_is_not() {
        let catalogs =
            json!({"debug": false, "classes": [{"name": "a", "handler": "a"}, {"name": "b"}]});
        let users =
            json!({"rollout": {}, "classes": [{"name": "c"}, {"name": "a", "handler": "x"}]});
        let expected = ["spec.classes[a].handler", "spec.classes[b]"];
        assert_eq!(differences("spec", &catalogs, &users), expected);
    }
}
