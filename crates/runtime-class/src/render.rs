//! Renders a class of a NodeRuntime as RuntimeClasses.

use k8s_openapi::api::core::v1 as core;
use k8s_openapi::api::node::v1::{Overhead, RuntimeClass, Scheduling};
use k8s_openapi::apimachinery::pkg::api::resource::Quantity;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use shimwright_api::{Class, Name, NodeRuntimeSpec, SchedulingMode, Text, Toleration, labels};

/// The RuntimeClass of `class`, and one for each alias. They select the nodes on which the class is
/// proven or, in the scheduling mode `NodeSelector`, the nodes that `spec` selects.
///
/// `handler` is normally the class's own. After an edit, pass the old one until a node has proven
/// the new one.
pub fn render(
    runtime: &Name,
    spec: &NodeRuntimeSpec,
    class: &Class,
    handler: &Name,
) -> Vec<RuntimeClass> {
    let pool = spec.node_selector.match_labels.iter().chain(&class.node_selector.match_labels);
    let node_selector = match spec.scheduling.mode {
        SchedulingMode::NodeSelector => {
            pool.map(|(key, value)| (key.to_string(), value.to_string())).collect()
        }
        _ => [(labels::class(&class.name), labels::READY.to_owned())].into(),
    };
    let tolerations: Vec<_> = class.tolerations.iter().map(toleration).collect();
    let scheduling = Scheduling {
        node_selector: Some(node_selector),
        tolerations: Some(tolerations).filter(|all| !all.is_empty()),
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

/// The RuntimeClass of the Pods that prove `handler`. It selects no label, since a node has no
/// ready label before its proof. Its name has dots, so no class of a spec can have the same one. It
/// takes its overhead from `spec`, so that a probe is sized like a real pod.
pub fn for_probes(runtime: &Name, spec: Option<&NodeRuntimeSpec>, handler: &Name) -> RuntimeClass {
    let mut classes = spec.map_or(&[][..], |spec| &spec.classes).iter();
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

/// Closes a RuntimeClass to new pods, by making it select a label that no node has. Taking the
/// ready label away would not do, since nodes keep that for the pods that are bound to them.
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
    // The API server drops an empty string, so a class that had one would never equal the stored
    // class.
    let text =
        |text: &Option<Text>| text.as_ref().map(Text::to_string).filter(|text| !text.is_empty());
    core::Toleration {
        key: text(&ours.key),
        operator: ours.operator.map(|operator| operator.to_string()),
        value: text(&ours.value),
        effect: ours.effect.map(|effect| effect.to_string()),
        toleration_seconds: ours.toleration_seconds,
    }
}
