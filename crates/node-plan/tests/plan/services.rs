//! Services' units, their order, and the pods that they wait for.

use camino::Utf8Path;
use serde_json::{Value, json};
use shimwright_node_plan::Change;
use shimwright_node_plan::check::{Check, wait_for_added_services};
use shimwright_node_plan::record::salvaged::FoundRuntime;
use shimwright_node_plan::record::{Journal, Manager, ServiceId, Step};
use shimwright_node_plan::sequence::{self, Operation};

use crate::default_handler::{as_default, withdrawal};
use crate::fake_node::{
    CONFIG, FakeNode, and, install, name, remove, with_handler, with_snapshotter,
};

const MANAGER: &str = "/etc/systemd/system/shimwright-service-a.manager.service";

/// One service of each type. Only the second one has `flag`, and the third comes after that.
fn services(flag: &str) -> Value {
    json!({"services": [
        {"name": "prepare", "command": ["/bin/prepare"], "type": "Oneshot"},
        {"name": "manager", "command": ["/bin/manager", flag], "env": {"A": "100%"},
         "type": "Notify", "after": ["prepare"], "beforeDaemon": true, "startTimeout": "45s",
         "oomScoreAdjust": -500, "unlimited": true},
        {"name": "worker", "command": ["/bin/worker"], "after": ["manager"]},
    ]})
}

pub(crate) fn with_services(flag: &str) -> Value {
    and(with_handler("a", "1"), services(flag))
}

pub(crate) fn node_with(fields: Value) -> FakeNode {
    let mut node = FakeNode::containerd([2, 1, 4]);
    node.apply(&install("a", fields));
    node
}

pub(crate) fn steps_of_services(operations: &[Operation<'_>]) -> Vec<String> {
    let describe = |operation: &Operation<'_>| match operation {
        Operation::Apply(Step::Service(change)) | Operation::Revert(Step::Service(change)) => {
            let (ServiceId::Listed { name, .. } | ServiceId::Snapshotter(name)) = &change.service;
            Some(format!("{:?} {name}", change.action))
        }
        _ => None,
    };
    operations.iter().filter_map(describe).collect()
}

pub(crate) fn planned(node: &mut FakeNode, change: &Change) -> Vec<String> {
    let journal = Journal { steps: node.plan(change).unwrap().steps };
    steps_of_services(&sequence::forward(&journal, None))
}

fn waits_for_pods(node: &mut FakeNode, change: &Change) -> bool {
    let checks = node.plan(change).unwrap().checks;
    checks.iter().any(|check| matches!(check, Check::ServicesAreUnused { .. }))
}

#[test]
fn a_unit_has_each_field_and_the_users_text_stays_text() {
    assert_eq!(
        node_with(services("$A\n")).text(MANAGER).unwrap(),
        r#"[Unit]
Description=The service manager of a, from Shimwright
RequiresMountsFor="/bin/manager"
After=network.target shimwright-recover.service
After=shimwright-service-a.prepare.service
Before=containerd.service
StartLimitIntervalSec=0
[Service]
Environment="A=100%%"
ExecStart="/bin/manager" "$$A\x0a"
Type=notify
NotifyAccess=all
Restart=always
RestartSec=1
RuntimeDirectory=shimwright-service-a.manager
TimeoutStartSec=45
TimeoutStopSec=90
OOMScoreAdjust=-500
LimitNOFILE=infinity
LimitNPROC=infinity
TasksMax=infinity
"#
    );
}

#[test]
fn services_alone_leave_the_daemon_alone_and_go_whole() {
    let mut node = FakeNode::containerd([2, 1, 4]);
    let before = node.state.clone();
    assert_eq!(node.apply(&install("a", services("1"))).restart(), None);
    assert_eq!(node.text(CONFIG), before.loaded_config.as_deref());
    node.apply(&remove("a"));
    assert_eq!(node.state, before);
}

#[test]
fn an_upgrade_restarts_what_changes_and_what_comes_after_it_in_order() {
    let mut node = node_with(with_services("1"));
    let journal = node.apply(&install("a", with_services("2")));
    assert_eq!(
        steps_of_services(&sequence::forward(&journal, None)),
        ["Stop worker", "Stop manager", "Start manager", "Start worker"]
    );
    assert_eq!(
        steps_of_services(&sequence::back(&journal)),
        ["Start worker", "Start manager", "Stop manager", "Stop worker"]
    );
}

#[test]
fn only_a_change_that_stops_a_service_waits_for_pods() {
    let mut node = node_with(with_services("1"));
    assert!(waits_for_pods(&mut node, &install("a", with_services("2"))));
    assert!(waits_for_pods(&mut node, &install("a", with_handler("a", "1"))));
    assert!(waits_for_pods(&mut node, &remove("a")));
    let new_binary = install("a", and(with_handler("a", "2"), services("1")));
    assert!(!waits_for_pods(&mut node, &new_binary));
    assert!(planned(&mut node, &new_binary).is_empty());
}

#[test]
fn a_service_that_runs_from_the_runtimes_files_changes_with_them() {
    let own = json!({"services": [{"name": "own", "command": ["program"]}]});
    let mut node = node_with(and(with_handler("a", "1"), own.clone()));
    let upgrade = install("a", and(with_handler("a", "2"), own));
    assert!(waits_for_pods(&mut node, &upgrade));
    assert_eq!(planned(&mut node, &upgrade), ["Stop own", "Start own"]);
}

fn waits_for_pods_of_no_class(node: &mut FakeNode, change: &Change) -> bool {
    node.plan(change).unwrap().checks.iter().any(|check| match check {
        Check::ServicesAreUnused { parts, snapshotters, .. } => {
            !parts.files.is_empty() || !snapshotters.is_empty()
        }
        _ => false,
    })
}

#[test]
fn the_default_goes_back_before_a_service_waits_for_pods_of_no_class() {
    let snapshotter = json!({"containerd": {"defaultSnapshotter": "native"}});
    for default in [as_default("a"), snapshotter] {
        let upgrade = install("a", and(default.clone(), services("2")));
        for change in [upgrade, remove("a")] {
            let mut node = node_with(and(default.clone(), services("1")));
            let first = withdrawal(&mut node, &change).unwrap();
            assert!(planned(&mut node, &first).is_empty());
            node.apply(&first);
            assert_eq!(withdrawal(&mut node, &change), None);
            assert!(waits_for_pods_of_no_class(&mut node, &change));
        }
    }
}

#[test]
fn a_repair_starts_only_what_is_down_and_stops_nothing() {
    let keep = install("a", with_services("1"));
    let mut node = node_with(with_services("1"));
    assert_eq!(node.drift(&keep), None);
    node.state.files.texts.remove(Utf8Path::new("/run/shimwright-service-a.worker"));
    assert_eq!(node.drift(&keep).unwrap(), "the service worker is not running");
    node.write(MANAGER, "edited");
    assert_eq!(planned(&mut node, &keep), ["Revive worker"]);
    assert!(!waits_for_pods(&mut node, &keep));
    node.apply(&keep);
    assert_eq!(node.drift(&keep), None);
}

#[test]
fn a_service_whose_record_was_lost_is_known_by_its_unit_and_removed() {
    let mut node = node_with(services("1"));
    let id = ServiceId::of_unit(Utf8Path::new(MANAGER).file_name().unwrap()).unwrap();
    assert_eq!(id, ServiceId::new(&name("a"), &name("manager")));
    let found = FoundRuntime { services: vec![name("manager")], ..FoundRuntime::default() };
    let salvaged = found.payload("/live".into(), &Default::default(), None).unwrap();
    node.record.runtimes.insert(name("a"), salvaged.clone());
    assert_eq!(node.drift(&Change::Install(name("a"), salvaged)), None);
    node.apply(&remove("a"));
    assert_eq!(node.text(MANAGER), None);
}

#[test]
fn a_service_needs_systemd() {
    let mut node = FakeNode::containerd([2, 1, 4]);
    node.running_daemon().service.manager = Manager::OpenRc;
    assert_eq!(node.refusal(&install("a", services("1"))), "the service prepare needs systemd");
}

#[test]
fn an_upgrade_that_adds_a_service_first_has_the_node_closed_to_the_runtimes_pods() {
    let upgrade = install("a", with_services("1"));
    let node = node_with(with_handler("a", "1"));
    let wait = wait_for_added_services(&node.record, &upgrade).unwrap();
    assert_eq!(wait.handlers(), [name("a")]);

    let node = node_with(json!({"containerd": {"defaultSnapshotter": "native"}}));
    assert!(wait_for_added_services(&node.record, &upgrade).is_some());
}

#[test]
fn a_node_is_closed_for_a_new_snapshotter_only_if_an_installed_class_is_moved_to_it() {
    let node = node_with(with_handler("a", "1"));
    let waits = |handler: &str, snapshotter: &str| {
        let mut fields = with_snapshotter(handler, "1");
        fields["handlers"][0]["containerd"] = json!({"snapshotter": snapshotter});
        wait_for_added_services(&node.record, &install("a", fields)).is_some()
    };
    assert!(waits("a", "nydus"));
    assert!(!waits("a", "native"));
    assert!(!waits("new", "nydus"));
}

#[test]
fn no_node_is_closed_for_a_service_that_it_has_or_that_no_pod_can_meet() {
    let upgrade = install("a", with_services("1"));
    let without_runtime = FakeNode::containerd([2, 1, 4]);
    let without_pods =
        node_with(json!({"services": [{"name": "other", "command": ["/bin/other"]}]}));
    for node in [without_runtime, without_pods, node_with(with_services("1"))] {
        assert_eq!(wait_for_added_services(&node.record, &upgrade), None);
    }
}
