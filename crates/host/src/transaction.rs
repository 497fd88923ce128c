//! One locked visit to the node: rehearse, switch, prove, and then confirm or restore.

use shimwright_api::{Name, Payload, Proven};
use shimwright_containerd_config::Config;

use crate::daemon::Daemon;
use crate::journal::{Journal, Swap};
use crate::lock::Lock;
use crate::proof::Prover;
use crate::proposal::{Proposal, files_of};
use crate::record::{RECORD, Record};
use crate::rehearsal::Rehearsal;
use crate::restart::{FORWARD, LONGEST};
use crate::{Action, Change, Error, Host, Outcome};

pub(crate) struct Transaction<'a> {
    host: &'a Host,
    /// Always what is on disk.
    record: Record,
    daemon: Option<Daemon>,
    _lock: Lock,
}

impl<'a> Transaction<'a> {
    /// Takes the lock, and undoes any change whose installer died before confirming it.
    pub(crate) async fn begin(host: &'a Host) -> Result<Self, Error> {
        let lock = Lock::take(&host.root).await?;
        undo_unconfirmed(host).await?;
        Ok(Self { host, record: Record::load(&host.root)?, daemon: None, _lock: lock })
    }

    /// Makes as many of the changes as can be made, with one restart if all of them work.
    pub(crate) async fn apply(mut self, changes: &[Change]) -> Vec<Result<Outcome, Error>> {
        let mut prepared = Vec::new();
        for change in changes {
            prepared.push(self.prepare(change).await);
        }
        let ready = changes.iter().zip(&prepared).filter(|(_, action)| action.is_ok());
        let batch: Vec<_> = ready.map(|(change, _)| change).collect();
        let together = if batch.len() > 1 { self.commit(&batch).await.ok() } else { None };
        let mut results = Vec::new();
        for (change, action) in changes.iter().zip(prepared) {
            let result = async {
                let action = action?;
                let restarted = match together {
                    Some(restarted) => restarted,
                    None => self.commit(&[change]).await?,
                };
                Ok(Outcome { action, restarted, proven: self.host.socket.is_some() })
            };
            results.push(result.await);
        }
        if let Err(error) = self.sweep().await {
            // The next visit sweeps again, but a removal is not done while its files are there.
            tracing::warn!(%error, "could not delete unused files");
            let removal =
                results.iter_mut().find(|it| matches!(it, Ok(it) if it.action == Action::Remove));
            removal.into_iter().zip([error]).for_each(|(result, error)| *result = Err(error));
        }
        results
    }

    /// Proves what the record says is installed under `name`.
    pub(crate) async fn verify(&self, name: &Name) -> Option<(Proven, Result<(), Error>)> {
        let payload = self.record.runtimes.get(name)?;
        Some((Proven::of(payload), self.prove_runtime(name, payload).await))
    }

    async fn prepare(&mut self, change: &Change) -> Result<Action, Error> {
        let action = change.action(&self.record);
        if change.concerns_config(&self.record) && self.daemon.is_none() {
            self.daemon = Some(Daemon::find(&self.host.root, self.host.socket.as_ref()).await?);
        }
        // Before the download too, so that a wait for pods does not fetch again at each try.
        self.ensure_unused(change).await?;
        if let Change::Install(name, payload) = change {
            self.host.stage(&mut self.record, name, payload).await?;
        }
        Ok(action)
    }

    /// A running pod needs its handler to restart a container, and its binary's path to survive a
    /// restart of containerd.
    async fn ensure_unused(&self, change: &Change) -> Result<(), Error> {
        let (Some(old), Some(socket)) =
            (self.record.runtimes.get(change.name()), &self.host.socket)
        else {
            return Ok(());
        };
        let placement = self.host.place(&self.record, change.name())?;
        let new = change.payload();
        let going = old.handlers.iter().filter(|handler| {
            let Some(binary) = placement.binary(handler) else { return false };
            let successor = new.and_then(|it| placement.binary(it.handler(handler.name.as_str())?));
            let is_ours = files_of(old).is_some() && binary.starts_with(&placement.directory);
            successor.is_none_or(|successor| is_ours && successor != binary)
        });
        let handlers: Vec<_> = going.map(|handler| handler.name.clone()).collect();
        if handlers.is_empty() {
            return Ok(());
        }
        let mut sandboxes = socket.sandboxes(&self.host.root).await?;
        sandboxes.retain(|sandbox| handlers.iter().any(|name| *name == sandbox.handler.as_str()));
        let mut pods: Vec<_> = sandboxes.into_iter().map(|sandbox| sandbox.pod).collect();
        pods.sort();
        if pods.is_empty() { Ok(()) } else { Err(Error::PodsRunning { handlers, pods }) }
    }

    /// Makes all of the changes or none, and says whether containerd was restarted.
    async fn commit(&mut self, changes: &[&Change]) -> Result<bool, Error> {
        let root = &self.host.root;
        undo_unconfirmed(self.host).await?;
        let journal = self.rehearse(changes).await?;
        for change in changes {
            self.ensure_unused(change).await?;
        }
        if journal.swaps.is_empty() && journal.restart.is_none() {
            return self.prove(changes).await.map(|()| false);
        }
        journal.open(root)?;
        if let Err(error) = journal.switch(root) {
            return Err(restore(self.host, &Journal { restart: None, ..journal }, error).await);
        }
        let attempt = async {
            if let Some(service) = &journal.restart {
                service.restart(root, FORWARD).await?;
            }
            self.prove(changes).await?;
            Journal::close(root)
        };
        if let Err(error) = attempt.await {
            return Err(restore(self.host, &journal, error).await);
        }
        self.record = Record::load(root)?;
        Ok(journal.restart.is_some())
    }

    async fn rehearse(&mut self, changes: &[&Change]) -> Result<Journal, Error> {
        let root = &self.host.root;
        let concerned = changes.iter().any(|change| change.concerns_config(&self.record));
        let daemon = self.daemon.as_ref().filter(|_| concerned);
        let config = daemon.map(|it| Config::load(&it.config, it.release, root)).transpose()?;
        let mut proposal = self.host.propose(&self.record, config.as_ref(), changes)?;
        for directory in proposal.swaps.iter().filter_map(|swap| swap.path().parent()) {
            self.record.create_directory(root, directory)?;
        }
        proposal.next.created.clone_from(&self.record.created);
        let mut restart = None;
        if let (Some(daemon), Some(before), Some(edit)) = (daemon, &config, &proposal.edit)
            && (proposal.changed_config().is_some() || self.daemon_is_behind(&proposal).await?)
        {
            let ours = &self.record.config;
            Rehearsal { root, daemon, before, ours, edit, swaps: &proposal.swaps }.run().await?;
            restart.clone_from(&daemon.service);
        }
        let (before, after) = (root.text(RECORD.into())?, proposal.next.text()?);
        let record = Swap::File { path: RECORD.into(), before, after };
        proposal.swaps.extend(Some(record).filter(Swap::changes_anything));
        Ok(Journal { swaps: proposal.swaps, restart })
    }

    /// Whether the running daemon has other handlers of ours than the config is about to have.
    async fn daemon_is_behind(&self, proposal: &Proposal) -> Result<bool, Error> {
        let Some(socket) = &self.host.socket else { return Ok(false) };
        let prover = Prover::connect(&self.host.root, socket).await?;
        let wanted: Vec<_> = proposal.next.config.binaries().collect();
        let loaded = |(name, binary): &(&str, &str)| prover.lists(name, Some(binary));
        Ok(!wanted.iter().all(loaded)
            || self.record.config.binaries().any(|old| !wanted.contains(&old) && loaded(&old)))
    }

    async fn prove(&self, changes: &[&Change]) -> Result<(), Error> {
        let installs = changes.iter().filter_map(|it| Some((it.name(), it.payload()?)));
        for (name, payload) in installs {
            self.prove_runtime(name, payload).await?;
        }
        Ok(())
    }

    async fn prove_runtime(&self, name: &Name, payload: &Payload) -> Result<(), Error> {
        let Some(socket) = &self.host.socket else { return Ok(()) };
        let prover = Prover::connect(&self.host.root, socket).await?;
        let placement = self.host.place(&self.record, name)?;
        for handler in &payload.handlers {
            prover.prove(handler, placement.binary(handler).as_deref()).await?;
        }
        Ok(())
    }

    async fn sweep(&mut self) -> Result<(), Error> {
        // After a failed restore, the node may still run from files that the record has let go.
        if Journal::load(&self.host.root)?.is_some() {
            return Ok(());
        }
        let sandboxes = match &self.host.socket {
            Some(socket) => socket.sandboxes(&self.host.root).await.ok(),
            None => Some(Vec::new()),
        };
        self.host.sweep(&mut self.record, sandboxes.as_deref())
    }
}

async fn undo_unconfirmed(host: &Host) -> Result<(), Error> {
    let Some(journal) = Journal::load(&host.root)? else { return Ok(()) };
    tracing::warn!("undoing a change that was never confirmed");
    let why = "it was never confirmed".to_owned();
    undo(host, &journal).await.map_err(|cause| Error::Restore { why, cause: cause.into() })
}

/// Puts the node back after `error`, and gives the error to report.
async fn restore(host: &Host, journal: &Journal, error: Error) -> Error {
    tracing::warn!(%error, "undoing the change");
    match undo(host, journal).await {
        Ok(()) => error,
        Err(cause) => Error::Restore { why: error.to_string(), cause: cause.into() },
    }
}

async fn undo(host: &Host, journal: &Journal) -> Result<(), Error> {
    journal.switch_back(&host.root)?;
    if let Some(service) = &journal.restart {
        service.restart(&host.root, LONGEST).await?;
    }
    Journal::close(&host.root)
}
