//! Repairs: after a boot, a new installer or drift, and the turns that their restarts need.

use super::*;

#[test]
fn a_new_installer_and_a_reboot_go_by_the_record_and_start_no_sandbox() {
    let mut bench = Bench::installed();
    for boot_id in ["first", "second"] {
        bench.restart_installer(boot_id);
        bench.wait(HOUR);
        assert_eq!(bench.jobs(), ["repair a"]);
        assert!(bench.serves(1) && bench.state() == (Phase::Installed, None));
    }
}

#[test]
fn a_reboot_keeps_the_proof_and_drops_the_requests_of_an_unfinished_one() {
    let mut bench = Bench::installed();
    let request = json!({"id": "0", "runtime": "a", "program": "Native"});
    bench.status.as_mut().unwrap().probes.push(serde_json::from_value(request).unwrap());
    bench.restart_installer("second");
    bench.wait(HOUR);
    assert!(bench.report().proof.as_ref().unwrap().ran_a_pod());
    assert_eq!(bench.status.unwrap().probes, []);
}

#[test]
fn a_lost_record_asks_for_a_turn() {
    let mut bench = Bench::installed();
    bench.record.clear();
    bench.drifts();
    bench.restart_installer("first");
    bench.wait(HOUR);
    assert_eq!(bench.jobs(), ["repair a", "repair a"]);
    assert!(bench.report().wants_turn && bench.report().proven.is_none());
}

#[test]
fn a_daemon_that_is_slow_after_a_boot_is_no_failure_until_that_lasts() {
    let mut bench = Bench::installed();
    bench.repair_fails = Some(Reason::NodeError);
    bench.restart_installer("second");
    bench.wait(4 * MINUTE);
    assert_eq!(bench.report().phase, Phase::Installing);
    bench.wait(2 * MINUTE);
    assert_eq!(bench.state(), (Phase::FailedToInstall, Some(Reason::NodeError)));
    bench.repair_fails = None;
    bench.wait(5 * MINUTE);
    assert!(bench.serves(1) && bench.state() == (Phase::Installed, None));
}

#[test]
fn whole_files_do_not_outweigh_a_failed_proof() {
    let mut bench = Bench::installed();
    bench.apply_fails = Some(Reason::ProofFailed);
    bench.verify_fails = Some(Reason::ProofFailed);
    bench.assign([assignment("a", 2)]);
    bench.restart_installer("first");
    bench.wait(HOUR);
    assert_eq!(bench.report().proven, None);
    bench.verify_fails = None;
    bench.wait(HOUR);
    assert!(bench.serves(1) && bench.report().phase == Phase::FailedToInstall);
}

#[test]
fn a_repair_restarts_the_daemon_only_in_a_repair_turn() {
    let mut bench = Bench::installed();
    bench.needs_restart = true;
    bench.drifts();
    bench.wait(HOUR);
    assert!(bench.jobs().iter().all(|job| job == "repair a"));
    assert!(bench.report().wants_repair && bench.report().proven.is_none());
    assert_eq!(bench.state(), (Phase::WaitingToInstall, Some(Reason::Drifted)));

    bench.assign([with_repair_turn(assignment("a", 1), 7)]);
    assert_eq!(bench.jobs(), ["restart a"]);
    assert_eq!(bench.report().repaired_turn, Some(stamp(7)));
    assert!(bench.serves(1) && !bench.report().wants_repair);
    assert_eq!(bench.state(), (Phase::Installed, None));
}

#[test]
fn a_repair_turn_that_is_not_needed_is_echoed_across_assignments_and_restarts() {
    let mut bench = Bench::installed();
    let mut held = with_repair_turn(assignment("a", 2), 7);
    held.hold = Some(Hold::Turn);
    bench.assign([held]);
    bench.status = None;
    bench.restart_installer("first");
    assert_eq!(bench.report().repaired_turn, Some(stamp(7)));
    assert_eq!(bench.jobs(), ["repair a", "verify a"]);
}

#[test]
fn a_repair_that_took_the_daemon_down_frees_its_slot_and_is_not_asked_for_again() {
    let mut bench = Bench::installed();
    bench.needs_restart = true;
    bench.repair_fails = Some(Reason::RestartFailed);
    bench.drifts();
    bench.assign([with_repair_turn(assignment("a", 1), 7)]);
    for _ in 0..2 {
        bench.wait(HOUR);
        assert_eq!(bench.report().repaired_turn, Some(stamp(7)));
        assert_eq!(bench.state(), (Phase::FailedToInstall, Some(Reason::RestartFailed)));
        assert!(!bench.report().wants_repair);
        bench.restart_installer("first");
    }
}

#[test]
fn one_restart_does_for_every_runtime_that_wanted_one() {
    let mut bench = Bench::new();
    bench.assign([assignment("a", 1), assignment("b", 1)]);
    bench.needs_restart = true;
    bench.drifts();
    bench.jobs();
    bench.assign([with_repair_turn(assignment("a", 1), 7), assignment("b", 1)]);
    assert_eq!(bench.jobs(), ["restart a", "repair b"]);
    assert!(bench.status.unwrap().runtimes.iter().all(|report| report.proven.is_some()));
}

#[test]
fn a_removal_that_waits_for_pods_is_still_repaired() {
    let mut bench = Bench::installed();
    bench.has_pods = true;
    bench.assign([removal("a", 2)]);
    bench.drifts();
    assert_eq!(bench.jobs(), ["apply a", "repair a"]);
    bench.needs_restart = true;
    bench.restart_installer("second");
    assert!(bench.report().wants_repair);
    bench.assign([with_repair_turn(removal("a", 2), 7)]);
    assert_eq!(bench.jobs(), ["repair a", "restart a"]);
    assert_eq!(bench.state(), (Phase::WaitingToUninstall, Some(Reason::PodsRunning)));
}

#[test]
fn a_report_says_that_drift_keeps_coming_back_until_the_repair_that_was_put_off() {
    let mut bench = Bench::installed();
    for _ in 0..3 {
        bench.drifts();
        assert!(bench.serves(1) && !bench.report().keeps_drifting);
    }
    bench.drifts();
    assert!(!bench.serves(1) && bench.report().keeps_drifting);
    bench.wait(HOUR);
    assert!(bench.serves(1) && !bench.report().keeps_drifting);
}

fn with_repairs_held() -> Bench {
    let mut bench = Bench::installed();
    let mut held = assignment("a", 1);
    held.hold_repairs = true;
    bench.assign([held]);
    bench
}

#[test]
fn a_held_repair_waits_under_a_new_installer_too_and_starts_once_the_hold_is_lifted() {
    let mut bench = with_repairs_held();
    bench.drifts();
    bench.wait(HOUR);
    bench.restart_installer("first");
    bench.wait(HOUR);
    assert!(bench.jobs().is_empty() && !bench.serves(1));
    assert_eq!(bench.state(), (Phase::WaitingToInstall, Some(Reason::Drifted)));
    assert!(bench.message().contains("Machine Config Operator"), "{}", bench.message());

    bench.assign([assignment("a", 1)]);
    assert_eq!(bench.jobs(), ["repair a"]);
    assert!(bench.serves(1) && bench.state() == (Phase::Installed, None));
}

#[test]
fn the_repair_after_a_boot_is_not_held_and_the_next_one_is() {
    let mut bench = with_repairs_held();
    bench.restart_installer("second");
    assert_eq!(bench.jobs(), ["repair a"]);
    assert!(bench.serves(1));
    bench.drifts();
    bench.wait(HOUR);
    assert!(bench.jobs().is_empty());
}
