//! Which OCI runtimes get a trial, and against which pods.

use std::collections::{BTreeMap, BTreeSet};

use camino::Utf8PathBuf;
use serde_json::{Value, json};
use shimwright_node_plan::Change;
use shimwright_node_plan::files::{MemoryFiles, NodeFiles};
use shimwright_node_plan::launch::{Launch, OciRuntime};
use shimwright_node_plan::record::Swap;
use shimwright_node_plan::trial::{FoundOciRuntime, Predecessor, Succession, SuccessionSearch};
use shimwright_node_plan::workload::{PodHandler, Workload};

use crate::fake_node::{FakeNode, and, install, payload, with_handler};

const OURS: &str = "/opt/shimwright/a/current/program";
const RUNC: &str = "/usr/local/bin/runc";
const SYSTEMD: &str = "--systemd-cgroup";

/// A node with the systemd cgroup driver, whose default handler is `runc`.
struct TrialNode {
    node: FakeNode,
    launches: BTreeMap<String, Launch>,
}

impl TrialNode {
    fn bare() -> Self {
        let launches = BTreeMap::from([("runc".to_owned(), oci(RUNC, &[]))]);
        Self { node: FakeNode::containerd([2, 1, 4]), launches }
    }

    /// A node that has had each of these releases of the runtime `a`, in turn.
    fn after(releases: &[&str]) -> Self {
        let mut this = Self::bare();
        for version in releases {
            this.node.apply(&install("a", release(version)));
        }
        this.launches.insert("a".to_owned(), oci(OURS, &[]));
        this
    }

    fn successions(&mut self, change: &Change, mut workloads: Vec<Workload>) -> Vec<Succession> {
        let plan = self.node.plan(change).unwrap();
        let machine = self.node.facts().machine;
        let files = &self.node.state.files;
        let runtime_of = |launch: &Launch, moved: &[Swap]| look_up(files.clone(), launch, moved);
        let changes = [change];
        let search = SuccessionSearch {
            record: &self.node.record,
            changes: &changes,
            plan: &plan,
            machine: &machine,
            files,
            launches: &self.launches,
            default_handler: "runc",
            is_containerd: true,
            has_systemd_cgroups: true,
            runtime_of: &runtime_of,
        };
        workloads.retain(search.affected_workloads());
        search.successions(&workloads).unwrap()
    }

    fn only_succession(&mut self, change: &Change, workloads: Vec<Workload>) -> Succession {
        let mut found = self.successions(change, workloads);
        assert_eq!(found.len(), 1, "{found:?}");
        found.remove(0)
    }
}

/// Follows the links as they would be, and takes every program for present.
fn look_up(mut files: MemoryFiles, launch: &Launch, moved: &[Swap]) -> Option<FoundOciRuntime> {
    for swap in moved {
        if let Swap::Link { path, after, .. } = swap {
            files.links.remove(path);
            files.links.extend(after.clone().map(|target| (path.clone(), target)));
        }
    }
    let Launch::Oci(OciRuntime { program, flags, create_flags }) = launch.clone() else {
        return None;
    };
    let file = files.resolved(&program)?;
    Some(FoundOciRuntime { program, file, flags, create_flags })
}

fn oci(program: &str, flags: &[&str]) -> Launch {
    let flags = flags.iter().map(|flag| (*flag).to_owned()).collect();
    Launch::Oci(OciRuntime { program: program.into(), flags, create_flags: Vec::new() })
}

fn release(version: &str) -> Value {
    with_handler("a", version)
}

/// Where the program of a payload of the runtime `a` is staged.
fn file_of(fields: Value) -> Utf8PathBuf {
    format!("/opt/shimwright/a/{}/program", payload(fields).revision()).into()
}

fn pod(id: &str, handler: PodHandler, oci_runtime: Option<&str>) -> Workload {
    Workload {
        id: id.to_owned(),
        name: format!("x/{id}"),
        handler,
        programs: Vec::new(),
        oci_runtime: oci_runtime.map(Utf8PathBuf::from),
    }
}

fn pod_of_class(id: &str) -> Workload {
    pod(id, PodHandler::Named("a".to_owned()), Some(OURS))
}

fn users(predecessor: &Predecessor) -> Vec<&str> {
    predecessor.users.keys().map(String::as_str).collect()
}

#[test]
fn a_new_class_is_tried_alone_with_the_flags_of_the_default_handler() {
    let change = install("a", release("1"));
    let mut node = TrialNode::bare();
    node.launches.insert("runc".to_owned(), oci(RUNC, &["--debug"]));
    let found = node.only_succession(&change, vec![pod("web", PodHandler::Default, Some(RUNC))]);
    assert_eq!(found.classes[0].name.as_str(), "a");
    assert_eq!(found.successor.file, file_of(release("1")));
    assert_eq!(found.successor.flags, ["--debug"]);
    assert!(found.predecessors.is_empty());

    // A default handler with another shim has no flags to inherit, so the cgroup driver decides.
    node.launches.insert("runc".to_owned(), Launch::OtherShim { program: "/shim".into() });
    assert_eq!(node.only_succession(&change, Vec::new()).successor.flags, [SYSTEMD]);
}

#[test]
fn an_upgrade_is_tried_against_each_pod_that_may_call_the_old_runtime() {
    let pods = vec![
        pod_of_class("class"),
        pod("former-default", PodHandler::Default, Some(OURS)),
        pod("unknown", PodHandler::Unknown, None),
        pod("default", PodHandler::Default, None),
        pod("other", PodHandler::Named("runc".to_owned()), Some(RUNC)),
    ];
    let found = TrialNode::after(&["1"]).only_succession(&install("a", release("2")), pods);
    assert_eq!(found.classes[0].name.as_str(), "a");
    assert_eq!(found.successor.file, file_of(release("2")));
    assert_eq!(found.predecessors.len(), 1);
    assert_eq!(found.predecessors[0].runtime.file, file_of(release("1")));
    assert_eq!(users(&found.predecessors[0]), ["class", "former-default", "unknown"]);
}

#[test]
fn an_upgrade_with_no_pods_is_tried_too() {
    let found = TrialNode::after(&["1"]).only_succession(&install("a", release("2")), Vec::new());
    assert!(found.predecessors[0].users.is_empty());
}

#[test]
fn a_runtime_that_stays_the_same_is_not_tried() {
    let mut node = TrialNode::after(&["1"]);
    assert!(node.successions(&install("a", release("1")), vec![pod_of_class("web")]).is_empty());

    let beside = install("b", with_handler("b", "1"));
    let found = node.only_succession(&beside, vec![pod_of_class("web")]);
    assert_eq!(found.classes[0].name.as_str(), "b");
}

#[test]
fn a_retired_revision_is_a_predecessor_for_the_pods_that_may_run_from_it() {
    let only_old = BTreeSet::from(["old".to_owned()]);
    for (kept_for, expected) in [(None, vec!["new", "old"]), (Some(only_old), vec!["old"])] {
        let mut node = TrialNode::after(&["1", "2"]);
        node.node.record.directories.get_mut("a").unwrap().retired =
            BTreeMap::from([(payload(release("1")).revision(), kept_for)]);
        let pods = vec![pod_of_class("old"), pod_of_class("new")];
        let found = node.only_succession(&install("a", release("3")), pods);
        assert_eq!(found.predecessors.len(), 2);
        assert_eq!(found.predecessors[0].runtime.file, file_of(release("2")));
        assert_eq!(users(&found.predecessors[0]), ["new", "old"]);
        assert_eq!(found.predecessors[1].runtime.file, file_of(release("1")));
        assert_eq!(users(&found.predecessors[1]), expected);
    }
}

#[test]
fn a_link_that_the_default_handler_calls_is_tried_against_the_pods_of_no_class() {
    let link = json!({"handlers": [], "links": [{"path": RUNC, "target": "program"}]});
    let fields = and(release("1"), link);
    let pods = vec![
        pod("told", PodHandler::Default, Some(RUNC)),
        pod("untold", PodHandler::Default, None),
    ];
    let found = TrialNode::bare().only_succession(&install("a", fields.clone()), pods);
    assert!(found.classes.is_empty());
    assert_eq!(found.successor.file, file_of(fields));
    assert_eq!(users(&found.predecessors[0]), ["told", "untold"]);
}

#[test]
fn a_program_that_only_a_running_container_calls_is_tried() {
    let classless = |version: &str| install("a", and(release(version), json!({"handlers": []})));
    let mut node = TrialNode::bare();
    node.node.apply(&classless("1"));
    assert!(node.successions(&classless("2"), Vec::new()).is_empty());

    let pods = vec![pod("docker", PodHandler::Default, Some(OURS))];
    let found = node.only_succession(&classless("2"), pods);
    assert_eq!(users(&found.predecessors[0]), ["docker"]);
}

#[test]
fn a_class_that_asks_only_to_be_listed_is_not_tried() {
    let mut fields = release("2");
    fields["handlers"][0]["verify"] = json!("Handler");
    let change = install("a", fields);
    assert!(TrialNode::bare().successions(&change, Vec::new()).is_empty());
    assert!(TrialNode::after(&["1"]).successions(&change, vec![pod_of_class("web")]).is_empty());
}
