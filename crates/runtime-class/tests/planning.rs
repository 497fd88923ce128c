//! What is written for each difference between wanted and present classes.
#![cfg(test)]

use k8s_openapi::api::node::v1::RuntimeClass;
use shimwright_api::{Name, NodeRuntimeSpec};
use shimwright_runtime_class::{Write, closed, plan, render};

fn name(text: &str) -> Name {
    text.parse().unwrap()
}

fn classes(runtime: &str, fields: &str) -> Vec<RuntimeClass> {
    classes_of(runtime, &format!("classes: [{{name: a, existing: {{}}, {fields}}}]"))
}

fn classes_of(runtime: &str, spec: &str) -> Vec<RuntimeClass> {
    let spec: NodeRuntimeSpec = serde_saphyr::from_str(&format!("{{{spec}}}")).unwrap();
    render(&name(runtime), &spec, &spec.classes[0], spec.classes[0].handler())
}

#[test]
fn an_alias_has_the_handler_and_the_nodes_of_its_class() {
    let rendered = classes(
        "kata",
        "handler: h, aliases: [b], overhead: {cpu: 250m, example.com/key: 1},
         tolerations: [{key: pool, operator: Exists, value: '', effect: NoSchedule}]",
    );
    insta::assert_snapshot!(serde_saphyr::to_string(&rendered).unwrap());
}

#[test]
fn an_amount_that_the_api_server_respelt_is_no_difference() {
    let wanted = classes("r", "overhead: {cpu: '0.25'}");
    let present = classes("r", "overhead: {cpu: 250m}");
    assert_eq!(plan(&name("r"), &wanted, &present, &[]), []);
}

#[test]
fn an_update_keeps_what_others_put_in_the_metadata() {
    let wanted = classes("r", "overhead: {cpu: 1}");
    let mut present = classes("r", "");
    present[0].metadata.annotations = Some([("theirs".to_owned(), "kept".to_owned())].into());
    let expected = RuntimeClass { metadata: present[0].metadata.clone(), ..wanted[0].clone() };
    assert_eq!(plan(&name("r"), &wanted, &present, &[]), [Write::Update(expected)]);
}

#[test]
fn a_class_that_is_dropped_or_changes_handler_is_deleted() {
    let present = classes("r", "aliases: [b]");
    let deletions: Vec<_> = present.iter().cloned().map(Write::Delete).collect();
    assert_eq!(plan(&name("r"), &classes("r", "handler: new"), &present, &[]), deletions);
}

#[test]
fn a_class_of_someone_else_is_never_written() {
    let mut unlabelled = classes("r", "handler: theirs");
    unlabelled[0].metadata.labels = None;
    for present in [unlabelled, classes("other", "handler: theirs")] {
        assert_eq!(plan(&name("r"), &classes("r", ""), &present, &[]), []);
        assert_eq!(plan(&name("r"), &[], &present, &[]), []);
    }
}

#[test]
fn an_adopted_class_gets_our_label() {
    let wanted = classes("r", "");
    let theirs = classes("other", "");
    assert_eq!(
        plan(&name("r"), &wanted, &theirs, &[&name("a")]),
        [Write::Update(wanted[0].clone())]
    );
}

#[test]
fn a_closed_class_selects_a_label_that_no_node_has() {
    let spec = "nodeSelector: {matchLabels: {pool: vm}}, scheduling: {mode: NodeSelector}, classes: [{name: a, existing: {}}]";
    let keys = |class: RuntimeClass| {
        Vec::from_iter(class.scheduling.unwrap().node_selector.unwrap().into_keys())
    };
    let class = classes_of("r", spec).remove(0);
    assert_eq!(keys(closed(&class)), ["pool", "shimwright.dev/closed"]);
    let by_ready_label = closed(&classes("r", "")[0]);
    assert_eq!(keys(by_ready_label), ["class.shimwright.dev/a", "shimwright.dev/closed"]);
    assert_eq!(keys(class), ["pool"]);
}
