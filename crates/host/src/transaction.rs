//! One locked visit to the node: prepare each change, commit them, and tidy up.

use shimwright_api::{HandlerProof, Name, Proven, Reason};

use crate::commit::Committed;
use crate::daemon::Daemon;
use crate::journal::Journal;
use crate::lock::Lock;
use crate::preparation::Prepared;
use crate::proof::{Depth, Scope};
use crate::record::Record;
use crate::sweep::Swept;
use crate::{Change, Error, Host, Outcome, Served, guard, trial};

/// In the operator's answer for a Pod that was still pending at its timeout.
const NOT_STARTED: &str = "did not start within";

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
        if let Some(socket) = &host.socket {
            trial::clear(&host.root, socket).await;
        }
        let recovered = host.undo_unconfirmed().await?;
        guard::dismiss(&host.root)?;
        host.restore_record()?;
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
        let mut together = None;
        if batch.len() > 1 {
            match self.commit(&batch, Depth::Pod, Scope::Node).await {
                Ok(committed) => together = Some(committed),
                Err(error) => tracing::warn!(%error, "not all at once; trying each by itself"),
            }
        }
        let mut results = Vec::new();
        for (name, prepared) in changes.iter().map(Change::name).zip(prepared) {
            let result = async { self.finish(prepared?, together.clone()).await }.await;
            if let Err(error) = self.tidy(name, result.as_ref().err()) {
                tracing::warn!(%error, "could not let go of what was fetched");
            }
            results.push(result);
        }
        let (mut undeleted, mut shared) = match self.sweep().await {
            Ok(swept) => (swept.failures, None),
            Err(error) => (Default::default(), Some(error)),
        };
        // The next visit sweeps again, but a removal is not done while its files are there.
        for (change, result) in changes.iter().zip(&mut results) {
            if change.payload().is_none()
                && result.is_ok()
                && let Some(error) = undeleted.remove(change.name()).or_else(|| shared.take())
            {
                *result = Err(error);
            }
        }
        for error in undeleted.into_values().chain(shared) {
            tracing::warn!(%error, "could not delete unused files");
        }
        results
    }

    /// Commits a change, unless its batch was committed `together`.
    async fn finish(
        &mut self,
        prepared: Prepared,
        together: Option<Committed>,
    ) -> Result<Outcome, Error> {
        let Prepared { change, action, left_out } = prepared;
        let Committed { restarted, proofs } = match together {
            Some(committed) => committed,
            None => self.commit_alone(&change).await?,
        };
        let later = self.prove_after_manual_restart(change.name()).await?;
        let proof = later.unwrap_or_else(|| proofs.of(change.name()));
        self.post_uninstall(change.name()).await?;
        let (installed, proven) = (change.payload().map(Proven::of), self.host.socket.is_some());
        Ok(Outcome { action, restarted, proven, proof, installed, left_out })
    }

    /// Where the default handler fails, or no Pod starts, it finds out whether the change was at fault.
    async fn commit_alone(&mut self, change: &Change) -> Result<Committed, Error> {
        let failure = match self.commit(&[change], Depth::Pod, Scope::Node).await {
            Err(failure @ Error::DefaultHandler(_)) => failure,
            // No Pod starts while the network is down, and a class's may be the first to run out of time.
            Err(Error::Proof(handler, cause)) if cause.contains(NOT_STARTED) => {
                Error::Proof(handler, cause)
            }
            other => return other,
        };
        let names = [change.name()];
        let without = self.host.prove(&self.record, &names, Depth::Pod, Scope::DefaultHandler);
        match without.await {
            // A node that was broken before must still be able to get rid of a runtime.
            Err(Error::DefaultHandler(_)) if change.payload().is_none() => {
                self.commit(&[change], Depth::Pod, Scope::Classes).await
            }
            Err(Error::DefaultHandler(cause)) => Err(Error::DefaultHandlerWasBroken(cause)),
            Err(undecided) => Err(undecided),
            Ok(_) => Err(failure),
        }
    }

    /// Proves what the record says is installed under `name`, if anything.
    pub(crate) async fn verify(
        &mut self,
        name: &Name,
        depth: Depth,
        scope: Scope,
    ) -> Result<Option<Served>, Error> {
        let Some(payload) = self.record.runtimes.get(name).cloned() else { return Ok(None) };
        self.ensure_still_eligible(name, &payload).await?;
        let proofs = self.host.prove(&self.record, &[name], depth, scope).await?;
        Ok(Some(Served { proven: Proven::of(&payload), proof: proofs.of(name) }))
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
        self.host.ensure_nothing_in_use_goes(&self.record, change).await
    }

    /// Where a person restarts the node, the proof and the way back come at a later visit.
    pub(crate) async fn prove_after_manual_restart(
        &mut self,
        name: &Name,
    ) -> Result<Option<Vec<HandlerProof>>, Error> {
        let Some(unproven) = self.record.unproven.get(name).cloned() else { return Ok(None) };
        if unproven.daemon.is_alive() {
            return Err(Error::RestartNeeded);
        }
        let served = self.verify(name, Depth::Pod, Scope::Node).await;
        // What is no fault of the change must not cost the person another restart.
        let served = match served {
            Err(error) if error.reason() == Reason::NodeError => return Err(error),
            judged => judged,
        };
        if served.is_err() {
            let back = unproven.previous.map(|previous| Change::Install(name.clone(), previous));
            let back = back.unwrap_or(Change::Remove(name.clone()));
            let back = self.prepare(&back).await?.change;
            // The daemon runs on with the config that has failed, until the next restart.
            self.commit(&[&back], Depth::Container, Scope::Classes).await?;
        }
        self.record.unproven.remove(name);
        self.record.save(&self.host.root)?;
        Ok(served?.map(|served| served.proof))
    }

    /// Deletes what has no more use.
    pub(crate) async fn sweep(&mut self) -> Result<Swept, Error> {
        // After a failed restore, the node may still run from files that the record has let go.
        if self.host.has_unconfirmed_change() {
            return Ok(Swept { is_incomplete: true, ..Swept::default() });
        }
        self.host.expire_downloads();
        self.record = Record::load(&self.host.root)?;
        // While pods cannot be listed, every replaced revision counts as in use.
        let is_incomplete =
            self.host.is_offline || self.host.release_retired(&mut self.record).await.is_err();
        Ok(Swept { failures: self.host.sweep(&mut self.record)?, is_incomplete })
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
