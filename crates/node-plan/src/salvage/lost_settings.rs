//! What becomes of a runtime's settings once the record and its copy are both lost.
//!
//! The node shows which of containerd's settings and registries Shimwright has added, but not for
//! which runtime. So a stand-in runtime holds them, until a manifest claims them or the stand-in is
//! removed. The values that they replaced leave no trace, and neither does a host file, so a change
//! names those in its [`warnings`].
//!
//! This module knows no kind of setting. Each feature says what it can find, and what is lost.

use std::collections::BTreeMap;

use shimwright_api::{Name, Payload};
use shimwright_containerd_config::{Config, ConfigValue};

use crate::blocker::listed;
use crate::boot_files::BootFile;
use crate::change::Change;
use crate::feature::FEATURES;
use crate::feature::loss::{Loss, OwnerlessSettings, Traces, unfit};
use crate::files::NodeFiles;
use crate::record::Record;
use crate::record::salvaged::{FoundRuntime, is_salvaged};
use crate::refusal::Refusal;

/// The name of the runtime that holds the settings whose owner is not known.
pub const STAND_IN: &str = "recovered-settings";

/// Every kind of boot file. Such a file's name shows its runtime, even with the record lost.
pub fn boot_files() -> impl Iterator<Item = &'static BootFile> {
    FEATURES.iter().flat_map(|feature| feature.boot_files())
}

/// Adds to a salvaged `record` the settings of Shimwright's that the node shows. `values` are those
/// that are marked as Shimwright's in containerd's `config`.
///
/// # Errors
///
/// If the values do not fit in a payload.
pub fn salvage(
    record: &mut Record,
    config: &Config,
    values: &[ConfigValue],
    files: &dyn NodeFiles,
) -> Result<(), Refusal> {
    let traces = Traces { config, values, files };
    let mut stand_in = blank()?;
    for settings in ownerless_kinds() {
        settings.salvage(&traces, record, &mut stand_in)?;
    }
    if has_settings(&stand_in) {
        record.runtimes.insert(STAND_IN.parse().map_err(unfit)?, stand_in);
    }
    Ok(())
}

/// Adds an empty stand-in to a salvaged `record` that has no runtime. Without one, the next change
/// could not tell that the record was lost, and would give no warning.
///
/// # Errors
///
/// If the stand-in is not a valid payload.
pub fn note_loss(record: &mut Record) -> Result<(), Refusal> {
    if record.runtimes.is_empty() {
        record.runtimes.insert(STAND_IN.parse().map_err(unfit)?, blank()?);
    }
    Ok(())
}

/// Moves the settings that the manifest of `change` also has from the stand-in to that runtime. A
/// stand-in with no settings left is dropped.
///
/// # Errors
///
/// If the manifest's settings are refused.
pub fn reunite(runtimes: &mut BTreeMap<Name, Payload>, change: &Change) -> Result<(), Refusal> {
    let name = change.name();
    let Some(mut rest) = stand_in(runtimes).cloned() else { return Ok(()) };
    if *name == STAND_IN {
        return Ok(());
    }
    if let Some(payload) = change.payload()
        && runtimes.get(name).is_none_or(is_salvaged)
    {
        let mut owner = runtimes.get(name).cloned().map_or_else(blank, Ok)?;
        for settings in ownerless_kinds() {
            settings.move_claimed(payload, &mut rest, &mut owner)?;
        }
        if has_settings(&owner) {
            runtimes.insert(name.clone(), owner);
        }
    }
    if !has_settings(&rest) {
        runtimes.remove(STAND_IN);
    } else if let Some(stand_in) = runtimes.get_mut(STAND_IN) {
        *stand_in = rest;
    }
    Ok(())
}

/// Warns of all that `change` cannot put back on a node with this record. Call it before
/// [`reunite`], which may drop the stand-in that shows the loss.
pub fn warnings(record: &Record, change: &Change) -> Vec<String> {
    let name = change.name();
    let installed = record.runtimes.get(name);
    let stand_in = stand_in(&record.runtimes);
    let mut warnings = Vec::new();
    if installed.is_some_and(is_salvaged) || stand_in.is_some() {
        warnings.push(warning_of_lost_record());
    }
    if let Some(stand_in) = stand_in
        && has_settings(stand_in)
        && change.payload().is_none()
        && *name != STAND_IN
    {
        let staying = ownerless_kinds().flat_map(|settings| settings.names(stand_in));
        warnings.push(format!(
            "these stay, since their runtime is not known: {}; `shimwright-installer remove {STAND_IN}` takes them out",
            listed(&Vec::from_iter(staying))
        ));
    }
    if let Some(installed) = installed
        && change.payload().is_none()
    {
        for found_as_wanted in losses().into_iter().filter_map(|loss| loss.found_as_wanted) {
            for what in found_as_wanted(record, name, installed) {
                warnings.push(format!(
                    "{what} stays, since the node had it so when its record was made; if an earlier record was lost, put it back by hand"
                ));
            }
        }
    }
    warnings
}

fn warning_of_lost_record() -> String {
    let mut kinds = Vec::from_iter(losses().into_iter().map(|loss| loss.what));
    let last = kinds.pop().unwrap_or_default();
    format!(
        "the node's record was lost, so check these against the manifest by hand: {} and {last}. What the node had there is not known, and is not put back",
        kinds.join(", ")
    )
}

/// What each feature loses with the record, in the order in which warnings name them.
fn losses() -> Vec<Loss> {
    let mut losses =
        Vec::from_iter(FEATURES.iter().filter_map(|feature| feature.loss_with_record()));
    losses.sort_by_key(|loss| loss.rank);
    losses
}

fn ownerless_kinds() -> impl Iterator<Item = &'static dyn OwnerlessSettings> {
    losses().into_iter().filter_map(|loss| loss.ownerless)
}

/// Whether `payload` has any setting of a kind that the stand-in holds.
fn has_settings(payload: &Payload) -> bool {
    ownerless_kinds().any(|settings| settings.are_in(payload))
}

fn stand_in(runtimes: &BTreeMap<Name, Payload>) -> Option<&Payload> {
    runtimes.get(STAND_IN).filter(|payload| is_salvaged(payload))
}

/// A salvaged payload with nothing in it.
fn blank() -> Result<Payload, Refusal> {
    FoundRuntime::default().payload("/".into(), &BTreeMap::new(), None).map_err(unfit)
}
