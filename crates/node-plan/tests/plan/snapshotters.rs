//! Snapshotters' units, the pods that they wait for, and the conflicts between them.

use serde_json::{Value, json};
use shimwright_node_plan::check::{Check, Parts, wait_for_closed_node};
use shimwright_node_plan::layers::arriving_snapshotters;
use shimwright_node_plan::record::{Journal, Manager, Origin, Record, ServiceId, Step, format};
use shimwright_node_plan::{plan, sequence};

use crate::default_handler::withdrawal;
use crate::fake_node::{
    FakeNode, and, install, name, payload, remove, with_handler, with_snapshotter,
};
use crate::services::{node_with, planned, steps_of_services};

const UNIT: &str = "/etc/systemd/system/shimwright-snapshotter-nydus.service";

fn with_nydus() -> FakeNode {
    node_with(with_snapshotter("a", "1"))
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
fn the_snapshotter_of_a_class_arrives_once_or_again_after_a_killed_installer() {
    let with_class = |flag: &str| {
        let mut fields = with_snapshotter("a", flag);
        fields["handlers"][0]["containerd"] = json!({"snapshotter": "nydus"});
        fields
    };
    let arrives = |installed: Option<Value>| {
        let mut record = Record::default();
        record.runtimes.extend(installed.map(|fields| (name("a"), payload(fields))));
        !arriving_snapshotters(&record, &install("a", with_class("2"))).is_empty()
    };
    assert!(arrives(None));
    assert!(arrives(Some(with_snapshotter("a", "1"))));
    assert!(!arrives(Some(with_class("1"))));
    assert!(arrives(Some(with_class("2"))));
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
    assert!(!steps.iter().any(|step| matches!(step, Step::Service(_))));
}

/// The class `a` names the snapshotter, and the class `plain` does not.
fn with_two_classes(flag: &str) -> Value {
    let mut fields = with_snapshotter("a", flag);
    let mut plain = fields["handlers"][0].clone();
    plain["name"] = json!("plain");
    fields["handlers"][0]["containerd"] = json!({"snapshotter": "nydus"});
    fields["handlers"].as_array_mut().unwrap().push(plain);
    fields
}

fn wait_for_nydus(handlers: &[&str], foreign_default: Option<&str>) -> [Check; 1] {
    let handlers = handlers.iter().copied().map(name).collect();
    [Check::ServicesAreUnused {
        services: vec![ServiceId::Snapshotter(name("nydus"))],
        parts: Parts { handlers, ..Parts::default() },
        snapshotters: vec![name("nydus")],
        foreign_default: foreign_default.map(name),
    }]
}

#[test]
fn an_upgrade_or_a_drop_waits_for_the_pods_on_it_and_for_no_others() {
    let mut node = node_with(with_two_classes("1"));
    let upgrade = install("a", with_two_classes("2"));
    assert_eq!(node.plan(&upgrade).unwrap().checks, wait_for_nydus(&["a"], None));
    assert_eq!(planned(&mut node, &upgrade), ["Stop nydus", "Start nydus"]);

    let mut without = with_two_classes("1");
    without["snapshotters"] = json!([]);
    without["handlers"][0]["containerd"] = json!({});
    assert_eq!(node.plan(&install("a", without)).unwrap().checks, wait_for_nydus(&["a"], None));
}

#[test]
fn an_upgrade_that_leaves_it_as_it_is_waits_for_no_pod() {
    let with_program = |content: &str| {
        let mut fields = with_two_classes("1");
        fields["snapshotters"][0]["command"][0] = json!("/usr/bin/nydus");
        fields["files"][0]["content"] = json!(content);
        fields
    };
    let mut node = node_with(with_program("1"));
    let upgrade = install("a", with_program("2"));
    assert!(node.plan(&upgrade).unwrap().checks.is_empty());
    assert!(planned(&mut node, &upgrade).is_empty());
}

#[test]
fn the_default_goes_back_before_its_upgrade_waits_and_returns_with_the_upgrade() {
    let as_default = |flag: &str| {
        and(with_snapshotter("a", flag), json!({"containerd": {"defaultSnapshotter": "nydus"}}))
    };
    let mut node = node_with(as_default("1"));
    let upgrade = install("a", as_default("2"));
    let first = withdrawal(&mut node, &upgrade).unwrap();
    assert!(planned(&mut node, &first).is_empty());
    node.apply(&first);
    assert_eq!(withdrawal(&mut node, &upgrade), None);
    let checks = node.plan(&upgrade).unwrap().checks;
    assert_eq!(checks, wait_for_nydus(&[], None));
    // It is the default again during the proof, so any new pod would meet an undo.
    assert!(wait_for_closed_node(&[&upgrade], &checks).is_some());
    assert_eq!(wait_for_closed_node(&[&install("a", with_snapshotter("a", "2"))], &checks), None);
    assert!(node.apply(&upgrade).restart().is_some());
    assert_eq!(node.record.default_snapshotter(), Some(&name("nydus")));
}

#[test]
fn a_default_class_that_does_not_run_on_it_stays_the_default() {
    let with_default = |flag: &str| {
        let mut fields = with_two_classes(flag);
        fields["handlers"][1]["default"] = json!(true);
        fields
    };
    let mut node = node_with(with_default("1"));
    assert_eq!(withdrawal(&mut node, &install("a", with_default("2"))), None);
}

#[test]
fn the_wait_tells_when_someone_else_has_made_it_the_default() {
    let mut node = with_nydus();
    node.apply(&install("b", json!({"containerd": {"defaultSnapshotter": "nydus"}})));
    let checks = node.plan(&install("a", with_snapshotter("a", "2"))).unwrap().checks;
    assert_eq!(checks, wait_for_nydus(&[], Some("nydus")));
}

#[test]
fn a_repair_puts_its_unit_back_and_never_stops_it() {
    let keep = install("a", with_snapshotter("a", "1"));
    let mut node = with_nydus();
    node.write(UNIT, "edited");
    assert!(node.drift(&keep).is_some());
    assert!(planned(&mut node, &keep).is_empty());
    node.state.files.listening.clear();
    assert_eq!(planned(&mut node, &keep), ["Revive nydus"]);
}

#[test]
fn one_that_goes_to_another_runtime_is_restarted_and_keeps_a_unit() {
    let mut node = with_nydus();
    let batch = [&install("b", with_snapshotter("b", "1")), &remove("a")];
    node.stage(batch[0], Origin::default());
    let steps = plan(&node.record, &node.facts(), &node.state.files, &batch).unwrap().steps;
    let journal = Journal { steps };
    let operations = sequence::forward(&journal, None);
    assert_eq!(steps_of_services(&operations), ["Stop nydus", "Start nydus"]);
    assert_eq!(journal.swaps().filter(|swap| swap.path() == UNIT).count(), 1);
}

#[test]
fn a_node_with_crio_runs_none_and_waits_for_none() {
    let mut node = FakeNode::crio([1, 33, 0]);
    node.apply(&install("a", with_snapshotter("a", "1")));
    assert_eq!(node.text(UNIT), None);
    assert!(node.plan(&install("a", with_snapshotter("a", "2"))).unwrap().checks.is_empty());
}

#[test]
fn a_journal_of_the_first_release_is_undone_as_that_release_would() {
    let journal_with = |step: Value| {
        let stored = json!({"format": 1, "swaps": [], "restart": null, "snapshotters": [step]});
        format::parse::<Journal>(&stored.to_string())
    };
    let undone = |before: bool, after: bool| {
        let step = json!({"name": "nydus", "before": before, "after": after});
        let journal = journal_with(step).unwrap();
        steps_of_services(&sequence::back(&journal))
    };
    assert_eq!(undone(false, true), ["Start nydus"]);
    assert_eq!(undone(true, true), ["Start nydus", "Stop nydus"]);
    assert_eq!(undone(true, false), ["Stop nydus"]);
    assert!(journal_with(json!({"name": "a", "before": true, "after": true, "new": 1})).is_err());
}

#[test]
fn the_unit_of_the_first_release_stays_byte_for_byte() {
    let recorded = include_str!("../fixtures/format-1/record.json");
    let released = include_str!("../fixtures/format-1/shimwright-snapshotter-nydus.service");
    let record: Value = serde_json::from_str(recorded).unwrap();
    let mut node = FakeNode::containerd([1, 7, 27]);
    node.apply(&install("t0-nydus", record["runtimes"]["t0-nydus"].clone()));
    assert_eq!(node.text(UNIT), Some(released));
}
