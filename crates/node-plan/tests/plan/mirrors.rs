//! When mirrors are asked, and which answers will do.

use std::collections::BTreeSet;

use serde_json::{Value, json};
use shimwright_node_plan::mirrors::Answer::{self, Down, Given, Untrusted, Wrong};
use shimwright_node_plan::mirrors::{NewRegistry, Reply, may_be_mended};

use crate::daemon_settings::with_mirror;
use crate::fake_node::{FakeNode, and, install, name, with_handler};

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

fn remote(answer: Answer) -> Reply {
    Reply { answer, is_on_node: false }
}

#[test]
fn one_mirror_that_answers_is_enough() {
    let new = asked(&mut FakeNode::containerd([1, 7, 24]), with_mirror("https://one")).remove(0);
    let accepts = |answers: [Answer; 2]| new.accepts(&answers.map(remote), &BTreeSet::new());
    assert!(accepts([Down, Given]) && accepts([Given, Wrong]));
    assert!(!accepts([Down, Wrong]));
}

#[test]
fn an_outage_is_tolerated_only_for_a_revision_that_is_proven_elsewhere() {
    for fields in [with_mirror("https://one"), with_class_and("https://one")] {
        let new = asked(&mut FakeNode::containerd([1, 7, 24]), fields).remove(0);
        let accepts = |answer, proven: &str| new.accepts(&[remote(answer)], &[name(proven)].into());
        assert!(accepts(Down, "a"));
        assert!(!accepts(Down, "another"));
        assert!(!accepts(Wrong, "a") && !accepts(Untrusted, "a"));
    }
}

#[test]
fn a_mirror_that_is_down_takes_the_place_of_no_settings() {
    for theirs in [HOSTS, "/etc/containerd/certs.d/_default/hosts.toml"] {
        let mut node = FakeNode::containerd([1, 7, 24]);
        node.write(theirs, "# Theirs.\n");
        let new = asked(&mut node, with_mirror("https://one")).remove(0);
        assert!(!new.accepts(&[remote(Down)], &[name("a")].into()));
    }
}

#[test]
fn only_a_failure_that_the_change_may_mend_is_left_to_the_proof() {
    let mends = |fields: &Value, reply: Reply| {
        let change = install("a", and(with_mirror("https://one"), fields.clone()));
        may_be_mended(&[reply], &FakeNode::containerd([1, 7, 24]).plan(&change).unwrap().steps)
    };
    let local = Reply { answer: Down, is_on_node: true };
    assert!(!mends(&json!({}), local));

    let service = json!({"services": [{"name": "cache", "command": ["/bin/cache"]}]});
    assert!(mends(&service, local));
    assert!(!mends(&service, remote(Down)));

    let file = |path: &str| json!({"hostFiles": [{"path": path, "content": "ours"}]});
    let certificate = file("/etc/ssl/certs/ours.pem");
    assert!(mends(&certificate, remote(Untrusted)));
    assert!(!mends(&certificate, remote(Down)) && !mends(&certificate, remote(Wrong)));
    assert!(mends(&file("/etc/hosts"), remote(Down)));
}
