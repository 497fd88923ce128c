//! The order of a change's operations, and of its undo's.

use serde_json::json;
use shimwright_node_plan::record::{DraftPlace, Journal, Swap};
use shimwright_node_plan::sequence::{self, Direction, ReloadNeed, reload_need};
use shimwright_node_plan::{Change, units};

use crate::fake_node::{
    FakeExecutor, FakeNode, and, block_on, install, remove, with_handler, with_snapshotter,
};

/// The operations of a change, and then those of its undo.
fn there_and_back(mut node: FakeNode, change: &Change) -> String {
    let journal = Journal { steps: node.plan(change).unwrap().steps };
    let mut executor = FakeExecutor::new(node.state.clone());
    block_on(sequence::switch(&journal, Some(&node.daemon.engine), &mut executor)).unwrap();
    executor.log.push("--".to_owned());
    block_on(sequence::undo(&journal, &mut executor)).unwrap();
    executor.log.join("\n")
}

#[test]
fn a_new_snapshotter_is_up_before_the_daemon_and_an_undo_stops_it_first() {
    insta::assert_snapshot!(there_and_back(FakeNode::containerd([1, 7, 27]), &install("a", with_snapshotter("a", "1"))), @r"
    OpenJournal
    apply /opt/shimwright/a/current
    apply /etc/systemd/system/shimwright-snapshotter-nydus.service
    apply /etc/systemd/system/multi-user.target.wants/shimwright-snapshotter-nydus.service
    apply /etc/containerd/config.toml
    ReloadUnits(Forward)
    apply Start of the snapshotter nydus
    apply the restart of containerd.service
    ReviveDependents
    CheckDaemonBinary
    Prove
    CloseJournal
    --
    ClearProbes
    revert Start of the snapshotter nydus
    revert /etc/containerd/config.toml
    revert /etc/systemd/system/multi-user.target.wants/shimwright-snapshotter-nydus.service
    revert /etc/systemd/system/shimwright-snapshotter-nydus.service
    revert /opt/shimwright/a/current
    ReloadUnits(Back)
    revert the restart of containerd.service
    ReviveDependents
    ClearProbes
    CloseJournal
    ");
}

fn comes_before(log: &str, first: &str, second: &str) -> bool {
    log.find(first).unwrap() < log.find(second).unwrap()
}

#[test]
fn a_snapshotter_that_goes_is_stopped_only_after_the_proof() {
    let mut node = FakeNode::containerd([1, 7, 27]);
    node.apply(&install("a", with_snapshotter("a", "1")));
    let log = there_and_back(node, &remove("a"));
    assert!(comes_before(&log, "Prove", "apply StopLast of the snapshotter"), "{log}");
    assert!(
        comes_before(&log, "revert StopLast of the snapshotter", "revert the restart"),
        "{log}"
    );
}

#[test]
fn an_upgrades_link_moves_after_containerds_restart_and_before_crios() {
    let link_moves_first = |mut node: FakeNode| {
        node.apply(&install("a", with_handler("a", "1")));
        let upgrade =
            install("a", and(with_handler("a", "2"), json!({"runtimeLogLevel": "debug"})));
        comes_before(
            &there_and_back(node, &upgrade),
            "apply /opt/shimwright/a/current",
            "apply the restart",
        )
    };
    assert!(!link_moves_first(FakeNode::containerd([1, 7, 27])));
    assert!(link_moves_first(FakeNode::crio([1, 33, 0])));
}

#[test]
fn only_a_changed_unit_or_a_drop_in_always_needs_a_reload() {
    let file = |name: &str, before: Option<&str>, after: Option<&str>| Swap::File {
        path: units::path(name),
        before: before.map(str::to_owned),
        after: after.map(str::to_owned),
        draft: DraftPlace::Beside,
    };
    let new = file("a.service", None, Some("new"));
    assert_eq!(reload_need(&new, Direction::Forward), ReloadNeed::IfHeld("a.service"));
    assert_eq!(reload_need(&new, Direction::Back), ReloadNeed::No);
    for direction in [Direction::Forward, Direction::Back] {
        assert_eq!(reload_need(&file("a.service", Some("old"), None), direction), ReloadNeed::No);
        assert_eq!(
            reload_need(&file("a.service", Some("old"), Some("new")), direction),
            ReloadNeed::Yes
        );
        assert_eq!(
            reload_need(&file("a.service.d/b.conf", None, Some("new")), direction),
            ReloadNeed::Yes
        );
    }
}
