//! Asks each of containerd's shims what a starting containerd will ask it.

use std::time::Duration;

use camino::Utf8PathBuf;
use futures::StreamExt;
use futures::stream;
use shimwright_containerd_config::Release;
use shimwright_cri::{Client, ContainerdSettings, Sandbox, TaskState};
use shimwright_node_plan::blocker::Blocker;
use shimwright_node_plan::preflight::shims::{
    self, ASKS_FOR_PROCESSES, Suspect, TaskAnswers, TaskOutlook, Verdict,
};
use tokio::time::{Instant, sleep};

use crate::interface::error::Error;
use crate::sys::bundle::Bundle;
use crate::sys::root::{Relinked, Root};
use crate::sys::strays;

/// How many shims are asked at once. It is few, because each question may start the OCI runtime.
const SHIMS_AT_ONCE: usize = 4;
const ASK_AGAIN: Duration = Duration::from_millis(250);

/// A task, by its bundle, and what a restart would do to it.
struct JudgedTask {
    bundle: Bundle,
    outlook: TaskOutlook,
}

/// What a survey is for.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Occasion {
    /// The restart follows, so stray processes are put back and stopped tasks are deleted.
    Restart,
    /// Nothing may change, so the tasks that would be put back or deleted are left out.
    DryRun,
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
    /// The links as a change that moves another installer's files aside leaves them.
    pub(super) links_after_takeover: &'a Relinked,
}

impl ShimSurvey<'_> {
    /// The pods whose running tasks would be lost. Fails if a shim would hang the restart.
    pub(super) async fn run(
        &self,
        containerd: &ContainerdSettings,
        occasion: Occasion,
    ) -> Result<Option<Blocker>, Error> {
        let mut bundles = Bundle::all(self.root, containerd)?;
        match occasion {
            Occasion::Restart => strays::gather(self.root),
            Occasion::DryRun => {
                let stray = strays::stray_containers();
                bundles.retain(|bundle| !stray.contains(&bundle.task.container));
            }
        }
        tracing::debug!(tasks = bundles.len(), "asking the shims");
        let started = Instant::now();
        let mut suspects = self.examine(bundles).await;
        while let Some(patience) = suspects.iter().map(|task| task.outlook.patience()).max()
            && started.elapsed() < patience
        {
            sleep(ASK_AGAIN).await;
            suspects = self.examine(suspects.into_iter().map(|task| task.bundle).collect()).await;
        }
        let mut lasting = Vec::new();
        for JudgedTask { bundle, outlook } in suspects {
            if outlook == TaskOutlook::Deleted
                && (occasion == Occasion::DryRun || self.can_be_deleted(&bundle).await)
            {
                continue;
            }
            let (task, pod) = (self.describe(&bundle), bundle.name(self.root));
            lasting.push(Suspect { task, pod, outlook });
        }
        match shims::verdict(lasting) {
            Verdict::Safe => Ok(None),
            Verdict::Blocked(blocker) => Ok(Some(blocker)),
            Verdict::Hangs(tasks) => Err(Error::ShimHangs { tasks }),
        }
    }

    /// Asks the shim of each bundle, and returns the tasks that are not safe.
    async fn examine(&self, bundles: Vec<Bundle>) -> Vec<JudgedTask> {
        let asked = stream::iter(bundles).map(|bundle| self.judge(bundle));
        let mut found: Vec<JudgedTask> = asked.buffered(SHIMS_AT_ONCE).collect().await;
        found.retain(|task| task.outlook != TaskOutlook::Safe);
        found
    }

    async fn judge(&self, bundle: Bundle) -> JudgedTask {
        let outlook = self.outlook_of(&bundle).await;
        JudgedTask { bundle, outlook }
    }

    async fn outlook_of(&self, bundle: &Bundle) -> TaskOutlook {
        let is_returning =
            |program: &Utf8PathBuf| self.returning.iter().any(|link| program.starts_with(link));
        let loses_shim = self.takeover_hides_shim_of(bundle);
        if !loses_shim && bundle.programs(self.root).iter().any(is_returning) {
            return TaskOutlook::Safe;
        }
        let task = &bundle.task;
        let state = self.client.task_state(task).await;
        let lists_processes = matches!(state, TaskState::Alive | TaskState::Stopped)
            && self.release >= ASKS_FOR_PROCESSES
            && match self.client.count_processes(task).await {
                Err(shimwright_cri::Error::TimedOut(..)) => return TaskOutlook::Hangs,
                counted => counted.is_ok_and(|count| count > 0),
            };
        let answers = TaskAnswers {
            state: match state {
                TaskState::Alive => shims::TaskState::Alive,
                TaskState::Stopped => shims::TaskState::Stopped,
                TaskState::Silent => shims::TaskState::Silent,
                TaskState::Gone => shims::TaskState::Gone,
            },
            has_shim_on_disk: !loses_shim
                && bundle.shim(self.root).is_none_or(|shim| self.root.exists(shim)),
            lists_processes,
            is_sandbox: self.sandboxes.iter().any(|pod| pod.id.as_str() == task.container),
        };
        shims::outlook(answers, self.release)
    }

    /// Whether the task's shim is moved aside, and the runtime has no file to take its place.
    fn takeover_hides_shim_of(&self, bundle: &Bundle) -> bool {
        if self.links_after_takeover.is_empty() {
            return false;
        }
        let shim = bundle.shim(self.root);
        shim.is_some_and(|shim| !self.root.exists_as_if(&shim, self.links_after_takeover))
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
