//! What a restart of containerd would do to its tasks, going by what their shims answer.
//!
//! From 1.7, containerd takes a task whose shim lists no process for a leak. It has the shim delete
//! the task, waits for that with no limit, and forgets the task whatever the answer. Every release
//! forgets a task whose shim is no longer on the disk.

use std::collections::BTreeSet;
use std::time::Duration;

use shimwright_containerd_config::Release;

use crate::blocker::{Blocker, Fragility};

/// From this release, a starting containerd asks each shim for its task's processes.
pub const ASKS_FOR_PROCESSES: Release = Release::new(1, 7);
/// From this release, it no longer asks that about a pod's sandbox.
const SPARES_SANDBOXES: Release = Release::new(2, 0);
/// How long a bad answer must last. A task that is just starting or ending looks bad for a moment.
const SETTLE: Duration = Duration::from_secs(4);
/// How long a shim may stay silent. It is silent while it deletes a task, which may be slow on a
/// busy node.
const LONGEST_SILENCE: Duration = Duration::from_secs(15);

/// What a task's shim says of it.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum TaskState {
    /// The task is created, running or paused.
    Alive,
    /// The task has ended, and is not deleted yet.
    Stopped,
    /// The shim does not answer.
    Silent,
    /// containerd has no such task.
    Gone,
}

/// What one task has shown.
#[derive(Debug, Clone, Copy)]
pub struct TaskAnswers {
    /// Its state.
    pub state: TaskState,
    /// Whether its shim's file is still there.
    pub has_shim_on_disk: bool,
    /// Whether its shim lists any process.
    pub lists_processes: bool,
    /// Whether it is a pod's sandbox.
    pub is_sandbox: bool,
}

/// What a restart would do to a task.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Outlook {
    /// Nothing that matters.
    Safe,
    /// The task runs, and containerd would forget it.
    Lost(Fragility),
    /// The task has stopped, and containerd would wait until its shim has deleted it.
    Deleted,
    /// The shim does not answer, and containerd would wait for it.
    Hangs,
}

impl Outlook {
    /// How long to keep asking about a task with this outlook.
    pub fn patience(self) -> Duration {
        if self == Self::Hangs { LONGEST_SILENCE } else { SETTLE }
    }
}

/// What a restart that runs `release` would do to the task.
pub fn outlook(answers: TaskAnswers, release: Release) -> Outlook {
    let is_asked =
        release >= ASKS_FOR_PROCESSES && !(answers.is_sandbox && release >= SPARES_SANDBOXES);
    match answers.state {
        TaskState::Gone => Outlook::Safe,
        TaskState::Silent => Outlook::Hangs,
        TaskState::Stopped if is_asked && !answers.lists_processes => Outlook::Deleted,
        TaskState::Stopped => Outlook::Safe,
        TaskState::Alive if !answers.has_shim_on_disk => Outlook::Lost(Fragility::ShimIsGone),
        TaskState::Alive if is_asked && !answers.lists_processes => {
            Outlook::Lost(Fragility::ListsNoProcesses)
        }
        TaskState::Alive => Outlook::Safe,
    }
}

/// A task whose outlook has lasted. One that has been deleted meanwhile is none.
#[derive(Debug, Clone)]
pub struct Suspect {
    /// The task, as a message names it.
    pub task: String,
    /// Its pod as `namespace/name`, or else its own name.
    pub pod: String,
    /// What a restart would do to it.
    pub outlook: Outlook,
}

/// Whether containerd can be restarted with its tasks as they are.
#[derive(Debug, PartialEq, Eq)]
pub enum Verdict {
    /// It can.
    Safe,
    /// It would lose running pods.
    Blocked(Blocker),
    /// It would hang on the shims of these tasks.
    Hangs(Vec<String>),
}

/// A shim that hangs comes first, since no wait for pods would end that.
pub fn verdict(suspects: Vec<Suspect>) -> Verdict {
    let mut hanging = Vec::new();
    let mut lost = BTreeSet::new();
    let mut first_fragility = None;
    for Suspect { task, pod, outlook } in suspects {
        match outlook {
            Outlook::Lost(why) => {
                first_fragility.get_or_insert(why);
                lost.insert(pod);
            }
            Outlook::Deleted | Outlook::Hangs => hanging.push(task),
            Outlook::Safe => {}
        }
    }
    if !hanging.is_empty() {
        return Verdict::Hangs(hanging);
    }
    match first_fragility {
        Some(why) => {
            Verdict::Blocked(Blocker::RestartWouldKill { pods: Vec::from_iter(lost), why })
        }
        None => Verdict::Safe,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const HEALTHY: TaskAnswers = TaskAnswers {
        state: TaskState::Alive,
        has_shim_on_disk: true,
        lists_processes: true,
        is_sandbox: false,
    };

    /// The task's outlook on containerd 1.6, 1.7 and 2.1.
    fn outlooks(answers: TaskAnswers) -> [Outlook; 3] {
        [(1, 6), (1, 7), (2, 1)].map(|(major, minor)| outlook(answers, Release::new(major, minor)))
    }

    #[test]
    fn a_container_whose_shim_lists_no_process_is_lost_from_1_7() {
        let wasm = TaskAnswers { lists_processes: false, ..HEALTHY };
        let lost = Outlook::Lost(Fragility::ListsNoProcesses);
        assert_eq!(outlooks(HEALTHY), [Outlook::Safe; 3]);
        assert_eq!(outlooks(wasm), [Outlook::Safe, lost, lost]);
        assert_eq!(
            outlooks(TaskAnswers { is_sandbox: true, ..wasm }),
            [Outlook::Safe, lost, Outlook::Safe]
        );
    }

    #[test]
    fn a_container_whose_shim_was_deleted_is_lost_on_every_release() {
        let orphan = TaskAnswers { has_shim_on_disk: false, ..HEALTHY };
        assert_eq!(outlooks(orphan), [Outlook::Lost(Fragility::ShimIsGone); 3]);
    }

    #[test]
    fn a_dead_task_matters_only_if_its_shim_may_hang() {
        let dead = |state: TaskState| {
            outlooks(TaskAnswers {
                state,
                lists_processes: false,
                has_shim_on_disk: false,
                ..HEALTHY
            })
        };
        assert_eq!(dead(TaskState::Gone), [Outlook::Safe; 3]);
        assert_eq!(dead(TaskState::Stopped), [Outlook::Safe, Outlook::Deleted, Outlook::Deleted]);
        assert_eq!(dead(TaskState::Silent), [Outlook::Hangs; 3]);
    }
}
