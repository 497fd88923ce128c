//! Asks each of containerd's shims what a starting containerd will ask it.
//!
//! From 1.7, containerd takes a task whose shim lists no process for a leak. It has the shim delete
//! the task, waits for that with no limit, and forgets the task whatever the answer. Every release
//! forgets a task whose shim is no longer on the disk.

use std::collections::BTreeSet;
use std::fmt::Debug;
use std::time::Duration;

use camino::Utf8PathBuf;
use futures::StreamExt;
use futures::stream;
use shimwright_containerd_config::Release;
use shimwright_cri::{Client, ContainerdSettings, Sandbox, TaskState};
use shimwright_node_plan::blocker::{Blocker, Fragility};
use tokio::time::{Instant, sleep};

use crate::interface::error::Error;
use crate::sys::bundle::Bundle;
use crate::sys::root::Root;

/// From this release, a starting containerd asks each shim for its task's processes.
const ASKS_FOR_PROCESSES: Release = Release::new(1, 7);
/// From this release, it no longer asks that about a pod's sandbox.
const SPARES_SANDBOXES: Release = Release::new(2, 0);
/// Few, because each question to a shim may start the OCI runtime.
const SHIMS_AT_ONCE: usize = 4;
/// How long a bad answer must last. A task that is just starting or ending looks bad for a moment.
const SETTLE: Duration = Duration::from_secs(4);
/// How long a shim may stay silent. It is silent while it deletes a task, which may be slow on a
/// busy node.
const LONGEST_SILENCE: Duration = Duration::from_secs(15);
const ASK_AGAIN: Duration = Duration::from_millis(250);

/// What one task has shown.
#[derive(Debug, Clone, Copy)]
struct TaskAnswers {
    state: TaskState,
    has_shim_on_disk: bool,
    lists_processes: bool,
    is_sandbox: bool,
}

/// What a restart would do to a task.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Outlook {
    Safe,
    /// The task runs, and containerd would forget it.
    Lost(Fragility),
    /// The task has stopped, and containerd would wait until its shim has deleted it.
    Deleted,
    /// The shim does not answer, and containerd would wait for it.
    Hangs,
}

/// A task, by its bundle, and what a restart would do to it.
struct JudgedTask {
    bundle: Bundle,
    outlook: Outlook,
}

fn outlook(answers: TaskAnswers, release: Release) -> Outlook {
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

/// A round of questions to all of containerd's shims.
pub(super) struct ShimSurvey<'a> {
    pub(super) root: &'a Root,
    pub(super) client: &'a Client,
    pub(super) sandboxes: &'a [Sandbox],
    /// The release that the restart will run.
    pub(super) release: Release,
    /// Links that are missing now, and that the change puts back before the restart.
    pub(super) returning: &'a [Utf8PathBuf],
}

impl ShimSurvey<'_> {
    /// The pods whose running tasks would be lost. Fails if a shim would hang the restart.
    pub(super) async fn run(
        &self,
        containerd: &ContainerdSettings,
    ) -> Result<Option<Blocker>, Error> {
        let started = Instant::now();
        let mut suspects = self.examine(Bundle::all(self.root, containerd)?).await;
        while let Some(patience) = suspects.iter().map(|task| patience(task.outlook)).max()
            && started.elapsed() < patience
        {
            sleep(ASK_AGAIN).await;
            suspects = self.examine(suspects.into_iter().map(|task| task.bundle).collect()).await;
        }
        let mut hanging = Vec::new();
        let mut lost = Vec::new();
        let mut first_fragility = None;
        for JudgedTask { bundle, outlook } in suspects {
            match outlook {
                Outlook::Lost(why) => {
                    first_fragility.get_or_insert(why);
                    lost.push(bundle);
                }
                Outlook::Deleted if self.can_be_deleted(&bundle).await => {}
                Outlook::Deleted | Outlook::Hangs => hanging.push(self.describe(&bundle)),
                Outlook::Safe => {}
            }
        }
        if !hanging.is_empty() {
            return Err(Error::ShimHangs { tasks: hanging });
        }
        let Some(why) = first_fragility else { return Ok(None) };
        let pods: BTreeSet<String> = lost.iter().map(|bundle| bundle.name(self.root)).collect();
        Ok(Some(Blocker::RestartWouldKill { pods: pods.into_iter().collect(), why }))
    }

    /// Asks the shim of each bundle, and returns the tasks that are not safe.
    async fn examine(&self, bundles: Vec<Bundle>) -> Vec<JudgedTask> {
        let asked = stream::iter(bundles).map(|bundle| self.judge(bundle));
        let mut found: Vec<JudgedTask> = asked.buffered(SHIMS_AT_ONCE).collect().await;
        found.retain(|task| task.outlook != Outlook::Safe);
        found
    }

    async fn judge(&self, bundle: Bundle) -> JudgedTask {
        let outlook = self.outlook_of(&bundle).await;
        JudgedTask { bundle, outlook }
    }

    async fn outlook_of(&self, bundle: &Bundle) -> Outlook {
        let is_returning =
            |program: &Utf8PathBuf| self.returning.iter().any(|link| program.starts_with(link));
        if bundle.programs(self.root).iter().any(is_returning) {
            return Outlook::Safe;
        }
        let task = &bundle.task;
        let state = self.client.task_state(task).await;
        let lists_processes = matches!(state, TaskState::Alive | TaskState::Stopped)
            && self.release >= ASKS_FOR_PROCESSES
            && match self.client.count_processes(task).await {
                Err(shimwright_cri::Error::TimedOut(..)) => return Outlook::Hangs,
                counted => counted.is_ok_and(|count| count > 0),
            };
        let answers = TaskAnswers {
            state,
            has_shim_on_disk: bundle.shim(self.root).is_none_or(|shim| self.root.exists(shim)),
            lists_processes,
            is_sandbox: self.sandboxes.iter().any(|pod| pod.id.as_str() == task.container),
        };
        outlook(answers, self.release)
    }

    /// Deletes a stopped task, as the restart would. Only trying shows whether that ever ends, and
    /// before the restart a shim that hangs does not take containerd with it.
    async fn can_be_deleted(&self, bundle: &Bundle) -> bool {
        tracing::info!(task = %bundle.task, "deleting a stopped task, as the restart would");
        let deleted = self.client.delete_task(&bundle.task).await;
        !matches!(deleted, Err(shimwright_cri::Error::TimedOut(..)))
    }

    fn describe(&self, bundle: &Bundle) -> String {
        match bundle.owner(self.root) {
            Some(owner) => format!("{} (of the pod {})", bundle.task, owner.pod),
            None => bundle.task.to_string(),
        }
    }
}

/// How long to keep asking about a task with this outlook.
fn patience(outlook: Outlook) -> Duration {
    if outlook == Outlook::Hangs { LONGEST_SILENCE } else { SETTLE }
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
