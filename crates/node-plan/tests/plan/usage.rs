//! What must be out of use before a change.

use serde_json::{Value, json};
use shimwright_node_plan::Change;
use shimwright_node_plan::blocker::Blocker;
use shimwright_node_plan::check::{Check, Parts};

use crate::default_handler::{as_default, withdrawal};
use crate::fake_node::{FakeNode, and, install, name, remove, with_handler};

fn checks(old: Value, change: &Change) -> Vec<Check> {
    let mut node = FakeNode::containerd([2, 1, 4]);
    node.apply(&install("a", old));
    checks_on(&mut node, change)
}

/// The checks of a change, without the `losses` that only word their messages.
fn checks_on(node: &mut FakeNode, change: &Change) -> Vec<Check> {
    let mut checks = node.plan(change).unwrap().checks;
    for check in &mut checks {
        if let Check::PartsAreUnused(parts) = check {
            parts.losses.clear();
        }
    }
    checks
}

fn unused(handlers: &[&str], files: &[&str], links: &[&str]) -> [Check; 1] {
    [Check::PartsAreUnused(Parts {
        handlers: handlers.iter().copied().map(name).collect(),
        files: files.iter().map(Into::into).collect(),
        links: links.iter().map(Into::into).collect(),
        losses: Vec::new(),
    })]
}

#[test]
fn a_new_binary_at_the_same_path_waits_for_no_pod() {
    assert_eq!(checks(with_handler("a", "1"), &install("a", with_handler("a", "2"))), []);
}

#[test]
fn a_removal_waits_for_the_handlers_and_the_whole_directory() {
    assert_eq!(
        checks(with_handler("a", "1"), &remove("a")),
        unused(&["a"], &["/opt/shimwright/a"], &[])
    );
}

#[test]
fn a_binary_that_moves_waits_for_its_handler_and_its_old_path() {
    let mut moved = with_handler("a", "1");
    moved["handlers"][0]["binary"]["ociRuntime"]["path"] = json!("bin/program");
    let expected = unused(&["a"], &["/opt/shimwright/a/current/program"], &[]);
    assert_eq!(checks(with_handler("a", "1"), &install("a", moved)), expected);
}

#[test]
fn a_binary_of_the_nodes_own_may_be_swapped_under_running_pods() {
    let naming =
        |path: &str| json!({"handlers": [{"name": "a", "binary": {"ociRuntime": {"path": path}}}]});
    assert_eq!(checks(naming("/usr/bin/crun"), &install("a", naming("/usr/local/bin/crun"))), []);
}

fn with_link(fields: Value) -> Value {
    and(fields, json!({"links": [{"path": "/opt/a", "target": "program"}]}))
}

/// A runtime whose one handler is a shim with these further fields.
fn with_shim(fields: Value) -> Value {
    let handler = json!({"name": "a", "binary": {"shim": {"path": "containerd-shim-a-v2"}}});
    json!({"files": [{"path": "program", "content": "1"}], "handlers": [and(handler, fields)]})
}

#[test]
fn a_link_that_goes_waits_for_the_pods_of_every_handler_under_either_daemon() {
    for mut node in [FakeNode::containerd([2, 1, 4]), FakeNode::crio([1, 34, 0])] {
        node.apply(&install("a", with_link(with_shim(json!({})))));
        let unlinked = install("a", with_shim(json!({})));
        assert_eq!(checks_on(&mut node, &unlinked), unused(&["a"], &[], &["/opt/a"]));
    }
}

#[test]
fn a_link_that_stays_or_comes_waits_for_no_pod() {
    let upgrade = install("a", with_link(with_handler("a", "2")));
    assert_eq!(checks(with_link(with_handler("a", "1")), &upgrade), []);
    assert_eq!(checks(with_handler("a", "1"), &upgrade), []);
}

#[test]
fn with_no_handler_a_link_that_goes_waits_only_for_those_who_go_through_it() {
    let bare = || json!({"files": [{"path": "program", "content": "1"}]});
    assert_eq!(checks(with_link(bare()), &install("a", bare())), unused(&[], &[], &["/opt/a"]));
}

#[test]
fn a_link_that_goes_gives_a_default_back_and_waits_for_the_pods_of_no_class() {
    let mut node = FakeNode::containerd([2, 1, 4]);
    node.apply(&install("a", with_link(as_default("a"))));
    let unlinked = install("a", as_default("a"));
    let first = withdrawal(&mut node, &unlinked).unwrap();
    node.apply(&first);
    let expected = unused(&["a"], &["/opt/shimwright/a/current/program"], &["/opt/a"]);
    assert_eq!(checks_on(&mut node, &unlinked), expected);
}

#[test]
fn a_path_that_a_handlers_settings_name_is_waited_for_unless_it_is_seen_to_stay() {
    let config = |path: &str| with_shim(json!({"configFile": path}));
    let option = |path: &str| with_shim(json!({"containerd": {"options": {"Helpers": [path]}}}));
    for (old, new) in [
        (config("a.toml"), config("etc/a.toml")),
        (config("a.toml"), with_shim(json!({}))),
        (option("$(root)/helper"), option("$(root)/bin/helper")),
    ] {
        assert_eq!(checks(old, &install("a", new)), unused(&["a"], &[], &[]));
    }
    for (old, new) in [
        (config("a.toml"), option("$(root)/a.toml")),
        (config("program"), config("a.toml")),
        (config("/etc/a.toml"), config("a.toml")),
        (option("$(root)"), with_shim(json!({}))),
    ] {
        assert_eq!(checks(old, &install("a", new)), []);
    }
}

#[test]
fn new_files_wait_for_the_pods_that_hold_the_resource() {
    let offering = |content: &str| json!({"files": [{"path": "library", "content": content}], "devicePlugin": {"resource": "example.com/a", "count": 1}});
    assert_eq!(checks(offering("1"), &install("a", offering("1"))), []);
    let expected = [Check::ResourceIsUnused("example.com/a".parse().unwrap())];
    assert_eq!(checks(offering("1"), &install("a", offering("2"))), expected);
}

#[test]
fn a_check_blocks_only_with_pods_and_names_the_handlers_that_must_get_no_more() {
    let pods = || vec!["ns/pod".to_owned()];
    let [of_handler] = unused(&["a"], &["/opt/a"], &[]);
    let [of_file] = unused(&[], &["/opt/a"], &[]);
    assert_eq!(of_handler.blocker(Vec::new()), None);
    assert_eq!(
        of_handler.blocker(pods()),
        Some(Blocker::HandlersInUse {
            handlers: vec![name("a")],
            losses: Vec::new(),
            pods: pods()
        })
    );
    assert_eq!(of_file.blocker(pods()), Some(Blocker::FilesInUse { pods: pods() }));
}

#[test]
fn a_wait_for_a_handlers_pods_says_what_they_would_lose() {
    let mut moved = with_handler("a", "1");
    moved["handlers"][0]["binary"]["ociRuntime"]["path"] = json!("bin/program");
    let plain = || with_shim(json!({}));
    for (old, change, loss) in [
        (with_link(plain()), remove("a"), "the handler a is to be removed"),
        (
            with_handler("a", "1"),
            install("a", moved),
            "the program of the handler a is to move to another path",
        ),
        (with_link(plain()), install("a", plain()), "the link /opt/a is to be removed"),
        (
            with_shim(json!({"configFile": "a.toml"})),
            install("a", plain()),
            "/opt/shimwright/a/current/a.toml, which the handler a names, may be missing from the new revision",
        ),
    ] {
        let mut node = FakeNode::containerd([2, 1, 4]);
        node.apply(&install("a", old));
        let wait = node.plan(&change).unwrap().checks[0].blocker(vec!["ns/pod".to_owned()]);
        let expected = format!("{loss}, and is in use by ns/pod; delete or move those pods");
        assert_eq!(wait.unwrap().to_string(), expected);
    }
}
