//! Times each node from its turn to its proof.
//!
//! Only a turn that this leader has seen open is timed. So each is timed once, and a new leader
//! does not count the turns that had ended before it.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use k8s_openapi::jiff::Timestamp;
use shimwright_api::{Assignment, Hold, Name, NodeInstallation, Phase, State};

/// The turns to install a runtime that are going on.
#[derive(Debug, Default)]
pub(crate) struct TurnTimer {
    /// By runtime and then by node, the assignment as it was first seen. The download, the drain and
    /// the change each get a new `turn` stamp, and this keeps the first.
    open: BTreeMap<Name, BTreeMap<Box<str>, Arc<Assignment>>>,
}

/// A turn that has ended with the runtime proven on its node.
#[derive(Debug, PartialEq, Eq)]
pub(crate) struct ProvenTurn {
    pub(crate) runtime: Name,
    pub(crate) duration: Duration,
}

enum Progress {
    Open,
    Proven,
    /// The turn has failed, has met pods or was taken back, or it is a removal's.
    NotTimed,
}

impl TurnTimer {
    /// Starts to time each open turn that is new. Call this as soon as turns have been written, so
    /// that a quick one cannot end unseen.
    pub(crate) fn start<'a>(&mut self, installations: impl Iterator<Item = &'a NodeInstallation>) {
        // Thousands of nodes get the same assignment at once, and they share one copy of it.
        let mut latest: BTreeMap<&Name, Arc<Assignment>> = BTreeMap::new();
        for installation in installations {
            let node = installation.metadata.name.as_deref().unwrap_or_default();
            for assignment in &installation.spec.runtimes {
                if !matches!(progress(installation, assignment), Progress::Open) {
                    continue;
                }
                let nodes = self.open.entry(assignment.name.clone()).or_default();
                if !nodes.contains_key(node) {
                    let equal =
                        latest.remove(&assignment.name).filter(|last| **last == *assignment);
                    let shared = equal.unwrap_or_else(|| Arc::new(assignment.clone()));
                    nodes.insert(node.into(), Arc::clone(&shared));
                    latest.insert(&assignment.name, shared);
                }
            }
        }
    }

    /// Forgets the turns that are over, and gives those that ended with a proof. Call this before
    /// each plan, which may give the same node another turn.
    pub(crate) fn stop<'a>(
        &mut self,
        installation_of: impl Fn(&str) -> Option<&'a NodeInstallation>,
        now: Timestamp,
    ) -> Vec<ProvenTurn> {
        let mut proven = Vec::new();
        let mut is_still_open = |node: &str, first: &Assignment| {
            let runtime = &first.name;
            let Some(installation) = installation_of(node) else { return false };
            let Some(assignment) = installation.spec.runtime(runtime) else { return false };
            if !assignment.is_same_work(first) {
                return false;
            }
            match progress(installation, assignment) {
                Progress::Open => true,
                Progress::NotTimed => false,
                Progress::Proven => {
                    // A stamp may be ahead of the clock, since no two turns share a second.
                    let duration = now.duration_since(first.turn.0).try_into().unwrap_or_default();
                    proven.push(ProvenTurn { runtime: runtime.clone(), duration });
                    false
                }
            }
        };
        self.open.retain(|_runtime, nodes| {
            nodes.retain(|node, first| is_still_open(node, first));
            !nodes.is_empty()
        });
        proven
    }
}

fn progress(installation: &NodeInstallation, assignment: &Assignment) -> Progress {
    if assignment.state == State::Absent || assignment.hold == Some(Hold::Turn) {
        return Progress::NotTimed;
    }
    let report = installation.status.as_ref().and_then(|status| status.runtime(&assignment.name));
    let last_word = report.filter(|report| {
        report.answers(assignment) && report.finished_turn.as_ref() == Some(&assignment.turn)
    });
    match last_word {
        None => Progress::Open,
        Some(report) if report.phase == Phase::Installed => Progress::Proven,
        Some(_) => Progress::NotTimed,
    }
}

#[cfg(test)]
mod tests {
    use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
    use serde_json::json;
    use shimwright_api::{NodeInstallationSpec, NodeRuntimeSpec, RuntimeReport};

    use super::*;

    const NOTHING: [u64; 0] = [];

    fn at(second: i64) -> Timestamp {
        Timestamp::from_second(second).unwrap()
    }

    /// A node that got its turn at this second.
    fn in_turn(second: i64) -> NodeInstallation {
        let spec = json!({"classes": [{"name": "vm", "existing": {}}]});
        let payload = serde_json::from_value::<NodeRuntimeSpec>(spec).unwrap().payload().unwrap();
        let assignment = Assignment::new("vm".parse().unwrap(), payload, Time(at(second)));
        NodeInstallation::new("a", NodeInstallationSpec::new(vec![assignment]))
    }

    fn held(mut node: NodeInstallation, hold: Hold) -> NodeInstallation {
        node.spec.runtimes[0].hold = Some(hold);
        node
    }

    fn ended(mut node: NodeInstallation, phase: Phase) -> NodeInstallation {
        let assignment = &node.spec.runtimes[0];
        let mut report = RuntimeReport::new(assignment, phase);
        report.finished_turn = Some(assignment.turn.clone());
        node.status.get_or_insert_default().runtimes = vec![report];
        node
    }

    /// The seconds that one leader observes, if it plans once on each state of the node. Every
    /// plan is at the second 100.
    fn observed(states: &[NodeInstallation]) -> Vec<u64> {
        let mut timer = TurnTimer::default();
        let mut turns = Vec::new();
        for node in states {
            turns.extend(timer.stop(|_name| Some(node), at(100)));
            timer.start(std::iter::once(node));
        }
        turns.iter().map(|turn| turn.duration.as_secs()).collect()
    }

    #[test]
    fn a_turn_is_observed_once() {
        let done = ended(in_turn(60), Phase::Installed);
        assert_eq!(observed(&[in_turn(60), in_turn(60), done.clone(), done]), [40]);
    }

    #[test]
    fn a_new_leader_does_not_observe_a_turn_that_had_ended() {
        let done = ended(in_turn(60), Phase::Installed);
        assert_eq!(observed(&[done.clone(), done]), NOTHING);
    }

    #[test]
    fn the_download_and_the_drain_are_part_of_the_turn() {
        let states = [
            held(in_turn(10), Hold::Fetch),
            held(in_turn(20), Hold::Drain),
            in_turn(80),
            ended(in_turn(80), Phase::Installed),
        ];
        assert_eq!(observed(&states), [90]);
    }

    #[test]
    fn the_time_starts_anew_after_a_turn_that_failed_was_taken_back_or_was_replaced() {
        let mut retried = in_turn(10);
        retried.spec.runtimes[0].retry = "again".parse().ok();
        let interruptions =
            [ended(in_turn(10), Phase::FailedToInstall), held(in_turn(10), Hold::Turn), retried];
        for interruption in interruptions {
            let done = ended(in_turn(70), Phase::Installed);
            assert_eq!(observed(&[in_turn(10), interruption, in_turn(70), done]), [30]);
        }
    }

    #[test]
    fn nodes_share_an_assignment_only_if_their_turns_began_together() {
        let nodes = [("a", 10), ("b", 10), ("c", 20)]
            .map(|(name, second)| NodeInstallation::new(name, in_turn(second).spec));
        let mut timer = TurnTimer::default();
        timer.start(nodes.iter());
        let firsts = Vec::from_iter(timer.open.values().flat_map(BTreeMap::values));
        assert!(Arc::ptr_eq(firsts[0], firsts[1]));
        assert_eq!(firsts[2].turn, Time(at(20)));
    }

    #[test]
    fn the_turn_of_a_node_that_is_gone_is_forgotten() {
        let mut timer = TurnTimer::default();
        timer.start(std::iter::once(&in_turn(10)));
        assert!(timer.stop(|_name| None, at(100)).is_empty());
        assert!(timer.open.is_empty());
    }
}
