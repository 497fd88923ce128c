//! When a device plugin's resource is withdrawn, and when it is offered again.

use super::*;

fn holders() -> Failure {
    let resource = Some("example.com/a".parse().unwrap());
    Failure { resource, ..Failure::new(Reason::PodsRunning, "holders") }
}

fn bystanders() -> Failure {
    Failure { is_for_bystanders: true, ..Failure::new(Reason::PodsRunning, "bystanders") }
}

/// Gives an upgrade its turn, in which it meets `blocker`.
fn meet(bench: &mut Bench, turn: i64, blocker: Failure) {
    bench.blocker = Some(blocker);
    let mut upgrade = assignment("a", 2);
    upgrade.turn = stamp(turn);
    bench.assign([upgrade]);
}

fn is_offered(bench: &Bench) -> bool {
    !bench.installer.offering().is_empty()
}

#[test]
fn a_resource_is_offered_again_during_a_lasting_wait_for_bystanders_but_only_once() {
    let mut bench = Bench::installed();
    let is_offered_again = [2, 4].map(|turn| {
        meet(&mut bench, turn, holders());
        bench.wait(HOUR);
        assert!(!is_offered(&bench) && !bench.report().wants_turn);
        meet(&mut bench, turn + 1, bystanders());
        bench.wait(MINUTE / 2);
        assert!(!is_offered(&bench));
        bench.wait(HOUR);
        is_offered(&bench)
    });
    assert_eq!(is_offered_again, [true, false]);
}

#[test]
fn a_check_that_finds_holders_asks_for_a_turn_and_withdraws_nothing() {
    let mut bench = Bench::installed();
    meet(&mut bench, 2, bystanders());
    bench.wait(HOUR);
    assert!(is_offered(&bench) && !bench.report().wants_turn);
    bench.blocker = Some(holders());
    bench.wait(MINUTE);
    assert!(is_offered(&bench) && bench.report().wants_turn);
}
