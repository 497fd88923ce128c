//! What the installer does, from its assignments to its reports.

mod bench;
mod failures;
mod repairs;
mod resources;

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use k8s_openapi::jiff::Timestamp;
use serde_json::{Value, json};
use shimwright_api::{
    Assignment, FailureLogs, HandlerProof, Hold, Name, NodeInstallationSpec,
    NodeInstallationStatus, NodeRuntimeSpec, Phase, Proof, ProofMethod, Proven, Reason, Revision,
    RuntimeReport, State,
};

use self::bench::Bench;
use super::downloads::BATCH_PATIENCE;
use super::*;

fn stamp(second: i64) -> Time {
    Time(Timestamp::from_second(second).unwrap())
}

fn proof(revision: &Revision, method: ProofMethod) -> Proof {
    Proof::new(revision.clone(), stamp(0), vec![HandlerProof::new(None, method, Vec::new())])
}

/// An assignment. Each `release` has its own revision and its own turn.
fn assignment(name: &str, release: i64) -> Assignment {
    let class = json!({"name": name, "ociRuntime": {"path": format!("/{release}")}});
    let spec: NodeRuntimeSpec = serde_json::from_value(json!({"classes": [class]})).unwrap();
    Assignment::new(name.parse().unwrap(), spec.payload().unwrap(), stamp(release))
}

fn removal(name: &str, turn: i64) -> Assignment {
    let mut removal = assignment(name, 1);
    removal.state = State::Absent;
    removal.turn = stamp(turn);
    removal
}

fn with_repair_turn(mut assignment: Assignment, second: i64) -> Assignment {
    assignment.repair_turn = Some(stamp(second));
    assignment
}

fn boot(id: &str) -> shimwright_api::Text {
    id.parse().unwrap()
}

const MINUTE: Duration = Duration::from_secs(60);
const HOUR: Duration = Duration::from_secs(3600);

#[test]
fn the_second_proof_changes_nothing_and_ends_the_turn() {
    for (failure, phase) in
        [(None, Phase::Installed), (Some(Reason::ProofFailed), Phase::FailedToInstall)]
    {
        let mut bench = Bench::new();
        let mut settling = assignment("a", 1);
        settling.min_ready_seconds = 60;
        bench.assign([settling]);
        assert_eq!(bench.report().finished_turn, None);
        bench.verify_fails = failure;
        bench.wait(MINUTE);
        assert_eq!(bench.jobs(), ["apply a", "verify a"]);
        assert_eq!(bench.state(), (phase, failure));
        assert_eq!(bench.report().finished_turn, Some(stamp(1)));
    }
}

#[test]
fn a_failed_turn_is_ended_only_by_another_turn() {
    let mut bench = Bench::new();
    bench.record.insert("a".parse().unwrap(), Proven::of(&assignment("a", 1).payload));
    bench.apply_fails = Some(Reason::HookFailed);
    bench.assign([assignment("a", 1)]);
    bench.wait(HOUR);
    assert_eq!(bench.jobs(), ["apply a", "verify a"]);
    assert!(bench.report().wants_turn && bench.report().phase == Phase::FailedToInstall);
}

#[test]
fn defaults_that_fail_their_proof_are_not_tried_for_ever() {
    let mut bench = Bench::new();
    let mut without_defaults = Proven::of(&assignment("a", 1).payload);
    without_defaults.defaults_withdrawn = true;
    bench.record.insert("a".parse().unwrap(), without_defaults);
    bench.apply_fails = Some(Reason::ProofFailed);
    let asks_again = [1, 2].map(|turn| {
        let mut attempt = assignment("a", 1);
        attempt.turn = stamp(turn);
        bench.assign([attempt]);
        bench.wait(HOUR);
        bench.report().wants_turn
    });
    assert_eq!(asks_again, [true, false]);
    assert!(bench.outlook().contains("works, but is not the default"), "{}", bench.outlook());
}

#[test]
fn nothing_live_changes_under_assignments_that_the_api_server_has_replaced() {
    let mut bench = Bench::installed();
    bench.needs_restart = true;
    bench.crawling = vec!["a"];
    bench.drifts();
    bench.assign([assignment("a", 2)]);
    bench.jobs();
    bench.generation += 1;
    bench.send(Event::Downloaded(bench.downloads[0], Ok(Vec::new())));
    let spec = NodeInstallationSpec::new(vec![with_repair_turn(assignment("a", 2), 7)]);
    bench.send(Event::Assignments(Assignments::new(Some(bench.generation - 1), spec)));
    bench.wait(MINUTE / 2);
    assert_eq!(bench.jobs(), [""; 0]);
    assert_eq!(bench.report().phase, Phase::WaitingToInstall);
}

#[test]
fn a_download_holds_up_no_repair_and_yields_to_a_new_assignment_and_to_a_stop() {
    let mut bench = Bench::installed();
    bench.crawling = vec!["a"];
    bench.assign([assignment("a", 2)]);
    assert_eq!((bench.report().phase, bench.message()), (Phase::WaitingToInstall, "downloading"));
    let download = bench.downloads.clone();
    bench.drifts();
    assert_eq!(bench.jobs(), ["repair a"]);
    assert!(bench.serves(1) && bench.downloads == download);

    bench.assign([assignment("a", 3)]);
    assert!(bench.downloads.len() == 1 && bench.downloads != download);
    bench.send(Event::Downloaded(download[0], Ok(Vec::new())));
    bench.send(Event::Stop);
    assert!(bench.downloads.is_empty() && bench.jobs().is_empty());
}

#[test]
fn a_retry_that_downloads_keeps_its_failure_and_does_not_look_started() {
    let mut bench = Bench::new();
    bench.crawling = vec!["a"];
    bench.assign([assignment("a", 1)]);
    let failure = Failure::new(Reason::DownloadFailed, "no answer");
    bench.send(Event::Downloaded(bench.downloads[0], Err(failure)));
    assert_eq!(bench.report().finished_turn, Some(stamp(1)));
    let mut again = assignment("a", 1);
    again.turn = stamp(2);
    bench.assign([again]);
    assert!(bench.report().wants_turn && bench.report().phase == Phase::FailedToInstall);
}

#[test]
fn changes_share_a_restart_unless_one_download_takes_long() {
    for (delay, jobs) in
        [(BATCH_PATIENCE / 2, vec!["apply a b"]), (BATCH_PATIENCE * 2, vec!["apply a", "apply b"])]
    {
        let mut bench = Bench::new();
        bench.crawling = vec!["b"];
        bench.assign([assignment("a", 1), assignment("b", 1)]);
        bench.wait(delay);
        bench.send(Event::Downloaded(bench.downloads[0], Ok(Vec::new())));
        assert_eq!(bench.jobs(), jobs);
    }
}

#[test]
fn an_assignment_with_anything_unknown_is_refused_and_the_rest_goes_on() {
    let edits: [(&str, &str, Value); 6] = [
        ("/runtimes/0", "window", json!("night")),
        ("/runtimes/0", "hold", json!("Approval")),
        ("/runtimes/0", "state", json!("Frozen")),
        ("/runtimes/0/payload", "sysctls", json!({"a": "1"})),
        ("/runtimes/0/payload/handlers/0", "verify", json!("Pod")),
        ("/runtimes/0", "revision", json!(assignment("a", 3).revision)),
    ];
    let above: [(&str, &str, Value); 2] =
        [("", "formatVersion", json!(2)), ("", "frozen", json!(true))];
    for (path, key, value) in edits.into_iter().chain(above) {
        let mut bench = Bench::installed();
        let mut spec =
            json!(NodeInstallationSpec::new(vec![assignment("a", 2), assignment("b", 1)]));
        spec.pointer_mut(path).unwrap()[key] = value;
        bench.assign_json(&spec);
        bench.drifts();
        let jobs = bench.jobs();
        assert_eq!(jobs.contains(&"apply b".to_owned()), !path.is_empty(), "{key}");
        assert!(jobs.contains(&"repair a".to_owned()) && bench.serves(1), "{key}");
        assert_eq!(bench.state(), (Phase::WaitingToInstall, Some(Reason::Unsupported)), "{key}");
        assert!(bench.message().contains("upgrade the installer"), "{key}");
        assert_eq!(bench.status.unwrap().observed_generation, Some(1), "{key}");
    }
}

#[test]
fn an_entry_that_cannot_be_read_at_all_keeps_its_report() {
    let mut bench = Bench::installed();
    let mut spec = json!(NodeInstallationSpec::new(vec![assignment("a", 2)]));
    spec["runtimes"][0]["revision"] = json!("x");
    bench.assign_json(&spec);
    assert!(bench.serves(1) && bench.jobs().is_empty());
    assert!(bench.status.unwrap().summary.unwrap().as_str().contains("cannot read its assignment"));
}

#[test]
fn a_status_that_cannot_be_read_is_replaced_and_repeats_no_turn() {
    let mut bench = Bench::installed();
    let whole = bench.status.take();
    let mut damaged = json!(whole);
    damaged["runtimes"][0]["reason"] = json!("FromTheFuture");
    let stranger = json!({"name": "Not A Name", "phase": "Installed", "revision": "x"});
    damaged["runtimes"].as_array_mut().unwrap().push(stranger);
    let status = StoredStatus::decode(&damaged);
    bench.installer = Installer::new(bench.seen.clone(), status, boot("first"));
    bench.send(Event::Tick);
    assert_eq!(bench.jobs(), ["repair a"]);
    assert_eq!(bench.status.take(), whole);
    bench.send(Event::StatusDamaged);
    assert_eq!(bench.status, whole);
}

#[test]
fn a_rate_limit_is_waited_out_for_as_long_as_the_server_asks() {
    let mut bench = Bench::new();
    bench.crawling.push("a");
    bench.assign([assignment("a", 1)]);
    let mut failure = Failure::new(Reason::RateLimited, "the server has a rate limit");
    failure.retry_after = Some(Duration::from_secs(600));
    bench.send(Event::Downloaded(bench.downloads[0], Err(failure)));
    bench.wait(Duration::from_secs(599));
    assert_eq!(bench.state(), (Phase::WaitingToInstall, Some(Reason::RateLimited)));
    assert!(!bench.report().wants_turn);
    bench.wait(Duration::from_secs(2));
    assert!(bench.report().wants_turn);
}

#[test]
fn a_missing_device_is_reported_until_the_node_has_it() {
    let mut bench = Bench::new();
    bench.crawling.push("a");
    bench.assign([assignment("a", 1)]);
    let mut failure = Failure::new(Reason::RequirementUnmet, "because");
    failure.missing = serde_json::from_str(r#"{"kind": "Device", "anyOf": ["/dev/kvm"]}"#).unwrap();
    bench.send(Event::Downloaded(bench.downloads[0], Err(failure.clone())));
    assert_eq!(bench.state(), (Phase::Ineligible, Some(Reason::RequirementUnmet)));
    assert_eq!(bench.report().missing, failure.missing);

    bench.crawling.clear();
    let mut next_turn = assignment("a", 1);
    next_turn.turn = stamp(2);
    bench.assign([next_turn]);
    assert_eq!(bench.state(), (Phase::Installed, None));
    assert_eq!(bench.report().missing, None);
}

#[test]
fn a_pod_that_comes_after_the_giving_back_is_not_listed_for_replacement() {
    let removal = removal("a", 2);
    let mut state = InstallerState::new(None, boot("first"));
    let listed_after = |state: &mut InstallerState, pods: &[&str]| {
        let mut wait = Failure::new(Reason::PodsRunning, "pods");
        wait.pods_to_replace = pods.iter().map(|pod| pod.parse().unwrap()).collect();
        state.stopped(&removal, wait, Instant::now());
        json!(state.status().runtimes[0].pods_to_replace)
    };
    assert_eq!(listed_after(&mut state, &["x/old", "x/web"]), json!(["x/old", "x/web"]));
    assert_eq!(listed_after(&mut state, &["x/new", "x/web"]), json!(["x/web"]));
    assert_eq!(listed_after(&mut state, &["x/new"]), json!([]));
    assert_eq!(listed_after(&mut state, &["x/new"]), json!([]));
    state.start(&removal);
    assert_eq!(listed_after(&mut state, &["x/new"]), json!(["x/new"]));
}

#[test]
fn pods_in_the_way_are_looked_for_less_often_as_the_wait_lasts() {
    let pause = |bench: &mut Bench| {
        bench.wait(bench.installer.next_due().unwrap() - bench.now);
        bench.installer.next_due().unwrap() - bench.now
    };
    let mut bench = Bench::installed();
    bench.has_pods = true;
    bench.assign([removal("a", 2)]);
    assert_eq!(pause(&mut bench), Duration::from_secs(1));
    bench.wait(HOUR);
    assert_eq!(pause(&mut bench), Duration::from_secs(30));
    bench.has_pods = false;
    bench.wait(Duration::from_secs(30));
    assert!(bench.report().wants_turn);
}

#[test]
fn a_runtime_that_comes_back_while_its_removal_waits_is_applied_again() {
    let mut bench = Bench::installed();
    bench.has_pods = true;
    bench.assign([removal("a", 2)]);
    bench.jobs();
    bench.has_pods = false;
    let mut again = assignment("a", 1);
    again.turn = stamp(3);
    bench.assign([again]);
    assert!(bench.jobs().contains(&"apply a".to_owned()));
    assert_eq!(bench.state(), (Phase::Installed, None));
}

#[test]
fn the_report_follows_the_count_of_older_pods() {
    let mut bench = Bench::installed();
    assert_eq!(bench.report().older_pods, None);
    for (found, reported) in [(2, 2), (0, 0)] {
        bench.older_pods = Some(found);
        bench.send(Event::MayHaveDrifted);
        assert_eq!(bench.report().older_pods, Some(reported));
    }
}

#[test]
fn a_count_of_older_pods_does_not_outlast_a_reboot() {
    let mut report = RuntimeReport::new(&assignment("a", 1), Phase::Installed);
    report.older_pods = Some(0);
    let mut status = InstallerState::new(None, boot("first")).status();
    status.runtimes.push(report);
    let count_in = |id: &str| {
        InstallerState::new(Some(status.clone()), boot(id)).status().runtimes[0].older_pods
    };
    assert_eq!((count_in("first"), count_in("second")), (Some(0), None));
}
