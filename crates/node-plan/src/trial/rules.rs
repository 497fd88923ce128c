//! Which containers a trial runs, and what follows from their results.

use std::collections::{BTreeMap, BTreeSet};

use camino::Utf8PathBuf;
use futures::future::join;

use super::own_failure::OwnFailure;
use super::runner::{PodStart, Runner, Tried};
use super::succession::{FoundOciRuntime, Predecessor, Succession};
use crate::blocker::HandoverWait;
use crate::change::Change;
use crate::node_plan::NodePlan;
use crate::proof::Exec;
use crate::record::Record;

/// Whether a switch may bring a new OCI runtime, which only the move of a link does. A repair is never
/// held up, since it brings back files that have passed before.
pub fn is_needed(record: &Record, changes: &[&Change], plan: &NodePlan) -> bool {
    !plan.links.is_empty() && !Change::are_repair(changes, record)
}

/// What a trial comes to.
#[derive(Debug)]
pub enum TrialVerdict<Failure> {
    /// The switch may go ahead.
    Go,
    /// The switch must wait, since a new runtime cannot handle some pods.
    Wait(HandoverWait),
    /// A new runtime does not work at all.
    Refuse {
        /// The runtime's program.
        program: Utf8PathBuf,
        /// What the runtime could not do.
        failure: Failure,
    },
}

impl<Failure> TrialVerdict<Failure> {
    fn after_waits(waits: Vec<HandoverWait>) -> Self {
        waits.into_iter().reduce(HandoverWait::and).map_or(Self::Go, Self::Wait)
    }
}

/// What came of one try of a handover.
enum Handover<Failure> {
    Judged(Result<(), Failure>),
    /// The old runtime has refused to start a pod, so there was nothing to take over.
    NoPod(Failure),
}

/// The trial of all the new OCI runtimes of one switch.
pub struct Trial<'a, R> {
    /// What runs the containers.
    pub runner: &'a R,
    /// What follows if a new runtime cannot even run a container of its own.
    pub own_failure: OwnFailure,
    /// Whether the scheduler may send a pod at any moment.
    pub takes_new_pods: bool,
}

impl<R: Runner> Trial<'_, R> {
    /// Tries each of `successions`. The first refusal ends the trial, and waits are joined into one.
    ///
    /// # Errors
    ///
    /// With the first error of the runner's own.
    ///
    /// # Cancellation
    ///
    /// Dropping the future leaves the containers that the runner has started, for the caller to clear.
    pub async fn run(
        &self,
        mut successions: Vec<Succession>,
    ) -> Result<TrialVerdict<R::Failure>, R::Error> {
        let mut tried_files = BTreeSet::new();
        let mut waits = Vec::new();
        while !successions.is_empty() {
            for succession in &successions {
                match self.judge(succession).await? {
                    TrialVerdict::Go => {}
                    TrialVerdict::Wait(wait) => waits.push(wait),
                    refusal @ TrialVerdict::Refuse { .. } => return Ok(refusal),
                }
                tried_files.extend(succession.in_use().map(|old| old.runtime.file.clone()));
            }
            // A runtime that had no pods may have been given its first while the trial ran.
            successions = self.runner.successions().await?;
            successions
                .retain(|again| again.in_use().any(|old| !tried_files.contains(&old.runtime.file)));
        }
        Ok(TrialVerdict::after_waits(waits))
    }

    /// Tries one succession: first the successor alone, and then on its predecessors' pods.
    async fn judge(&self, succession: &Succession) -> Result<TrialVerdict<R::Failure>, R::Error> {
        let runner = self.runner;
        let successor = &succession.successor;
        let may_refuse = self.own_failure == OwnFailure::Refuse;
        let Some(latest) = succession.predecessors.first() else {
            // No pod runs under a new class, so its trial only saves a restart and the undo of that.
            if may_refuse
                && succession.needs_exec()
                && let Err(failure) = runner.run(successor, Exec::Try).await?
            {
                return Ok(TrialVerdict::Refuse { program: successor.program.clone(), failure });
            }
            return Ok(TrialVerdict::Go);
        };
        // Whatever their class says, pods must not lose an exec that they have.
        let has_exec =
            succession.needs_exec() || runner.run(&latest.runtime, Exec::Try).await?.is_ok();
        let exec = if has_exec { Exec::Try } else { Exec::Skip };
        let Err(failure) = runner.run(successor, exec).await? else {
            return Ok(TrialVerdict::after_waits(
                self.try_handovers(succession, latest, exec).await?,
            ));
        };
        // If the predecessor fails too, this may be a runtime that works only in a pod.
        if may_refuse && runner.run(&latest.runtime, exec).await?.is_ok() {
            return Ok(TrialVerdict::Refuse { program: successor.program.clone(), failure });
        }
        // Only the proof can tell now, and no running pod may meet the successor before that.
        if latest.users.is_empty() {
            return Ok(TrialVerdict::Go);
        }
        Ok(TrialVerdict::Wait(succession.wait_for(latest.users.clone(), failure.to_string())))
    }

    /// Tries each handover that a pod may go through, and returns a wait for each that fails. `latest`
    /// is the predecessor that is live.
    async fn try_handovers(
        &self,
        succession: &Succession,
        latest: &Predecessor,
        exec: Exec,
    ) -> Result<Vec<HandoverWait>, R::Error> {
        let successor = &succession.successor;
        let mut waits = Vec::new();
        for old in succession.in_use() {
            if !old.runtime.is_same_as(successor)
                && let Err(failure) = self.hand_over(&old.runtime, successor, exec).await?
            {
                waits.push(succession.wait_for(old.users.clone(), failure.to_string()));
            }
        }
        let may_get_pods = self.takes_new_pods && !succession.classes.is_empty();
        if waits.is_empty() && may_get_pods {
            // A pod may start just before the switch, and meet the new runtime. Or it may start
            // during the proof, and meet the old one after an undo. So both directions are tried.
            let old = &latest.runtime;
            let forward = async {
                if latest.users.is_empty() {
                    self.hand_over_once(old, successor, exec).await
                } else {
                    // The loop above has tried this direction.
                    Ok(Handover::Judged(Ok(())))
                }
            };
            let back = self.hand_over_once(successor, old, Exec::Skip);
            // Each direction has a pod of its own. Both run to their end, so that neither leaves a
            // runtime in the middle of a command.
            let (forward, back) = join(forward, back).await;
            // A second try runs alone, since the other direction's pod may have been in its way.
            let forward = self.conclude(forward?, old, successor, exec).await?;
            let back = self.conclude(back?, successor, old, Exec::Skip).await?;
            if let Err(failure) = forward.and(back) {
                waits.push(succession.wait_for(BTreeMap::new(), failure.to_string()));
            }
        }
        Ok(waits)
    }

    /// Has `old` start a pod, and `new` take it over.
    async fn hand_over(
        &self,
        old: &FoundOciRuntime,
        new: &FoundOciRuntime,
        exec: Exec,
    ) -> Tried<R::Failure, R::Error> {
        let first = self.hand_over_once(old, new, exec).await?;
        self.conclude(first, old, new, exec).await
    }

    async fn hand_over_once(
        &self,
        old: &FoundOciRuntime,
        new: &FoundOciRuntime,
        exec: Exec,
    ) -> Result<Handover<R::Failure>, R::Error> {
        Ok(match self.runner.start_pod(old).await? {
            PodStart::Started(pod) => {
                Handover::Judged(self.runner.take_over(pod, old, new, exec).await?)
            }
            PodStart::TooSlow(failure) => Handover::Judged(Err(failure)),
            PodStart::Refused(failure) => Handover::NoPod(failure),
        })
    }

    /// The result of a handover that has had its `first` try. A busy node may fail a runtime once, so
    /// `old` counts as broken only if it refuses twice.
    async fn conclude(
        &self,
        first: Handover<R::Failure>,
        old: &FoundOciRuntime,
        new: &FoundOciRuntime,
        exec: Exec,
    ) -> Tried<R::Failure, R::Error> {
        if let Handover::Judged(result) = first {
            return Ok(result);
        }
        match self.hand_over_once(old, new, exec).await? {
            Handover::Judged(result) => Ok(result),
            // Pods that wait for a broken runtime to delete them would wait for ever.
            Handover::NoPod(failure) => {
                self.runner.note_broken(&failure);
                Ok(Ok(()))
            }
        }
    }
}
