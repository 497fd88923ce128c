//! Tries each new OCI runtime before the switch, so that no running pod meets one that fails it.

use std::collections::{BTreeMap, BTreeSet};

use tokio::time::Instant;

use super::command_line::{CommandLine, Environment, PATIENCE, daemons_environment};
use super::scratch::{Container, Scratch};
use super::spec::Role;
use super::succession::{Predecessor, Succession, Switch};
use super::view::Found;
use super::waits::Wait;
use super::{Exec, Failure, Step};
use crate::handlers::{Ability, Handlers};
use crate::proposal::Proposal;
use crate::root::Root;
use crate::transaction::Transaction;
use crate::{Action, Change, Error};

const PURPOSE: &str = "trial";

/// What is made of a runtime that fails with a container of its own, and has a predecessor that does not.
#[derive(Clone, Copy, PartialEq)]
enum OwnFailure {
    Refuse,
    /// It may lack something that the switch brings, so only the proof can tell.
    LeaveToProof,
}

/// Why a runtime that has run pods starts none in a trial.
enum Unstarted {
    TooSlow(Failure),
    Broken(Failure),
}

struct Trial<'a> {
    root: &'a Root,
    environment: &'a Environment,
    scratch: &'a Scratch<'a>,
    own_failure: OwnFailure,
    /// Whether the scheduler may send a pod at any moment.
    takes_new_pods: bool,
}

impl Transaction<'_> {
    /// Fails if the switch would bring an OCI runtime that does not work, or one that cannot handle
    /// a live pod that would meet it. Nothing live changes. A repair is never held.
    pub(crate) async fn try_to_the_side(
        &self,
        changes: &[&Change],
        proposal: &Proposal,
    ) -> Result<(), Error> {
        let (host, record) = (self.host, &self.record);
        let is_repair = changes.iter().all(|change| change.action(record) == Action::Keep);
        let Some(socket) = &host.socket else { return Ok(()) };
        // A machine that only loads modules may never have run a container runtime.
        if is_repair || proposal.links.is_empty() || !host.root.exists(&socket.0) {
            return Ok(());
        }
        let handlers = &Handlers::ask(host, socket).await?;
        let environment = &daemons_environment(&host.root, socket, &handlers.status).await;
        let switch = Switch { host, socket, handlers, environment, record, changes, proposal };
        let successions = switch.successions().await?;
        if successions.is_empty() {
            return Ok(());
        }
        let program = match host.trial_program() {
            Ok(program) => program,
            Err(why) => {
                tracing::warn!(%why, "a new OCI runtime cannot be tried before the switch");
                return Ok(());
            }
        };
        let own_failure = if switch.brings_more_than(&successions) {
            OwnFailure::LeaveToProof
        } else {
            OwnFailure::Refuse
        };
        let takes_new_pods =
            host.settings.probe_pods.is_some() && !host.handover_waits.take_closed(changes);
        let mut scratch = Scratch::new(&host.root, socket, handlers.status.cgroup_driver);
        let try_all = async {
            scratch.mount(program).await?;
            let trial = Trial {
                root: &host.root,
                environment,
                scratch: &scratch,
                own_failure,
                takes_new_pods,
            };
            trial.judge_all(&switch, successions).await
        };
        let waits = try_all.await;
        scratch.clear().await;
        match waits?.into_iter().reduce(Wait::and) {
            Some(wait) => Err(host.handover_waits.note(changes, wait)),
            None => Ok(()),
        }
    }
}

impl Trial<'_> {
    /// Gives all that the switch must wait for.
    async fn judge_all(
        &self,
        switch: &Switch<'_>,
        mut successions: Vec<Succession>,
    ) -> Result<Vec<Wait>, Error> {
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

    /// Gives what the switch must wait for, if anything.
    async fn judge(&self, succession: &Succession) -> Result<Option<Wait>, Error> {
        let successor = &succession.successor;
        // A class that brings its own test says for itself what its containers must be able to do.
        let has_own_test = succession.classes.iter().any(|class| class.probe.image.is_some());
        let needs_exec = !has_own_test && ability(successor) == Ability::Exec;
        let Some(latest) = succession.predecessors.first() else {
            // No pod runs under a new class, so its trial only saves a restart and the undo of that.
            if needs_exec && self.own_failure == OwnFailure::Refuse {
                self.run(successor, Exec::Try)
                    .await?
                    .map_err(|failure| refusal(successor, &failure))?;
            }
            return Ok(None);
        };
        // Whatever their class says, pods must not lose an exec that they have.
        let has_exec = needs_exec || self.run(&latest.found, Exec::Try).await?.is_ok();
        let exec = if has_exec { Exec::Try } else { Exec::Skip };
        let wait_for = |predecessor: &Predecessor, failure: &Failure| Wait {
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
                return Err(refusal(successor, &failure));
            }
            return Ok((!latest.users.is_empty()).then(|| wait_for(latest, &failure)));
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
            // One may come just before the switch, or come during the proof and then meet an undo.
            let (old, mut shared) = (&latest.found, Ok(()));
            if latest.users.is_empty() {
                shared = self.hand_over(old, successor, exec).await?;
            }
            if let Err(failure) = shared.and(self.hand_over(successor, old, Exec::Skip).await?) {
                waits.push(Wait { users: BTreeMap::new(), ..wait_for(latest, &failure) });
            }
        }
        Ok(waits.into_iter().reduce(Wait::and))
    }

    /// Takes a container through its whole life. The outer error is the node's, and no runtime's.
    async fn run(&self, found: &Found, exec: Exec) -> Result<Result<(), Failure>, Error> {
        let container = self.scratch.container(PURPOSE, Role::Alone)?;
        Ok(self.command_line(found).run(&container, exec).await)
    }

    /// Has `old` start a pod. Then `new` runs a second container in it, as when one restarts, and
    /// inspects, enters and deletes the first.
    async fn hand_over(
        &self,
        old: &Found,
        new: &Found,
        exec: Exec,
    ) -> Result<Result<(), Failure>, Error> {
        let (old, new) = (self.command_line(old), self.command_line(new));
        let first = match self.start_pod(&old).await? {
            Ok(first) => first,
            Err(Unstarted::TooSlow(failure)) => return Ok(Err(failure)),
            // Pods that wait for a broken runtime to delete them would wait for ever.
            Err(Unstarted::Broken(failure)) => {
                tracing::warn!(%failure, "the old OCI runtime is broken, so its pods are not waited for");
                return Ok(Ok(()));
            }
        };
        let second = self.scratch.container(PURPOSE, Role::InSandbox(&first.id))?;
        let take_over = async {
            new.enter(&first, exec).await?;
            new.run(&second, exec).await.map_err(|failure| match failure.step {
                Step::Start => Step::Restart.failed(failure.cause),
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

    /// A runtime counts as broken only if it refuses twice, since a busy node may fail it once.
    async fn start_pod(
        &self,
        runtime: &CommandLine<'_>,
    ) -> Result<Result<Container, Unstarted>, Error> {
        let mut has_refused = false;
        loop {
            let (sandbox, began) =
                (self.scratch.container(PURPOSE, Role::Sandbox)?, Instant::now());
            let Err(failure) = runtime.start(&sandbox).await else { return Ok(Ok(sandbox)) };
            runtime.discard(&sandbox).await;
            if began.elapsed() >= PATIENCE {
                return Ok(Err(Unstarted::TooSlow(failure)));
            }
            if std::mem::replace(&mut has_refused, true) {
                return Ok(Err(Unstarted::Broken(failure)));
            }
        }
    }

    fn command_line(&self, found: &Found) -> CommandLine<'_> {
        let mut runtime = found.runtime.clone();
        // `crun-wasm` is a link to a crun, which runs our Linux program under its own name.
        if ability(found) == Ability::Module {
            runtime.program.clone_from(&found.file);
        }
        CommandLine { root: self.root, runtime, environment: self.environment }
    }
}

fn ability(found: &Found) -> Ability {
    Ability::of_oci_runtime(&found.runtime.program)
}

fn refusal(successor: &Found, failure: &Failure) -> Error {
    Error::Trial { program: successor.runtime.program.clone(), cause: failure.to_string() }
}
