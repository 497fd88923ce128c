//! Runs the containers of a trial: `node-plan` says which, and what their results mean.

use shimwright_node_plan::blocker::Blocker;
use shimwright_node_plan::launch::OciRuntime;
use shimwright_node_plan::proof::Exec;
use shimwright_node_plan::record::Record;
use shimwright_node_plan::trial::{
    self, FoundOciRuntime, PodStart, Runner, Succession, Trial, TrialVerdict, Tried,
};
use shimwright_node_plan::{Change, NodePlan};
use tokio::time::Instant;

use super::command_line::{PATIENCE, RuntimeCommandLine, daemons_environment};
use super::folder::TrialContainer;
use super::outcome::{ContainerStep, RuntimeFailure};
use super::scratch::{TrialFolder, trial_program};
use super::spec::PodRole;
use super::succession::PlannedSwitch;
use crate::interface::error::Error;
use crate::node::context::Node;
use crate::observe::handlers::loaded::Handlers;

/// The part of each container's id that shows, in the node's logs, that it is for a trial.
const PURPOSE: &str = "trial";

/// Runs a trial's containers by calling the OCI runtimes themselves, without the daemon.
struct NodeRunner<'a> {
    switch: &'a PlannedSwitch<'a>,
    scratch: &'a TrialFolder<'a>,
}

/// Tries each OCI runtime that the switch would bring, and returns the live pods that one of them
/// cannot handle. Fails if a runtime does not work at all. Nothing live changes.
pub(crate) async fn try_new_runtimes(
    node: &Node,
    record: &Record,
    changes: &[&Change],
    plan: &NodePlan,
    takes_new_pods: bool,
) -> Result<Option<Blocker>, Error> {
    let Some(socket) = node.socket() else { return Ok(None) };
    // A machine that only loads modules may never have run a container runtime.
    if !trial::is_needed(record, changes, plan) || !node.root.exists(&socket.0) {
        return Ok(None);
    }
    let handlers = &Handlers::ask(node, socket).await?;
    let environment = &daemons_environment(&node.root, socket, &handlers.status).await;
    let switch = PlannedSwitch { node, socket, handlers, environment, record, changes, plan };
    let successions = switch.successions().await?;
    if successions.is_empty() {
        return Ok(None);
    }
    let program = match trial_program(node) {
        Ok(program) => program,
        Err(why) => {
            tracing::warn!(%why, "a new OCI runtime cannot be tried before the switch");
            return Ok(None);
        }
    };
    for succession in &successions {
        let candidate = succession.successor.program_for_trial();
        let what = format!("trying {candidate} with a container outside Kubernetes");
        node.transcript.note_for_all(changes, what);
    }
    let own_failure = switch.own_failure(&successions);
    let mut scratch = TrialFolder::new(&node.root, socket, handlers.status.cgroup_driver);
    let try_all = async {
        scratch.mount(program).await?;
        let runner = NodeRunner { switch: &switch, scratch: &scratch };
        let trial = Trial { runner: &runner, own_failure, takes_new_pods };
        trial.run(successions).await
    };
    let verdict = try_all.await;
    scratch.clear().await;
    match verdict? {
        TrialVerdict::Go => Ok(None),
        TrialVerdict::Wait(wait) => Ok(Some(node.handover_waits.note(changes, wait))),
        TrialVerdict::Refuse { program, failure } => {
            Err(Error::Trial { program, cause: failure.into() })
        }
    }
}

impl Runner for NodeRunner<'_> {
    type Error = Error;
    type Failure = RuntimeFailure;
    /// The pod's sandbox container.
    type Pod = TrialContainer;

    async fn successions(&self) -> Result<Vec<Succession>, Error> {
        self.switch.successions().await
    }

    async fn run(&self, runtime: &FoundOciRuntime, exec: Exec) -> Tried<RuntimeFailure, Error> {
        let container = self.scratch.container(PURPOSE, PodRole::Alone)?;
        Ok(self.command_line(runtime).run(&container, exec).await)
    }

    async fn start_pod(
        &self,
        runtime: &FoundOciRuntime,
    ) -> Result<PodStart<TrialContainer, RuntimeFailure>, Error> {
        let runtime = self.command_line(runtime);
        let sandbox = self.scratch.container(PURPOSE, PodRole::Sandbox)?;
        let began = Instant::now();
        let Err(failure) = runtime.start(&sandbox).await else {
            return Ok(PodStart::Started(sandbox));
        };
        runtime.discard(&sandbox).await;
        if began.elapsed() >= PATIENCE {
            return Ok(PodStart::TooSlow(failure));
        }
        Ok(PodStart::Refused(failure))
    }

    async fn take_over(
        &self,
        sandbox: TrialContainer,
        old: &FoundOciRuntime,
        new: &FoundOciRuntime,
        exec: Exec,
    ) -> Tried<RuntimeFailure, Error> {
        let new = self.command_line(new);
        let second = self.scratch.container(PURPOSE, PodRole::InSandbox(&sandbox.id))?;
        let take_over = async {
            new.enter(&sandbox, exec).await?;
            new.run(&second, exec).await.map_err(|failure| match failure.step {
                ContainerStep::Start => ContainerStep::Restart.failed(failure.cause),
                _ => failure,
            })?;
            new.delete(&sandbox).await
        };
        let result = take_over.await;
        if result.is_err() {
            self.command_line(old).discard(&sandbox).await;
        }
        Ok(result)
    }

    fn note_broken(&self, failure: &RuntimeFailure) {
        tracing::warn!(%failure, "the old OCI runtime is broken, so its pods are not waited for");
    }
}

impl NodeRunner<'_> {
    fn command_line(&self, found: &FoundOciRuntime) -> RuntimeCommandLine<'_> {
        let runtime = OciRuntime {
            program: found.program_for_trial().to_owned(),
            flags: found.flags.clone(),
            create_flags: found.create_flags.clone(),
        };
        let switch = self.switch;
        RuntimeCommandLine { root: &switch.node.root, runtime, environment: switch.environment }
    }
}
