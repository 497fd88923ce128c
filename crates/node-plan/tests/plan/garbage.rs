//! What a sweep keeps of a runtime's directory.

use serde_json::json;
use shimwright_node_plan::Change;
use shimwright_node_plan::garbage::{Keep, entries_to_keep, prepare_for_undo};
use shimwright_node_plan::record::Manager;
use shimwright_node_plan::way_back::spares;

use crate::fake_node::{FakeNode, and, install, name, remove, with_handler};

fn revision(number: &str) -> Change {
    install("a", with_handler("a", number))
}

fn at_first_revision() -> FakeNode {
    let mut node = FakeNode::containerd([2, 1, 4]);
    node.apply(&revision("1"));
    node
}

fn current_and(changes: &[Change]) -> Keep {
    let revisions = changes.iter().map(|change| change.payload().unwrap().revision().to_string());
    Keep::Only(revisions.chain(["current".to_owned()]).collect())
}

#[test]
fn a_replaced_revision_stays_until_it_is_known_to_have_no_pods() {
    let mut node = at_first_revision();
    node.apply(&revision("2"));
    node.apply(&revision("3"));
    assert_eq!(
        entries_to_keep(&node.record, &name("a")),
        current_and(&["1", "2", "3"].map(revision))
    );
    assert_eq!(kept_without_pods(&mut node), current_and(&["2", "3"].map(revision)));
}

fn kept_without_pods(node: &mut FakeNode) -> Keep {
    node.record.directories.get_mut(&name("a")).unwrap().retired.clear();
    entries_to_keep(&node.record, &name("a"))
}

#[test]
fn neither_a_failed_upgrade_nor_a_repair_costs_the_revision_before() {
    let mut node = at_first_revision();
    node.apply(&revision("2"));
    let failed = node.plan(&revision("3")).unwrap();
    prepare_for_undo(&mut node.record, &failed.next);
    node.apply(&revision("2"));
    assert_eq!(kept_without_pods(&mut node), current_and(&["1", "2"].map(revision)));
}

#[test]
fn a_change_that_waits_for_a_persons_restart_keeps_both_ways_back() {
    let mut node = at_first_revision();
    node.apply(&revision("2"));
    node.running_daemon().service.manager = Manager::Person;
    let unproven = install("a", with_handler("b", "3"));
    node.apply(&unproven);
    assert_eq!(
        kept_without_pods(&mut node),
        current_and(&[revision("1"), revision("2"), unproven])
    );

    // The proof fails, and the node goes back.
    node.apply(&revision("2"));
    node.record.unproven.clear();
    assert_eq!(kept_without_pods(&mut node), current_and(&["1", "2"].map(revision)));
}

#[test]
fn the_revision_before_can_give_way_only_once_no_pod_runs_from_it() {
    let mut node = at_first_revision();
    node.apply(&revision("2"));
    assert!(spares(&node.record, &node.state.files).is_empty());
    kept_without_pods(&mut node);
    let spare = spares(&node.record, &node.state.files).remove(0);
    let first = revision("1").payload().unwrap().revision();
    assert_eq!(spare.path.file_name(), Some(first.as_str()));
}

#[test]
fn a_revision_that_comes_back_is_no_longer_retired() {
    let mut node = at_first_revision();
    node.apply(&revision("2"));
    node.apply(&revision("1"));
    let retired = Vec::from_iter(node.record.directories[&name("a")].retired.keys().cloned());
    assert_eq!(retired, [revision("2").payload().unwrap().revision()]);
}

#[test]
fn a_revision_that_waits_for_its_turn_stays() {
    let mut node = at_first_revision();
    node.record.directories.get_mut(&name("a")).unwrap().staged =
        Some(revision("2").payload().unwrap().revision());
    assert_eq!(
        entries_to_keep(&node.record, &name("a")),
        current_and(&[revision("1"), revision("2")])
    );
}

#[test]
fn a_revision_that_was_undone_stays_for_the_pods_that_started_on_it() {
    let mut node = at_first_revision();
    let plan = node.plan(&revision("2")).unwrap();
    prepare_for_undo(&mut node.record, &plan.next);
    assert_eq!(
        entries_to_keep(&node.record, &name("a")),
        current_and(&[revision("1"), revision("2")])
    );
}

#[test]
fn the_directory_of_a_removed_runtime_goes_whole() {
    let mut node = at_first_revision();
    node.apply(&revision("2"));
    node.apply(&remove("a"));
    assert_eq!(entries_to_keep(&node.record, &name("a")), Keep::Nothing);
}

#[test]
fn a_removed_runtimes_files_stay_for_its_hook() {
    let hooks = json!({"hooks": {"postUninstall": {"command": ["program"]}}});
    let hooked = install("a", and(with_handler("a", "1"), hooks));
    let mut node = FakeNode::containerd([2, 1, 4]);
    node.apply(&revision("0"));
    node.apply(&hooked);
    kept_without_pods(&mut node);
    node.apply(&remove("a"));
    assert_eq!(entries_to_keep(&node.record, &name("a")), current_and(&[hooked]));
}

#[test]
fn only_an_undone_first_install_with_a_one_shot_service_owes_its_hook() {
    let hooked = |kind: &str| {
        let service = json!({"name": "pool", "type": kind, "command": ["/bin/true"]});
        let hooks = json!({"postUninstall": {"command": ["/bin/true"]}});
        install("a", and(with_handler("a", "2"), json!({"services": [service], "hooks": hooks})))
    };
    let is_owed = |mut node: FakeNode, change: Change| {
        let plan = node.plan(&change).unwrap();
        prepare_for_undo(&mut node.record, &plan.next);
        assert!(plan.next.leftovers.is_empty());
        node.record.leftovers.contains_key(&name("a"))
    };
    assert!(is_owed(FakeNode::containerd([2, 1, 4]), hooked("Oneshot")));
    assert!(!is_owed(FakeNode::containerd([2, 1, 4]), hooked("Simple")));
    assert!(!is_owed(at_first_revision(), hooked("Oneshot")));
}
