//! The table of [`step`]: for each situation, the state that it gives.

use std::collections::BTreeMap;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use serde_json::json;
use shimwright_api::{NodeRuntimeSpec, Proven};

use super::*;

const TIMEOUT_SECONDS: i64 = 600;

/// One way in which a situation differs from a Ready node that has just been given a turn.
#[derive(Debug, Clone, Copy)]
enum Given {
    Held(Hold),
    MinReadySeconds,
    RepairTurn,
    Reports(Phase),
    AboutEarlierWork,
    Finished,
    HasFiles,
    HasProof,
    WantsTurn,
    WantsRepair,
    Repaired,
    Image(MissingImage),
    NotReady,
    Unreachable,
    Late,
}

fn at(second: i64) -> Timestamp {
    Timestamp::from_second(second).unwrap()
}

fn state_of(situation: &[Given]) -> TurnState {
    let spec = json!({"classes": [{"name": "a", "existing": {}}]});
    let spec: NodeRuntimeSpec = serde_json::from_value(spec).unwrap();
    let turn = Time(at(0));
    let mut assignment =
        Assignment::new("a".parse().unwrap(), spec.payload().unwrap(), turn.clone());
    let labels = BTreeMap::<String, String>::new();
    let mut node = Node::new("node", &labels, true, "boot");
    let mut report = RuntimeReport::new(&assignment, Phase::WaitingToInstall);
    let mut image = MissingImage::NotAwaited;
    let mut now = at(TIMEOUT_SECONDS - 1);
    for given in situation {
        match *given {
            Given::Held(hold) => assignment.hold = Some(hold),
            Given::MinReadySeconds => assignment.min_ready_seconds = 30,
            Given::RepairTurn => assignment.repair_turn = Some(turn.clone()),
            Given::Reports(phase) => report.phase = phase,
            Given::AboutEarlierWork => assignment.retry = "again".parse().ok(),
            Given::Finished => report.finished_turn = Some(turn.clone()),
            Given::HasFiles => report.fetched_turn = Some(turn.clone()),
            Given::HasProof => report.proven = Some(Proven::of(&assignment.payload)),
            Given::WantsTurn => report.wants_turn = true,
            Given::WantsRepair => report.wants_repair = true,
            Given::Repaired => report.repaired_turn = Some(turn.clone()),
            Given::Image(missing) => image = missing,
            Given::NotReady => node.ready = false,
            Given::Unreachable => (node.ready, node.is_unreachable) = (false, true),
            Given::Late => now = at(TIMEOUT_SECONDS),
        }
    }
    let has_reported = situation.iter().any(|given| matches!(given, Given::Reports(_)));
    step(&TurnFacts {
        node: &node,
        assignment: &assignment,
        report: has_reported.then_some(&report),
        image,
        timeout: Duration::from_secs(TIMEOUT_SECONDS.unsigned_abs()),
        now,
    })
}

const WAITING: Given = Given::Reports(Phase::WaitingToInstall);
const INSTALLING: Given = Given::Reports(Phase::Installing);
const INSTALLED: Given = Given::Reports(Phase::Installed);
const FAILED: Given = Given::Reports(Phase::FailedToInstall);

#[test]
fn each_situation_has_its_slot_and_is_under_way_only_once_the_installer_has_begun() {
    use Given::*;

    let table: &[(&[Given], Slot, bool)] = &[
        (&[Held(Hold::Turn)], Slot::Parked, false),
        (&[Held(Hold::Turn), INSTALLED, Finished], Slot::Parked, false),
        (&[Held(Hold::Turn), INSTALLING, AboutEarlierWork], Slot::Parked, true),
        (&[Held(Hold::Fetch)], Slot::Fetching, false),
        (&[Held(Hold::Fetch), WAITING], Slot::Fetching, true),
        (&[Held(Hold::Fetch), FAILED, WantsTurn], Slot::Fetching, false),
        (&[Held(Hold::Fetch), WAITING, HasFiles], Slot::Fetched, false),
        (&[Held(Hold::Fetch), FAILED, Finished], Slot::Done, false),
        (&[Held(Hold::Drain), WAITING, HasFiles], Slot::Draining, false),
        (&[Held(Hold::Drain), Late], Slot::Draining, false),
        (&[], Slot::Offered, false),
        (&[WAITING], Slot::Offered, false),
        (&[FAILED, WantsTurn], Slot::Offered, false),
        (&[INSTALLED, Finished, AboutEarlierWork], Slot::Offered, false),
        (&[INSTALLING, AboutEarlierWork], Slot::Offered, true),
        (&[INSTALLING], Slot::Working, true),
        (&[INSTALLING, HasProof], Slot::Working, true),
        (&[INSTALLING, MinReadySeconds], Slot::Working, true),
        (&[INSTALLING, MinReadySeconds, HasProof], Slot::Settling, true),
        (&[INSTALLING, MinReadySeconds, HasProof, Late], Slot::Settling, true),
        (&[Late], Slot::Overdue(Response::Missing), false),
        (&[WAITING, Late], Slot::Overdue(Response::Waiting), false),
        (&[INSTALLING, Late], Slot::Overdue(Response::Started), true),
        (&[INSTALLED, Finished, Late], Slot::Done, false),
        (&[FAILED, Finished], Slot::Done, false),
        (&[FAILED, Finished, WantsTurn], Slot::Queued, false),
        (&[FAILED, Finished, WantsTurn, Image(MissingImage::BeingBuilt)], Slot::Done, false),
        (&[FAILED, Finished, Image(MissingImage::JustPushed)], Slot::Queued, false),
    ];
    for (situation, slot, is_under_way) in table {
        let state = state_of(situation);
        assert_eq!((state.slot, state.is_under_way), (*slot, *is_under_way), "{situation:?}");
    }
}

#[test]
fn a_node_is_dark_or_silent_only_while_a_change_or_a_repair_goes_on() {
    use Given::*;

    let table: &[(&[Given], Contact)] = &[
        (&[INSTALLING, Late], Contact::Normal),
        (&[WAITING, Unreachable], Contact::Normal),
        (&[INSTALLED, Finished, Unreachable], Contact::Normal),
        (&[INSTALLING, NotReady], Contact::Dark),
        (&[INSTALLING, NotReady, Late], Contact::Silent),
        (&[INSTALLING, Unreachable], Contact::Silent),
        (&[INSTALLING, AboutEarlierWork, Unreachable], Contact::Silent),
        (&[INSTALLED, Finished, RepairTurn, NotReady], Contact::Dark),
        (&[INSTALLED, Finished, RepairTurn, NotReady, Late], Contact::Silent),
    ];
    for (situation, contact) in table {
        assert_eq!(state_of(situation).contact, *contact, "{situation:?}");
    }
}

#[test]
fn a_repair_turn_lasts_until_it_is_echoed_or_a_ready_installer_has_ignored_it() {
    use Given::*;

    let table: &[(&[Given], Repair)] = &[
        (&[INSTALLED], Repair::NotNeeded),
        (&[WAITING, WantsRepair], Repair::Wanted),
        (&[WAITING, WantsRepair, RepairTurn], Repair::UnderWay),
        (&[WAITING, WantsRepair, RepairTurn, Late], Repair::Overdue),
        (&[WAITING, WantsRepair, RepairTurn, Repaired], Repair::Wanted),
        (&[INSTALLED, RepairTurn, Repaired], Repair::NotNeeded),
        (&[INSTALLED, RepairTurn, Late], Repair::NotNeeded),
        (&[INSTALLED, RepairTurn, Late, NotReady], Repair::Overdue),
    ];
    for (situation, repair) in table {
        assert_eq!(state_of(situation).repair, *repair, "{situation:?}");
    }
}

#[test]
fn the_deadline_is_the_next_timeout_that_is_still_to_come() {
    use Given::*;

    let table: &[(&[Given], Option<i64>)] = &[
        (&[], Some(TIMEOUT_SECONDS)),
        (&[MinReadySeconds], Some(TIMEOUT_SECONDS + 30)),
        (&[MinReadySeconds, WAITING, RepairTurn], Some(TIMEOUT_SECONDS)),
        (&[Held(Hold::Drain), Late], None),
        (&[Held(Hold::Turn)], None),
        (&[INSTALLED, Finished], None),
    ];
    for (situation, second) in table {
        assert_eq!(state_of(situation).deadline, second.map(at), "{situation:?}");
    }
}
