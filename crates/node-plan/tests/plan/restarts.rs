//! When the daemon is restarted, and what counts as drift.

use serde_json::{Value, json};
use shimwright_containerd_config::Generator;
use shimwright_node_plan::forecast::ExpectedChange;
use shimwright_node_plan::record::{Engine, Manager, Record};

use crate::fake_node::{
    CONFIG, FakeNode, and, install, name, payload, remove, with_handler, with_snapshotter,
};

fn with_a(fields: Value) -> FakeNode {
    let mut node = FakeNode::containerd([1, 7, 27]);
    node.apply(&install("a", fields));
    node
}

fn is_forecast_to_restart(daemon: &str, old: Option<&Value>, new: Option<&Value>) -> bool {
    let change = ExpectedChange {
        container_runtime: daemon.to_owned(),
        name: name("a"),
        old: old.cloned().map(payload),
        new: new.cloned().map(payload),
    };
    change.outlook().restarts
}

/// The node's decision, which the operator's forecast must share.
fn restarts(old: Value, new: Value) -> bool {
    let is_likely = is_forecast_to_restart("containerd://1.7.27", Some(&old), Some(&new));
    let has_restarted = with_a(old).apply(&install("a", new)).restart().is_some();
    assert_eq!(is_likely, has_restarted, "the forecast differs from the node");
    has_restarted
}

fn with_class_field(key: &str, value: Value) -> Value {
    let mut fields = with_handler("a", "1");
    fields["handlers"][0][key] = value;
    fields
}

#[test]
fn a_new_binary_takes_no_restart() {
    assert!(!restarts(with_handler("a", "1"), with_handler("a", "2")));
}

#[test]
fn a_new_handler_takes_a_restart() {
    assert!(restarts(with_handler("a", "1"), with_handler("b", "1")));
}

#[test]
fn a_new_option_takes_a_restart() {
    assert!(restarts(
        with_handler("a", "1"),
        with_class_field("containerd", json!({"options": {"NoNewKeyring": true}}))
    ));
}

#[test]
fn a_new_log_level_takes_a_restart() {
    assert!(restarts(
        with_handler("a", "1"),
        and(with_handler("a", "1"), json!({"runtimeLogLevel": "debug"}))
    ));
}

#[test]
fn what_only_the_installer_reads_takes_no_restart() {
    assert!(!restarts(with_handler("a", "1"), with_class_field("verify", json!("Handler"))));
    assert!(!restarts(
        with_handler("a", "1"),
        with_class_field("requires", json!({"devices": ["/dev/kvm"]}))
    ));
}

#[test]
fn a_snapshotters_new_command_takes_no_restart_of_the_daemon() {
    assert!(!restarts(with_snapshotter("a", "1"), with_snapshotter("a", "2")));
}

#[test]
fn debug_takes_a_restart_only_if_a_handler_has_the_variable() {
    let debugging = |fields: Value| and(fields, json!({"debug": true}));
    assert!(!restarts(with_handler("a", "1"), debugging(with_handler("a", "1"))));
    let with_variable =
        with_class_field("containerd", json!({"options": {"Root": "/run/$(debug)"}}));
    assert!(restarts(with_variable.clone(), debugging(with_variable)));
}

#[test]
fn only_a_handlers_first_variable_and_its_last_take_a_restart() {
    let with_variable = |key: &str| with_class_field("env", json!({key: "1"}));
    assert!(restarts(with_handler("a", "1"), with_variable("A")));
    assert!(restarts(with_variable("A"), with_handler("a", "1")));
    assert!(!restarts(with_variable("A"), with_variable("B")));
}

#[test]
fn a_forecast_has_a_restart_only_for_what_the_nodes_daemon_reads() {
    let handler = with_handler("a", "1");
    let for_crio = with_class_field("crio", json!({"allowedAnnotations": ["a.example/b"]}));
    let sysctl = json!({"sysctls": {"vm.swappiness": "1"}});
    for daemon in ["containerd://2.1.4-k3s1", "cri-o://1.33.0", ""] {
        assert!(is_forecast_to_restart(daemon, None, Some(&handler)));
        assert!(is_forecast_to_restart(daemon, Some(&handler), None));
        assert!(!is_forecast_to_restart(daemon, Some(&handler), Some(&with_handler("a", "2"))));
        assert!(!is_forecast_to_restart(daemon, None, Some(&sysctl)));
        assert_eq!(
            is_forecast_to_restart(daemon, Some(&handler), Some(&for_crio)),
            daemon.starts_with("cri-o")
        );
    }
}

#[test]
fn applying_what_is_there_has_no_steps() {
    let keep = install("a", with_snapshotter("a", "1"));
    let mut node = with_a(with_snapshotter("a", "1"));
    assert_eq!(node.drift(&keep), None);
    assert_eq!(node.apply(&keep).steps, []);
}

#[test]
fn a_removal_restarts_and_leaves_the_config_as_it_was() {
    let mut node = with_a(with_handler("a", "1"));
    assert!(node.apply(&remove("a")).restart().is_some());
    assert_eq!(node.text(CONFIG), FakeNode::containerd([1, 7, 27]).text(CONFIG));
    // The directory is the sweep's to delete.
    node.record.directories.clear();
    assert_eq!(node.record, Record::default());
}

#[test]
fn a_config_that_was_overwritten_is_drift_and_is_mended_with_no_restart_until_the_daemon_has_read_it()
 {
    let keep = install("a", with_handler("a", "1"));
    let mut node = with_a(with_handler("a", "1"));
    node.write(CONFIG, "version = 2\n");
    assert_eq!(node.drift(&keep).unwrap(), "/etc/containerd/config.toml was removed or changed");
    assert!(node.clone().apply(&keep).restart().is_none());
    node.state.loaded_config = node.text(CONFIG).map(str::to_owned);
    assert!(node.apply(&keep).restart().is_some());
    assert_eq!(node.drift(&keep), None);
}

#[test]
fn a_missing_current_link_is_drift() {
    let mut node = with_a(with_handler("a", "1"));
    node.state.files.links.clear();
    let drift = node.drift(&install("a", with_handler("a", "1")));
    assert_eq!(drift.unwrap(), "/opt/shimwright/a/current was removed or changed");
}

#[test]
fn where_only_a_person_restarts_no_handler_is_taken_from_a_template() {
    let theirs = "version = 2\n[plugins.'io.containerd.grpc.v1.cri'.containerd.runtimes.a]\nruntime_type = 'theirs'\n";
    let mut node = FakeNode::containerd([1, 7, 27]);
    node.write(CONFIG, theirs);
    node.write("/etc/containerd/config.toml.tmpl", theirs);
    node.daemon.engine = Engine::Containerd {
        release: node.daemon.binary.version.release(),
        config: CONFIG.into(),
        generator: Some(Generator::K3s),
    };
    let mut fields = with_handler("a", "1");
    fields["handlers"][0]["adopt"] = json!(true);
    let takeover = install("a", fields);
    node.clone().plan(&takeover).unwrap();

    node.running_daemon().service.manager = Manager::Person;
    assert!(node.refusal(&takeover).contains("already defines the handler a"));
}

#[test]
fn where_only_a_person_restarts_the_way_back_is_to_what_was_last_proven() {
    let mut node = with_a(with_handler("a", "1"));
    node.running_daemon().service.manager = Manager::Person;
    for handler in ["b", "c"] {
        assert!(node.apply(&install("a", with_handler(handler, "1"))).restart().is_none());
        assert_eq!(
            node.record.unproven[&name("a")].previous,
            Some(payload(with_handler("a", "1")))
        );
    }
    node.apply(&remove("a"));
    assert!(node.record.unproven.is_empty());
}

#[test]
fn a_handler_of_the_nodes_own_is_not_overwritten() {
    let mut node = FakeNode::containerd([1, 7, 27]);
    node.write(CONFIG, "version = 2\n[plugins.'io.containerd.grpc.v1.cri'.containerd.runtimes.runc]\nruntime_type = 'io.containerd.runc.v2'\n[plugins.'io.containerd.grpc.v1.cri'.containerd.runtimes.a]\nruntime_type = 'io.containerd.other.v1'\n");
    assert!(node.plan(&install("a", with_handler("a", "1"))).err().unwrap().shows_drift());
}

#[test]
fn an_older_crio_refuses_a_shim_that_is_not_named_as_one() {
    let shim = json!({"handlers": [{"name": "a", "binary": {"shim": {"path": "/usr/bin/shim"}}}]});
    assert!(
        FakeNode::crio([1, 36, 0])
            .refusal(&install("a", shim.clone()))
            .contains("containerd-shim-<name>-v2")
    );
    assert!(FakeNode::crio([1, 37, 0]).plan(&install("a", shim)).is_ok());
}

#[test]
fn a_removal_owes_its_hook_unless_the_first_one_never_ran() {
    let hooks = json!({"hooks": {"postUninstall": {"command": ["/bin/true"]}}});
    let mut node = with_a(and(with_handler("a", "1"), hooks));
    assert!(node.plan(&remove("a")).unwrap().next.leftovers.contains_key(&name("a")));
    node.record.unhooked.insert(name("a"));
    let next = node.plan(&remove("a")).unwrap().next;
    assert!(next.leftovers.is_empty() && next.unhooked.is_empty());
}
