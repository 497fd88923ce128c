//! One visit to the node, under its lock.

use std::collections::BTreeSet;

use shimwright_api::Name;
use shimwright_node_plan::facts::Daemon;
use shimwright_node_plan::mirrors::NewRegistry;
use shimwright_node_plan::record::Record;
use shimwright_node_plan::{Change, NodePlan};

use crate::check::trial::leftovers::clear_trials;
use crate::execute::executor::undo_unconfirmed;
use crate::execute::inherit::inherit_tasks;
use crate::execute::sweep::{Swept, sweep_unused};
use crate::guard::heartbeat::{Heartbeat, dismiss_guard};
use crate::interface::error::Error;
use crate::interface::progress::Control;
use crate::interface::report::Recovery;
use crate::node::context::Node;
use crate::node::mode::Mode;
use crate::observe::daemon::find::find_daemon;
use crate::observe::facts::observe_and_plan;
use crate::stage::incoming::expire_downloads;
use crate::store::record::{restore_record, save_record};
use crate::sys::lock::Lock;
use crate::sys::process::Process;

pub(crate) struct Transaction<'a> {
    pub(super) node: &'a Node,
    pub(super) control: &'a Control,
    /// The node's record. Whoever changes it also saves it, so it is the same as the one on disk.
    pub(crate) record: Record,
    /// The node's daemon. `None` until a change concerns it.
    pub(super) daemon: Option<Daemon>,
    /// The runtimes whose files this transaction has staged.
    pub(super) staged: BTreeSet<Name>,
    /// The registries whose mirrors this transaction has asked, and need not ask again.
    pub(super) accepted_registries: Vec<NewRegistry>,
    /// Whether the transaction began by undoing another's change.
    pub(crate) recovery: Recovery,
    /// Keeps the guard waiting until the sweep is done too. It is dropped before the lock.
    pub(super) heartbeat: Option<Heartbeat>,
    _lock: Lock,
}

impl<'a> Transaction<'a> {
    pub(crate) async fn begin(node: &'a Node, control: &'a Control) -> Result<Self, Error> {
        let lock = control.cancel.run_until_cancelled(Lock::take(&node.root)).await;
        Self::holding(node, control, lock.ok_or(Error::Cancelled)??).await
    }

    /// Begins a transaction under a `lock` that is held already. It first undoes any change whose
    /// installer died before confirming it.
    pub(super) async fn holding(
        node: &'a Node,
        control: &'a Control,
        lock: Lock,
    ) -> Result<Self, Error> {
        if let Some(socket) = node.socket() {
            clear_trials(&node.root, socket).await;
        }
        let recovery = undo_unconfirmed(node).await?;
        dismiss_guard(&node.root)?;
        restore_record(node)?;
        let record = Record::load(&node.root)?;
        tracing::debug!("the node is locked, and its record read");
        Ok(Self {
            node,
            control,
            record,
            daemon: None,
            staged: BTreeSet::new(),
            accepted_registries: Vec::new(),
            recovery,
            heartbeat: None,
            _lock: lock,
        })
    }

    /// Finds the daemon if the changes concern it, and finds it again after each restart.
    pub(super) async fn find_daemon(&mut self, changes: &[&Change]) -> Result<(), Error> {
        let is_known = self.daemon.as_ref().is_some_and(|daemon| {
            daemon.running.as_ref().is_none_or(|running| Process::from(running.process).is_alive())
        });
        if !is_known && self.node.mode != Mode::Offline && self.concern_config(changes) {
            let daemon = find_daemon(self.node, &self.record).await?;
            if let Some(service) = daemon.service() {
                self.node.transcript.note_daemons_service(&service.name);
            }
            tracing::debug!("the daemon is found");
            self.daemon = Some(daemon);
        }
        Ok(())
    }

    /// The daemon, if the changes concern it. Call [`Self::find_daemon`] first.
    pub(super) fn daemon_for(&self, changes: &[&Change]) -> Option<&Daemon> {
        if self.concern_config(changes) { self.daemon.as_ref() } else { None }
    }

    /// Plans the changes. Call [`Self::find_daemon`] first.
    pub(super) fn plan(&self, changes: &[&Change]) -> Result<NodePlan, Error> {
        let daemon = self.daemon_for(changes);
        let engine = match daemon {
            Some(daemon) => Some(&daemon.engine),
            // Offline, the record says where the config is.
            None if self.concern_config(changes) => self.record.engine.as_ref(),
            None => None,
        };
        observe_and_plan(self.node, &self.record, daemon, engine, changes)
    }

    pub(super) fn save(&self) -> Result<(), Error> {
        save_record(&self.node.root, &self.record)
    }

    /// Deletes what has no more use, and frees running tasks from the files of an installer that a
    /// runtime has replaced.
    pub(crate) async fn sweep(&mut self) -> Result<Swept, Error> {
        // After a failed undo, the node may still run from files that the record has let go.
        if self.node.has_unconfirmed_change() {
            return Ok(Swept { is_incomplete: true, ..Swept::default() });
        }
        expire_downloads(self.node);
        self.record = Record::load(&self.node.root)?;
        let inherited = inherit_tasks(self.node, &self.record).await;
        if let Err(error) = &inherited {
            tracing::warn!(%error, "could not take over the tasks of the installer before");
        }
        let mut swept = sweep_unused(self.node, &mut self.record).await?;
        swept.is_incomplete |= inherited.is_err();
        Ok(swept)
    }

    fn concern_config(&self, changes: &[&Change]) -> bool {
        changes.iter().any(|change| change.concerns_config(&self.record))
    }
}
