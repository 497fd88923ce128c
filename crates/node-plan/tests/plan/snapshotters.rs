//! Snapshotters' units, and the conflicts between them.

use shimwright_node_plan::record::{Manager, Step};

use crate::fake_node::{FakeNode, install, remove, with_handler, with_snapshotter};

const UNIT: &str = "/etc/systemd/system/shimwright-snapshotter-nydus.service";

fn with_nydus() -> FakeNode {
    let mut node = FakeNode::containerd([2, 1, 4]);
    node.apply(&install("a", with_snapshotter("a", "1")));
    node
}

#[test]
fn a_unit_starts_before_the_daemons_and_goes_with_its_runtime() {
    let mut node = with_nydus();
    assert!(node.text(UNIT).unwrap().contains("\nBefore=containerd.service\n"));
    node.apply(&remove("a"));
    assert_eq!(node.text(UNIT), None);
    assert!(node.state.running_snapshotters.is_empty());
}

#[test]
fn a_socket_that_someone_else_serves_is_refused() {
    let mut node = FakeNode::containerd([2, 1, 4]);
    node.state.files.listening.insert("/run/nydus.sock".into());
    assert!(
        node.refusal(&install("a", with_snapshotter("a", "1")))
            .starts_with("/run/nydus.sock is there already")
    );
}

#[test]
fn two_runtimes_cannot_supply_one_snapshotter() {
    assert!(
        with_nydus()
            .refusal(&install("b", with_snapshotter("b", "1")))
            .contains("is there already")
    );
}

#[test]
fn a_snapshotter_needs_systemd() {
    let mut node = FakeNode::containerd([2, 1, 4]);
    node.running_daemon().service.manager = Manager::OpenRc;
    assert_eq!(
        node.refusal(&install("a", with_snapshotter("a", "1"))),
        "the snapshotter nydus needs systemd"
    );
}

#[test]
fn one_that_is_down_is_its_own_runtimes_drift_and_holds_up_no_other() {
    let mut node = with_nydus();
    node.state.files.listening.clear();
    let drift = node.drift(&install("a", with_snapshotter("a", "1")));
    assert_eq!(drift.unwrap(), "the snapshotter nydus is not running");
    let steps = node.plan(&install("b", with_handler("b", "1"))).unwrap().steps;
    assert!(!steps.iter().any(|step| matches!(step, Step::Snapshotter(_))));
}
