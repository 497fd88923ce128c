//! Which containerd the node runs: its own, or one that a runtime supplies.
//!
//! The node's own runc shim stays on the daemon's `PATH`, and so goes on running pods. An old
//! containerd could not take over the pods of a newer shim, and there would be no way back.

use camino::Utf8PathBuf;
use shimwright_api::{Name, Payload};

use super::contract::{Demand, Feature, NeededFact};
use super::loss::Loss;
use crate::boot_files::BootFile;
use crate::builder::{Context, PlanBuilder};
use crate::change::Change;
use crate::eligibility::{needs_replacement, supplied_containerd};
use crate::record::{DaemonBinary, Engine, Inventory, Record, Replacement, Version};
use crate::refusal::Refusal;

/// A dry run has not fetched the supplied containerd, so it assumes the first of these versions
/// that meets the runtime's `requires`.
const LIKELY_VERSIONS: [[u32; 3]; 5] = [[1, 7, 99], [2, 0, 99], [2, 1, 99], [2, 2, 99], [2, 3, 99]];

pub(super) struct ChooseBinary;

impl Feature for ChooseBinary {
    fn plan(&self, cx: &Context<'_>, out: &mut PlanBuilder) -> Result<(), Refusal> {
        let Some(Engine::Containerd { release, .. }) = &mut out.engine else { return Ok(()) };
        let own = match (&cx.facts.daemon, &cx.record.replacement) {
            (Some(daemon), _) => &daemon.own,
            (None, Some(recorded)) => &recorded.own,
            (None, None) => return Ok(()),
        };
        let next = &mut out.plan.next;
        next.replacement = choose_replacement(cx, next, own)?;
        let chosen = next.replacement.as_ref().map_or(own, |replacement| &replacement.supplied);
        *release = chosen.version.release();
        // Offline there is no daemon, and a rescue must get through whatever other runtimes require.
        if let Some(daemon) = &cx.facts.daemon {
            ensure_runtimes_admit(cx, next, chosen.version)?;
            if daemon.binary.path != chosen.path {
                out.plan.successor = Some(chosen.clone());
            }
        }
        Ok(())
    }

    fn needed_facts<'a>(&self, _record: &'a Record, _change: &'a Change) -> Vec<NeededFact<'a>> {
        Vec::new()
    }

    /// Several runtimes may supply a containerd with no conflict, since the plan chooses one.
    fn demands(&self, _payload: &Payload) -> Vec<Demand> {
        Vec::new()
    }

    /// The drop-in that names the binary is watched by the feature for the daemon's command.
    fn watch(
        &self,
        _cx: &Context<'_>,
        _planned: &PlanBuilder,
    ) -> Result<Vec<Utf8PathBuf>, Refusal> {
        Ok(Vec::new())
    }

    fn boot_files(&self) -> &'static [BootFile] {
        &[]
    }

    fn loss_with_record(&self) -> Option<Loss> {
        None
    }

    fn joins_a_withdrawal(&self) -> bool {
        true
    }
}

/// Chooses the supplied containerd that is to run, if any runtime needs one. Of several such
/// runtimes, the one whose containerd runs already is preferred.
fn choose_replacement(
    cx: &Context<'_>,
    next: &Record,
    own: &DaemonBinary,
) -> Result<Option<Replacement>, Refusal> {
    let incumbent = cx.record.replacement.as_ref().map(|replacement| &replacement.by);
    let suppliers = next.runtimes.iter().filter(|(_, payload)| needs_replacement(payload, own));
    let Some((name, payload)) = suppliers.min_by_key(|(name, _)| Some(*name) != incumbent) else {
        return Ok(None);
    };
    let supplied = supplied_binary(cx, name, payload, own)?;
    Ok(Some(Replacement { by: name.clone(), supplied, own: own.clone() }))
}

/// The containerd that `payload` supplies. Its path is in the revision's own directory and not
/// under `current`, so the daemon's unit never leads through a link that moves.
fn supplied_binary(
    cx: &Context<'_>,
    name: &Name,
    payload: &Payload,
    own: &DaemonBinary,
) -> Result<DaemonBinary, Refusal> {
    let placement = cx.place(cx.record, name, payload)?;
    let directory = placement.own_directory();
    let path = supplied_containerd(&placement, &directory, payload).unwrap_or_default();
    let inventory = Inventory::load(cx.files, &directory);
    let version = match inventory.and_then(|inventory| inventory.origin.containerd) {
        Some(Ok(version)) => version,
        Some(Err(cause)) => return Err(Refusal::Replacement(format!("{path}: {cause}"))),
        None => {
            let mut likely = LIKELY_VERSIONS.into_iter();
            likely
                .find(|version| payload.requires.admits_containerd(*version))
                .map_or(own.version, Version)
        }
    };
    Ok(DaemonBinary { path, version })
}

/// Checks containerd's `version` against the `requires` of the runtimes that change. If another
/// containerd is to run, all the other runtimes are checked too.
fn ensure_runtimes_admit(cx: &Context<'_>, next: &Record, version: Version) -> Result<(), Refusal> {
    fn supplied(record: &Record) -> Option<&DaemonBinary> {
        record.replacement.as_ref().map(|replacement| &replacement.supplied)
    }
    let is_other_containerd = supplied(next) != supplied(cx.record);
    for (name, payload) in &next.runtimes {
        if !is_other_containerd && cx.changes.iter().all(|change| change.name() != name) {
            continue;
        }
        let of_handlers = payload.handlers.iter().map(|handler| &handler.requires);
        let mut all = of_handlers.chain([&payload.requires]);
        let unmet = all.find(|requires| !requires.admits_containerd(version.0));
        let Some(range) = unmet.and_then(|requires| requires.containerd.as_ref()) else { continue };
        let why = format!("the node would run containerd {version}, and {name} requires {range}");
        let is_supplier = next.replacement.as_ref().is_some_and(|chosen| chosen.by == *name);
        return Err(if is_supplier { Refusal::Replacement(why) } else { Refusal::Unmet(why) });
    }
    Ok(())
}
