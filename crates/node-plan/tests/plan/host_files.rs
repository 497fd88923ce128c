//! Host files: written, shared, refused, and put back.

use serde_json::json;
use shimwright_node_plan::Change;
use shimwright_node_plan::file_state::Owner;

use crate::fake_node::{FakeNode, install, remove};

pub(crate) const RULES: &str = "/etc/udev/rules.d/90-kvm.rules";

pub(crate) fn node_with_rules() -> FakeNode {
    let mut node = FakeNode::containerd([1, 7, 27]);
    let owner = Owner { user: 1, group: 2, label: Some("udev_rules_t".to_owned()) };
    node.write(RULES, "own");
    node.state.files.modes.insert(RULES.into(), 0o640);
    node.state.files.owners.insert(RULES.into(), owner);
    node
}

pub(crate) fn host_file(runtime: &str, path: &str, content: &str) -> Change {
    install(runtime, json!({"hostFiles": [{"path": path, "content": content, "mode": "0600"}]}))
}

#[test]
fn the_nodes_own_file_comes_back_whole_after_an_upgrade_a_repair_and_a_second_runtime() {
    let mut node = node_with_rules();
    let before = node.state.clone();
    node.apply(&host_file("a", RULES, "1"));
    let change = host_file("a", RULES, "2");
    node.apply(&change);
    assert_eq!(node.drift(&change), None);
    node.state.files.modes.clear();
    node.state.files.owners.clear();
    assert!(node.drift(&change).unwrap().contains(RULES));
    node.apply(&change);
    node.apply(&host_file("b", &RULES.replace('/', "//"), "2"));
    node.apply(&remove("a"));
    assert_eq!(node.text(RULES), Some("2"));
    node.apply(&remove("b"));
    assert_eq!(node.state, before);
    assert!(node.record.host_files.is_empty());
}

#[test]
fn a_file_that_someone_has_changed_outlives_the_removal() {
    let mut node = node_with_rules();
    node.apply(&host_file("a", RULES, "ours"));
    node.write(RULES, "theirs");
    node.apply(&remove("a"));
    assert_eq!(node.text(RULES), Some("theirs"));
}

#[test]
fn two_texts_for_one_file_clash_also_through_a_link() {
    let mut node = node_with_rules();
    node.state.files.links.insert("/etc/rules".into(), RULES.into());
    node.apply(&host_file("a", RULES, "1"));
    for path in [RULES, "/etc/rules"] {
        assert!(node.refusal(&host_file("b", path, "2")).contains("at two values"));
    }
}

#[test]
fn a_protected_path_is_refused_from_either_end_of_a_link() {
    let mut node = node_with_rules();
    node.state.files.links.insert("/srv/settings".into(), "/etc".into());
    node.state.files.links.insert("/var/lib/kubelet".into(), "/mnt/data".into());
    for path in ["/srv/settings/passwd", "/mnt/data/config.yaml", "/etc//fstab"] {
        assert!(node.refusal(&host_file("a", path, "")).contains("rests on"), "{path}");
    }
    assert!(node.plan(&host_file("a", "/var/lib/kubelet/seccomp/a.json", "{}")).is_ok());
    assert!(node.refusal(&host_file("a", "/etc/udev", "")).contains("no plain text file"));
}
