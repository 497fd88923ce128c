//! Compares the wanted RuntimeClasses with those that exist.

use std::collections::BTreeMap;

use k8s_openapi::api::node::v1::RuntimeClass;
use shimwright_api::{Name, Quantity, labels};

/// A write to the API server.
#[derive(Debug, Clone, PartialEq)]
pub enum Write {
    /// Create this class.
    Create(RuntimeClass),
    /// Replace a class with this one. It carries the resource version that it was planned from.
    Update(RuntimeClass),
    /// Delete this class, if it is still at this resource version.
    Delete(RuntimeClass),
}

/// The NodeRuntime that a RuntimeClass belongs to, if any.
pub fn owner(class: &RuntimeClass) -> Option<&str> {
    class.metadata.labels.as_ref()?.get(labels::RUNTIME).map(String::as_str)
}

/// The next writes that leave `runtime` with the `wanted` classes and no others.
///
/// Kubernetes does not let a handler change, so a class with the wrong one is deleted now and
/// created by the next plan. Another owner's class is written only if its name is in `adopted`.
pub fn plan(
    runtime: &Name,
    wanted: &[RuntimeClass],
    present: &[RuntimeClass],
    adopted: &[&Name],
) -> Vec<Write> {
    let same_name =
        |one: &RuntimeClass, other: &RuntimeClass| one.metadata.name == other.metadata.name;
    let missing =
        wanted.iter().filter(|class| !present.iter().any(|stored| same_name(stored, class)));
    let mut writes: Vec<_> = missing.cloned().map(Write::Create).collect();
    let is_own = |class: &RuntimeClass| owner(class) == Some(runtime.as_str());
    let is_adopted = |class: &RuntimeClass| {
        adopted.iter().any(|name| class.metadata.name.as_deref() == Some(name.as_str()))
    };
    for class in present.iter().filter(|class| is_own(class) || is_adopted(class)) {
        match wanted.iter().find(|new| same_name(new, class) && new.handler == class.handler) {
            None => writes.push(Write::Delete(class.clone())),
            Some(wanted)
                if is_own(class)
                    && wanted.scheduling == class.scheduling
                    && overhead(wanted) == overhead(class) => {}
            Some(wanted) => {
                let mut metadata = class.metadata.clone();
                metadata
                    .labels
                    .get_or_insert_default()
                    .insert(labels::RUNTIME.to_owned(), runtime.to_string());
                if !is_own(class) {
                    // An adopted class must not be garbage-collected with the object that made it.
                    metadata.owner_references = None;
                }
                writes.push(Write::Update(RuntimeClass { metadata, ..wanted.clone() }));
            }
        }
    }
    writes
}

/// A class's overhead as numbers, since the API server may store `0.25` as `250m`.
fn overhead(class: &RuntimeClass) -> BTreeMap<&str, Option<Quantity>> {
    let Some(amounts) = class.overhead.as_ref().and_then(|overhead| overhead.pod_fixed.as_ref())
    else {
        return BTreeMap::new();
    };
    amounts
        .iter()
        .map(|(name, amount)| (name.as_str(), amount.0.parse::<Quantity>().ok()))
        .collect()
}
