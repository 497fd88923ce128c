//! The node, and all that can be asked of it.

use std::collections::BTreeSet;
use std::sync::Arc;

use shimwright_api::{DryRunReport, Name, Payload, Pin, Revision, RuntimeRevision, Text};
use shimwright_artifact::Shortfall;
use shimwright_node_plan::Change;
use shimwright_node_plan::blocker::Blocker;
use shimwright_node_plan::check::outdated_resource;
use shimwright_node_plan::logs::Effect;
use shimwright_node_plan::proof::{Depth, Scope};
use shimwright_node_plan::record::Record;
use tokio_util::sync::CancellationToken;

use crate::check::in_use::remembered_blocker;
use crate::guard::install::recorded_program;
use crate::interface::error::{Error, unsupported};
use crate::interface::probe_pods::ProbePods;
use crate::interface::progress::{Control, Progress};
use crate::interface::report::{
    ChangeResult, Logs, Outcome, Plan, Recovery, Repair, RuntimeStatus, Served,
};
use crate::interface::secrets::Secrets;
use crate::interface::settings::{Restart, Settings};
use crate::node::context::Node;
use crate::node::mode::Mode;
use crate::node::transcript::Transcript;
use crate::observe::salvage::unrecorded_runtimes;
use crate::observe::status::runtime_statuses;
use crate::observe::watch::Watch;
use crate::stage::ahead::download_for;
use crate::stage::cache::{downloaders, evict_downloads};
use crate::stage::incoming::{Purpose, discard_incoming, expire_downloads};
use crate::store::record::read_record;
use crate::sys::daemon_log::DaemonLog;
use crate::sys::kernel::running::BOOT_ID;
use crate::sys::page_cache;
use crate::transaction::apply::apply_changes;
use crate::transaction::dry_run::{dry_run, report_dry_run};
use crate::transaction::eligibility::narrow_to_node;
use crate::transaction::failure_logs::gather_logs;
use crate::transaction::inspect::{Inspection, inspect_runtimes};
use crate::transaction::prepare::{blocker_of, stage_ahead};
use crate::transaction::recovery::{
    load_modules_at_boot, recover_abandoned, restore_labels_at_boot,
};
use crate::transaction::repair::repair_runtime;
use crate::transaction::room::{Room, make_room, spares_on_disk};
use crate::transaction::state::Transaction;
use crate::transaction::thread::on_own_thread;
use crate::transaction::verify::prove_installed;

/// A node: one that is running, or a root file system at rest, such as an image being baked.
///
/// # Cancellation
///
/// Each method that takes the node's lock runs on a thread of its own, so it never blocks the
/// caller's runtime. Dropping its future cancels it in good order: the thread undoes a change that
/// is not proven yet, and holds the lock until it has. If the process ends before that, the guard or
/// the next call undoes the change.
#[derive(Debug, Clone)]
pub struct Host {
    pub(crate) node: Node,
}

impl Host {
    /// Opens the node. It is at rest if nothing in it is running and no socket is named.
    ///
    /// # Errors
    ///
    /// If the root cannot be opened, or [`Settings::network`] is not valid.
    pub fn new(settings: Settings) -> Result<Self, Error> {
        Ok(Self { node: Node::open(settings)? })
    }

    /// The same node, with a daemon that is down or not started yet. It can only remove and
    /// recover, from the node's record alone, and asks, rehearses and restarts nothing.
    #[must_use]
    pub fn offline(mut self) -> Self {
        self.node.mode = Mode::Offline;
        self
    }

    /// The same node, with another place to look a `secretRef` up.
    #[must_use]
    pub fn with_secrets(mut self, secrets: impl Secrets + 'static) -> Self {
        self.node.settings.secrets = Some(Arc::new(secrets));
        self
    }

    /// The same node, in a cluster that runs the Pods of its proofs.
    #[must_use]
    pub fn with_probe_pods(mut self, pods: Arc<dyn ProbePods>) -> Self {
        self.node.settings.probe_pods = Some(pods);
        self
    }

    /// The same node, with [`Settings::built_images`].
    #[must_use]
    pub fn with_built_images(mut self, images: Vec<Pin>) -> Self {
        self.node.settings.built_images = images;
        self
    }

    /// The same node, with [`Settings::proven_elsewhere`].
    #[must_use]
    pub fn with_proven_elsewhere(mut self, runtimes: BTreeSet<Name>) -> Self {
        self.node.settings.proven_elsewhere = runtimes;
        self
    }

    /// The same node, with [`Settings::gives_defaults_back`].
    #[must_use]
    pub fn giving_defaults_back(mut self) -> Self {
        self.node.settings.gives_defaults_back = true;
        self
    }

    /// The same node, with a new account of what is done for each runtime. [`Self::effect_on`] and
    /// [`Self::logs_of`] read it. An account only grows, so make one for each call that may fail.
    #[must_use]
    pub fn recording(mut self) -> Self {
        self.node.transcript = Transcript::begin();
        self
    }

    /// Like [`Self::recording`], and the logs of a failure also get the daemon's lines from now on.
    pub async fn recording_with_daemon_log(self) -> Self {
        let host = self.recording();
        if let Some(socket) = host.node.socket() {
            host.node.transcript.follow(DaemonLog::from_now(&host.node.root, socket).await);
        }
        host
    }

    /// What the calls since [`Self::recording`] have done for a runtime.
    pub fn effect_on(&self, name: &Name) -> Effect {
        self.node.transcript.account(name).effect
    }

    /// What was printed as a call for a runtime failed with `error`, since [`Self::recording`]. A log
    /// that cannot be read is left out. It may be dropped.
    pub async fn logs_of(&self, name: &Name, error: &Error) -> Logs {
        gather_logs(&self.node, name, error).await
    }

    /// What [`Self::apply`] would do. It fetches nothing and writes nothing, and may be dropped.
    ///
    /// # Errors
    ///
    /// If any of the changes cannot be made on this node, or the node cannot be examined.
    pub async fn plan(&self, changes: &[Change]) -> Result<Plan, Error> {
        dry_run(&self.node, changes).await
    }

    /// [`Self::plan`] for a reader who is not on the node: the diffs hide credentials, and the pods
    /// that the change would wait for are named. It takes no lock, and may be dropped.
    ///
    /// # Errors
    ///
    /// As for [`Self::plan`].
    pub async fn report_dry_run(&self, change: &Change) -> Result<DryRunReport, Error> {
        report_dry_run(&self.node, change).await
    }

    /// Makes each change, or leaves that runtime as it was. There is one result for each, and one
    /// that would have to wait for pods is [`Error::Blocked`].
    ///
    /// Changes that work share one restart. With nothing to change, nothing is written or
    /// restarted, and the handlers are proven again.
    ///
    /// # Errors
    ///
    /// If no change could even be tried: the node's lock or its record cannot be had, or an earlier
    /// change cannot be undone.
    pub async fn apply(&self, changes: &[Change]) -> Result<Vec<Result<Outcome, Error>>, Error> {
        let results = self.apply_with(changes, |_| {}, &CancellationToken::new()).await?;
        Ok(results.into_iter().map(ChangeResult::into_result).collect())
    }

    /// [`Self::apply`] for a caller that shows progress, may cancel, or can wait for pods.
    /// `on_progress` is called on the transaction's thread, and must not block.
    ///
    /// # Errors
    ///
    /// As for [`Self::apply`].
    ///
    /// # Cancellation
    ///
    /// After `cancel`, the step that is under way ends, and each change that is not proven yet is
    /// undone and fails with [`Error::Cancelled`]. The call returns once the node is whole.
    pub async fn apply_with(
        &self,
        changes: &[Change],
        on_progress: impl Fn(Progress) + Send + 'static,
        cancel: &CancellationToken,
    ) -> Result<Vec<ChangeResult>, Error> {
        if self.node.mode == Mode::Offline
            && changes.iter().any(|change| change.payload().is_some())
        {
            return unsupported(
                "nothing can be installed offline; start the daemon, and try again",
            );
        }
        let changes = changes.to_vec();
        let control = Control::new(on_progress, cancel);
        on_own_thread("apply", &self.node, control, async move |node, control| {
            let mut transaction = Transaction::begin(node, control).await?;
            Ok(apply_changes(&mut transaction, &changes).await)
        })
        .await
    }

    /// Gets all that `payload` needs from the network, and gives the digests of its images. A later
    /// [`Self::fetch`] or [`Self::apply`] of it asks no server.
    ///
    /// It takes no lock on the node, so repairs and other changes go on meanwhile. It does nothing
    /// if the revision is on the node and whole. Only if the files do not fit is the lock taken, to
    /// delete the revisions that the node has kept to go back to.
    ///
    /// # Errors
    ///
    /// An ineligible node fails before anything is downloaded. After a failure of the network, what
    /// was got stays for a retry, until [`Self::discard_download`]. Any other leaves nothing.
    ///
    /// # Cancellation
    ///
    /// It may be dropped at any time, and then leaves nothing.
    pub async fn download(&self, name: &Name, payload: &Payload) -> Result<Vec<Pin>, Error> {
        self.download_making_room(Purpose::Change, name, payload).await
    }

    /// Like [`Self::download`], for what [`Self::repair`] would need of the recorded payload. The
    /// two can run at the same time.
    ///
    /// # Errors
    ///
    /// As for [`Self::download`].
    pub async fn download_recorded(&self, name: &Name) -> Result<(), Error> {
        match read_record(&self.node)?.runtimes.get(name) {
            Some(payload) => {
                self.download_making_room(Purpose::Repair, name, payload).await.map(drop)
            }
            None => Ok(()),
        }
    }

    /// Deletes what [`Self::download`] has got for a runtime, unless it is still at work. Call it
    /// when neither a retry nor a change will come for that.
    pub fn discard_download(&self, name: &Name) {
        discard_incoming(&self.node, name, Purpose::Change);
    }

    /// Deletes what failed downloads have got, if no retry has come for it.
    pub fn expire_downloads(&self) {
        expire_downloads(&self.node);
    }

    /// Takes the files that only a change reads out of the page cache, which the caller's cgroup is
    /// charged for: the kept downloads, and the guard's program. Call it once no change is expected.
    pub fn release_page_cache(&self) {
        // Another installer's guard may be waiting, and must not depend on the disk.
        if self.has_unconfirmed_change() {
            return;
        }
        evict_downloads(&self.node);
        if let Ok(record) = read_record(&self.node)
            && let Some(program) = recorded_program(&record)
            && let Ok(local) = self.node.root.local(program)
        {
            page_cache::evict(&local);
        }
    }

    /// Downloads and unpacks what a change needs, and gives the digests of its images. Nothing
    /// live changes, and the files stay until the next [`Self::apply`] for that runtime.
    ///
    /// # Errors
    ///
    /// If the files cannot be had, or the change can already be seen to fail.
    pub async fn fetch(&self, change: &Change) -> Result<Vec<Pin>, Error> {
        let change = change.clone();
        self.transact("fetch", async move |transaction| stage_ahead(transaction, &change).await)
            .await
    }

    /// Holds a payload's `requires` against the node.
    ///
    /// # Errors
    ///
    /// With the reason `RequirementUnmet`, if the node cannot have the runtime.
    pub async fn ensure_eligible(&self, name: &Name, payload: &Payload) -> Result<(), Error> {
        let name = name.clone();
        let payload = payload.clone();
        self.transact("requirements", async move |transaction| {
            narrow_to_node(transaction, &name, &payload).await.map(drop)
        })
        .await
    }

    /// The pods that a change would have to wait for, if there are any. Nothing live changes.
    ///
    /// # Errors
    ///
    /// If the node cannot have the runtime, or its pods cannot be listed.
    pub async fn blocker(&self, change: &Change) -> Result<Option<Blocker>, Error> {
        if let Some(blocker) = remembered_blocker(&self.node, change.name()).await? {
            return Ok(Some(blocker));
        }
        let change = change.clone();
        self.transact("pods", async move |transaction| blocker_of(transaction, &change).await).await
    }

    /// Whether a change must wait until no pod has the runtime's extended resource.
    pub fn needs_resource_withdrawn(&self, change: &Change) -> bool {
        read_record(&self.node).is_ok_and(|record| outdated_resource(&record, change).is_some())
    }

    /// Compares the node with the runtimes that it is `expected` to have. [`Self::repair`] mends them.
    ///
    /// It starts no container. It deletes replaced revisions whose pods have ended.
    ///
    /// # Errors
    ///
    /// If the node's lock or its record cannot be had.
    pub async fn inspect(&self, expected: &[RuntimeRevision]) -> Result<Inspection, Error> {
        let expected = expected.to_vec();
        // The caller waits on the watch, so it belongs to the caller's runtime.
        let watch = Watch::new();
        self.transact("inspect", async move |transaction| {
            inspect_runtimes(transaction, &expected, watch).await
        })
        .await
    }

    /// Puts back whatever is missing of the runtime exactly as the node has recorded it, and gives
    /// what the node then serves, or the pods that the repair must wait for.
    ///
    /// It adds no handler and runs no hook. With nothing missing it starts nothing, unless a change
    /// has waited for a person's restart, and so for its proof.
    ///
    /// # Errors
    ///
    /// If the runtime cannot be put back. The node is then as it was.
    pub async fn repair(&self, name: &Name, restart: Restart) -> Result<Repair, Error> {
        self.node.handover_waits.reopen(name);
        let name = name.clone();
        self.transact("repair", async move |transaction| {
            repair_runtime(transaction, &name, restart).await
        })
        .await
    }

    /// Proves the revision of `name` that is on the node, if there is one.
    ///
    /// Only the revision that is `assigned` gets Pods, since the operator makes them from its assignment.
    ///
    /// # Errors
    ///
    /// If the proof fails, or the node no longer meets the runtime's `requires`.
    pub async fn verify(
        &self,
        name: &Name,
        assigned: Option<&Revision>,
    ) -> Result<Option<Served>, Error> {
        self.node.handover_waits.reopen(name);
        let name = name.clone();
        let assigned = assigned.cloned();
        self.transact("verify", async move |transaction| {
            let installed = transaction.record.runtimes.get(&name).map(Payload::revision);
            let depth = if installed == assigned { Depth::Pod } else { Depth::Container };
            prove_installed(transaction, &name, depth, Scope::Classes).await
        })
        .await
    }

    /// Undoes a change that was never confirmed, and deletes what a dead installer left behind.
    ///
    /// # Errors
    ///
    /// With [`Error::Restore`] if the undo fails, or if files cannot be deleted.
    pub async fn recover(&self) -> Result<Recovery, Error> {
        self.transact("recover", async |transaction| {
            transaction.sweep().await?.into_result()?;
            Ok(transaction.recovery)
        })
        .await
    }

    /// Waits for the change that is under way, and recovers if its installer dies or freezes. This
    /// is what the guard runs.
    ///
    /// # Errors
    ///
    /// With [`Error::Restore`] if the undo fails.
    pub async fn recover_if_abandoned(&self) -> Result<Recovery, Error> {
        on_own_thread("guard", &self.node, Control::default(), recover_abandoned).await
    }

    /// Loads the modules that the node has for its running kernel, as it does at boot. A change that
    /// was never confirmed is undone first. Where one fails, the node gets its own modules back.
    ///
    /// # Errors
    ///
    /// With the first failure, once every runtime has been tried.
    pub async fn load_modules(&self) -> Result<(), Error> {
        on_own_thread("modules", &self.node, Control::default(), load_modules_at_boot).await
    }

    /// Puts back the SELinux labels that a relabel has taken, as the node does at boot. It needs no
    /// daemon.
    ///
    /// # Errors
    ///
    /// With the first failure, once every runtime has been tried.
    pub async fn restore_labels(&self) -> Result<(), Error> {
        on_own_thread("labels", &self.node, Control::default(), restore_labels_at_boot).await
    }

    /// The runtimes on the node, and whether the daemon has loaded their handlers. It may be dropped.
    ///
    /// # Errors
    ///
    /// If the record cannot be read.
    pub async fn status(&self) -> Result<Vec<RuntimeStatus>, Error> {
        runtime_statuses(&self.node).await
    }

    /// Every runtime of which the node has anything: installed, fetched or half removed.
    ///
    /// # Errors
    ///
    /// If the record cannot be read.
    pub fn known_runtimes(&self) -> Result<BTreeSet<Name>, Error> {
        let Record { runtimes, directories, leftovers, .. } = read_record(&self.node)?;
        let recorded =
            runtimes.into_keys().chain(directories.into_keys()).chain(leftovers.into_keys());
        Ok(recorded.chain(downloaders(&self.node)).chain(unrecorded_runtimes(&self.node)).collect())
    }

    /// Whether a change is under way, or was abandoned and is not undone yet.
    pub fn has_unconfirmed_change(&self) -> bool {
        self.node.has_unconfirmed_change()
    }

    /// The id of the node's current boot, as its kubelet reports it.
    ///
    /// # Errors
    ///
    /// If the root is not that of a running node.
    pub fn boot_id(&self) -> Result<Text, Error> {
        match self.node.root.text(BOOT_ID.into())?.and_then(|id| id.trim().parse().ok()) {
            Some(id) => Ok(id),
            None => unsupported(format!("the node has no {BOOT_ID}; check the host root")),
        }
    }

    async fn download_making_room(
        &self,
        purpose: Purpose,
        name: &Name,
        payload: &Payload,
    ) -> Result<Vec<Pin>, Error> {
        loop {
            let error = match download_for(&self.node, purpose, name, payload).await {
                Ok(pins) => return Ok(pins),
                Err(error) => error,
            };
            let Some(shortfall) = Shortfall::behind(&error) else { return Err(error) };
            if spares_on_disk(&self.node, &read_record(&self.node)?, &shortfall).is_empty() {
                return Err(error);
            }
            let asker = name.clone();
            let room = self
                .transact("room", async move |transaction| {
                    make_room(transaction, &asker, &shortfall)
                })
                .await?;
            if room == Room::NotMade {
                return Err(error);
            }
        }
    }

    pub(crate) async fn transact<T: Send + 'static>(
        &self,
        job: &'static str,
        work: impl AsyncFnOnce(&mut Transaction<'_>) -> Result<T, Error> + Send + 'static,
    ) -> Result<T, Error> {
        on_own_thread(job, &self.node, Control::default(), async move |node, control| {
            work(&mut Transaction::begin(node, control).await?).await
        })
        .await
    }
}
