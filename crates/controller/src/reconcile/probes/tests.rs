//! One node's requests, and what the cluster has made of their Pods.

use std::time::Duration;

use k8s_openapi::api::core::v1::Pod;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use k8s_openapi::jiff::Timestamp;
use kube::runtime::watcher::Event::{Apply, Delete};
use serde_json::{Value, json};
use shimwright_api::{
    Assignment, Name, NodeInstallation, NodeInstallationSpec, NodeInstallationStatus,
    NodeRuntimeSpec, ProbeOutcome, ProbeProgram, ProbeRequest,
};
use shimwright_node_state::fleet;
use shimwright_runtime_class as runtime_class;

use super::plan::{Plan, plan};
use crate::settings::Settings;
use crate::watch::cluster::{Cluster, WatchEvent};
use crate::write::refusals::Refusals;
use crate::write::request::Write;

const START: Timestamp = Timestamp::UNIX_EPOCH;

/// The operator's caches, over an API server that stores every write at once.
struct Bench {
    settings: Settings,
    cluster: Cluster,
    runtimes: Vec<fleet::Runtime>,
    refusals: Refusals,
    now: Timestamp,
    installation: NodeInstallation,
}

impl Bench {
    /// A node that has asked for a Pod under the class `kata`, which has this `probe`.
    fn asked(probe: Value) -> Self {
        let class =
            json!({"name": "kata", "existing": {}, "overhead": {"cpu": "250m"}, "probe": probe});
        let spec: NodeRuntimeSpec = serde_json::from_value(json!({"classes": [class]})).unwrap();
        let name: Name = "kata".parse().unwrap();
        let assignment = Assignment::new(name.clone(), spec.payload().unwrap(), Time(START));
        let mut installation =
            NodeInstallation::new("a", NodeInstallationSpec::new(vec![assignment]));
        installation.metadata.uid = Some("uid-of-a".to_owned());
        let mut settings = Settings::new("shimwright", "a");
        settings.probe_image = Some("shimwright:1".to_owned());
        let mut bench = Self {
            settings,
            cluster: Cluster::default(),
            runtimes: vec![fleet::Runtime::new(name, Ok(spec))],
            refusals: Refusals::default(),
            now: START,
            installation,
        };
        bench.ask(&[(1, "kata")]);
        bench
    }

    fn ask(&mut self, requests: &[(u128, &str)]) {
        let request = |(id, handler): &(u128, &str)| {
            let runtime = "kata".parse().unwrap();
            let handler = handler.parse().ok();
            ProbeRequest::new(ProbeRequest::id(*id), runtime, handler, ProbeProgram::Native)
        };
        let status = self.installation.status.get_or_insert_with(NodeInstallationStatus::default);
        status.probes = requests.iter().map(request).collect();
    }

    fn plan(&mut self) -> Plan {
        self.cluster.installations.observe(Apply(self.installation.clone().into()));
        plan(&self.settings, &self.cluster, &self.runtimes, &self.refusals, self.now)
    }

    /// Makes writes until there are none left, and names them.
    fn settle(&mut self) -> Vec<&'static str> {
        let mut done = Vec::new();
        loop {
            let writes = Vec::from_iter(self.plan().chains.into_iter().flatten());
            if writes.is_empty() {
                return done;
            }
            done.extend(writes.into_iter().map(|write| self.store(write)));
        }
    }

    fn store(&mut self, write: Write) -> &'static str {
        match write {
            Write::StartProbe(mut pod) => {
                pod.metadata.creation_timestamp = Some(Time(self.now));
                self.cluster.probe_pods.observe(Apply(*pod));
                "start"
            }
            Write::EndProbe(pod) => {
                self.cluster.probe_pods.observe(Delete(*pod));
                "end"
            }
            Write::ProbeClass(runtime_class::Write::Create(class)) => {
                self.cluster.classes.observe(Apply(class));
                "create class"
            }
            Write::ProbeClass(runtime_class::Write::Delete(class)) => {
                self.cluster.classes.observe(Delete(class));
                "delete class"
            }
            Write::Answers { answers, .. } => {
                self.installation.spec.probes = answers;
                "answers"
            }
            other => panic!("unexpected: {}", other.describe()),
        }
    }

    fn pod(&self) -> Pod {
        self.cluster.probe_pods.values().next().unwrap().clone()
    }

    /// Starts the Pod, and gives it a status. The Pod is bound to the node unless that status has
    /// conditions.
    fn with_status(mut self, status: Value) -> Self {
        self.settle();
        let mut pod = self.pod();
        pod.spec.as_mut().unwrap().node_name = status["conditions"].is_null().then(|| "a".into());
        pod.status = serde_json::from_value(status).unwrap();
        self.cluster.probe_pods.observe(Apply(pod));
        self
    }

    fn with_sandbox_error(message: &str) -> Self {
        let mut bench = Self::asked(json!({})).with_status(json!({"phase": "Pending"}));
        let event = json!({
            "metadata": {"name": "e"}, "involvedObject": {},
            "reason": "FailedCreatePodSandBox", "message": message,
        });
        bench.cluster.probe_events.observe(Apply(serde_json::from_value(event).unwrap()));
        bench
    }

    fn answer_after(&mut self, seconds: u64) -> Option<(ProbeOutcome, &str)> {
        self.now = START + Duration::from_secs(seconds);
        self.settle();
        let answer = self.installation.spec.probes.first()?;
        Some((answer.outcome, answer.message.as_str()))
    }

    fn outcome_after(&mut self, seconds: u64) -> Option<ProbeOutcome> {
        self.answer_after(seconds).map(|(outcome, _)| outcome)
    }
}

fn unschedulable() -> Value {
    json!({"conditions": [{
        "type": "PodScheduled", "status": "False", "reason": "Unschedulable",
        "message": "0/1 nodes are available: 1 Too many pods. preemption: not eligible",
    }]})
}

#[test]
fn a_pod_and_its_class_exist_only_while_the_request_stands() {
    let mut bench = Bench::asked(json!({}));
    assert_eq!(bench.settle(), ["create class", "start"]);
    insta::assert_snapshot!(
        serde_json::to_string_pretty(&json!([bench.cluster.classes.values().next(), bench.pod()]))
            .unwrap()
    );
    bench.ask(&[]);
    assert_eq!(bench.settle(), ["end", "delete class"]);
}

#[test]
fn a_nodes_old_pod_is_deleted_before_its_next_is_made() {
    let mut bench = Bench::asked(json!({}));
    bench.settle();
    bench.ask(&[(0, "kata")]);
    let chains = bench.plan().chains;
    assert_eq!(chains.len(), 1);
    assert!(matches!(chains[0][..], [Write::EndProbe(_), Write::StartProbe(_)]));
}

#[test]
fn a_node_gets_no_pod_under_a_handler_that_it_was_not_assigned() {
    let mut bench = Bench::asked(json!({}));
    bench.ask(&[(1, "other")]);
    assert_eq!(bench.settle(), ["answers"]);
    assert_eq!(bench.outcome_after(0), Some(ProbeOutcome::NotRun));
}

#[test]
fn a_users_probe_reaches_the_pod_as_written() {
    let mut bench = Bench::asked(json!({
        "image": "example.com/cuda:1", "command": ["sh", "-c", "echo $(date) $$"],
        "resources": {"limits": {"nvidia.com/gpu": 1}}, "annotations": {"a": "b"},
        "hostUsers": false, "timeout": "3m",
    }));
    bench.settle();
    let pod = json!(bench.pod());
    let container = &pod["spec"]["containers"][0];
    assert_eq!(container["image"], "example.com/cuda:1");
    assert_eq!(container["command"][2], "echo $$(date) $$$$");
    assert_eq!(container["resources"]["limits"], json!({"nvidia.com/gpu": "1"}));
    assert_eq!(pod["metadata"]["annotations"]["a"], "b");
    assert_eq!(pod["spec"]["hostUsers"], false);
    assert_eq!(bench.plan().deadline, Some(START + Duration::from_secs(181)));
}

#[test]
fn a_full_node_is_told_at_once_and_the_answer_goes_with_the_request() {
    let mut bench = Bench::asked(json!({})).with_status(unschedulable());
    assert_eq!(bench.settle(), ["answers", "end", "delete class"]);
    let why = "the node has no room for it: 0/1 nodes are available: 1 Too many pods.";
    assert_eq!(bench.answer_after(0), Some((ProbeOutcome::NotRun, why)));
    bench.ask(&[]);
    assert_eq!(bench.answer_after(0), None);
}

#[test]
fn a_device_that_is_taken_means_no_room_and_one_that_never_comes_fails() {
    for (device, at_once, at_last) in [
        ("nvidia.com/gpu", Some(ProbeOutcome::NotRun), ProbeOutcome::NotRun),
        ("nvidia.com/gpuu", None, ProbeOutcome::Failed),
    ] {
        let mut bench = Bench::asked(json!({"resources": {"limits": {device: 1}}}))
            .with_status(unschedulable());
        let node =
            json!({"metadata": {"name": "a"}, "status": {"allocatable": {"nvidia.com/gpu": "1"}}});
        bench.cluster.observe(WatchEvent::Node(Apply(serde_json::from_value(node).unwrap())));
        assert_eq!(bench.outcome_after(0), at_once);
        assert_eq!(bench.outcome_after(301), Some(at_last));
    }
}

#[test]
fn a_container_that_a_webhook_has_added_does_not_fail_the_handler() {
    let injected = json!({"name": "mesh", "state": {"terminated": {"exitCode": 1}}});
    let status = json!({"phase": "Failed", "initContainerStatuses": [injected]});
    assert_eq!(
        Bench::asked(json!({})).with_status(status).outcome_after(0),
        Some(ProbeOutcome::NotRun)
    );
}

#[test]
fn a_pod_that_the_kubelet_turns_away_or_that_gets_no_address_is_no_fault_of_the_handler() {
    let evicted = json!({"phase": "Failed", "reason": "Evicted", "message": "DiskPressure"});
    let no_address = "failed to setup network for sandbox: no IP addresses available in range set";
    for mut bench in
        [Bench::asked(json!({})).with_status(evicted), Bench::with_sandbox_error(no_address)]
    {
        assert_eq!(bench.outcome_after(0), Some(ProbeOutcome::NotRun));
    }
}

#[test]
fn a_secret_in_the_kubelets_error_does_not_reach_the_answer() {
    assert_eq!(
        Bench::with_sandbox_error("cannot get https://example.com/a?sig=hunter2").answer_after(0),
        Some((ProbeOutcome::Failed, "cannot get https://example.com/a?<hidden>"))
    );
}

#[test]
fn a_runtimes_own_error_fails_at_once_with_what_it_printed() {
    let printed = "failed to create shim task: OCI runtime create failed: no KVM";
    assert_eq!(
        Bench::with_sandbox_error(printed).answer_after(0),
        Some((ProbeOutcome::Failed, printed))
    );
}

#[test]
fn a_network_that_is_still_coming_back_has_the_whole_timeout() {
    let mut bench = Bench::with_sandbox_error("failed to setup network for sandbox: agent is down");
    assert_eq!(bench.answer_after(299), None);
    let (outcome, message) = bench.answer_after(301).unwrap();
    assert!(outcome == ProbeOutcome::NotStarted && message.ends_with("agent is down"), "{message}");
}

#[test]
fn a_missing_image_fails_at_once_and_a_slow_registry_does_not() {
    for (message, outcome) in
        [("x:2: not found", Some(ProbeOutcome::Failed)), ("i/o timeout", None)]
    {
        let waiting = json!({"waiting": {"reason": "ErrImagePull", "message": message}});
        let status = json!({"containerStatuses": [{"state": waiting}]});
        assert_eq!(Bench::asked(json!({})).with_status(status).outcome_after(0), outcome);
    }
}

#[test]
fn an_invalid_pod_is_a_failure_and_one_over_a_quota_is_not() {
    for (message, outcome) in [
        ("Pod \"p\" is invalid: spec.containers[0].resources", ProbeOutcome::Failed),
        ("pods \"p\" is forbidden: exceeded quota", ProbeOutcome::NotRun),
    ] {
        let mut bench = Bench::asked(json!({}));
        bench.ask(&[(1, "")]);
        let start = bench.plan().chains.remove(0).remove(0);
        bench.refusals.note_refused(&bench.cluster, &start, message, START);
        assert_eq!(bench.outcome_after(0), Some(outcome));
    }
}

#[test]
fn a_webhook_that_is_down_is_asked_again_for_half_a_minute() {
    let mut bench = Bench::asked(json!({}));
    bench.ask(&[(1, "")]);
    for second in [0, 1, 29] {
        bench.now = START + Duration::from_secs(second);
        let start = bench.plan().chains.remove(0).remove(0);
        assert!(matches!(start, Write::StartProbe(_)), "{second}: {}", start.describe());
        bench.refusals.start_writing();
        let message = "failed calling webhook \"mesh.example.com\": connection refused";
        bench.refusals.note_refused(&bench.cluster, &start, message, bench.now);
    }
    assert_eq!(bench.outcome_after(30), Some(ProbeOutcome::NotRun));
}

#[test]
fn a_kubelet_that_has_only_just_started_fails_no_proof() {
    let message = "services have not yet been read at least once, cannot construct envvars";
    let waiting = json!({"waiting": {"reason": "CreateContainerConfigError", "message": message}});
    let status = json!({"containerStatuses": [{"state": waiting}]});
    assert_eq!(Bench::asked(json!({})).with_status(status).outcome_after(0), None);
}

#[test]
fn a_pod_has_the_account_and_the_priority_that_the_program_chose() {
    let mut bench = Bench::asked(json!({}));
    bench.settings.names.probe = "acme-probe".to_owned();
    bench.settle();
    let spec = json!(bench.pod().spec);
    assert_eq!([&spec["serviceAccountName"], &spec["priorityClassName"]], ["acme-probe"; 2]);
}
