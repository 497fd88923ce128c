//! A class of a NodeRuntime, as RuntimeClasses.

use k8s_openapi::api::core::v1 as core;
use k8s_openapi::api::node::v1::{Overhead, RuntimeClass, Scheduling};
use k8s_openapi::apimachinery::pkg::api::resource::Quantity;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use shimwright_api::{Class, Name, NodeRuntimeSpec, SchedulingMode, Text, Toleration, labels};

/// The RuntimeClass of `class` and one for each alias. They select the nodes where it is proven,
/// or those that `spec` selects if its mode says so.
///
/// `handler` differs from the class's own while no node has proven a changed one.
pub fn render(
    runtime: &Name,
    spec: &NodeRuntimeSpec,
    class: &Class,
    handler: &Name,
) -> Vec<RuntimeClass> {
    let pool = spec.node_selector.match_labels.iter().chain(&class.node_selector.match_labels);
    let node_selector = match spec.scheduling.mode {
        SchedulingMode::NodeSelector => {
            pool.map(|(key, it)| (key.to_string(), it.to_string())).collect()
        }
        _ => [(labels::class(&class.name), labels::READY.to_owned())].into(),
    };
    let tolerations: Vec<_> = class.tolerations.iter().map(toleration).collect();
    let scheduling = Scheduling {
        node_selector: Some(node_selector),
        tolerations: Some(tolerations).filter(|it| !it.is_empty()),
    };
    let render = |name: &Name| RuntimeClass {
        metadata: ObjectMeta {
            name: Some(name.to_string()),
            labels: Some([(labels::RUNTIME.to_owned(), runtime.to_string())].into()),
            ..ObjectMeta::default()
        },
        handler: handler.to_string(),
        overhead: overhead(class),
        scheduling: Some(scheduling.clone()),
    };
    class.names().map(render).collect()
}

/// The RuntimeClass of the Pods that prove `handler`. It selects no label, since a node has none
/// before its proof, and no class can have its name. `spec` gives it the overhead of real pods.
pub fn for_probes(runtime: &Name, spec: Option<&NodeRuntimeSpec>, handler: &Name) -> RuntimeClass {
    let mut classes = spec.into_iter().flat_map(|spec| &spec.classes);
    RuntimeClass {
        metadata: ObjectMeta {
            name: Some(format!("shimwright-probe.{runtime}.{handler}")),
            labels: Some([(labels::PROBE.to_owned(), "true".to_owned())].into()),
            ..ObjectMeta::default()
        },
        handler: handler.to_string(),
        overhead: classes.find(|class| class.handler() == handler).and_then(overhead),
        scheduling: None,
    }
}

/// A RuntimeClass that is on its way out. It selects a label that no node has, since nodes keep
/// the ready label for the pods that are bound to them.
pub fn closed(class: &RuntimeClass) -> RuntimeClass {
    let mut closed = class.clone();
    let selector = closed.scheduling.get_or_insert_default().node_selector.get_or_insert_default();
    selector.insert(labels::CLOSED.to_owned(), "true".to_owned());
    closed
}

fn overhead(class: &Class) -> Option<Overhead> {
    let amounts = class.overhead.iter();
    let amounts = amounts.map(|(name, amount)| (name.to_string(), Quantity(amount.to_string())));
    (!class.overhead.is_empty()).then(|| Overhead { pod_fixed: Some(amounts.collect()) })
}

fn toleration(ours: &Toleration) -> core::Toleration {
    // The API server stores an empty string as no string.
    let text = |text: &Option<Text>| text.as_ref().map(Text::to_string).filter(|it| !it.is_empty());
    core::Toleration {
        key: text(&ours.key),
        operator: ours.operator.map(|it| it.to_string()),
        value: text(&ours.value),
        effect: ours.effect.map(|it| it.to_string()),
        toleration_seconds: ours.toleration_seconds,
    }
}
