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
/// A handler cannot be changed, so such a class is deleted, and created by the next plan.
pub fn plan(runtime: &Name, wanted: &[RuntimeClass], present: &[RuntimeClass]) -> Vec<Write> {
    let same_name =
        |one: &RuntimeClass, other: &RuntimeClass| one.metadata.name == other.metadata.name;
    let missing = wanted.iter().filter(|class| !present.iter().any(|it| same_name(it, class)));
    let mut writes: Vec<_> = missing.cloned().map(Write::Create).collect();
    for class in present.iter().filter(|class| owner(class) == Some(runtime.as_str())) {
        match wanted.iter().find(|it| same_name(it, class) && it.handler == class.handler) {
            None => writes.push(Write::Delete(class.clone())),
            Some(wanted)
                if wanted.scheduling == class.scheduling && overhead(wanted) == overhead(class) => {
            }
            Some(wanted) => {
                writes.push(Write::Update(RuntimeClass {
                    metadata: class.metadata.clone(),
                    ..wanted.clone()
                }));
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
