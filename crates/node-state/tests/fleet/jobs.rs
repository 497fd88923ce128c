//! A runtime's own jobs, before its first node and after its last.

use k8s_openapi::jiff::Timestamp;
use serde_json::json;
use shimwright_node_state::fleet::{JobState, Runtime, forecast};

use crate::cluster::Cluster;

/// The names of the Jobs that exist, without their hashes.
fn present(cluster: &Cluster) -> Vec<&str> {
    cluster.jobs.keys().map(|name| name.rsplit_once('-').unwrap().0).collect()
}

fn end_running_job(cluster: &mut Cluster, state: JobState) {
    let mut jobs = cluster.jobs.values_mut();
    jobs.find(|job| job.state == JobState::Running(None)).unwrap().state = state;
    cluster.settle();
}

fn failed() -> JobState {
    JobState::Failed("it exited with 1".to_owned())
}

/// An installed runtime that has just been given both jobs.
fn with_jobs() -> Cluster {
    let mut cluster = Cluster::installed(&["a"], json!({}));
    cluster.spec["jobs"] =
        json!({"beforeFirstNode": {"image": "make"}, "afterLastNode": {"image": "clear"}});
    cluster
}

#[test]
fn no_node_changes_until_the_first_job_has_succeeded_and_a_failed_one_waits_for_a_retry() {
    let mut cluster = with_jobs();
    cluster.add("b", &[]);
    cluster.upgrade("1");
    assert_eq!((cluster.turns().as_str(), cluster.readiness().0), ("", "JobRunning"));
    assert_eq!(cluster.labelled(), "a");

    end_running_job(&mut cluster, failed());
    assert_eq!((cluster.turns().as_str(), cluster.readiness().0), ("", "JobFailed"));
    cluster.retry = "again".parse().ok();
    cluster.settle();
    end_running_job(&mut cluster, JobState::Succeeded);
    cluster.roll_out();
    assert_eq!((cluster.labelled().as_str(), cluster.readiness().0), ("ab", "Proven"));
}

#[test]
fn a_job_that_has_succeeded_runs_again_only_after_an_edit_of_its_own() {
    let mut cluster = with_jobs();
    cluster.settle();
    end_running_job(&mut cluster, JobState::Succeeded);
    cluster.jobs.clear();
    cluster.retry = "again".parse().ok();
    cluster.upgrade("1");
    assert!(cluster.jobs.is_empty());

    for image in ["make:2", "make:3"] {
        cluster.spec["jobs"]["beforeFirstNode"]["image"] = json!(image);
        cluster.settle();
        assert_eq!(present(&cluster), ["vm-before"]);
    }
}

#[test]
fn the_last_job_follows_the_last_node_and_the_first_job_and_holds_the_deletion() {
    let mut cluster = with_jobs();
    cluster.settle();
    cluster.deleted = Some(cluster.now);
    cluster.roll_out();
    assert_eq!((present(&cluster), cluster.is_released), (vec!["vm-before"], false));
    end_running_job(&mut cluster, failed());
    assert_eq!(present(&cluster), ["vm-after", "vm-before"]);

    end_running_job(&mut cluster, failed());
    cluster.wait_minutes(60);
    assert_eq!((cluster.readiness().0, cluster.is_released), ("JobFailed", false));
    cluster.retry = "again".parse().ok();
    cluster.settle();
    end_running_job(&mut cluster, JobState::Succeeded);
    assert!(cluster.is_released);
}

#[test]
fn the_last_job_does_not_start_while_a_node_has_the_runtime() {
    let mut cluster = with_jobs();
    cluster.settle();
    end_running_job(&mut cluster, JobState::Succeeded);
    cluster.deleted = Some(cluster.now);
    cluster.settle();
    assert_eq!(present(&cluster), ["vm-before"]);
    cluster.roll_out();
    assert_eq!(present(&cluster), ["vm-after", "vm-before"]);
}

#[test]
fn nothing_is_cleared_away_for_a_runtime_that_never_began_or_that_stays_on_its_nodes() {
    let never_began = with_jobs();
    let mut orphaned = with_jobs();
    orphaned.spec["removal"] = json!({"policy": "Orphan"});
    orphaned.settle();
    end_running_job(&mut orphaned, JobState::Succeeded);
    for mut cluster in [never_began, orphaned] {
        cluster.deleted = Some(cluster.now);
        cluster.roll_out();
        assert!(cluster.is_released && !present(&cluster).contains(&"vm-after"));
    }
}

#[test]
fn what_a_failed_job_has_made_is_cleared_away_even_if_its_job_is_gone() {
    let mut cluster = with_jobs();
    cluster.settle();
    end_running_job(&mut cluster, failed());
    cluster.jobs.clear();
    cluster.deleted = Some(cluster.now);
    cluster.roll_out();
    assert_eq!((present(&cluster), cluster.is_released), (vec!["vm-after"], false));
}

#[test]
fn a_last_job_with_no_first_one_runs_unless_the_runtime_was_always_in_conflict() {
    for has_conflict in [false, true] {
        let mut cluster = Cluster::installed(&["a"], json!({}));
        cluster.spec["jobs"] = json!({"afterLastNode": {"image": "clear"}});
        if has_conflict {
            cluster.foreign_classes.push("taken");
            cluster.spec["classes"][0]["name"] = json!("taken");
        }
        cluster.settle();
        cluster.deleted = Some(cluster.now);
        cluster.roll_out();
        assert_eq!(cluster.jobs.is_empty(), has_conflict);
    }
}

#[test]
fn a_forecast_has_the_first_job_until_the_status_records_it_by_its_released_name() {
    let spec = with_jobs().spec;
    for (prepared_by, awaits_job) in [("vm-before-other", true), ("vm-before-ae87d00edb24", false)]
    {
        let spec = serde_json::from_value(spec.clone()).unwrap();
        let mut runtime = Runtime::new("vm".parse().unwrap(), Ok(spec));
        runtime.jobs.prepared_by = prepared_by.parse().ok();
        let forecasts = forecast(&[runtime], &[], &[], Timestamp::UNIX_EPOCH);
        assert_eq!(forecasts[0].awaits_job, awaits_job);
    }
}
