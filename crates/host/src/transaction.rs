//! One locked visit to the node: prepare each change, commit them, and tidy up.

use shimwright_api::{Name, Payload, Proven};

use crate::daemon::Daemon;
use crate::journal::Journal;
use crate::lock::Lock;
use crate::placement::files_of;
use crate::preparation::Prepared;
use crate::proof::Prover;
use crate::record::Record;
use crate::{Action, Change, Error, Host, Outcome, guard};

pub(crate) struct Transaction<'a> {
    pub(crate) host: &'a Host,
    /// Always what is on disk.
    pub(crate) record: Record,
    /// Found once a change concerns it.
    pub(crate) daemon: Option<Daemon>,
    /// Whether it began by undoing something.
    pub(crate) recovered: bool,
    /// Kept until the tidying is done too, and dropped before the lock.
    pub(crate) heartbeat: Option<guard::Heartbeat>,
    _lock: Lock,
}

impl<'a> Transaction<'a> {
    pub(crate) async fn begin(host: &'a Host) -> Result<Self, Error> {
        Self::holding(host, Lock::take(&host.root).await?).await
    }

    /// Starts by undoing any change whose installer died before confirming it.
    pub(crate) async fn holding(host: &'a Host, lock: Lock) -> Result<Self, Error> {
        let recovered = host.undo_unconfirmed().await?;
        guard::dismiss(&host.root)?;
        Ok(Self {
            host,
            record: Record::load(&host.root)?,
            daemon: None,
            recovered,
            heartbeat: None,
            _lock: lock,
        })
    }

    /// Makes as many of the changes as can be made, with one restart if all of them work.
    pub(crate) async fn apply(mut self, changes: &[Change]) -> Vec<Result<Outcome, Error>> {
        let mut prepared = Vec::new();
        for change in changes {
            prepared.push(self.prepare(change).await);
        }
        let batch: Vec<_> = prepared.iter().flatten().map(|it| &it.change).collect();
        let together = if batch.len() > 1 { self.commit(&batch).await.ok() } else { None };
        let mut results = Vec::new();
        for (name, prepared) in changes.iter().map(Change::name).zip(prepared) {
            let result = async { self.finish(prepared?, together).await }.await;
            if let Err(error) = self.tidy(name, result.as_ref().err()) {
                tracing::warn!(%error, "could not let go of what was fetched");
            }
            results.push(result);
        }
        if let Err(error) = self.sweep().await {
            // The next visit sweeps again, but a removal is not done while its files are there.
            tracing::warn!(%error, "could not delete unused files");
            let removal = results.iter_mut().find(
                |it| matches!(it, Ok(it) if matches!(it.action, Action::Remove | Action::Nothing)),
            );
            removal.into_iter().zip([error]).for_each(|(result, error)| *result = Err(error));
        }
        results
    }

    /// Commits a change, unless its batch was: then `together` says whether that took a restart.
    async fn finish(
        &mut self,
        prepared: Prepared,
        together: Option<bool>,
    ) -> Result<Outcome, Error> {
        let Prepared { change, action, left_out } = prepared;
        let restarted = match together {
            Some(restarted) => restarted,
            None => self.commit(&[&change]).await?,
        };
        self.prove_after_manual_restart(change.name()).await?;
        self.post_uninstall(change.name()).await?;
        let installed = change.payload().map(Proven::of);
        Ok(Outcome { action, restarted, proven: self.host.socket.is_some(), installed, left_out })
    }

    /// Proves what the record says is installed under `name`.
    pub(crate) async fn verify(&mut self, name: &Name) -> Option<(Proven, Result<(), Error>)> {
        let payload = self.record.runtimes.get(name)?.clone();
        let proof = async {
            self.ensure_still_eligible(name, &payload).await?;
            self.prove(&self.record, name, &payload).await
        };
        Some((Proven::of(&payload), proof.await))
    }

    /// Finds the daemon if the changes concern it, and again after each restart.
    pub(crate) async fn find_daemon(&mut self, changes: &[&Change]) -> Result<(), Error> {
        let is_known = (self.daemon.as_ref())
            .is_some_and(|it| it.running.as_ref().is_none_or(|it| it.process.is_alive()));
        if !is_known
            && !self.host.is_offline
            && changes.iter().any(|it| it.concerns_config(&self.record))
        {
            self.daemon = Some(self.host.find_daemon(&self.record).await?);
        }
        Ok(())
    }

    pub(crate) async fn ensure_unused(&self, change: &Change) -> Result<(), Error> {
        self.host.ensure_resource_unused(&self.record, change).await?;
        self.ensure_handlers_unused(change).await
    }

    /// A running pod needs its handler to restart a container, and its binary's path to survive a
    /// restart of containerd.
    async fn ensure_handlers_unused(&self, change: &Change) -> Result<(), Error> {
        let (Some(old), Some(socket)) =
            (self.record.runtimes.get(change.name()), &self.host.socket)
        else {
            return Ok(());
        };
        let placement = self.host.place(&self.record, change.name(), old)?;
        let new = change.payload();
        let going = old.handlers.iter().filter(|handler| {
            let Some(binary) = placement.binary(handler) else { return false };
            let successor = new.and_then(|it| placement.binary(it.handler(handler.name.as_str())?));
            let is_ours = files_of(old).is_some() && binary.starts_with(&placement.directory);
            let has = |payload: &Payload| {
                payload
                    .snapshotters
                    .iter()
                    .any(|it| handler.containerd.snapshotter.as_ref() == Some(&it.name))
            };
            successor.is_none_or(|successor| is_ours && successor != binary)
                || has(old) && !new.is_some_and(has)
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

    pub(crate) async fn prove(
        &self,
        record: &Record,
        name: &Name,
        payload: &Payload,
    ) -> Result<(), Error> {
        let Some(socket) = &self.host.socket else { return Ok(()) };
        let placement = self.host.place(record, name, payload)?;
        self.host.prove_modules(record, name, payload)?;
        self.host.prove_devices(&placement, payload).await?;
        if payload.handlers.is_empty() && payload.snapshotters.is_empty() {
            return Ok(());
        }
        let prover = Prover::connect(&self.host.root, socket).await?;
        let named = payload.handlers.iter().filter_map(|it| it.containerd.snapshotter.as_ref());
        for snapshotter in std::collections::BTreeSet::from_iter(
            payload.snapshotters.iter().map(|it| &it.name).chain(named),
        ) {
            prover.prove_snapshotter(snapshotter).await?;
        }
        for handler in &payload.handlers {
            prover.prove(handler, placement.binary(handler).as_deref()).await?;
        }
        Ok(())
    }

    /// Where a person restarts the node, the proof and the way back come at a later visit.
    async fn prove_after_manual_restart(&mut self, name: &Name) -> Result<(), Error> {
        let Some(unproven) = self.record.unproven.get(name).cloned() else { return Ok(()) };
        if unproven.daemon.is_alive() {
            return Err(Error::RestartNeeded);
        }
        let proof = self.verify(name).await.map_or(Ok(()), |(_, proof)| proof);
        if proof.is_err() {
            let back = unproven.previous.map(|it| Change::Install(name.clone(), it));
            let back = back.unwrap_or(Change::Remove(name.clone()));
            let back = self.prepare(&back).await?.change;
            self.commit(&[&back]).await?;
        }
        self.record.unproven.remove(name);
        self.record.save(&self.host.root).and(proof)
    }

    /// Deletes what has no more use, and says whether a replaced revision is still in use.
    pub(crate) async fn sweep(&mut self) -> Result<bool, Error> {
        // After a failed restore, the node may still run from files that the record has let go.
        if self.host.has_unconfirmed_change() {
            return Ok(true);
        }
        self.record = Record::load(&self.host.root)?;
        let has_retired =
            |record: &Record| record.directories.values().any(|it| !it.retired.is_empty());
        let sandboxes = match &self.host.socket {
            Some(socket) if has_retired(&self.record) => {
                socket.sandboxes(&self.host.root).await.ok()
            }
            None if self.host.is_offline => None,
            _ => Some(Vec::new()),
        };
        self.host.sweep(&mut self.record, sandboxes.as_deref())?;
        Ok(has_retired(&self.record))
    }
}

impl Host {
    /// Says whether there was anything to undo. The caller holds the lock.
    pub(crate) async fn undo_unconfirmed(&self) -> Result<bool, Error> {
        let Some(mut journal) = Journal::load(&self.root)? else { return Ok(false) };
        tracing::warn!("undoing a change that was never confirmed");
        journal.restart.take_if(|_| self.socket.is_none());
        let why = "it was never confirmed".to_owned();
        let undone = journal.undo(&self.root, self.socket.as_ref()).await;
        undone.map(|()| true).map_err(|cause| Error::Restore { why, cause: cause.into() })
    }
}
