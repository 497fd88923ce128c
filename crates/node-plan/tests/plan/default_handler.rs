//! A class that runs the pods of no class, and the way back from it.

use serde_json::{Value, json};
use shimwright_node_plan::Change;
use shimwright_node_plan::arming::journal_of;
use shimwright_node_plan::blocker::Blocker;
use shimwright_node_plan::check::{Check, withdrawal_before};
use shimwright_node_plan::defaults::{
    ServicesFirst, are_given_back, can_prove_services_first, daemon_with_withdrawn_defaults,
    restoration, services_first,
};
use shimwright_node_plan::eligibility::{Narrowed, OwnRuntime};
use shimwright_node_plan::forecast::ExpectedChange;
use shimwright_node_plan::garbage::{Keep, Users, entries_to_keep, still_called};
use shimwright_node_plan::lazy_images::SnapshotterSwitch;
use shimwright_node_plan::record::{Manager, Step, Version};
use shimwright_node_plan::sequence::Direction;

use crate::fake_node::{
    CONFIG, FakeNode, and, install, name, payload, remove, with_handler, with_snapshotter,
};
use crate::host_files::RULES;

pub(crate) fn as_default(handler: &str) -> Value {
    let mut fields = with_handler(handler, "1");
    fields["handlers"][0]["default"] = json!(true);
    fields["handlers"][0]["requires"] = json!({"runc": "<1.4.3"});
    fields
}

pub(crate) fn as_default_snapshotter() -> Value {
    and(with_snapshotter("a", "1"), json!({"containerd": {"defaultSnapshotter": "nydus"}}))
}

fn beside(program: &str, version: Option<[u32; 3]>) -> Result<Narrowed, String> {
    let own = OwnRuntime { program: program.into(), version: version.map(Version) };
    let whole = Narrowed { payload: payload(as_default("a")), left_out: Vec::new() };
    own.narrow(whole).map_err(|refusal| refusal.to_string())
}

fn waits_for_files(node: &mut FakeNode, change: &Change) -> bool {
    let checks = node.plan(change).unwrap().checks;
    checks
        .iter()
        .any(|check| matches!(check, Check::PartsAreUnused(parts) if !parts.files.is_empty()))
}

/// The change that gives the node its own defaults back, if `change` needs one first.
pub(crate) fn withdrawal(node: &mut FakeNode, change: &Change) -> Option<Change> {
    let checks = node.plan(change).unwrap().checks;
    withdrawal_before(&node.record, change, &checks)
}

#[test]
fn a_removal_gives_the_default_back_and_then_waits_for_its_pods() {
    let mut node = FakeNode::containerd([1, 7, 24]);
    let own = node.text(CONFIG).unwrap().to_owned();
    node.apply(&install("a", as_default("a")));
    assert!(node.text(CONFIG).unwrap().contains("default_runtime_name = \"a\""));
    assert!(node.refusal(&install("b", as_default("b"))).contains("default_runtime_name at two"));
    node.record.directories.remove("b");

    let first = withdrawal(&mut node, &remove("a")).unwrap();
    assert_eq!(first.payload().unwrap().revision(), payload(as_default("a")).revision());
    assert!(node.plan(&first).unwrap().checks.is_empty());
    node.apply(&first);
    assert!(!node.text(CONFIG).unwrap().contains("default_runtime_name"));
    assert_eq!(node.drift(&first), None);

    assert_eq!(withdrawal(&mut node, &remove("a")), None);
    assert!(waits_for_files(&mut node, &remove("a")));
    node.apply(&remove("a"));
    assert_eq!(node.text(CONFIG), Some(own.as_str()));
    let directory = node.record.directories.get_mut("a").unwrap();
    directory.retired = still_called(&directory.retired, &Users::new());
    assert_eq!(entries_to_keep(&node.record, &name("a")), Keep::Nothing);
}

#[test]
fn the_snapshotter_of_a_default_class_waits_for_the_pods_of_no_class() {
    let mut fields = with_snapshotter("a", "1");
    fields["handlers"][0]["default"] = json!(true);
    let snapshotter = fields["snapshotters"][0]["name"].clone();
    fields["handlers"][0]["containerd"] = json!({"snapshotter": snapshotter});
    let mut node = FakeNode::containerd([2, 1, 4]);
    node.apply(&install("a", fields));
    let plain = install("a", as_default("a"));
    let checks = node.plan(&plain).unwrap().checks;
    assert!(checks.iter().any(|check| matches!(check, Check::ServicesAreUnused { .. })));
    assert!(withdrawal(&mut node, &plain).is_some());
}

#[test]
fn a_withdrawn_default_snapshotter_keeps_the_layers_that_it_needs_to_come_back() {
    let native = install("a", json!({"containerd": {"defaultSnapshotter": "native"}}));
    let mut withdrawn = native.payload().unwrap().clone();
    withdrawn.defaults_withdrawn = true;
    let mut node = FakeNode::containerd([2, 1, 4]);
    node.apply(&native);
    node.apply(&Change::Install(name("a"), withdrawn));
    let config = node.text(CONFIG).unwrap();
    assert!(!config.contains("native") && config.contains("discard_unpacked_layers = false"));
}

#[test]
fn a_withdrawal_leaves_someones_edit_of_a_host_file() {
    let file = json!({"hostFiles": [{"path": RULES, "content": "ours"}]});
    let mut node = FakeNode::containerd([2, 1, 4]);
    node.apply(&install("a", and(as_default("a"), file)));
    node.write(RULES, "theirs");
    let first = withdrawal(&mut node, &remove("a")).unwrap();
    node.apply(&first);
    node.apply(&remove("a"));
    assert_eq!(node.text(RULES), Some("theirs"));
}

#[test]
fn a_new_release_at_the_same_path_stays_the_default_throughout() {
    let mut node = FakeNode::containerd([2, 1, 4]);
    node.apply(&install("a", as_default("a")));
    let mut newer = as_default("a");
    newer["files"][0]["content"] = json!("2");
    assert_eq!(withdrawal(&mut node, &install("a", newer)), None);
}

#[test]
fn the_class_steps_aside_for_a_runc_that_is_as_new_and_waits_for_no_pod() {
    assert!(beside("/usr/bin/runc", Some([1, 4, 2])).unwrap().left_out.is_empty());
    assert!(beside("runc", None).unwrap().left_out.is_empty());
    assert!(beside("/usr/bin/crun", None).unwrap_err().contains("run under /usr/bin/crun"));

    let mut node = FakeNode::containerd([2, 1, 4]);
    node.apply(&install("a", as_default("a")));
    let aside = Change::Install(name("a"), beside("runc", Some([1, 4, 3])).unwrap().payload);
    assert!(!waits_for_files(&mut node, &aside));
    node.apply(&aside);
    assert!(!node.text(CONFIG).unwrap().contains("default_runtime_name"));
}

/// A runtime whose class is no default, and has its program at another path than [`as_default`].
fn moved() -> Value {
    let mut fields = with_handler("a", "2");
    fields["files"][0]["path"] = json!("moved");
    fields["handlers"][0]["binary"]["ociRuntime"]["path"] = json!("moved");
    fields
}

#[test]
fn a_program_stays_for_its_pods_once_no_class_names_it() {
    let aside = Change::Install(name("a"), beside("runc", Some([1, 4, 3])).unwrap().payload);
    for way_out in [aside, remove("a")] {
        let mut node = FakeNode::containerd([2, 1, 4]);
        node.apply(&install("a", as_default("a")));
        node.apply(&way_out);
        assert!(waits_for_files(&mut node, &install("a", moved())));
        assert!(!waits_for_files(&mut node, &install("a", as_default("a"))));
    }
}

#[test]
fn an_upgrade_makes_only_a_program_that_is_there_the_default() {
    let mut node = FakeNode::containerd([2, 1, 4]);
    node.apply(&install("a", moved()));
    assert!(node.refusal(&install("a", as_default("a"))).contains("without `default` first"));
    node.apply(&install("a", with_handler("a", "1")));
    node.apply(&install("a", as_default("a")));
}

#[test]
fn a_class_with_a_launcher_steps_aside_without_a_wait() {
    let mut fields = as_default("a");
    fields["handlers"][0]["env"] = json!({"A": "1"});
    let mut node = FakeNode::containerd([2, 1, 4]);
    node.apply(&install("a", fields.clone()));
    let aside = Change::Install(name("a"), payload(fields).meeting(|_| false));
    assert!(!waits_for_files(&mut node, &aside));
}

#[test]
fn crio_keeps_its_default() {
    let refusal = FakeNode::crio([1, 33, 0]).refusal(&install("a", as_default("a")));
    assert!(refusal.contains("cannot be the default under CRI-O"));
}

#[test]
fn a_runtime_that_comes_back_while_its_removal_waits_is_the_default_again() {
    for fields in [as_default("a"), as_default_snapshotter()] {
        let wanted = install("a", fields);
        let mut node = FakeNode::containerd([2, 1, 4]);
        node.apply(&wanted);
        let loaded = |node: &FakeNode| -> toml::Table {
            node.state.loaded_config.as_deref().unwrap().parse().unwrap()
        };
        let installed = loaded(&node);
        assert!(!are_given_back(&node.record, &name("a")));

        let first = withdrawal(&mut node, &remove("a")).unwrap();
        node.apply(&first);
        assert!(are_given_back(&node.record, &name("a")));
        assert_ne!(loaded(&node), installed);

        assert!(node.plan(&wanted).unwrap().checks.is_empty());
        node.apply(&wanted);
        assert_eq!(loaded(&node), installed);
        assert!(!are_given_back(&node.record, &name("a")));
    }
}

#[test]
fn a_class_that_has_stepped_aside_has_given_the_default_back() {
    let mut node = FakeNode::containerd([2, 1, 4]);
    node.apply(&install("a", as_default("a")));
    node.apply(&Change::Install(name("a"), beside("runc", Some([1, 4, 3])).unwrap().payload));
    assert!(are_given_back(&node.record, &name("a")));
}

#[test]
fn the_forecast_of_a_giving_back_is_what_the_node_does() {
    let with_service = |flag: &str| {
        let service = json!({"name": "worker", "command": ["/bin/worker", flag]});
        and(as_default("a"), json!({"services": [service]}))
    };
    let mut newer = as_default("a");
    newer["files"][0]["content"] = json!("2");
    for (old, change, gives_back) in [
        (as_default("a"), remove("a"), true),
        (as_default("a"), install("a", moved()), true),
        (as_default("a"), install("a", newer), false),
        (as_default_snapshotter(), remove("a"), true),
        (with_service("1"), install("a", with_service("2")), true),
        (with_handler("a", "1"), remove("a"), false),
    ] {
        let mut node = FakeNode::containerd([2, 1, 4]);
        node.apply(&install("a", old.clone()));
        assert_eq!(withdrawal(&mut node, &change).is_some(), gives_back, "{old}");
        let expected = ExpectedChange {
            container_runtime: "containerd://2.1.4".to_owned(),
            name: name("a"),
            old: Some(payload(old.clone())),
            new: change.payload().cloned(),
        };
        assert_eq!(expected.outlook().gives_defaults_back, gives_back, "{old}");
    }
}

#[test]
fn a_wait_for_a_default_names_every_pod_and_what_ends_it() {
    let pods = |names: &[&str]| Vec::from_iter(names.iter().map(|pod| (*pod).to_owned()));
    let found = [
        Blocker::HandlersInUse {
            handlers: vec![name("a")],
            losses: Vec::new(),
            pods: pods(&["x/cni", "x/web"]),
        },
        Blocker::FilesInUse { pods: pods(&["x/cni", "x/logs"]) },
    ];
    let wait = Blocker::of_former_default(&found).unwrap();
    assert_eq!(wait.pods_to_replace(), ["x/cni", "x/logs", "x/web"]);
    assert_eq!(wait.handlers(), [name("a")]);
    assert!(wait.to_string().contains("kubectl rollout restart"), "{wait}");

    // The successor of a pod would start under the runtime again.
    let refusal = found[1].clone().of_default();
    assert!(refusal.pods_to_replace().is_empty());
    assert!(refusal.to_string().contains("--give-defaults-back"), "{refusal}");
}

#[test]
fn no_pod_is_replaced_while_someone_elses_setting_would_put_its_successor_in_the_way() {
    let pods = vec!["x/web".to_owned()];
    let foreign = Blocker::SnapshotterIsDefault {
        snapshotter: name("nydus"),
        handlers: Vec::new(),
        pods: pods.clone(),
    };
    let found = [Blocker::FilesInUse { pods }, foreign.clone()];
    assert_eq!(Blocker::of_former_default(&found).unwrap(), foreign);
    assert_eq!(foreign.clone().of_default(), foreign);
}

fn first_commit(node: &mut FakeNode, change: &Change) -> Option<ServicesFirst> {
    // Planning stages the change, as the host has done by the time it asks.
    node.plan(change).unwrap();
    services_first(&node.record, &node.facts().machine, &node.state.files, change).unwrap()
}

#[test]
fn the_commit_that_brings_a_default_starts_no_service_that_its_undo_would_stop() {
    let service = json!({"name": "manager", "command": ["/bin/manager"]});
    let default_class = and(as_default("a"), json!({"services": [service]}));
    for fields in [as_default_snapshotter(), default_class] {
        let mut node = FakeNode::containerd([2, 1, 4]);
        let change = install("a", fields);
        let first = first_commit(&mut node, &change).unwrap();
        assert_eq!(first.way_back, Some(remove("a")));
        node.apply(&first.without_defaults);
        assert!(node.record.default_snapshotter().is_none() && !node.record.has_default_handler());

        assert_eq!(first_commit(&mut node, &change), None);
        let plan = node.plan(&change).unwrap();
        assert!(!plan.steps.iter().any(|step| matches!(step, Step::Service(_))));
        let checks = node.plan(&remove("a")).unwrap().checks;
        assert!(checks.iter().any(|check| matches!(check, Check::ServicesAreUnused { .. })));
    }
}

#[test]
fn a_default_with_no_service_and_a_service_with_no_default_take_one_commit() {
    let native = json!({"containerd": {"defaultSnapshotter": "native"}});
    for fields in [as_default("a"), native, with_snapshotter("a", "1")] {
        let mut node = FakeNode::containerd([2, 1, 4]);
        assert_eq!(first_commit(&mut node, &install("a", fields)), None);
    }
}

#[test]
fn only_a_containerd_that_the_installer_restarts_takes_two_commits() {
    let mut node = FakeNode::containerd([2, 1, 4]);
    assert!(can_prove_services_first(&node.daemon));
    node.running_daemon().service.manager = Manager::Person;
    assert!(!can_prove_services_first(&node.daemon));
    node.daemon.running = None;
    assert!(!can_prove_services_first(&node.daemon));
    assert!(!can_prove_services_first(&FakeNode::crio([1, 33, 0]).daemon));
}

#[test]
fn only_a_daemon_that_a_person_restarts_keeps_withdrawn_defaults() {
    for (manager, keeps_them) in [(Manager::Systemd, false), (Manager::Person, true)] {
        let mut node = FakeNode::containerd([2, 1, 4]);
        node.running_daemon().service.manager = manager;
        node.apply(&install("a", as_default("a")));
        assert!(daemon_with_withdrawn_defaults(&node.record, &name("a")).is_none());
        let first = withdrawal(&mut node, &remove("a")).unwrap();
        node.apply(&first);
        assert_eq!(daemon_with_withdrawn_defaults(&node.record, &name("a")).is_some(), keeps_them);
    }
}

#[test]
fn after_a_failed_upgrade_only_the_old_revision_becomes_the_default_again() {
    let mut node = FakeNode::containerd([2, 1, 4]);
    let old = install("a", as_default_snapshotter());
    node.apply(&old);
    let mut fields = as_default_snapshotter();
    fields["snapshotters"][0]["command"][1] = json!("2");
    let upgrade = install("a", fields);
    let withdrawn = withdrawal(&mut node, &upgrade).unwrap();
    node.apply(&withdrawn);
    assert_eq!(restoration(&node.record, &name("a")), Some(old.clone()));

    let first = first_commit(&mut node, &upgrade).unwrap();
    assert_eq!(first.way_back, Some(withdrawn.clone()));
    node.apply(&first.without_defaults);
    assert_eq!(restoration(&node.record, &name("a")), None, "its defaults are not proven");

    node.apply(&withdrawn);
    assert_eq!(restoration(&node.record, &name("a")), Some(old.clone()));
    node.apply(&old);
    assert_eq!(restoration(&node.record, &name("a")), None);
    node.apply(&remove("a"));
    assert!(node.record.former_defaults.is_empty());
}

#[test]
fn a_default_snapshotter_gives_way_in_its_removal_and_in_the_undo_of_its_install() {
    let mut node = FakeNode::containerd([2, 1, 4]);
    let journal_for = |node: &mut FakeNode, change: &Change| {
        let plan = node.plan(change).unwrap();
        journal_of(plan, &node.record, node.record.text().unwrap()).unwrap()
    };
    let switch = Some(SnapshotterSwitch { from: name("nydus"), to: name("overlayfs") });
    let change = install("a", as_default_snapshotter());
    let journal = journal_for(&mut node, &change);
    assert_eq!(SnapshotterSwitch::of(&journal, Direction::Back, &node.state.files), switch);
    node.apply(&change);
    assert_eq!(SnapshotterSwitch::of(&journal, Direction::Forward, &node.state.files), None);

    let other = install("b", with_handler("b", "1"));
    let journal = journal_for(&mut node, &other);
    node.apply(&other);
    assert_eq!(SnapshotterSwitch::of(&journal, Direction::Forward, &node.state.files), None);

    let journal = journal_for(&mut node, &remove("a"));
    node.apply(&remove("a"));
    assert_eq!(SnapshotterSwitch::of(&journal, Direction::Forward, &node.state.files), switch);
}

#[test]
fn the_record_alone_shows_a_default_snapshotter_that_an_undo_at_boot_has_taken_back() {
    let mut node = FakeNode::containerd([2, 1, 4]);
    let shown = |node: &FakeNode| {
        SnapshotterSwitch::of_withdrawn(&node.record, &name("a"), &node.state.files)
    };
    let change = install("a", as_default_snapshotter());
    let first = first_commit(&mut node, &change).unwrap();
    node.apply(&first.without_defaults);
    let switch = SnapshotterSwitch { from: name("nydus"), to: name("overlayfs") };
    assert_eq!(shown(&node), Some(switch));
    let mut class = with_handler("b", "1");
    class["handlers"][0]["containerd"] = json!({"snapshotter": "nydus"});
    node.apply(&install("b", class));
    assert_eq!(shown(&node), None, "a class pulls its images for that snapshotter");
    node.apply(&remove("b"));
    node.apply(&change);
    assert_eq!(shown(&node), None);
}
