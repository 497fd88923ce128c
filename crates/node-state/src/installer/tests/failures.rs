//! What a report says of a failure: its logs, and what it means for pods.

use super::*;

/// A node that serves release 1 of `a`, and has failed at release 2.
fn after_failed_upgrade(reason: Reason) -> Bench {
    let mut bench = Bench::installed();
    bench.apply_fails = Some(reason);
    bench.assign([assignment("a", 2)]);
    bench
}

#[test]
fn logs_and_message_outlast_the_installer_and_a_reboot_and_go_with_the_failure() {
    let mut bench = after_failed_upgrade(Reason::ProofFailed);
    let failed = bench.report().clone();
    assert!(failed.logs.is_some());
    for boot_id in ["first", "second"] {
        bench.restart_installer(boot_id);
        bench.wait(HOUR);
        assert_eq!(bench.report().logs, failed.logs);
        assert_eq!(bench.report().message, failed.message);
    }
    bench.apply_fails = None;
    let mut again = assignment("a", 2);
    again.turn = stamp(3);
    bench.assign([again]);
    assert_eq!(bench.state(), (Phase::Installed, None));
    assert_eq!((&bench.report().logs, &bench.report().message), (&None, &None));
    assert_eq!(bench.report().outlook, None);
}

#[test]
fn a_wait_and_an_ineligible_node_have_no_logs() {
    for reason in [Reason::PodsRunning, Reason::RestartNeeded, Reason::Unsupported] {
        let bench = after_failed_upgrade(reason);
        assert_eq!((&bench.report().logs, bench.message()), (&None, "because"), "{reason}");
    }
}

#[test]
fn a_repair_that_keeps_failing_in_one_way_is_reported_once() {
    let mut bench = Bench::installed();
    bench.repair_fails = Some(Reason::ServiceFailed);
    bench.drifts();
    assert!(bench.report().logs.is_some());
    let (writes, tries) = (bench.written.len(), bench.log.len());
    bench.wait(HOUR);
    assert!(bench.log.len() > tries);
    assert_eq!(bench.written.len(), writes);

    bench.repair_fails = None;
    bench.wait(HOUR);
    assert!(bench.serves(1) && bench.report().logs.is_none());
}

#[test]
fn a_failure_says_what_the_node_still_serves() {
    let cause = "because. In this attempt nothing was changed that pods use";
    let upgrade = after_failed_upgrade(Reason::ProofFailed);
    let old = assignment("a", 1).revision;
    let shown = upgrade.report().explanation().unwrap().to_string();
    assert_eq!(shown, format!("{cause}. On this node, revision {old} still works"));
    assert_eq!(upgrade.message(), cause);

    let mut first = Bench::new();
    first.apply_fails = Some(Reason::ProofFailed);
    first.assign([assignment("a", 1)]);
    assert_eq!(first.outlook(), "On this node, the runtime is not ready for new pods");
}

#[test]
fn a_node_that_tries_again_says_so_with_no_write_of_its_own() {
    let mut bench = after_failed_upgrade(Reason::NodeError);
    assert!(bench.outlook().ends_with("will try again by itself"), "{}", bench.outlook());
    bench.wait(HOUR);
    assert!(bench.outlook().contains("is trying again: it needs its turn"), "{}", bench.outlook());

    bench.written.clear();
    let mut again = assignment("a", 2);
    again.turn = stamp(3);
    bench.assign([again]);
    let [at_start, _at_end] = bench.written.as_slice() else { panic!("{:?}", bench.written) };
    let report = &at_start.runtimes[0];
    assert!(report.phase == Phase::FailedToInstall && report.logs.is_some());
    assert!(report.outlook.as_ref().unwrap().as_str().ends_with("is trying again now"));
}

#[test]
fn a_long_cause_keeps_its_end_and_leaves_room_for_what_follows() {
    let mut bench = Bench::new();
    bench.crawling.push("a");
    bench.assign([assignment("a", 1)]);
    let failure = Failure::new(Reason::DownloadFailed, "é".repeat(9000) + "no route");
    bench.send(Event::Downloaded(bench.downloads[0], Err(failure)));
    assert!(bench.message().contains("no route. In this attempt"), "{}", bench.message());
    assert!(bench.outlook().ends_with("will try again by itself"), "{}", bench.outlook());
}

#[test]
fn a_secret_in_the_daemons_error_does_not_reach_the_report() {
    let error = r#"failed to pull: Get "https://cdn.example.com/blob?sig=hunter2": EOF"#;
    assert_eq!(
        crate::installer::Failure::new(Reason::ProofFailed, error).message.as_str(),
        r#"failed to pull: Get "https://cdn.example.com/blob?<hidden>": EOF"#
    );
}
