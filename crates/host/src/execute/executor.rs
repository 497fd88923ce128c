//! Carries out on the real node each operation that [`sequence`] asks for.

use shimwright_node_plan::facts::Daemon;
use shimwright_node_plan::logs::{Effect, describe_operation};
use shimwright_node_plan::mirrors::NewRegistry;
use shimwright_node_plan::proof::{Depth, Scope};
use shimwright_node_plan::record::{DaemonBinary, Journal, Record, Service, Step, Swap};
use shimwright_node_plan::selinux::new_file;
use shimwright_node_plan::sequence::{Direction, Executor, Operation};
use shimwright_node_plan::{Change, sequence};
use tokio::time::{Instant, sleep_until};

use super::dependents::revive_dependents;
use super::lazy_images::remove_stranded_images;
use super::modules::{change_modules, undo_modules};
use super::reload::{
    LoadedUnits, Reload, describe_loss, ensure_reload_is_harmless, reload_for_undo, reload_systemd,
};
use super::restart::{ensure_it_runs, restart_daemon};
use super::services::{change_service, undo_service};
use crate::check::mirrors::prove_mirrors;
use crate::check::network::OwedInterfaces;
use crate::check::preflight::unit::check_reloaded_unit;
use crate::check::proof::leftover_pods::clear_probes;
use crate::check::proof::runtimes::{Proofs, prove_changes};
use crate::check::reload::is_reload_needed;
use crate::interface::error::Error;
use crate::interface::progress::{Control, Progress};
use crate::interface::report::Recovery;
use crate::node::context::Node;
use crate::store::journal::{close_journal, open_journal, read_journal};
use crate::sys::kernel::node_modules::{change_node_modules, undo_node_modules};
use crate::sys::kernel::sysctls::{change_sysctl, undo_sysctl};
use crate::sys::root::Root;
use crate::sys::selinux::label_by_policy;
use crate::sys::swap::{make_swap, undo_swap};

/// What making a change needs beyond its journal. An undo needs none of it.
pub(crate) struct Attempt<'a> {
    pub(crate) control: &'a Control,
    pub(crate) daemon: Option<&'a Daemon>,
    /// The containerd that must be the one to run after the restart, if that changes.
    pub(crate) successor: Option<&'a DaemonBinary>,
    pub(crate) changes: &'a [&'a Change],
    /// The registries whose mirrors may answer only after the switch.
    pub(crate) registries: &'a [NewRegistry],
    pub(crate) depth: Depth,
    pub(crate) scope: Scope,
}

/// Takes a journal's steps and proves the result, or else undoes them.
pub(crate) async fn switch_and_prove(
    node: &Node,
    journal: &Journal,
    attempt: Attempt<'_>,
) -> Result<Proofs, Error> {
    let engine = attempt.daemon.map(|daemon| &daemon.engine);
    let Attempt { control, changes, .. } = attempt;
    let owed = OwedInterfaces::note(&node.root, &journal.steps, changes, control).await?;
    control.report(Progress::Switching);
    let mut executor = NodeExecutor { owed, ..NodeExecutor::new(node, journal, Some(attempt)) };
    let mut result = sequence::switch(journal, engine, &mut executor).await;
    if let Err(sequence::Failure::Undone(why)) = result {
        result = Err(finish_undo(&node.root, &executor.owed, control, why).await);
    }
    for change in changes {
        if matches!(result, Err(sequence::Failure::Undone(_))) {
            node.transcript.note(change.name(), "the change is undone");
            node.transcript.change_effect(change.name(), Effect::after_undo);
        } else {
            node.transcript.change_effect(change.name(), |_| Effect::Changed);
        }
    }
    let failure = result.as_ref().err().map(|failure| match failure {
        sequence::Failure::Undone(why) | sequence::Failure::NotUndone { why, .. } => why,
    });
    if let Err(error) = executor.owed.note_outcome(&node.root, &journal.steps, changes, failure) {
        tracing::warn!(%error, "could not note how the change of modules has ended");
    }
    match result {
        Ok(()) => {
            executor.owed.settle(&node.root);
            Ok(executor.proofs)
        }
        Err(sequence::Failure::Undone(why)) => Err(why),
        Err(sequence::Failure::NotUndone { why, cause }) => {
            Err(Error::Restore { why: why.into(), cause: cause.into() })
        }
    }
}

/// Waits for the interfaces after an undo, since the node is not as it was without them. The wait
/// comes last, so that it does not hold up the daemon's restart.
async fn finish_undo(
    root: &Root,
    owed: &OwedInterfaces,
    control: &Control,
    why: Error,
) -> sequence::Failure<Error> {
    match owed.ensure_back(root, control).await {
        Ok(()) => {
            owed.settle(root);
            sequence::Failure::Undone(why)
        }
        // The note stays, so the next change takes the wait up again.
        Err(Error::Cancelled) => sequence::Failure::Undone(why),
        Err(cause) => sequence::Failure::NotUndone { why, cause },
    }
}

/// Undoes the change of an installer that died before confirming it. The caller holds the lock.
pub(crate) async fn undo_unconfirmed(node: &Node) -> Result<Recovery, Error> {
    let Some(mut journal) = read_journal(&node.root)? else { return Ok(Recovery::NothingToUndo) };
    tracing::warn!("undoing a change that was never confirmed");
    if !node.is_live() {
        journal = journal.without_restart();
    }
    match sequence::undo(&journal, &mut NodeExecutor::new(node, &journal, None)).await {
        Ok(()) => Ok(Recovery::Undone),
        Err(cause) => {
            Err(Error::Restore { why: "it was never confirmed".into(), cause: cause.into() })
        }
    }
}

struct NodeExecutor<'a> {
    node: &'a Node,
    journal: &'a Journal,
    /// `None` for the undo of another installer's change.
    attempt: Option<Attempt<'a>>,
    /// The time by which the kubelet will have connected to the restarted daemon. No Pod starts
    /// before that.
    kubelet_is_back: Instant,
    owed: OwedInterfaces,
    loaded_units: LoadedUnits,
    proofs: Proofs,
}

impl Executor for NodeExecutor<'_> {
    type Error = Error;

    async fn run(&mut self, operation: Operation<'_>) -> Result<(), Error> {
        if let Some(what) = describe_operation(operation) {
            self.node.transcript.note_for_all(self.changes(), what);
        }
        let root = &self.node.root;
        match operation {
            Operation::OpenJournal => open_journal(root, self.journal),
            Operation::Apply(step) => self.apply(step).await,
            Operation::Revert(step) => self.revert(step).await,
            Operation::ReloadUnits(Direction::Forward) => self.load_new_units().await,
            Operation::ReloadUnits(Direction::Back) => self.load_old_units().await,
            Operation::Prove => self.prove().await,
            Operation::ClearProbes => {
                if let Some(socket) = self.node.socket() {
                    clear_probes(root, socket).await;
                }
                Ok(())
            }
            Operation::ReviveDependents(service) => revive_dependents(service, root).await,
            Operation::CheckDaemonBinary(service) => self.check_binary(service).await,
            Operation::CloseJournal => close_journal(root, self.journal),
        }
    }

    fn ensure_wanted(&self) -> Result<(), Error> {
        self.attempt.as_ref().map_or(Ok(()), |attempt| attempt.control.ensure_not_cancelled())
    }

    fn note_undo(&mut self, error: &Error) {
        tracing::warn!(%error, "undoing the change");
        self.node.transcript.note_undo(&self.node.root, self.changes(), error);
        self.report(Progress::Undoing);
    }
}

impl<'a> NodeExecutor<'a> {
    fn new(node: &'a Node, journal: &'a Journal, attempt: Option<Attempt<'a>>) -> Self {
        // How far another installer has come is not known.
        let loaded_units = if attempt.is_some() { LoadedUnits::Old } else { LoadedUnits::MaybeNew };
        Self {
            node,
            journal,
            attempt,
            kubelet_is_back: Instant::now(),
            owed: OwedInterfaces::default(),
            loaded_units,
            proofs: Proofs::default(),
        }
    }

    async fn apply(&mut self, step: &Step) -> Result<(), Error> {
        match step {
            Step::Swap(swap) => self.swap(swap).await,
            Step::Modules(change) => change_modules(&self.node.root, change).await,
            Step::NodeModules(change) => change_node_modules(&self.node.root, change).await,
            Step::Sysctl(change) => change_sysctl(&self.node.root, change),
            Step::Service(change) => change_service(self.node, change).await,
            Step::RestartDaemon(service) => self.restart(service).await,
        }
    }

    async fn revert(&self, step: &Step) -> Result<(), Error> {
        match step {
            Step::Swap(swap) => undo_swap(&self.node.root, swap),
            Step::Modules(change) => undo_modules(&self.node.root, change).await,
            Step::NodeModules(change) => undo_node_modules(&self.node.root, change).await,
            Step::Sysctl(change) => undo_sysctl(&self.node.root, change),
            Step::Service(change) => undo_service(self.node, change).await,
            Step::RestartDaemon(service) => {
                let root = &self.node.root;
                restart_daemon(service, root, Direction::Back).await?;
                remove_stranded_images(root, service, self.journal, Direction::Back).await;
                Ok(())
            }
        }
    }

    async fn swap(&self, swap: &Swap) -> Result<(), Error> {
        make_swap(&self.node.root, swap)?;
        if let Some(path) = new_file(swap) {
            label_by_policy(&self.node.root, &[path.to_owned()]).await;
        }
        Ok(())
    }

    async fn restart(&mut self, service: &Service) -> Result<(), Error> {
        self.report(Progress::Restarting);
        self.kubelet_is_back = restart_daemon(service, &self.node.root, Direction::Forward).await?;
        remove_stranded_images(&self.node.root, service, self.journal, Direction::Forward).await;
        Ok(())
    }

    async fn check_binary(&self, service: &Service) -> Result<(), Error> {
        match self.attempt.as_ref().and_then(|attempt| attempt.successor) {
            Some(successor) => ensure_it_runs(service, &self.node.root, &successor.path).await,
            None => Ok(()),
        }
    }

    /// Reloads systemd if the journal's units need that. A reload also loads what other people have
    /// left in the files of containerd's unit, so that unit is checked again before it is
    /// restarted.
    async fn load_new_units(&mut self) -> Result<(), Error> {
        let root = &self.node.root;
        if !is_reload_needed(root, &self.journal.steps, Direction::Forward).await? {
            return Ok(());
        }
        ensure_reload_is_harmless(self.node).await?;
        self.loaded_units = LoadedUnits::MaybeNew;
        reload_systemd(root).await?;
        if let Some(service) = self.journal.restart()
            && let Some(daemon) = self.attempt.as_ref().and_then(|attempt| attempt.daemon)
            && daemon.engine.is_containerd()
            && let Some(running) = &daemon.running
        {
            check_reloaded_unit(service, root, running.process.into()).await?;
        }
        Ok(())
    }

    async fn load_old_units(&self) -> Result<(), Error> {
        let reload = reload_for_undo(self.node, self.journal, self.loaded_units).await?;
        if let Reload::TookGpus(pods) = reload {
            self.node.transcript.note_for_all(self.changes(), describe_loss(&pods));
        }
        Ok(())
    }

    async fn prove(&mut self) -> Result<(), Error> {
        let Some(attempt) = &self.attempt else { return Ok(()) };
        attempt.control.report(Progress::Proving);
        // The interfaces come first, since a proof's Pod may need the network.
        self.owed.ensure_back(&self.node.root, attempt.control).await?;
        prove_mirrors(self.node, attempt.changes, attempt.registries).await?;
        if self.node.settings.probe_pods.is_some() {
            sleep_until(self.kubelet_is_back).await;
        }
        let record = Record::load(&self.node.root)?;
        self.proofs =
            prove_changes(self.node, &record, attempt.changes, attempt.depth, attempt.scope)
                .await?;
        Ok(())
    }

    /// The changes that are being made. The undo of another installer's change has none.
    fn changes(&self) -> &[&Change] {
        match &self.attempt {
            Some(attempt) => attempt.changes,
            None => &[],
        }
    }

    fn report(&self, progress: Progress) {
        if let Some(attempt) = &self.attempt {
            attempt.control.report(progress);
        }
    }
}
