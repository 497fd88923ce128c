//! Puts a runtime back exactly as the node has recorded it.

use shimwright_api::{Name, Proven};

use crate::attempts::Attempts;
use crate::transaction::Transaction;
use crate::{Change, Error, Restart};

impl Transaction<'_> {
    pub(crate) async fn repair(
        mut self,
        name: &Name,
        restart: Restart,
    ) -> Result<Option<Proven>, Error> {
        let Some(payload) = self.record.runtimes.get(name).cloned() else { return Ok(None) };
        let keep = Change::Install(name.clone(), payload.clone());
        let repair = async {
            self.ensure_still_eligible(name, &payload).await?;
            self.find_daemon(&[&keep]).await?;
            Attempts::ensure_room(&self.host.root, &keep)?;
            self.host.stage(&mut self.record, name, &payload, self.daemon.as_ref()).await?;
            let (proposal, _) = self.propose(&[&keep])?;
            if restart == Restart::Forbidden
                && self.host.needs_restart(&self.record, &proposal).await?
            {
                return Err(Error::RepairNeedsRestart);
            }
            self.commit(&[&keep]).await
        };
        let result = repair.await;
        if let Err(error) = self.sweep().await {
            tracing::warn!(%error, "could not delete unused files");
        }
        result.map(|_| Some(Proven::of(&payload)))
    }
}
