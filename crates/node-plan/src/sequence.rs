//! The order in which a journal's steps are taken, and the order in which they are undone.
//!
//! The second is not the reverse of the first: an undo stops new services first, and restarts the
//! daemon last, whatever else has failed.

use crate::paths::UNITS;
use crate::record::{Engine, Journal, Service, ServiceAction, Step, Swap};

/// One thing that an [`Executor`] does.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Operation<'a> {
    /// Write the journal. From here on, a crash is followed by an undo.
    OpenJournal,
    /// Take a step.
    Apply(&'a Step),
    /// Undo a step, whether or not it was taken, and whether or not it was undone before.
    Revert(&'a Step),
    /// Have systemd see the units as they are now, if any [needs that](reload_need).
    ReloadUnits(Direction),
    /// Show that the node works.
    Prove,
    /// Stop the Pods of a proof, which must not outlive their handler.
    ClearProbes,
    /// Start the units that went down with the daemon.
    ReviveDependents(&'a Service),
    /// Check that the restarted daemon runs the binary that the plan has chosen.
    CheckDaemonBinary(&'a Service),
    /// Delete the journal, which confirms the change or ends the undo.
    CloseJournal,
}

/// Which way a node is going.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Direction {
    /// To the change.
    Forward,
    /// To how it was.
    Back,
}

/// Carries out operations on a node. Tests have a fake one.
pub trait Executor {
    /// Why an operation failed.
    type Error;

    /// Carries out one operation.
    fn run(&mut self, operation: Operation<'_>) -> impl Future<Output = Result<(), Self::Error>>;

    /// Checks that the change is still wanted. It is called before each operation up to the proof.
    ///
    /// # Errors
    ///
    /// If the change is no longer wanted, and is to be undone.
    fn ensure_wanted(&self) -> Result<(), Self::Error>;

    /// Receives the failure that the change is about to be undone for.
    fn note_undo(&mut self, why: &Self::Error);
}

/// How a change has failed.
#[derive(Debug, PartialEq, Eq)]
pub enum Failure<E> {
    /// The node is as it was.
    Undone(E),
    /// The undo has failed too.
    NotUndone {
        /// Why the change was being undone.
        why: E,
        /// Why the undo failed.
        cause: E,
    },
}

/// The stages of a change. They are carried out in the order in which they stand here.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Stage {
    OpenJournal,
    /// Outdated services stop while systemd still has their units, and so that their successors
    /// find their sockets free.
    StopOutdatedServices,
    Files,
    ReloadUnits,
    /// The node's own modules change before a runtime's, since one of those may take the place of a
    /// blocked one.
    NodeModules,
    Modules,
    /// Sysctls are set after the modules, since some exist only once a module is loaded.
    Sysctls,
    StartServices,
    RestartDaemon,
    AfterRestart,
    MoveLinks,
    Prove,
    /// Services that the daemon calls stop only after the proof, so that an undo finds them still
    /// running.
    StopServices,
    CloseJournal,
}

fn stage_of(step: &Step, engine: Option<&Engine>) -> Stage {
    match step {
        // Under containerd an existing link moves after the restart, since a starting containerd
        // kills the pods of a binary that does not work. Under CRI-O it moves before, since CRI-O
        // drops a handler whose files are not there yet.
        Step::Swap(Swap::Link { before: Some(_), .. })
            if engine.is_none_or(Engine::is_containerd) =>
        {
            Stage::MoveLinks
        }
        Step::Swap(_) => Stage::Files,
        Step::Modules(_) => Stage::Modules,
        Step::NodeModules(_) => Stage::NodeModules,
        Step::Sysctl(_) => Stage::Sysctls,
        Step::Service(change) => match change.action {
            ServiceAction::Stop => Stage::StopOutdatedServices,
            ServiceAction::StopLast => Stage::StopServices,
            ServiceAction::Start | ServiceAction::Revive => Stage::StartServices,
        },
        Step::RestartDaemon(_) => Stage::RestartDaemon,
    }
}

/// The operations that make a change and confirm it.
pub fn forward<'a>(journal: &'a Journal, engine: Option<&Engine>) -> Vec<Operation<'a>> {
    let mut staged = vec![
        Staged { stage: Stage::OpenJournal, operation: Operation::OpenJournal },
        Staged { stage: Stage::ReloadUnits, operation: Operation::ReloadUnits(Direction::Forward) },
        Staged { stage: Stage::Prove, operation: Operation::Prove },
        Staged { stage: Stage::CloseJournal, operation: Operation::CloseJournal },
    ];
    staged.extend(
        journal.steps.iter().map(|step| Staged {
            stage: stage_of(step, engine),
            operation: Operation::Apply(step),
        }),
    );
    if let Some(service) = journal.restart() {
        staged.push(Staged {
            stage: Stage::AfterRestart,
            operation: Operation::ReviveDependents(service),
        });
        staged.push(Staged {
            stage: Stage::AfterRestart,
            operation: Operation::CheckDaemonBinary(service),
        });
    }
    in_order(staged)
}

/// An operation, and the stage of a change or of an undo in which it is carried out.
struct Staged<'a, S> {
    stage: S,
    operation: Operation<'a>,
}

/// Sorts the operations by their stages. Those of one stage keep their order.
fn in_order<S: Ord + Copy>(mut staged: Vec<Staged<'_, S>>) -> Vec<Operation<'_>> {
    staged.sort_by_key(|entry| entry.stage);
    staged.into_iter().map(|entry| entry.operation).collect()
}

/// The stages of an undo. They are carried out in the order in which they stand here.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum UndoStage {
    ClearProbes,
    /// New services stop while systemd still has their units, and before one that hangs can hold
    /// the daemon up.
    StopNewServices,
    Files,
    ReloadUnits,
    Modules,
    NodeModules,
    /// Sysctls go back after the modules, since a module that is loaded again starts with its
    /// defaults.
    Sysctls,
    RestartOldServices,
    RestartDaemon,
    ReviveDependents,
    /// Probe Pods are cleared a second time, since the kubelet may have started one again
    /// meanwhile, from files that are about to go.
    ClearProbesAgain,
}

fn undo_stage_of(step: &Step) -> UndoStage {
    match step {
        Step::Swap(_) => UndoStage::Files,
        Step::Modules(_) => UndoStage::Modules,
        Step::NodeModules(_) => UndoStage::NodeModules,
        Step::Sysctl(_) => UndoStage::Sysctls,
        Step::Service(change) => match change.action {
            ServiceAction::Stop | ServiceAction::StopLast => UndoStage::RestartOldServices,
            ServiceAction::Start | ServiceAction::Revive => UndoStage::StopNewServices,
        },
        Step::RestartDaemon(_) => UndoStage::RestartDaemon,
    }
}

/// The operations that undo a change, up to the closing of its journal.
pub fn back(journal: &Journal) -> Vec<Operation<'_>> {
    let mut staged = vec![
        Staged { stage: UndoStage::ClearProbes, operation: Operation::ClearProbes },
        Staged {
            stage: UndoStage::ReloadUnits,
            operation: Operation::ReloadUnits(Direction::Back),
        },
        Staged { stage: UndoStage::ClearProbesAgain, operation: Operation::ClearProbes },
    ];
    let last_first = journal.steps.iter().rev();
    staged.extend(
        last_first
            .map(|step| Staged { stage: undo_stage_of(step), operation: Operation::Revert(step) }),
    );
    if let Some(service) = journal.restart() {
        staged.push(Staged {
            stage: UndoStage::ReviveDependents,
            operation: Operation::ReviveDependents(service),
        });
    }
    in_order(staged)
}

/// What follows when an operation of an undo fails.
enum OnFailure {
    /// Nothing else can work without the daemon. The journal stays, for another try.
    Stop,
    /// The rest is still done, and the journal stays, for another try.
    KeepJournal,
    /// The failure is reported, and the journal goes. Another try would only restart the daemon
    /// again, and hold up other changes.
    Report,
}

fn on_failure(operation: Operation<'_>) -> OnFailure {
    match operation {
        Operation::Revert(step) => match step {
            Step::Swap(_) => OnFailure::KeepJournal,
            Step::Service(change) => match change.action {
                ServiceAction::Start => OnFailure::KeepJournal,
                ServiceAction::Stop | ServiceAction::StopLast | ServiceAction::Revive => {
                    OnFailure::Report
                }
            },
            Step::Modules(_) | Step::NodeModules(_) | Step::Sysctl(_) => OnFailure::Report,
            Step::RestartDaemon(_) => OnFailure::Stop,
        },
        Operation::ReviveDependents(_) => OnFailure::Report,
        _ => OnFailure::KeepJournal,
    }
}

/// Makes a change and proves it, or else undoes it.
///
/// # Errors
///
/// With the first operation that failed, once the undo has ended.
///
/// # Cancellation
///
/// Dropping the future is the same as a crash: the journal stays until someone calls [`undo`]. To
/// cancel in good order, fail [`Executor::ensure_wanted`].
pub async fn switch<X: Executor>(
    journal: &Journal,
    engine: Option<&Engine>,
    executor: &mut X,
) -> Result<(), Failure<X::Error>> {
    // An undo restarts services, so a change that has not begun gets none.
    executor.ensure_wanted().map_err(Failure::Undone)?;
    let mut has_restarted = false;
    let attempt = async {
        let mut is_proven = false;
        for operation in forward(journal, engine) {
            if !is_proven && operation != Operation::OpenJournal {
                executor.ensure_wanted()?;
            }
            has_restarted |= matches!(operation, Operation::Apply(Step::RestartDaemon(_)));
            executor.run(operation).await?;
            is_proven |= operation == Operation::Prove;
        }
        Ok(())
    };
    let Err(why) = attempt.await else { return Ok(()) };
    executor.note_undo(&why);
    let taken = if has_restarted { journal.clone() } else { journal.clone().without_restart() };
    match undo(&taken, executor).await {
        Ok(()) => Err(Failure::Undone(why)),
        Err(cause) => Err(Failure::NotUndone { why, cause }),
    }
}

/// Undoes whichever steps of a journal were taken.
///
/// # Errors
///
/// With the gravest operation that failed. The journal stays if another try could do better.
///
/// # Cancellation
///
/// Dropping the future leaves the journal, and a later call starts again from the top.
pub async fn undo<X: Executor>(journal: &Journal, executor: &mut X) -> Result<(), X::Error> {
    let mut unfinished = Ok(());
    let mut reported = Ok(());
    for operation in back(journal) {
        let result = executor.run(operation).await;
        match on_failure(operation) {
            OnFailure::Stop => result?,
            OnFailure::KeepJournal => unfinished = unfinished.and(result),
            OnFailure::Report => reported = reported.and(result),
        }
    }
    unfinished?;
    executor.run(Operation::CloseJournal).await.and(reported)
}

/// Whether systemd must read its files again to see a swap.
#[derive(Debug, PartialEq, Eq)]
pub enum ReloadNeed<'a> {
    /// systemd needs no reload.
    No,
    /// systemd needs a reload.
    Yes,
    /// systemd reads a new unit at its first use, unless it still holds an earlier one of this name.
    IfHeld(&'a str),
}

/// Whether systemd must be reloaded to see `swap`. A reload is avoided where possible: with the
/// systemd cgroup driver, it [may take devices](crate::preflight::reload) from running containers,
/// and the change must then wait for those.
pub fn reload_need(swap: &Swap, direction: Direction) -> ReloadNeed<'_> {
    // A link that enables a unit matters only at boot.
    let Swap::File { path, before, after, .. } = swap else { return ReloadNeed::No };
    let Ok(unit) = path.strip_prefix(UNITS) else { return ReloadNeed::No };
    match (before, after) {
        _ if is_drop_in(swap) => ReloadNeed::Yes,
        (Some(_), Some(_)) => ReloadNeed::Yes,
        (None, Some(_)) if direction == Direction::Forward => ReloadNeed::IfHeld(unit.as_str()),
        // A unit that goes is stopped, and one that an undo brings back is as systemd knew it.
        _ => ReloadNeed::No,
    }
}

/// Whether `swap` changes a drop-in. Only the daemon's unit gets one.
pub(crate) fn is_drop_in(swap: &Swap) -> bool {
    let Swap::File { path, .. } = swap else { return false };
    path.strip_prefix(UNITS).is_ok_and(|unit| unit.parent() != Some("".into()))
}
