//! Finds kata-deploy's values in a document, whatever they are wrapped in.

use serde_json::Value;

use crate::error::Error;
use crate::kata_deploy::daemon_set;
use crate::kata_deploy::gitops::{self, Chart};
use crate::kata_deploy::recognition::{are_surely_values, are_values, is_named_kata_deploy};
use crate::source::Source;

/// How deep a chart may be among the subcharts of another.
const MAX_DEPTH: usize = 3;

/// The values of each kata-deploy that `document` installs. `title` names the document.
pub(crate) fn find_values(title: &str, document: Value) -> Result<Vec<Source>, Error> {
    if document.get("kind").is_none() {
        if document.get("kata-deploy").is_none() && are_values(&document) {
            return Ok(vec![Source::new("kata-deploy's values".to_owned(), document)]);
        }
        let subcharts = subcharts(&document, MAX_DEPTH);
        return subcharts.iter().filter_map(|subchart| subchart.open().transpose()).collect();
    }
    let name = format!("kata-deploy's values in {title}");
    let wrapper = Source::new(title.to_owned(), document);
    if let Some(values) = daemon_set::values(&wrapper)? {
        let mut source = Source::new(name, values);
        source.note("", "only the image, the variables and the choice of nodes are read; compare the classes with `kubectl get runtimeclasses`");
        return Ok(vec![source]);
    }
    let mut found = Vec::new();
    for Chart { reference, version, values, unread } in gitops::charts(&wrapper)? {
        let count_before = found.len();
        if is_named_kata_deploy(&reference) {
            let mut source = Source::new(name.clone(), with_tag(values, version));
            source.note("", "only the chart's version and values are read; stop that object from installing it again");
            found.push(source);
        } else {
            for subchart in subcharts(&values, MAX_DEPTH) {
                found.extend(subchart.open()?);
            }
        }
        // Values that cannot be read are an error. They may hold a node selector, and without it
        // Kata would go to nodes that were kept free of it.
        if let Some(path) = unread
            && found.len() > count_before
        {
            return Err(wrapper.error(&path, "not all of the values can be read from it; import what `helm get values --all` prints, or the rendered DaemonSet"));
        }
    }
    Ok(found)
}

/// The values with the chart's version as the image's tag, unless they have a tag. A chart's
/// version is that of the Kata that it installs.
fn with_tag(mut values: Value, version: Option<String>) -> Value {
    let is_exact = |version: &String| {
        let numbers = Vec::from_iter(version.split('.'));
        numbers.len() == 3 && numbers.iter().all(|number| number.parse::<u32>().is_ok())
    };
    let has_tag = !values["image"]["tag"].is_null() && values["image"]["tag"] != "";
    if !has_tag && let Some(version) = version.filter(is_exact) {
        gitops::set(&mut values, &["image", "tag"], version.into());
    }
    values
}

/// kata-deploy's part of a parent chart's values.
struct Subchart<'a> {
    key: &'a str,
    values: &'a Value,
}

/// Each kata-deploy among a chart's dependencies, by its own name or under an alias.
fn subcharts(parent: &Value, depth: usize) -> Vec<Subchart<'_>> {
    let mut found = Vec::new();
    for (key, values) in parent.as_object().into_iter().flatten() {
        if values.is_object() && (key == "kata-deploy" || are_surely_values(values)) {
            found.push(Subchart { key, values });
        } else if depth > 1 {
            found.extend(subcharts(values, depth - 1));
        }
    }
    found
}

impl Subchart<'_> {
    /// The subchart's values, as a document to convert. `None` if the parent turns the subchart
    /// off.
    fn open(&self) -> Result<Option<Source>, Error> {
        let name = format!("kata-deploy's values under {}", self.key);
        let mut source = Source::new(name, self.values.clone());
        if source.flag("/enabled")? == Some(false) {
            return Ok(None);
        }
        source.leave("", &["global"], "kata-deploy does not read it");
        source.note("", "the parent chart's other values are not read");
        Ok(Some(source))
    }
}
