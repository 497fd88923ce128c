//! When an undo may put its reload of systemd off.

use serde_json::{Value, json};
use shimwright_node_plan::preflight::reload::{may_put_off, stopped_services};
use shimwright_node_plan::record::{DraftPlace, ServiceId, Step, Swap};
use shimwright_node_plan::units;

use crate::default_handler::as_default;
use crate::fake_node::{FakeNode, and, install, name, with_snapshotter};
use crate::services::{node_with, with_services};

fn may_wait_in_upgrade(fields: impl Fn(&str) -> Value) -> bool {
    let mut node = node_with(fields("1"));
    let steps = node.plan(&install("a", fields("2"))).unwrap().steps;
    may_put_off(&steps, &node.record, &node.state.files)
}

#[test]
fn a_reload_for_the_services_of_a_class_can_wait() {
    assert!(may_wait_in_upgrade(with_services));
    assert!(may_wait_in_upgrade(|flag| with_snapshotter("a", flag)));
}

#[test]
fn a_reload_for_what_every_pod_needs_cannot_wait() {
    assert!(!may_wait_in_upgrade(|flag| {
        and(with_snapshotter("a", flag), json!({"containerd": {"defaultSnapshotter": "nydus"}}))
    }));
    assert!(!may_wait_in_upgrade(|flag| {
        let service = json!({"name": "manager", "command": ["/bin/manager", flag]});
        and(as_default("a"), json!({"services": [service]}))
    }));

    let node = FakeNode::containerd([2, 1, 4]);
    let drop_in = Step::Swap(Swap::File {
        path: units::command_override("containerd.service"),
        before: None,
        after: Some("new".to_owned()),
        draft: DraftPlace::Beside,
    });
    assert!(!may_put_off(&[drop_in], &node.record, &node.state.files));
}

#[test]
fn a_service_waits_for_the_reload_with_the_one_that_it_comes_after() {
    let steps =
        node_with(with_services("1")).plan(&install("a", with_services("2"))).unwrap().steps;
    let service = |own: &str| ServiceId::new(&name("a"), &name(own));
    assert_eq!(stopped_services(&steps), [&service("worker"), &service("manager")]);
}
