//! Single passes over a cluster of plain values.

use k8s_openapi::jiff::Timestamp;
use kube::runtime::watcher::Event::Apply;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use shimwright_api::labels;
use shimwright_node_state::fleet::{Reservations, Reserved};

use super::observations::Observations;
use super::pass::{Pass, pass};
use crate::settings::Settings;
use crate::watch::cluster::{Cluster, WatchEvent};
use crate::write::request::{Chain, Write};

const NOW: Timestamp = Timestamp::UNIX_EPOCH;

fn parse<T: DeserializeOwned>(object: Value) -> T {
    serde_json::from_value(object).unwrap()
}

/// A NodeRuntime named `vm` that has its finalizer.
fn runtime() -> Value {
    json!({
        "apiVersion": "shimwright.dev/v1alpha1", "kind": "NodeRuntime",
        "metadata": {"name": "vm", "uid": "uid-of-vm", "generation": 1, "finalizers": [labels::FINALIZER]},
        "spec": {"classes": [{"name": "vm", "existing": {}}]},
    })
}

/// Each chain that has any write, in one line.
fn described(chains: &[Chain]) -> Vec<String> {
    let describe = |chain: &Chain| Vec::from_iter(chain.iter().map(Write::describe)).join(", ");
    chains.iter().filter(|chain| !chain.is_empty()).map(describe).collect()
}

struct Bench {
    settings: Settings,
    cluster: Cluster,
    reservations: Reservations,
    observations: Observations,
}

impl Bench {
    /// A cluster with one runtime, and Ready nodes that were created in 2020.
    fn new(runtime: Value, nodes: &[&str]) -> Self {
        let mut cluster = Cluster::default();
        cluster.observe(WatchEvent::Runtime(Apply(parse(runtime))));
        for name in nodes {
            cluster.observe(WatchEvent::Node(Apply(parse(json!({
                "metadata": {
                    "name": name, "uid": format!("uid-of-{name}"), "resourceVersion": "1",
                    "creationTimestamp": "2020-01-01T00:00:00Z",
                    "labels": {"kubernetes.io/os": "linux", "kubernetes.io/arch": "amd64"},
                },
                "status": {"conditions": [{"type": "Ready", "status": "True"}], "nodeInfo": {"kernelVersion": "6.1.0"}},
            })))));
        }
        Self {
            settings: Settings::new("shimwright", "a"),
            cluster,
            reservations: Reservations::default(),
            observations: Observations::default(),
        }
    }

    fn pass(&mut self) -> Pass {
        pass(&self.settings, &self.cluster, &mut self.reservations, &self.observations, NOW)
    }

    /// The NodeInstallation that the next pass gives the canary.
    fn canary(&mut self) -> Value {
        let Write::Installation(object) = self.pass().guarded.remove(0).remove(0) else { panic!() };
        json!(object)
    }
}

#[test]
fn a_new_runtime_gets_its_finalizer_before_anything_else_is_written() {
    let mut new = runtime();
    new["metadata"]["finalizers"] = json!([]);
    let pass = Bench::new(new, &["a"]).pass();
    assert_eq!(described(&pass.chains), ["finalizers of NodeRuntime vm"]);
    assert!(pass.guarded.is_empty());
}

#[test]
fn a_turn_is_reserved_and_its_node_is_patched_only_after_its_assignment() {
    let pass = Bench::new(runtime(), &["a", "b"]).pass();
    assert_eq!(described(&pass.guarded), ["NodeInstallation a, Node a"]);
    assert_eq!(pass.reserved, [("a".to_owned(), vec![Reserved::Turn])].into());
    assert_eq!(described(&pass.chains), ["status of NodeRuntime vm, Event Installing"]);
}

#[test]
fn a_node_installation_is_owned_by_its_node() {
    let canary = Bench::new(runtime(), &["a"]).canary();
    assert_eq!(canary["metadata"]["ownerReferences"][0]["uid"], "uid-of-a");
}

#[test]
fn a_turn_that_may_be_on_its_way_keeps_other_nodes_waiting() {
    let mut bench = Bench::new(runtime(), &["a", "b"]);
    bench.reservations.reserve(Reserved::Turn, "b", None, NOW);
    assert_eq!(described(&bench.pass().guarded), ["NodeInstallation b, Node b"]);
}

#[test]
fn a_status_that_has_not_changed_is_not_written_again() {
    let mut stored = runtime();
    stored["status"] = json!(Bench::new(runtime(), &[]).pass().statuses[0].1);
    let writes = Vec::from_iter(Bench::new(stored, &[]).pass().chains.into_iter().flatten());
    assert!(matches!(writes[..], [Write::StoreSpec(_)]));
}

#[test]
fn another_nodes_installation_keeps_the_node_out_and_is_deleted_only_if_it_is_older() {
    for (year, is_deleted) in [(2019, true), (2021, false)] {
        let mut foreign = Bench::new(runtime(), &["a"]).canary();
        foreign["metadata"]["ownerReferences"][0]["uid"] = json!("uid-of-another");
        foreign["metadata"]["creationTimestamp"] = json!(format!("{year}-01-01T00:00:00Z"));
        let mut bench = Bench::new(runtime(), &["a", "b"]);
        bench.cluster.observe(WatchEvent::Installation(Apply(parse(foreign))));
        let pass = bench.pass();
        let deletes = |write: &Write| matches!(write, Write::Installation(object) if object.spec.runtimes.is_empty());
        assert_eq!(pass.chains.iter().flatten().any(deletes), is_deleted, "{year}");
        assert_eq!(described(&pass.guarded), ["NodeInstallation b, Node b"], "{year}");
    }
}

#[test]
fn a_runtime_class_that_the_api_server_refuses_stalls_the_runtime() {
    let mut eager = runtime();
    eager["spec"]["nodeSelector"] = json!({"matchLabels": {"pool": "vm"}});
    eager["spec"]["scheduling"] = json!({"mode": "NodeSelector"});
    let mut bench = Bench::new(eager, &[]);
    let mut writes = bench.pass().chains.into_iter().flatten();
    let class = writes.find(|write| matches!(write, Write::Class(..))).unwrap();
    bench.observations.refusals.note_refused(&bench.cluster, &class, "denied", NOW);
    let (_, status) = bench.pass().statuses.remove(0);
    let stalled = status.conditions.iter().find(|condition| condition.type_ == "Stalled").unwrap();
    assert_eq!(stalled.reason, "ClassRefused");
    let message = &stalled.message;
    assert!(message.contains("the RuntimeClass vm") && message.ends_with(": denied"), "{message}");
}

#[test]
fn a_deleted_runtime_keeps_its_finalizer_until_its_runtime_classes_are_gone() {
    let mut deleted = runtime();
    deleted["metadata"]["deletionTimestamp"] = json!("1970-01-01T00:00:00Z");
    let mut bench = Bench::new(deleted, &["a"]);
    assert_eq!(described(&bench.pass().chains), ["finalizers of NodeRuntime vm"]);
    let class =
        json!({"metadata": {"name": "vm", "labels": {labels::RUNTIME: "vm"}}, "handler": "vm"});
    bench.cluster.observe(WatchEvent::Class(Apply(parse(class))));
    assert_eq!(
        described(&bench.pass().chains),
        ["RuntimeClass vm of vm", "status of NodeRuntime vm, Event Uninstalling"]
    );
}

#[test]
fn a_missing_module_image_is_built_by_the_builder_that_the_program_chose() {
    let mut modules = runtime();
    modules["spec"] = json!({"kernelModules": {"mappings": [
        {"regexp": ".", "image": "m:$(kernel)", "build": {"dockerfileConfigMap": "m"}, "load": [{"name": "m"}]},
    ]}});
    let mut bench = Bench::new(modules, &["a"]);
    bench.settings.names.builder = "acme-builder".to_owned();
    let mut canary = bench.canary();
    let assignment = canary["spec"]["runtimes"][0].clone();
    canary["status"] = json!({"runtimes": [{
        "name": "vm", "revision": assignment["revision"], "finishedTurn": assignment["turn"],
        "phase": "FailedToInstall", "reason": "ImageMissing",
    }]});
    bench.cluster.observe(WatchEvent::Installation(Apply(parse(canary))));
    let job = bench.pass().chains.into_iter().flatten().find_map(|write| match write {
        Write::StartJob(job) => Some(json!(job)),
        _ => None,
    });
    let pod = &job.unwrap()["spec"]["template"]["spec"];
    assert_eq!(pod["serviceAccountName"], "acme-builder");
    assert!(!pod.to_string().contains("shimwright-builder"), "{pod}");
}
