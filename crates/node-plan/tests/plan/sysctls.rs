//! Sysctls: set, shared, and put back.

use serde_json::json;
use shimwright_node_plan::Change;
use shimwright_node_plan::record::Step;
use shimwright_node_plan::record::sysctl::value_for_undo;

use crate::fake_node::{FakeNode, install, remove};

const PORTS: &str = "net.ipv4.ip_local_port_range";
const OWN: &str = "32768\t60999";

pub(crate) fn node_with_sysctls() -> FakeNode {
    let mut node = FakeNode::containerd([1, 7, 27]);
    node.state.sysctls.insert(PORTS.to_owned(), OWN.to_owned());
    node
}

pub(crate) fn port_range(runtime: &str, value: &str) -> Change {
    install(runtime, json!({"sysctls": {PORTS: value}}))
}

#[test]
fn a_sysctl_alone_is_guarded_and_restarts_nothing() {
    let plan = node_with_sysctls().plan(&port_range("a", "1024 65000")).unwrap();
    assert!(plan.needs_guard(false));
    assert!(matches!(plan.steps[..], [Step::Swap(_), Step::Sysctl(_)]), "{:?}", plan.steps);
}

#[test]
fn a_shared_sysctl_is_put_back_when_its_last_runtime_goes() {
    let mut node = node_with_sysctls();
    let before = node.state.clone();
    node.apply(&port_range("a", "1024 65000"));
    node.apply(&port_range("b", " 1024\t65000"));
    assert!(node.refusal(&port_range("c", "1 2")).contains("at two values"));
    node.apply(&remove("a"));
    assert_eq!(node.state.sysctls[PORTS], "1024 65000");
    node.apply(&install("b", json!({})));
    assert_eq!(node.state, before);
    assert!(node.record.own_sysctls.is_empty());
}

#[test]
fn another_value_is_drift_and_outlives_the_removal_but_other_spacing_is_neither() {
    let mut node = node_with_sysctls();
    let change = port_range("a", "1024 65000");
    node.apply(&change);
    node.state.sysctls.insert(PORTS.to_owned(), "1024\t65000".to_owned());
    assert_eq!(node.drift(&change), None);
    node.state.sysctls.insert(PORTS.to_owned(), "2000\t3000".to_owned());
    assert!(node.drift(&change).unwrap().contains(PORTS));
    node.apply(&remove("a"));
    assert_eq!(node.state.sysctls[PORTS], "2000\t3000");
}

#[test]
fn an_undo_leaves_someones_edit_unless_a_runtime_wants_the_sysctl() {
    let undo = |node: &mut FakeNode, change: &Change, now: &str| {
        let steps = node.plan(change).unwrap().steps;
        let Some(Step::Sysctl(step)) = steps.last() else { panic!("{steps:?}") };
        value_for_undo(step, now).map(str::to_owned)
    };
    let mut node = node_with_sysctls();
    let change = port_range("a", "1024 65000");
    assert_eq!(undo(&mut node, &change, "1024\t65000").as_deref(), Some(OWN));
    assert_eq!(undo(&mut node, &change, "2000\t3000"), None);
    node.apply(&change);
    assert_eq!(undo(&mut node, &remove("a"), "2000\t3000").as_deref(), Some("1024 65000"));
}

#[test]
fn a_removal_never_switches_forwarding_off() {
    let mut node = node_with_sysctls();
    node.state.sysctls.insert("net.ipv4.ip_forward".to_owned(), "0".to_owned());
    node.apply(&install("a", json!({"sysctls": {"net.ipv4.ip_forward": "1"}})));
    node.apply(&remove("a"));
    assert_eq!(node.state.sysctls["net.ipv4.ip_forward"], "1");
    assert!(node.record.own_sysctls.is_empty());
}

#[test]
fn a_ratio_is_refused_where_it_would_clear_a_limit_in_bytes() {
    let mut node = node_with_sysctls();
    node.state.sysctls.insert("vm.dirty_ratio".to_owned(), "0".to_owned());
    let change = install("a", json!({"sysctls": {"vm.dirty_ratio": "10"}}));
    assert!(node.refusal(&change).contains("could not be put back"));
}

#[test]
fn a_limit_that_pods_live_within_is_not_set_below_the_nodes_own() {
    let mut node = node_with_sysctls();
    node.state.sysctls.insert("vm.max_map_count".to_owned(), "1048576".to_owned());
    let limit = |value: &str| install("a", json!({"sysctls": {"vm.max_map_count": value}}));
    assert!(node.refusal(&limit("262144")).contains("has vm.max_map_count at 1048576"));
    node.apply(&limit("2000000"));
    assert!(node.refusal(&limit("262144")).contains("has vm.max_map_count at 1048576"));
    assert!(node.plan(&limit("1048576")).is_ok());
}

#[test]
fn a_removal_never_lowers_a_limit_that_pods_live_within() {
    let mut node = node_with_sysctls();
    node.state.sysctls.insert("vm.max_map_count".to_owned(), "65530".to_owned());
    node.apply(&install("a", json!({"sysctls": {"vm.max_map_count": "1048576"}})));
    node.apply(&remove("a"));
    assert_eq!(node.state.sysctls["vm.max_map_count"], "1048576");
    assert!(node.record.own_sysctls.is_empty());
}

#[test]
fn a_sysctl_that_the_kernel_lacks_is_refused() {
    let change = install("a", json!({"sysctls": {"vm.swapiness": "1"}}));
    assert!(node_with_sysctls().refusal(&change).contains("has no sysctl vm.swapiness"));
}

#[test]
fn only_a_file_that_is_read_later_is_in_the_way() {
    let mut node = node_with_sysctls();
    let theirs = "\u{feff}-net/ipv4/ip_local_port_range=1  2\r\n; a comment\r\n";
    node.write("/etc/sysctl.d/99-sysctl.conf", theirs);
    assert!(node.plan(&port_range("a", "3 4")).is_ok());
    node.write("/usr/lib/sysctl.d/zzz.conf", theirs);
    assert!(node.refusal(&port_range("a", "3 4")).starts_with("/usr/lib/sysctl.d/zzz.conf sets"));
    assert!(node.plan(&port_range("a", "1 2")).is_ok());
}
