//! Which containerd a node runs.

use serde_json::json;
use shimwright_node_plan::Change;
use shimwright_node_plan::eligibility::containerd_to_judge;
use shimwright_node_plan::record::{Origin, Version};

use crate::fake_node::{FakeNode, and, install, name, remove, with_handler};

const DROP_IN: &str = "/etc/systemd/system/containerd.service.d/shimwright.conf";

/// Stages a runtime that needs containerd 1.7, and supplies one that answers so.
fn supplier(node: &mut FakeNode, runtime: &str, answer: Result<[u32; 3], &str>) -> Change {
    let supplies =
        json!({"requires": {"containerd": ">=1.7"}, "replaceContainerd": {"path": "bin"}});
    let change = install(runtime, and(with_handler(runtime, "1"), supplies));
    let containerd = Some(answer.map(Version).map_err(str::to_owned));
    node.stage(&change, Origin { containerd, ..Origin::default() });
    change
}

#[test]
fn a_node_whose_own_will_do_keeps_it() {
    let mut node = FakeNode::containerd([1, 7, 27]);
    let change = supplier(&mut node, "a", Ok([2, 1, 4]));
    node.apply(&change);
    assert_eq!(node.record.replacement, None);
    assert_eq!(node.text(DROP_IN), None);
}

#[test]
fn the_supplied_one_runs_from_its_revision_with_the_nodes_flags_until_its_runtime_goes() {
    let mut node = FakeNode::containerd([1, 6, 20]);
    node.running_daemon().arguments = vec!["--log-level=warn".to_owned()];
    let change = supplier(&mut node, "a", Ok([1, 7, 27]));
    assert!(node.apply(&change).restart().is_some());
    let supplied =
        format!("/opt/shimwright/a/{}/bin/containerd", change.payload().unwrap().revision());
    assert!(
        node.text(DROP_IN)
            .unwrap()
            .contains(&format!("ExecStart=\"{supplied}\" \"--log-level=warn\""))
    );
    assert!(node.apply(&remove("a")).restart().is_some());
    assert_eq!(node.daemon.binary.path, "/usr/bin/containerd");
    assert_eq!(node.text(DROP_IN), None);
}

#[test]
fn of_two_suppliers_the_first_stays_and_the_other_takes_over_when_it_goes() {
    let mut node = FakeNode::containerd([1, 6, 20]);
    for runtime in ["b", "a"] {
        let change = supplier(&mut node, runtime, Ok([1, 7, 27]));
        node.apply(&change);
        assert_eq!(node.record.replacement.as_ref().unwrap().by, name("b"));
    }
    node.apply(&remove("b"));
    assert_eq!(node.record.replacement.unwrap().by, name("a"));
}

#[test]
fn a_supplied_one_that_does_not_run_or_is_too_old_is_refused() {
    for (answer, cause) in
        [(Err("it crashed"), "it crashed"), (Ok([1, 6, 30]), "would run containerd 1.6.30")]
    {
        let mut node = FakeNode::containerd([1, 6, 20]);
        let change = supplier(&mut node, "a", answer);
        let refusal = node.refusal(&change);
        assert!(
            refusal.starts_with("the supplied containerd cannot be used")
                && refusal.contains(cause),
            "{refusal}"
        );
    }
}

#[test]
fn a_supplier_cannot_go_while_another_runtime_needs_its_containerd() {
    let mut node = FakeNode::containerd([1, 6, 20]);
    let change = supplier(&mut node, "a", Ok([1, 7, 27]));
    node.apply(&change);
    node.apply(&install(
        "b",
        and(with_handler("b", "1"), json!({"requires": {"containerd": ">=1.7"}})),
    ));
    assert_eq!(
        node.refusal(&remove("a")),
        "the node would run containerd 1.6.20, and b requires >=1.7"
    );
}

#[test]
fn a_daemon_that_came_back_as_the_nodes_own_is_drift() {
    let mut node = FakeNode::containerd([1, 6, 20]);
    let change = supplier(&mut node, "a", Ok([1, 7, 27]));
    node.apply(&change);
    assert_eq!(node.drift(&change), None);
    node.daemon.binary = node.daemon.own.clone();
    assert!(
        node.drift(&change).unwrap().starts_with("the daemon that runs is not /opt/shimwright/a/")
    );
}

#[test]
fn a_distributions_containerd_is_never_replaced() {
    let mut node = FakeNode::containerd([1, 6, 20]);
    let change = supplier(&mut node, "a", Ok([1, 7, 27]));
    assert_eq!(containerd_to_judge(&node.daemon, change.payload().unwrap()).unwrap(), None);
    node.running_daemon().service.is_its_own = false;
    let refusal = containerd_to_judge(&node.daemon, change.payload().unwrap()).unwrap_err();
    assert!(refusal.to_string().contains("a systemd service of its own"));
}
