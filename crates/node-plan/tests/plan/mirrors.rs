//! When mirrors are asked, and which answers will do.

use serde_json::{Value, json};
use shimwright_node_plan::mirrors::Answer::{Down, Given, Wrong};
use shimwright_node_plan::mirrors::{NewRegistry, are_asked_after};

use crate::daemon_settings::with_mirror;
use crate::fake_node::{FakeNode, and, install, with_handler};

const HOSTS: &str = "/etc/containerd/certs.d/docker.io/hosts.toml";

fn asked(node: &mut FakeNode, fields: Value) -> Vec<NewRegistry> {
    node.plan(&install("a", fields)).unwrap().new_registries
}

fn with_class_and(mirror: &str) -> Value {
    and(with_handler("a", "1"), with_mirror(mirror))
}

#[test]
fn only_a_new_or_altered_entry_is_asked_and_never_in_a_repair() {
    let mut node = FakeNode::containerd([1, 7, 24]);
    assert_eq!(asked(&mut node, with_mirror("https://one")).len(), 1);
    node.apply(&install("a", with_mirror("https://one")));
    assert_eq!(asked(&mut node, with_mirror("https://two")).len(), 1);
    assert!(asked(&mut node, with_class_and("https://one")).is_empty());
    node.write(HOSTS, "# Damaged.\n");
    assert!(asked(&mut node, with_mirror("https://one")).is_empty());
}

#[test]
fn one_mirror_that_answers_is_enough() {
    let new = asked(&mut FakeNode::containerd([1, 7, 24]), with_mirror("https://one")).remove(0);
    assert!(new.accepts(&[Down, Given]) && new.accepts(&[Given, Wrong]));
    assert!(!new.accepts(&[Down, Wrong]));
}

#[test]
fn an_outage_costs_a_node_no_first_class_unless_it_would_lose_working_settings() {
    let mut node = FakeNode::containerd([1, 7, 24]);
    let first = asked(&mut node, with_class_and("https://one")).remove(0);
    assert!(first.accepts(&[Down]) && !first.accepts(&[Wrong]));
    node.apply(&install("a", with_handler("a", "1")));
    assert!(!asked(&mut node, with_class_and("https://one"))[0].accepts(&[Down]));

    for theirs in [HOSTS, "/etc/containerd/certs.d/_default/hosts.toml"] {
        let mut node = FakeNode::containerd([1, 7, 24]);
        node.write(theirs, "# Theirs.\n");
        assert!(!asked(&mut node, with_class_and("https://one"))[0].accepts(&[Down]));
    }
}

#[test]
fn a_mirror_that_may_be_the_runtimes_own_service_is_asked_after_the_switch() {
    let is_asked_after = |fields: Value| {
        let mut node = FakeNode::containerd([1, 7, 24]);
        are_asked_after(&node.plan(&install("a", fields)).unwrap().steps)
    };
    let mirror = with_mirror("http://localhost:5000");
    let service = json!({"services": [{"name": "cache", "command": ["/bin/cache"]}]});
    assert!(!is_asked_after(mirror.clone()));
    assert!(is_asked_after(and(mirror, service)));
}
