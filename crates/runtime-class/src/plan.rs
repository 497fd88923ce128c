//! Wanted and present classes in, writes out.

use std::collections::BTreeMap;

use k8s_openapi::api::node::v1::RuntimeClass;
use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;
use shimwright_api::{Name, Quantity, labels};

/// A write to the API server.
#[derive(Debug, Clone, PartialEq)]
pub enum Write {
    /// Create this class.
    Create(RuntimeClass),
    /// Replace a class with this one, which has the resource version that it was planned from.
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
/// A handler cannot be changed, so such a class is deleted, and created by the next plan. Of other
/// owners' classes, only those that are `adopted` are written.
pub fn plan(
    runtime: &Name,
    wanted: &[RuntimeClass],
    present: &[RuntimeClass],
    adopted: &[&Name],
) -> Vec<Write> {
    let same_name =
        |one: &RuntimeClass, other: &RuntimeClass| one.metadata.name == other.metadata.name;
    let missing = wanted.iter().filter(|class| !present.iter().any(|it| same_name(it, class)));
    let mut writes: Vec<_> = missing.cloned().map(Write::Create).collect();
    let is_own = |class: &RuntimeClass| owner(class) == Some(runtime.as_str());
    let is_adopted = |class: &RuntimeClass| {
        adopted.iter().any(|it| class.metadata.name.as_deref() == Some(it.as_str()))
    };
    for class in present.iter().filter(|class| is_own(class) || is_adopted(class)) {
        match wanted.iter().find(|it| same_name(it, class) && it.handler == class.handler) {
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
                // An adopted class must not be collected with the object that made it.
                metadata.owner_references.take_if(|_| !is_own(class));
                writes.push(Write::Update(RuntimeClass { metadata, ..wanted.clone() }));
            }
        }
    }
    writes
}

fn overhead(class: &RuntimeClass) -> BTreeMap<&str, Option<Quantity>> {
    let amounts = class.overhead.iter().flat_map(|it| it.pod_fixed.iter().flatten());
    amounts
        .map(|(name, it)| (name.as_str(), IntOrString::String(it.0.clone()).try_into().ok()))
        .collect()
}
