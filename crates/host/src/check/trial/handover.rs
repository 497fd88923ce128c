//! Tries each new OCI runtime before the switch, so that no running pod meets one that fails it.

use std::collections::{BTreeMap, BTreeSet};

use shimwright_node_plan::blocker::{Blocker, HandoverWait};
use shimwright_node_plan::record::Record;
use shimwright_node_plan::{Change, NodePlan};
use tokio::time::Instant;

use super::command_line::{DaemonEnvironment, PATIENCE, RuntimeCommandLine, daemons_environment};
use super::folder::TrialContainer;
use super::outcome::{ContainerStep, Exec, RuntimeFailure, RuntimeResult};
use super::scratch::{TrialFolder, trial_program};
use super::spec::PodRole;
use super::succession::{PlannedSwitch, Predecessor, Succession};
use super::view::FoundRuntime;
use crate::interface::error::Error;
use crate::node::context::Node;
use crate::observe::handlers::ability::Ability;
use crate::observe::handlers::loaded::Handlers;
use crate::sys::root::Root;

/// A part of each container's id.
const PURPOSE: &str = "trial";

/// What to do about a new runtime that cannot even run a container of its own, while its
/// predecessor can.
#[derive(Clone, Copy, PartialEq)]
enum OwnFailure {
    Refuse,
    /// The runtime may lack something that the switch brings, so only the proof can tell.
    LeaveToProof,
}

/// What came of starting a pod under a runtime that has run pods before.
enum PodStart {
    /// With the pod's sandbox container.
    Started(TrialContainer),
    TooSlow(RuntimeFailure),
    Broken(RuntimeFailure),
}

/// The trial of all the new OCI runtimes of one switch.
struct Trial<'a> {
    root: &'a Root,
    environment: &'a DaemonEnvironment,
    scratch: &'a TrialFolder<'a>,
    own_failure: OwnFailure,
    /// Whether the scheduler may send a pod at any moment.
    takes_new_pods: bool,
}

/// Tries each OCI runtime that the switch would bring, and returns the live pods that one of them
/// cannot handle. Fails if a runtime does not work at all. Nothing live changes, and a repair is
/// never held up.
pub(crate) async fn try_new_runtimes(
    node: &Node,
    record: &Record,
    changes: &[&Change],
    plan: &NodePlan,
    takes_new_pods: bool,
) -> Result<Option<Blocker>, Error> {
    let Some(socket) = node.socket() else { return Ok(None) };
    // A machine that only loads modules may never have run a container runtime.
    if Change::are_repair(changes, record) || plan.links.is_empty() || !node.root.exists(&socket.0)
    {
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
    let own_failure = if switch.brings_more_than(&successions) {
        OwnFailure::LeaveToProof
    } else {
        OwnFailure::Refuse
    };
    let mut scratch = TrialFolder::new(&node.root, socket, handlers.status.cgroup_driver);
    let try_all = async {
        scratch.mount(program).await?;
        let trial =
            Trial { root: &node.root, environment, scratch: &scratch, own_failure, takes_new_pods };
        trial.judge_all(&switch, successions).await
    };
    let waits = try_all.await;
    scratch.clear().await;
    let wait = waits?.into_iter().reduce(HandoverWait::and);
    Ok(wait.map(|wait| node.handover_waits.note(changes, wait)))
}

impl Trial<'_> {
    /// Tries each succession, and returns all that the switch must wait for.
    async fn judge_all(
        &self,
        switch: &PlannedSwitch<'_>,
        mut successions: Vec<Succession>,
    ) -> Result<Vec<HandoverWait>, Error> {
        let mut tried = BTreeSet::new();
        loop {
            let mut waits = Vec::new();
            for succession in &successions {
                waits.extend(self.judge(succession).await?);
                tried.extend(succession.files_in_use().cloned());
            }
            if !waits.is_empty() {
                return Ok(waits);
            }
            // A runtime that had no pods may have been given its first while the trial ran.
            successions = switch.successions().await?;
            successions.retain(|again| again.files_in_use().any(|file| !tried.contains(file)));
            if successions.is_empty() {
                return Ok(waits);
            }
        }
    }

    /// Tries one succession, and returns what the switch must wait for, if anything.
    async fn judge(&self, succession: &Succession) -> Result<Option<HandoverWait>, Error> {
        let successor = &succession.successor;
        // A class that brings its own test says for itself what its containers must be able to do.
        let has_own_test = succession.classes.iter().any(|class| class.probe.image.is_some());
        let needs_exec = !has_own_test && ability(successor) == Ability::Exec;
        let Some(latest) = succession.predecessors.first() else {
            // No pod runs under a new class, so its trial only saves a restart and the undo of that.
            if needs_exec && self.own_failure == OwnFailure::Refuse {
                self.run(successor, Exec::Try)
                    .await?
                    .map_err(|failure| refusal(successor, failure))?;
            }
            return Ok(None);
        };
        // Whatever their class says, pods must not lose an exec that they have.
        let has_exec = needs_exec || self.run(&latest.found, Exec::Try).await?.is_ok();
        let exec = if has_exec { Exec::Try } else { Exec::Skip };
        let wait_for = |predecessor: &Predecessor, failure: &RuntimeFailure| HandoverWait {
            handlers: BTreeSet::from_iter(succession.handler_names()),
            users: predecessor
                .users
                .iter()
                .map(|user| (user.id.clone(), user.name.clone()))
                .collect(),
            why: failure.to_string(),
        };
        if let Err(failure) = self.run(successor, exec).await? {
            // If the predecessor fails too, this may be a runtime that works only in a pod.
            if self.own_failure == OwnFailure::Refuse
                && self.run(&latest.found, exec).await?.is_ok()
            {
                return Err(refusal(successor, failure));
            }
            if latest.users.is_empty() {
                return Ok(None);
            }
            return Ok(Some(wait_for(latest, &failure)));
        }
        let mut waits = Vec::new();
        for predecessor in &succession.predecessors {
            if !predecessor.users.is_empty()
                && !predecessor.found.is_same_as(successor)
                && let Err(failure) = self.hand_over(&predecessor.found, successor, exec).await?
            {
                waits.push(wait_for(predecessor, &failure));
            }
        }
        let may_get_pods = self.takes_new_pods && !succession.classes.is_empty();
        if waits.is_empty() && may_get_pods {
            // A pod may start just before the switch, and meet the new runtime. Or it may start
            // during the proof, and meet the old one after an undo. So both directions are tried.
            let old = &latest.found;
            // With users, the loop above has tried the forward direction.
            let forward = if latest.users.is_empty() {
                self.hand_over(old, successor, exec).await?
            } else {
                Ok(())
            };
            let back = self.hand_over(successor, old, Exec::Skip).await?;
            if let Err(failure) = forward.and(back) {
                waits.push(HandoverWait { users: BTreeMap::new(), ..wait_for(latest, &failure) });
            }
        }
        Ok(waits.into_iter().reduce(HandoverWait::and))
    }

    /// Has a runtime take a container through its whole life.
    async fn run(&self, found: &FoundRuntime, exec: Exec) -> Result<RuntimeResult<()>, Error> {
        let container = self.scratch.container(PURPOSE, PodRole::Alone)?;
        Ok(self.command_line(found).run(&container, exec).await)
    }

    /// Has `old` start a pod. Then `new` runs a second container in it, as when one restarts, and
    /// inspects, enters and deletes the first.
    async fn hand_over(
        &self,
        old: &FoundRuntime,
        new: &FoundRuntime,
        exec: Exec,
    ) -> Result<RuntimeResult<()>, Error> {
        let old = self.command_line(old);
        let new = self.command_line(new);
        let first = match self.start_pod(&old).await? {
            PodStart::Started(first) => first,
            PodStart::TooSlow(failure) => return Ok(Err(failure)),
            // Pods that wait for a broken runtime to delete them would wait for ever.
            PodStart::Broken(failure) => {
                tracing::warn!(%failure, "the old OCI runtime is broken, so its pods are not waited for");
                return Ok(Ok(()));
            }
        };
        let second = self.scratch.container(PURPOSE, PodRole::InSandbox(&first.id))?;
        let take_over = async {
            new.enter(&first, exec).await?;
            new.run(&second, exec).await.map_err(|failure| match failure.step {
                ContainerStep::Start => ContainerStep::Restart.failed(failure.cause),
                _ => failure,
            })?;
            new.delete(&first).await
        };
        let result = take_over.await;
        if result.is_err() {
            old.discard(&first).await;
        }
        Ok(result)
    }

    /// Starts a pod's sandbox. The runtime counts as broken only if it refuses twice, since a busy
    /// node may fail it once.
    async fn start_pod(&self, runtime: &RuntimeCommandLine<'_>) -> Result<PodStart, Error> {
        let mut has_refused = false;
        loop {
            let sandbox = self.scratch.container(PURPOSE, PodRole::Sandbox)?;
            let began = Instant::now();
            let Err(failure) = runtime.start(&sandbox).await else {
                return Ok(PodStart::Started(sandbox));
            };
            runtime.discard(&sandbox).await;
            if began.elapsed() >= PATIENCE {
                return Ok(PodStart::TooSlow(failure));
            }
            if has_refused {
                return Ok(PodStart::Broken(failure));
            }
            has_refused = true;
        }
    }

    fn command_line(&self, found: &FoundRuntime) -> RuntimeCommandLine<'_> {
        let mut runtime = found.runtime.clone();
        // `crun-wasm` is a link to a crun, which runs our Linux program under its own name.
        if ability(found) == Ability::Module {
            runtime.program.clone_from(&found.file);
        }
        RuntimeCommandLine { root: self.root, runtime, environment: self.environment }
    }
}

fn ability(found: &FoundRuntime) -> Ability {
    Ability::of_oci_runtime(&found.runtime.program)
}

fn refusal(successor: &FoundRuntime, failure: RuntimeFailure) -> Error {
    Error::Trial { program: successor.runtime.program.clone(), cause: failure.into() }
}
