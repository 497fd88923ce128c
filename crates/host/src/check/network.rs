//! What an unload of a network driver does to the network: which pods it would cut off, and whether
//! the node's own interfaces come back.

use std::collections::BTreeSet;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use shimwright_node_plan::Change;
use shimwright_node_plan::blocker::Blocker;
use shimwright_node_plan::modules::interfaces::{
    Interface, bars_repairs, destroyed_by, is_cut_off, not_back, owed,
};
use shimwright_node_plan::modules::order::{self, ModuleAction};
use shimwright_node_plan::paths::OWED_INTERFACES;
use shimwright_node_plan::record::{Step, format};
use tokio::time::{Instant, sleep};

use super::pod_names::pods_of;
use crate::interface::error::Error;
use crate::interface::progress::Control;
use crate::node::context::Node;
use crate::store::failed_unload::{failed_unload_of, forget_failed_unload, note_failed_unload};
use crate::sys::kernel::running::Kernel;
use crate::sys::network::{interfaces_of, interfaces_of_node};
use crate::sys::process::Process;
use crate::sys::root::Root;
use crate::sys::vfio::users_of_virtual_functions;

/// How long interfaces get to come back. Spanning tree may block a switch's port for 50 s, and DHCP
/// starts only then.
const PATIENCE: Duration = Duration::from_secs(90);
const ASK_EVERY: Duration = Duration::from_millis(500);

/// The pods that would lose an interface in `steps`.
pub(crate) async fn unload_blocker(node: &Node, steps: &[Step]) -> Result<Option<Blocker>, Error> {
    cut_off_by(node, unloaded_in(&node.root, steps)?).await
}

/// The pods that would lose an interface or a virtual function with `modules`. What belongs to no pod
/// is named by one of its processes.
pub(crate) async fn cut_off_by(
    node: &Node,
    modules: Vec<String>,
) -> Result<Option<Blocker>, Error> {
    if modules.is_empty() {
        return Ok(None);
    }
    let of_node = interfaces_of_node(&node.root)?;
    let destroyed = destroyed_by(&modules, &of_node);
    let mut seen = BTreeSet::from_iter(network_namespace_of(1));
    let devices = destroyed.iter().filter_map(|interface| interface.device.as_ref());
    let mut processes = users_of_virtual_functions(devices)?;
    for process in Process::all() {
        let Some(namespace) = network_namespace_of(process.pid) else { continue };
        if seen.contains(&namespace) {
            continue;
        }
        let interfaces = match interfaces_of(process.pid) {
            Ok(interfaces) => interfaces,
            // The process has ended meanwhile.
            Err(_) if network_namespace_of(process.pid).is_none() => continue,
            Err(error) => return Err(error),
        };
        seen.insert(namespace);
        if is_cut_off(&interfaces, &modules, &destroyed) {
            processes.push(process);
        }
    }
    let describe = |process: Process| (format!("the process {}", process.pid), process.cgroups());
    let pods = pods_of(node, processes.into_iter().map(describe).collect()).await;
    Ok(Blocker::of_unload(pods, modules))
}

/// Fails if the `steps` of a repair would unload modules, and the last try of `change` took the
/// node's interfaces down in vain.
pub(crate) fn ensure_repair_may_unload(
    root: &Root,
    change: &Change,
    steps: &[Step],
) -> Result<(), Error> {
    if let Some(cause) = failed_unload_of(root, change)?
        && !unloaded_in(root, steps)?.is_empty()
    {
        return Err(Error::UnloadFailedEarlier(cause));
    }
    Ok(())
}

fn network_namespace_of(pid: u32) -> Option<u64> {
    fs::metadata(format!("/proc/{pid}/ns/net")).ok().map(|namespace| namespace.ino())
}

/// The modules that `steps` would unload now. Only the steps for a runtime's modules count, since a
/// block refuses a module that has interfaces.
fn unloaded_in<'a>(
    root: &Root,
    steps: impl IntoIterator<Item = &'a Step>,
) -> Result<Vec<String>, Error> {
    let mut modules = Vec::new();
    for step in steps {
        if let Step::Modules(change) = step
            && let Some(kernel) = Kernel::of(root)?
        {
            let actions = order::actions(&kernel.modules()?, change, &change.after)?;
            modules.extend(actions.iter().filter_map(ModuleAction::unloaded).map(str::to_owned));
        }
    }
    Ok(modules)
}

/// The node's working interfaces that a change destroys.
///
/// They stay noted in [`OWED_INTERFACES`] until they work again. Otherwise the next try of a change
/// that has lost one would find it dead already, owe nothing, and pass.
#[derive(Default, Serialize, Deserialize)]
pub(crate) struct OwedInterfaces {
    interfaces: Vec<Interface>,
    /// Whether only removals unload modules. A removal goes on without the interfaces, or a node
    /// with no other driver could never be rid of the runtime.
    #[serde(skip)]
    is_for_removal: bool,
}

impl OwedInterfaces {
    /// Notes the interfaces that `steps` are about to destroy. It fails if an earlier change has
    /// lost some, and they do not come back.
    pub(crate) async fn note(
        root: &Root,
        steps: &[Step],
        changes: &[&Change],
        control: &Control,
    ) -> Result<Self, Error> {
        let modules = unloaded_in(root, steps)?;
        if modules.is_empty() {
            return Ok(Self::default());
        }
        let installs = |step: &&Step| {
            let Step::Modules(step) = step else { return false };
            changes
                .iter()
                .any(|change| *change.name() == step.runtime && change.payload().is_some())
        };
        let is_for_removal = unloaded_in(root, steps.iter().filter(installs))?.is_empty();
        if !is_for_removal
            && let Some(earlier) = format::load::<Self>(root, OWED_INTERFACES.into())?
        {
            let lost = earlier.wait(root, control).await?;
            if !lost.is_empty() {
                return Err(Error::InterfacesLostEarlier(lost));
            }
            earlier.settle(root);
        }
        let interfaces = owed(&destroyed_by(&modules, &interfaces_of_node(root)?));
        let noted = Self { interfaces, is_for_removal };
        if is_for_removal {
            root.remove(OWED_INTERFACES.into())?;
        } else if !noted.interfaces.is_empty() {
            root.write(OWED_INTERFACES.into(), &format::text(OWED_INTERFACES.into(), &noted)?)?;
        }
        Ok(noted)
    }

    /// Waits until the interfaces work as they did, after the change or after its undo.
    pub(crate) async fn ensure_back(&self, root: &Root, control: &Control) -> Result<(), Error> {
        if self.interfaces.is_empty() {
            return Ok(());
        }
        let lost = self.wait(root, control).await?;
        if lost.is_empty() {
            return Ok(());
        }
        let error = Error::InterfacesLost { lost, waited: PATIENCE };
        if self.is_for_removal {
            tracing::warn!(%error, "going on with the removal");
            return Ok(());
        }
        Err(error)
    }

    /// Deletes the note. The proof is too early for that, since an undo would destroy the interfaces
    /// again.
    pub(crate) fn settle(&self, root: &Root) {
        if !self.interfaces.is_empty()
            && let Err(error) = root.remove(OWED_INTERFACES.into())
        {
            tracing::warn!(%error, "could not delete the note of the node's interfaces");
        }
    }

    /// Tells later repairs how the `steps` of `changes` have ended: with this `failure`, or proven.
    pub(crate) fn note_outcome(
        &self,
        root: &Root,
        steps: &[Step],
        changes: &[&Change],
        failure: Option<&Error>,
    ) -> Result<(), Error> {
        for step in steps {
            let Step::Modules(step) = step else { continue };
            let Some(why) = failure else {
                forget_failed_unload(root, &step.runtime)?;
                continue;
            };
            if let Some(change) = changes.iter().find(|change| *change.name() == step.runtime)
                && !self.interfaces.is_empty()
                && bars_repairs(why.reason(), &self.interfaces, &interfaces_of_node(root)?)
            {
                note_failed_unload(root, change, why)?;
            }
        }
        Ok(())
    }

    /// What is still wrong with the interfaces when the wait ends.
    async fn wait(&self, root: &Root, control: &Control) -> Result<Vec<String>, Error> {
        let deadline = Instant::now() + PATIENCE;
        loop {
            let lost = not_back(&self.interfaces, &interfaces_of_node(root)?);
            if lost.is_empty() || Instant::now() > deadline {
                return Ok(lost);
            }
            control.ensure_not_cancelled()?;
            sleep(ASK_EVERY).await;
        }
    }
}
