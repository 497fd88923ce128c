//! Gathers the [`Facts`] that a batch of changes needs, and no others.

use std::collections::{BTreeMap, BTreeSet};

use crate::change::Change;
use crate::facts::{Daemon, Facts, KernelModules, Machine};
use crate::feature::FEATURES;
use crate::feature::contract::NeededFact;
use crate::record::{Engine, Record};

/// Reads facts from a node. No method has a default, so a host does not compile until it reads a
/// new fact.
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
    let mut sysctls = BTreeSet::new();
    for &change in changes {
        for fact in FEATURES.iter().flat_map(|feature| feature.needed_facts(record, change)) {
            match fact {
                NeededFact::Modules => needs_modules = true,
                NeededFact::Sysctl(name) => {
                    sysctls.insert(name);
                }
            }
        }
    }
    Ok(Facts {
        machine: observer.machine()?,
        is_live: observer.is_live(),
        daemon: daemon.cloned(),
        engine: engine.cloned(),
        modules: if needs_modules { observer.modules()? } else { None },
        sysctls: if sysctls.is_empty() { None } else { observer.sysctls(sysctls)? },
    })
}
