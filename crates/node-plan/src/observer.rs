//! Gathers the [`Facts`] that a batch of changes needs, and no others.

use std::collections::{BTreeMap, BTreeSet};

use crate::change::Change;
use crate::facts::{Daemon, Facts, KernelModules, Machine};
use crate::needs::{NeededFacts, needed_facts};
use crate::record::{Engine, Record};
use crate::sysctl;

/// Reads facts from a node. No method has a default, so that a host cannot forget a new one.
pub trait Observer {
    /// Why a fact cannot be read.
    type Error;

    /// Gives [`Facts::is_live`].
    fn is_live(&self) -> bool;

    /// Gives [`Facts::machine`].
    ///
    /// # Errors
    ///
    /// If the node does not tell.
    fn machine(&self) -> Result<Machine, Self::Error>;

    /// The modules of the running kernel. `None` at rest.
    ///
    /// # Errors
    ///
    /// If they cannot be read.
    fn modules(&self) -> Result<Option<KernelModules>, Self::Error>;

    /// The value of each of these sysctls that the kernel has. `None` at rest.
    ///
    /// # Errors
    ///
    /// If one cannot be read.
    fn sysctls(
        &self,
        names: BTreeSet<&str>,
    ) -> Result<Option<BTreeMap<String, String>>, Self::Error>;
}

/// The facts for a plan of `changes`. `daemon` and `engine` are `None` where the changes do not
/// concern the daemon's config.
///
/// # Errors
///
/// With the first fact that `observer` cannot read.
pub fn gather<O: Observer>(
    observer: &O,
    record: &Record,
    daemon: Option<&Daemon>,
    engine: Option<&Engine>,
    changes: &[&Change],
) -> Result<Facts, O::Error> {
    let mut needs_modules = false;
    let mut needs_sysctls = false;
    for change in changes {
        if let Some(new) = change.payload() {
            let NeededFacts { own_modules, node_modules, sysctls } = needed_facts(new);
            needs_modules |= own_modules || node_modules;
            needs_sysctls |= sysctls;
        }
        // The record says whether any of the installed payload's own modules are for this node.
        needs_modules |= record.modules.contains_key(change.name());
        if let Some(old) = record.runtimes.get(change.name()) {
            let NeededFacts { own_modules: _, node_modules, sysctls } = needed_facts(old);
            needs_modules |= node_modules;
            needs_sysctls |= sysctls;
        }
    }
    Ok(Facts {
        machine: observer.machine()?,
        is_live: observer.is_live(),
        daemon: daemon.cloned(),
        engine: engine.cloned(),
        modules: if needs_modules { observer.modules()? } else { None },
        sysctls: if needs_sysctls {
            observer.sysctls(sysctl::concerned(record, changes))?
        } else {
            None
        },
    })
}
