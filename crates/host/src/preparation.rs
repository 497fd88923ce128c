//! All that comes before a switch: `requires`, tags, files and `preInstall`.

use std::collections::BTreeSet;

use shimwright_api::{Name, Payload, Pin, Reason};

use crate::attempts::Attempts;
use crate::incoming::Purpose;
use crate::inventory::Inventory;
use crate::placement::files_of;
use crate::transaction::Transaction;
use crate::variables::uses_cgroup_driver;
use crate::{Action, Change, Error, LeftOut};

/// A change as it is for this node, with its files in place.
pub(crate) struct Prepared {
    pub(crate) change: Change,
    pub(crate) action: Action,
    pub(crate) left_out: Vec<LeftOut>,
}

impl Transaction<'_> {
    pub(crate) async fn prepare(&mut self, change: &Change) -> Result<Prepared, Error> {
        self.host.handover_waits.forget(change.name());
        let prepared = self.fit(change).await?;
        let change = &prepared.change;
        Attempts::ensure_room(&self.host.root, change)?;
        // Before the download too, so that a wait for pods does not unpack again at each try.
        self.ensure_unused(change).await?;
        if let Change::Install(name, payload) = change {
            // A retry is asked for because something is wrong, which may not show in a file's times.
            if prepared.action == Action::Keep {
                self.host.hashes.forget();
            }
            self.host.stage(&mut self.record, name, payload, self.daemon.as_ref()).await?;
            // A hook is not undone, so what can be seen to fail must fail first.
            if payload.hooks.pre_install.is_some() {
                self.propose(&[change])?;
            }
            self.pre_install(name, payload, prepared.action).await?;
        }
        Ok(prepared)
    }

    /// Stages a revision ahead of its turn, and gives the digests of its images.
    pub(crate) async fn fetch(mut self, change: &Change) -> Result<Vec<Pin>, Error> {
        let staging = async {
            let change = self.fit(change).await?.change;
            let Change::Install(name, payload) = &change else { return Ok(Vec::new()) };
            self.host.stage(&mut self.record, name, payload, self.daemon.as_ref()).await?;
            self.propose(&[&change])?;
            self.set_staged(name, Some(payload)).map(|()| payload.pins())
        };
        let result = staging.await;
        if let Err(error) = &result {
            self.tidy(change.name(), Some(error))?;
        }
        self.sweep().await.and(result)
    }

    async fn fit(&mut self, change: &Change) -> Result<Prepared, Error> {
        self.salvage(change).await?;
        let (change, left_out) = match change {
            Change::Install(name, payload) => {
                let (payload, left_out) = self.narrow(name, payload).await?;
                self.find_daemon(&[&Change::Install(name.clone(), payload.clone())]).await?;
                let mut payload = self.record.pin(name, &payload);
                if let Some(receipt) = self.host.receipt_for(name, &payload) {
                    payload = payload.pinned(&receipt.pins);
                }
                let payload = self.host.resolve(payload).await?;
                (Change::Install(name.clone(), payload), left_out)
            }
            Change::Remove(name) => {
                if let Some(directory) = self.record.directories.get(name) {
                    Inventory::ensure_understood(&self.host.root, &directory.path)?;
                }
                self.find_daemon(&[change]).await.map(|()| (change.clone(), Vec::new()))?
            }
        };
        Ok(Prepared { action: change.action(&self.record), change, left_out })
    }

    fn set_staged(&mut self, name: &Name, payload: Option<&Payload>) -> Result<(), Error> {
        if let Some(directory) = self.record.directories.get_mut(name) {
            directory.staged = payload.and_then(files_of);
        }
        self.record.save(&self.host.root)
    }

    /// Lets go of what was fetched for a change that has ended, with `failure` or without.
    pub(crate) fn tidy(&mut self, name: &Name, failure: Option<&Error>) -> Result<(), Error> {
        if self.host.has_unconfirmed_change() {
            return Ok(());
        }
        if !self.record.runtimes.contains_key(name) {
            self.record.unhooked.remove(name);
        }
        // The pods will go, and then the files are needed at once.
        if failure.is_some_and(|error| error.reason() == Reason::PodsRunning) {
            return self.record.save(&self.host.root);
        }
        let payload = self.record.runtimes.get(name).or(self.record.leftovers.get(name));
        if !payload.is_some_and(uses_cgroup_driver) {
            self.record.systemd_cgroup.remove(name);
        }
        let unstaged = self.set_staged(name, None);
        // An image that is being baked would carry everything twice.
        let is_at_rest = self.host.socket.is_none() && !self.host.is_offline;
        let kept = match is_at_rest {
            true => BTreeSet::new(),
            false => self.host.needed_downloads(&self.record, name),
        };
        self.host.keep_downloads(name, &kept);
        self.host.discard_incoming(name, Purpose::Repair);
        // The change is tried again and again until the node is mended, and downloads only once.
        if !failure.is_some_and(Error::is_unsafe_restart) {
            self.host.discard_incoming(name, Purpose::Change);
        }
        unstaged
    }
}
