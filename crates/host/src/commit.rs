//! All of a batch or none of it: rehearse, arm, switch, prove, and then confirm or restore.

use std::collections::BTreeSet;

use tokio::time::{Instant, sleep_until};

use crate::attempts::Attempts;
use crate::daemon::{Binary, Daemon, Engine, Running};
use crate::guard::Guard;
use crate::journal::{Journal, Scratch, Swap};
use crate::modules::Shift;
use crate::placement::files_of;
use crate::preflight::Preflight;
use crate::proof::{Depth, Proofs, Scope};
use crate::proposal::Proposal;
use crate::record::{RECORD, Record, Unproven};
use crate::rehearsal::Rehearsal;
use crate::reload::{self, Reload};
use crate::service::systemd::Systemd;
use crate::service::{Direction, Manager, Service};
use crate::transaction::Transaction;
use crate::{Change, Error, ended, probes};

/// A batch that is on the node, and proven.
#[derive(Debug, Clone)]
pub(crate) struct Committed {
    /// Whether that took a restart of the daemon.
    pub(crate) restarted: bool,
    pub(crate) proofs: Proofs,
}

impl Transaction<'_> {
    /// A node that has all of it already gets only its classes proven. One that is changed gets at
    /// least a container, whatever the `depth`.
    pub(crate) async fn commit(
        &mut self,
        changes: &[&Change],
        depth: Depth,
        scope: Scope,
    ) -> Result<Committed, Error> {
        let root = &self.host.root;
        self.host.undo_unconfirmed().await?;
        self.record = Record::load(root)?;
        if let Some(socket) = self.host.socket.as_ref().filter(|_| depth == Depth::Pod) {
            probes::clear(root, socket).await;
        }
        let (proposal, restart) = self.rehearse(changes).await?;
        // Only a repair and a way back ask for less, and those bring files that have passed before.
        if depth == Depth::Pod {
            self.try_to_the_side(changes, &proposal).await?;
        }
        // Last, since a pod may start while the rehearsal or the trial runs.
        for change in changes {
            self.ensure_unused(change).await?;
        }
        self.host.label_supplied(&proposal.next)?;
        if let Some(socket) = &self.host.socket {
            ended::delete_for_handlers_that_go(root, socket, &self.record, &proposal.next).await;
        }
        let successor = proposal.successor.clone();
        let (journal, guard) = self.arm(proposal, restart)?;
        if journal.is_empty() {
            // A removal after a try that died has nothing else to do.
            Attempts::end(
                root,
                &Vec::from_iter(changes.iter().copied().filter(|it| it.payload().is_none())),
            );
            let proofs = self.prove(changes, &self.record, depth, Scope::Classes).await?;
            return Ok(Committed { restarted: false, proofs });
        }
        if let Some(guard) = guard.filter(|_| self.heartbeat.is_none()) {
            self.heartbeat = Some(guard.start(root).await?);
        }
        if journal.restart.is_some() {
            Attempts::RESTARTS.begin(root, changes)?;
        }
        if journal.modules.iter().any(Shift::loads_anything) {
            Attempts::LOADS.begin(root, changes)?;
        }
        let prove = async || {
            self.prove(changes, &Record::load(root)?, depth.max(Depth::Container), scope).await
        };
        let result = self.carry_out(&journal, successor.as_ref(), prove).await;
        Attempts::end(root, changes);
        self.record = Record::load(root)?;
        result.map(|proofs| Committed { restarted: journal.restart.is_some(), proofs })
    }

    /// It also gives the daemon, which must have been found, if the changes concern that.
    pub(crate) fn propose(
        &self,
        changes: &[&Change],
    ) -> Result<(Proposal, Option<&Daemon>), Error> {
        let concerned = changes.iter().any(|change| change.concerns_config(&self.record));
        let daemon = self.daemon.as_ref().filter(|_| concerned);
        let engine =
            daemon.map(|it| &it.engine).or(self.record.engine.as_ref().filter(|_| concerned));
        Ok((self.host.propose(&self.record, engine, daemon, changes)?, daemon))
    }

    async fn rehearse(
        &mut self,
        changes: &[&Change],
    ) -> Result<(Proposal, Option<Service>), Error> {
        self.find_daemon(changes).await?;
        let (host, record) = (self.host, &self.record);
        let (mut proposal, daemon) = self.propose(changes)?;
        let restarts = host.needs_restart(record, &proposal).await?;
        let mut next_config = None;
        if let (Some(daemon), Some(edit)) = (daemon, &proposal.config)
            && (restarts || !edit.swaps.is_empty())
        {
            daemon.engine.warning().into_iter().for_each(|warning| tracing::warn!(warning));
            next_config = Rehearsal {
                host,
                daemon,
                links: &proposal.links,
                edit,
                restarts,
                successor: proposal.successor.as_ref(),
            }
            .run()
            .await?;
        }
        if restarts
            && let Some(daemon) = daemon
            && let Some(running) = &daemon.running
        {
            let payloads = record.runtimes.values().chain(proposal.next.runtimes.values());
            let handlers = payloads.flat_map(|payload| &payload.handlers);
            let written = handlers.filter(|handler| handler.is_installed());
            let ours = written.map(|handler| handler.name.to_string()).collect();
            let preflight =
                Preflight { root: &host.root, daemon, running, proposal: &proposal, ours };
            let verdict = preflight.run(next_config.as_ref()).await;
            host.restart_waits.note(changes, verdict.as_ref().err());
            verdict?;
        }
        let restart = match daemon.and_then(|it| it.running.as_ref()).filter(|_| restarts) {
            Some(Running { process, service }) if service.manager == Manager::Person => {
                for name in changes.iter().filter(|it| it.payload().is_some()).map(|it| it.name()) {
                    let previous = match record.unproven.get(name) {
                        Some(earlier) => earlier.previous.clone(),
                        None => record.runtimes.get(name).cloned(),
                    };
                    proposal
                        .next
                        .unproven
                        .insert(name.clone(), Unproven { previous, daemon: *process });
                }
                None
            }
            Some(running) => Some(running.service.clone().with_dependents(&host.root).await?),
            None => None,
        };
        Ok((proposal, restart))
    }

    /// Puts all that the switch and the way back need on the node. Nothing live changes.
    fn arm(
        &mut self,
        proposal: Proposal,
        restart: Option<Service>,
    ) -> Result<(Journal, Option<Guard>), Error> {
        self.prepare_to_retire(&proposal.next)?;
        let root = &self.host.root;
        let (mut swaps, snapshotters) = (proposal.swaps(), proposal.snapshotters().to_vec());
        let folders: Vec<_> =
            swaps.iter().filter_map(|it| Some(it.path().parent()?.to_owned())).collect();
        self.record.create_directories(root, &folders)?;
        let modules = proposal.modules;
        let is_guarded = !modules.is_empty()
            || self.daemon.is_some()
                && (!swaps.is_empty() || restart.is_some() || !snapshotters.is_empty());
        let loads_at_boot = !proposal.next.modules.is_empty();
        let guard = match is_guarded {
            true => {
                self.host.install_guard(&mut self.record, self.daemon.as_ref(), loads_at_boot)?
            }
            false => None,
        };
        let (created, tools) = (self.record.created.clone(), self.record.tools.clone());
        let (before, after) =
            (root.text(RECORD.into())?, Record { created, tools, ..proposal.next }.text()?);
        let record = Swap::File { path: RECORD.into(), before, after, scratch: Scratch::Beside };
        swaps.extend(Some(record).filter(Swap::changes_anything));
        Ok((Journal { swaps, restart, snapshotters, modules }, guard))
    }

    /// Pods may start on a new revision before it is undone. So the record that an undo brings back
    /// has it as retired, which keeps it while a process of theirs runs from it.
    fn prepare_to_retire(&mut self, next: &Record) -> Result<(), Error> {
        for (name, installed) in &self.record.runtimes {
            if let Some(new) = next.runtimes.get(name).and_then(files_of)
                && files_of(installed).as_ref() != Some(&new)
                && let Some(directory) = self.record.directories.get_mut(name)
            {
                directory.retired.entry(new).or_insert_with(|| Some(BTreeSet::new()));
            }
        }
        self.record.save(&self.host.root)
    }

    async fn carry_out(
        &self,
        journal: &Journal,
        successor: Option<&Binary>,
        prove: impl AsyncFnOnce() -> Result<Proofs, Error>,
    ) -> Result<Proofs, Error> {
        let root = &self.host.root;
        // containerd kills the pods of a binary that does not work as it starts, so they keep their
        // old one until then. CRI-O drops a handler whose files are not there yet.
        let is_crio =
            self.daemon.as_ref().is_some_and(|it| matches!(it.engine, Engine::Crio { .. }));
        let (late, early): (Vec<_>, Vec<_>) = journal
            .swaps
            .iter()
            .partition(|it| !is_crio && matches!(it, Swap::Link { before: Some(_), .. }));
        let mut restarted = None;
        let attempt = async {
            journal.open(root)?;
            early.iter().try_for_each(|swap| swap.make(root))?;
            let reloaded = reload::if_needed(root, &journal.swaps, Direction::Forward).await?;
            if reloaded == Reload::Done
                && !is_crio
                && let Some(service) = &journal.restart
                && let Some(running) =
                    self.daemon.as_ref().and_then(|daemon| daemon.running.as_ref())
            {
                service.check_reloaded_unit(root, running.process).await?;
            }
            for shift in &journal.modules {
                shift.make(root).await?;
            }
            for snapshotter in
                journal.snapshotters.iter().filter(|it| it.after && self.host.socket.is_some())
            {
                snapshotter.restart(root).await?;
            }
            let mut kubelet_is_back = Instant::now();
            if let Some(service) = &journal.restart {
                restarted = Some(service.clone());
                let began = Instant::now();
                service.restart(root, Direction::Forward).await?;
                kubelet_is_back = Instant::now() + probes::kubelets_redial(began.elapsed());
                service.revive_dependents(root).await?;
                if let Some(successor) = successor {
                    service.ensure_it_runs(root, &successor.path).await?;
                }
            }
            late.iter().try_for_each(|swap| swap.make(root))?;
            if self.host.settings.probe_pods.is_some() {
                sleep_until(kubelet_is_back).await;
            }
            let proofs = prove().await?;
            for snapshotter in
                journal.snapshotters.iter().filter(|it| !it.after && Systemd::is_running(root))
            {
                snapshotter.stop(root).await?;
            }
            journal.close(root).map(|()| proofs)
        };
        let error = match attempt.await {
            Ok(proofs) => return Ok(proofs),
            Err(error) => error,
        };
        tracing::warn!(%error, "undoing the change");
        match (Journal { restart: restarted, ..journal.clone() })
            .undo(root, self.host.socket.as_ref())
            .await
        {
            Ok(()) => Err(error),
            Err(cause) => Err(Error::Restore { why: error.to_string(), cause: cause.into() }),
        }
    }

    /// What waits for a person's restart is proven after that.
    async fn prove(
        &self,
        changes: &[&Change],
        now: &Record,
        depth: Depth,
        scope: Scope,
    ) -> Result<Proofs, Error> {
        let names = changes.iter().map(|change| change.name());
        let names = Vec::from_iter(names.filter(|name| !now.unproven.contains_key(*name)));
        self.host.prove(now, &names, depth, scope).await
    }
}
