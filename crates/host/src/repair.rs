//! Puts a runtime back exactly as the node has recorded it.

use std::os::unix::fs::MetadataExt;

use shimwright_api::{Name, Proven};

use crate::attempts::Attempts;
use crate::proof::{Depth, Scope};
use crate::sweep::Swept;
use crate::transaction::Transaction;
use crate::{Change, Error, Host, Restart, Served};

impl Transaction<'_> {
    pub(crate) async fn repair(
        mut self,
        name: &Name,
        restart: Restart,
    ) -> Result<Option<Served>, Error> {
        let Some(payload) = self.record.runtimes.get(name).cloned() else { return Ok(None) };
        let keep = Change::Install(name.clone(), payload.clone());
        let repair = async {
            self.ensure_still_eligible(name, &payload).await?;
            self.find_daemon(&[&keep]).await?;
            Attempts::ensure_room(&self.host.root, &keep)?;
            let directory = self.host.place(&self.record, name, &payload)?.own_directory();
            let identity = |host: &Host| host.root.metadata(&directory).map(|found| found.ino());
            let staged_before = identity(self.host);
            self.host.stage(&mut self.record, name, &payload, self.daemon.as_ref()).await?;
            let (proposal, _) = self.propose(&[&keep])?;
            if restart == Restart::Forbidden
                && self.host.needs_restart(&self.record, &proposal).await?
            {
                return Err(Error::RepairNeedsRestart);
            }
            // Files that were staged anew have not been seen to work yet.
            let is_restaged = identity(self.host) != staged_before;
            let depth = if is_restaged { Depth::Container } else { Depth::Listed };
            let committed = self.commit(&[&keep], depth, Scope::Node).await?;
            let later = self.prove_after_manual_restart(name).await?;
            Ok(later.unwrap_or_else(|| committed.proofs.of(name)))
        };
        let result = repair.await;
        if let Err(error) = self.sweep().await.and_then(Swept::into_result) {
            tracing::warn!(%error, "could not delete unused files");
        }
        result.map(|proof| Some(Served { proven: Proven::of(&payload), proof }))
    }
}
