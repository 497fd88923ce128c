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
/// From this release, containerd no longer asks for the processes of a pod's sandbox.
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
    /// Whether its shim's file is still there. True for a container whose bundle names no shim: the
    /// restart gives it that of its sandbox, and the sandbox is judged as a task of its own.
    pub has_shim_on_disk: bool,
    /// Whether its shim lists any process.
    pub lists_processes: bool,
    /// Whether it is a pod's sandbox.
    pub is_sandbox: bool,
}

/// What a restart would do to a task.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum TaskOutlook {
    /// Nothing that matters.
    Safe,
    /// The task runs, and containerd would forget it.
    Lost(Fragility),
    /// The task has stopped, and containerd would wait until its shim has deleted it.
    Deleted,
    /// The shim does not answer, and containerd would wait for it.
    Hangs,
}

impl TaskOutlook {
    /// How long to keep asking about a task with this outlook.
    pub fn patience(self) -> Duration {
        if self == Self::Hangs { LONGEST_SILENCE } else { SETTLE }
    }
}

/// What a restart that runs `release` would do to the task.
pub fn outlook(answers: TaskAnswers, release: Release) -> TaskOutlook {
    let is_asked =
        release >= ASKS_FOR_PROCESSES && !(answers.is_sandbox && release >= SPARES_SANDBOXES);
    match answers.state {
        TaskState::Gone => TaskOutlook::Safe,
        TaskState::Silent => TaskOutlook::Hangs,
        TaskState::Stopped if is_asked && !answers.lists_processes => TaskOutlook::Deleted,
        TaskState::Stopped => TaskOutlook::Safe,
        TaskState::Alive if !answers.has_shim_on_disk => TaskOutlook::Lost(Fragility::ShimIsGone),
        TaskState::Alive if is_asked && !answers.lists_processes => {
            TaskOutlook::Lost(Fragility::ListsNoProcesses)
        }
        TaskState::Alive => TaskOutlook::Safe,
    }
}

/// A task whose outlook has stayed the same for all of its [patience](TaskOutlook::patience). A task
/// that was deleted meanwhile is no suspect.
#[derive(Debug, Clone)]
pub struct Suspect {
    /// The task, as a message names it.
    pub task: String,
    /// Its pod as `namespace/name`, or else its own name.
    pub pod: String,
    /// What a restart would do to it.
    pub outlook: TaskOutlook,
}

/// Whether containerd can be restarted with its tasks as they are.
#[derive(Debug, PartialEq, Eq)]
pub enum Verdict {
    /// containerd can be restarted.
    Safe,
    /// A restart would lose running pods.
    Blocked(Blocker),
    /// A starting containerd would hang on the shims of these tasks.
    Hangs(Vec<String>),
}

/// Judges a restart by all of its `suspects`. A shim that hangs is reported before any lost pod,
/// since waiting for pods would not cure it.
pub fn verdict(suspects: Vec<Suspect>) -> Verdict {
    let mut hanging = Vec::new();
    let mut lost = BTreeSet::new();
    let mut first_fragility = None;
    for Suspect { task, pod, outlook } in suspects {
        match outlook {
            TaskOutlook::Lost(why) => {
                first_fragility.get_or_insert(why);
                lost.insert(pod);
            }
            TaskOutlook::Deleted | TaskOutlook::Hangs => hanging.push(task),
            TaskOutlook::Safe => {}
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
    fn outlooks(answers: TaskAnswers) -> [TaskOutlook; 3] {
        [(1, 6), (1, 7), (2, 1)].map(|(major, minor)| outlook(answers, Release::new(major, minor)))
    }

    #[test]
    fn a_container_whose_shim_lists_no_process_is_lost_from_1_7() {
        let wasm = TaskAnswers { lists_processes: false, ..HEALTHY };
        let lost = TaskOutlook::Lost(Fragility::ListsNoProcesses);
        assert_eq!(outlooks(HEALTHY), [TaskOutlook::Safe; 3]);
        assert_eq!(outlooks(wasm), [TaskOutlook::Safe, lost, lost]);
        assert_eq!(
            outlooks(TaskAnswers { is_sandbox: true, ..wasm }),
            [TaskOutlook::Safe, lost, TaskOutlook::Safe]
        );
    }

    #[test]
    fn a_container_whose_shim_was_deleted_is_lost_on_every_release() {
        let orphan = TaskAnswers { has_shim_on_disk: false, ..HEALTHY };
        assert_eq!(outlooks(orphan), [TaskOutlook::Lost(Fragility::ShimIsGone); 3]);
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
        assert_eq!(dead(TaskState::Gone), [TaskOutlook::Safe; 3]);
        assert_eq!(
            dead(TaskState::Stopped),
            [TaskOutlook::Safe, TaskOutlook::Deleted, TaskOutlook::Deleted]
        );
        assert_eq!(dead(TaskState::Silent), [TaskOutlook::Hangs; 3]);
    }
}
