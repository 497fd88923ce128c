//! Windows, approvals and pods that hold their node: what a history's user does about them, and
//! what must hold of each pass.

use std::collections::BTreeSet;

use fastrand::Rng;
use kube::ResourceExt;
use shimwright_api::{
    Approval, Assignment, Hold, NodeInstallation, NodeLabels, Payload, Phase, Revision, State,
    labels,
};

use super::api::Server;
use super::specs::{Policy, Release, Steering};
use crate::watch::cluster::Cluster;
use crate::write::request::{Chain, Write};

/// The person who promotes revisions.
pub(super) struct Approver {
    /// Steering has random numbers of its own, so a history without it does not depend on it.
    rng: Rng,
    /// The revisions that the person meant to approve. No two runtimes have the same revision.
    approved: BTreeSet<Revision>,
}

impl Approver {
    /// Also gives the runtimes of every other history their steering.
    pub(super) fn new(seed: u64, policies: &mut [Policy]) -> Self {
        let mut rng = Rng::with_seed(!seed);
        if rng.bool() {
            policies.iter_mut().for_each(|policy| policy.steering = Steering::random(&mut rng));
        }
        Self { rng, approved: BTreeSet::new() }
    }

    /// With a chance of `percent`, approves the revision in each status that asks for it. The
    /// annotation names the revision or the version, and is then left behind.
    pub(super) fn act(&mut self, server: &mut Server, percent: u8) {
        let mut annotations = Vec::new();
        for runtime in server.runtimes.iter() {
            if let Some(status) = &runtime.status
                && status.observed_generation == runtime.metadata.generation
                && status.conditions[0].reason == "AwaitingApproval"
                && self.rng.u8(..100) < percent
            {
                let revision = status.revision.clone().unwrap();
                let value = if self.rng.bool() {
                    revision.to_string()
                } else {
                    runtime.spec.version.as_ref().unwrap().to_string()
                };
                annotations.push((runtime.name_any(), value));
                self.approved.insert(revision);
            }
        }
        for (name, value) in annotations {
            server.runtimes.edit(&name, |runtime| {
                runtime.annotations_mut().insert(labels::PROMOTE.to_owned(), value);
            });
        }
    }
}

/// One pass, with what its operator had been shown. A write may land much later, so these rules are
/// checked as it is planned.
pub(super) struct PassReview<'a> {
    pub(super) policies: &'a [Policy],
    pub(super) approver: &'a Approver,
    pub(super) cluster: &'a Cluster,
    /// The nodes that pods hold, if the operator has been shown them.
    pub(super) held: Option<BTreeSet<&'static str>>,
    pub(super) second: i64,
    /// A deposed leader sends only some of its writes.
    pub(super) is_leader: bool,
    pub(super) chains: &'a [Chain],
}

impl PassReview<'_> {
    /// Checks the rules, and gives the things of note that have happened.
    pub(super) fn check(&self) -> Vec<&'static str> {
        let mut happened = Vec::new();
        for write in self.chains.iter().flatten() {
            match write {
                Write::Installation(planned) => {
                    for assignment in &planned.spec.runtimes {
                        self.check_turn(&planned.name_any(), assignment);
                        happened.extend(self.check_approval(&planned.name_any(), assignment));
                    }
                }
                Write::Record(planned) => {
                    let data = planned.data.clone().unwrap().0;
                    let payload: Payload = serde_json::from_value(data).unwrap();
                    let runtime = &planned.labels()[labels::RUNTIME];
                    assert!(
                        self.steering(runtime).canary != Some(Approval::Manual)
                            || self.approver.approved.contains(&payload.revision()),
                        "new nodes are to get a revision of {runtime} that nobody approved"
                    );
                }
                Write::Status(planned) => {
                    let status = planned.status.as_ref().unwrap();
                    happened.extend(match status.conditions[0].reason.as_str() {
                        "OutsideWindow" => Some("a rollout waited for a window"),
                        "AwaitingApproval" => Some("a rollout waited for an approval"),
                        _ => None,
                    });
                    let messages = status.phases.iter().filter_map(|phase| phase.message.as_ref());
                    let holds =
                        messages.filter(|message| message.as_str().contains("holds it for"));
                    happened.extend(holds.map(|_| "pods held a node"));
                }
                _ => {}
            }
        }
        if self.is_leader {
            self.cluster.installations.values().for_each(|seen| self.check_offers(&seen.object));
        }
        happened
    }

    fn steering(&self, runtime: &str) -> Steering {
        self.policies.iter().find(|policy| policy.name == runtime).unwrap().steering
    }

    fn seen(&self, node: &str) -> Option<&NodeInstallation> {
        self.cluster.installations.get(node).map(|seen| &seen.object)
    }

    /// Whether an assignment may begin at any time: it is a deletion's, it brings a node that came
    /// late its first revision, or the node serves that revision already.
    fn is_exempt(&self, node: &str, assignment: &Assignment) -> bool {
        let name = &assignment.name;
        let runtime = self.cluster.runtimes.get(name.as_str());
        if runtime.is_none_or(|runtime| runtime.metadata.deletion_timestamp.is_some()) {
            return true;
        }
        let seen = self.seen(node);
        let is_first = seen.is_none_or(|seen| seen.spec.runtime(name).is_none());
        let serves = seen.and_then(|seen| seen.status.as_ref()?.runtime(name)?.proven.as_ref());
        let created = self.cluster.nodes.get(node).and_then(|cached| cached.created.as_ref());
        let came_late = created.is_some_and(|created| created.0.as_second() > 1);
        assignment.state == State::Present
            && (came_late && (is_first || serves.is_none())
                || serves.is_some_and(|proven| proven.revision == assignment.revision))
    }

    fn is_held(&self, node: &str) -> bool {
        self.held.as_ref().is_some_and(|held| held.contains(node))
    }

    /// Checks that no turn is given, or moved to its next stage, outside a window or on a node that
    /// pods may hold.
    fn check_turn(&self, node: &str, assignment: &Assignment) {
        let name = &assignment.name;
        let earlier = self.seen(node).and_then(|seen| seen.spec.runtime(name));
        if earlier.is_some_and(|earlier| earlier.turn == assignment.turn)
            || self.is_exempt(node, assignment)
        {
            return;
        }
        let steering = self.steering(name.as_str());
        assert!(steering.is_open(self.second), "{node} gets a turn for {name} outside a window");
        assert!(
            !steering.holds_for_pods || self.held.is_some() && !self.is_held(node),
            "{node} gets a turn for {name}, and pods may hold it"
        );
    }

    /// Checks that each turn which has not begun, and no longer may, is taken back.
    fn check_offers(&self, seen: &NodeInstallation) {
        let node = seen.metadata.name.as_deref().unwrap();
        for assignment in &seen.spec.runtimes {
            let name = &assignment.name;
            let steering = self.steering(name.as_str());
            if steering.is_open(self.second) && !(steering.holds_for_pods && self.is_held(node)) {
                continue;
            }
            let report = seen.status.as_ref().and_then(|status| status.runtime(name));
            let is_offered = assignment.hold.is_none()
                && report.is_some_and(|report| {
                    report.answers(assignment)
                        && report.phase == Phase::WaitingToInstall
                        && report.finished_turn.as_ref() != Some(&assignment.turn)
                });
            let is_reachable = self.cluster.nodes.get(node).is_some_and(|owner| {
                let cached = self.cluster.installations.get(node).unwrap();
                cached.belongs_to(owner.uid.as_deref())
                    && owner.status.readiness.as_deref() == Some("True")
            });
            if !is_offered || !is_reachable || self.is_exempt(node, assignment) {
                continue;
            }
            let is_taken_back = self.chains.iter().flatten().any(|write| {
                let Write::Installation(planned) = write else { return false };
                planned.name_any() == node
                    && planned.spec.runtime(name).is_none_or(|next| {
                        next.hold == Some(Hold::Turn) || next.turn != assignment.turn
                    })
            });
            assert!(is_taken_back, "{node} keeps a turn for {name} that may not begin");
        }
    }

    /// Checks that a node which is no canary gets only what a person has approved or, with Automatic,
    /// what a canary can have proven.
    fn check_approval(&self, node: &str, assignment: &Assignment) -> Option<&'static str> {
        let approval = self.steering(assignment.name.as_str()).canary?;
        let zone = self.cluster.nodes.get(node)?.labels.get("zone");
        let only_resolves = assignment.payload.unpinned().next().is_some();
        if zone == Some("west") || assignment.state == State::Absent || only_resolves {
            return None;
        }
        let is_approved = self.approver.approved.contains(&assignment.revision);
        let works = matches!(Release::of(&assignment.payload), Release::Good | Release::Newer);
        assert!(
            is_approved || approval == Approval::Automatic && works,
            "{node} is no canary, and gets {} of {} unapproved",
            assignment.revision,
            assignment.name
        );
        is_approved.then_some("an approved revision went past the canaries")
    }
}
