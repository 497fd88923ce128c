//! Asks each of containerd's shims what a starting containerd will ask it.
//!
//! From 1.7, containerd takes a task whose shim lists no process for a leak. It has the shim delete
//! the task, waits for that with no limit, and forgets the task whatever the answer. Every release
//! forgets a task whose shim is no longer on the disk.

use std::collections::BTreeSet;
use std::time::Duration;

use camino::Utf8PathBuf;
use futures::{StreamExt, stream};
use shimwright_containerd_config::Release;
use shimwright_cri::{Client, ContainerdSettings, Sandbox, TaskState};
use tokio::time::{Instant, sleep};

use crate::Error;
use crate::bundle::Bundle;
use crate::error::Fragility;
use crate::root::Root;

const ASKS_FOR_PROCESSES: Release = Release::new(1, 7);
const SPARES_SANDBOXES: Release = Release::new(2, 0);
/// Each question may start the OCI runtime.
const SHIMS_AT_ONCE: usize = 4;
/// A task that is just starting or ending looks like a bad one for a moment.
const SETTLE: Duration = Duration::from_secs(4);
/// A shim is silent for as long as it deletes a task, which a busy node may take its time over.
const LONGEST_SILENCE: Duration = Duration::from_secs(15);
const ASK_AGAIN: Duration = Duration::from_millis(250);

/// What one task has shown.
#[derive(Debug, Clone, Copy)]
struct Answers {
    state: TaskState,
    has_shim_on_disk: bool,
    lists_processes: bool,
    is_sandbox: bool,
}

/// What a restart would do to a task.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Outlook {
    Safe,
    /// It runs, and containerd would forget it.
    Lost(Fragility),
    /// It has stopped, and containerd would wait until its shim has deleted it.
    Deleted,
    Hangs,
}

fn outlook(answers: Answers, release: Release) -> Outlook {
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

pub(super) struct Survey<'a> {
    pub(super) root: &'a Root,
    pub(super) client: &'a Client,
    pub(super) sandboxes: &'a [Sandbox],
    /// The release that the restart will run.
    pub(super) release: Release,
    /// Links that are missing now, and that the change puts back before the restart.
    pub(super) returning: &'a [Utf8PathBuf],
}

impl Survey<'_> {
    pub(super) async fn run(&self, containerd: &ContainerdSettings) -> Result<(), Error> {
        let started = Instant::now();
        let mut suspects = self.examine(Bundle::all(self.root, containerd)?).await;
        while let Some(patience) = suspects.iter().map(|(_, found)| patience(*found)).max()
            && started.elapsed() < patience
        {
            sleep(ASK_AGAIN).await;
            suspects = self.examine(suspects.into_iter().map(|(task, _)| task).collect()).await;
        }
        let (mut hanging, mut lost) = (Vec::new(), Vec::new());
        for (bundle, outlook) in suspects {
            match outlook {
                Outlook::Lost(why) => lost.push((bundle, why)),
                Outlook::Deleted if self.can_be_deleted(&bundle).await => {}
                Outlook::Deleted | Outlook::Hangs => hanging.push(self.describe(&bundle)),
                Outlook::Safe => {}
            }
        }
        if !hanging.is_empty() {
            return Err(Error::ShimHangs { tasks: hanging });
        }
        let Some((_, why)) = lost.first() else { return Ok(()) };
        let pods: BTreeSet<String> = lost.iter().map(|(task, _)| task.name(self.root)).collect();
        Err(Error::RestartWouldKill { pods: pods.into_iter().collect(), why: *why })
    }

    /// Gives the tasks that are not safe.
    async fn examine(&self, bundles: Vec<Bundle>) -> Vec<(Bundle, Outlook)> {
        let asked = stream::iter(bundles).map(|bundle| self.outlook_of(bundle));
        let mut found: Vec<(Bundle, Outlook)> = asked.buffered(SHIMS_AT_ONCE).collect().await;
        found.retain(|(_, outlook)| *outlook != Outlook::Safe);
        found
    }

    async fn outlook_of(&self, bundle: Bundle) -> (Bundle, Outlook) {
        let is_returning =
            |program: &Utf8PathBuf| self.returning.iter().any(|link| program.starts_with(link));
        if bundle.programs(self.root).iter().any(is_returning) {
            return (bundle, Outlook::Safe);
        }
        let task = &bundle.task;
        let state = self.client.task_state(task).await;
        let lists_processes = matches!(state, TaskState::Alive | TaskState::Stopped)
            && self.release >= ASKS_FOR_PROCESSES
            && match self.client.count_processes(task).await {
                Err(shimwright_cri::Error::TimedOut(..)) => return (bundle, Outlook::Hangs),
                counted => counted.is_ok_and(|count| count > 0),
            };
        let answers = Answers {
            state,
            has_shim_on_disk: bundle.shim(self.root).is_none_or(|shim| self.root.exists(shim)),
            lists_processes,
            is_sandbox: self.sandboxes.iter().any(|pod| pod.id.as_str() == task.container),
        };
        (bundle, outlook(answers, self.release))
    }

    /// The restart would delete the stopped task too. Only trying shows whether that ever ends, and
    /// now a shim that hangs takes nothing with it.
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

fn patience(outlook: Outlook) -> Duration {
    if outlook == Outlook::Hangs { LONGEST_SILENCE } else { SETTLE }
}

#[cfg(test)]
mod tests {
    use super::*;

    const HEALTHY: Answers = Answers {
        state: TaskState::Alive,
        has_shim_on_disk: true,
        lists_processes: true,
        is_sandbox: false,
    };

    /// On containerd 1.6, 1.7 and 2.1.
    fn outlooks(answers: Answers) -> [Outlook; 3] {
        [(1, 6), (1, 7), (2, 1)].map(|(major, minor)| outlook(answers, Release::new(major, minor)))
    }

    #[test]
    fn a_container_whose_shim_lists_no_process_is_lost_from_1_7() {
        let (wasm, lost) = (
            Answers { lists_processes: false, ..HEALTHY },
            Outlook::Lost(Fragility::ListsNoProcesses),
        );
        assert_eq!(outlooks(HEALTHY), [Outlook::Safe; 3]);
        assert_eq!(outlooks(wasm), [Outlook::Safe, lost, lost]);
        assert_eq!(
            outlooks(Answers { is_sandbox: true, ..wasm }),
            [Outlook::Safe, lost, Outlook::Safe]
        );
    }

    #[test]
    fn a_container_whose_shim_was_deleted_is_lost_on_every_release() {
        let orphan = Answers { has_shim_on_disk: false, ..HEALTHY };
        assert_eq!(outlooks(orphan), [Outlook::Lost(Fragility::ShimIsGone); 3]);
    }

    #[test]
    fn a_dead_task_matters_only_if_its_shim_may_hang() {
        let dead = |state: TaskState| {
            outlooks(Answers { state, lists_processes: false, has_shim_on_disk: false, ..HEALTHY })
        };
        assert_eq!(dead(TaskState::Gone), [Outlook::Safe; 3]);
        assert_eq!(dead(TaskState::Stopped), [Outlook::Safe, Outlook::Deleted, Outlook::Deleted]);
        assert_eq!(dead(TaskState::Silent), [Outlook::Hangs; 3]);
    }
}
