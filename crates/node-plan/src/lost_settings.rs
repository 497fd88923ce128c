//! containerd's settings and registries, once the record and its copy are both lost.
//!
//! The node shows which of them we have added, but not for which runtime. So they stand as a runtime
//! of their own, until a manifest claims them or that runtime is removed. What they replaced, and any
//! host file, leaves no trace, so a change names those in its [`warnings`].

use std::collections::BTreeMap;
use std::fmt::Display;

use camino::Utf8PathBuf;
use shimwright_api::{Binary, ConfigText, Name, Payload, Registry};
use shimwright_containerd_config::{Config, ConfigValue};

use crate::blocker::listed;
use crate::change::Change;
use crate::engine::settings::for_containerd;
use crate::feature::registries;
use crate::files::NodeFiles;
use crate::record::salvaged::{FoundRuntime, is_salvaged};
use crate::record::{Engine, Record};
use crate::refusal::Refusal;

/// The runtime that holds the settings whose owner is not known.
pub const STAND_IN: &str = "recovered-settings";

const LOST: &str = "the node's record was lost, so check these against the manifest by hand: values that were replaced in containerd's config, a registry's earlier hosts.toml, host files and sysctls. What the node had there is not known, and is not put back";

/// Adds to a salvaged `record` the `values` that are ours in `config`, and our registries.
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
    let mut stand_in = blank()?;
    let mut plain = Vec::new();
    for value in values {
        let text = value.value().as_str().unwrap_or_default();
        if *value == ConfigValue::default_handler(text) {
            note_default_handler(record, text);
        } else if *value == ConfigValue::default_snapshotter(text) {
            let supplies_it = |payload: &&mut Payload| {
                payload.snapshotters.iter().any(|snapshotter| snapshotter.name == text)
            };
            let owner = record.runtimes.values_mut().find(supplies_it).unwrap_or(&mut stand_in);
            owner.containerd.default_snapshotter = text.parse().ok();
        } else if *value != ConfigValue::registry_folder(text) {
            plain.push(value.clone());
        }
    }
    stand_in.containerd.config = as_config(&plain)?;
    stand_in.containerd.registries = registries::salvage(config, files, record);
    if !stand_in.containerd.is_empty() {
        record.runtimes.insert(STAND_IN.parse().map_err(unfit)?, stand_in);
    }
    Ok(())
}

/// Gives a salvaged `record` with no runtime the stand-in, so that the next change tells of the loss.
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

fn note_default_handler(record: &mut Record, name: &str) {
    for (runtime, payload) in &mut record.runtimes {
        for handler in payload.handlers.iter_mut().filter(|handler| handler.name == name) {
            handler.default = true;
            if let Binary::OciRuntime(program) = &handler.binary
                && let Some(directory) = record.directories.get_mut(runtime)
            {
                let program = Utf8PathBuf::from(program.path.as_str());
                if program.starts_with(&directory.path) {
                    directory.default_programs.insert(program);
                }
            }
        }
    }
}

/// Moves to the runtime of `change` what its manifest claims of the stand-in, which goes once empty.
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
        move_claimed(payload, &mut rest, &mut owner)?;
        if !owner.containerd.is_empty() {
            runtimes.insert(name.clone(), owner);
        }
    }
    if rest.containerd.is_empty() {
        runtimes.remove(STAND_IN);
    } else if let Some(stand_in) = runtimes.get_mut(STAND_IN) {
        *stand_in = rest;
    }
    Ok(())
}

fn move_claimed(manifest: &Payload, from: &mut Payload, to: &mut Payload) -> Result<(), Refusal> {
    let keys = Vec::from_iter(for_containerd(manifest)?.iter().map(ConfigValue::key));
    let (mut claimed, unclaimed): (Vec<_>, Vec<_>) =
        values_in_config(from)?.into_iter().partition(|value| keys.contains(&value.key()));
    claimed.extend(values_in_config(to)?);
    from.containerd.config = as_config(&unclaimed)?;
    to.containerd.config = as_config(&claimed)?;

    let wanted = &manifest.containerd;
    if wanted.default_snapshotter.is_some() && from.containerd.default_snapshotter.is_some() {
        to.containerd.default_snapshotter = from.containerd.default_snapshotter.take();
    }
    let is_claimed =
        |found: &mut Registry| wanted.registries.iter().any(|own| own.host == found.host);
    to.containerd.registries.extend(from.containerd.registries.extract_if(.., is_claimed));
    Ok(())
}

/// What `change` cannot put back on a node with this record. Ask before [`reunite`].
pub fn warnings(record: &Record, change: &Change) -> Vec<String> {
    let name = change.name();
    let installed = record.runtimes.get(name);
    let stand_in = stand_in(&record.runtimes);
    let mut warnings = Vec::new();
    if installed.is_some_and(is_salvaged) || stand_in.is_some() {
        warnings.push(LOST.to_owned());
    }
    if let Some(stand_in) = stand_in
        && !stand_in.containerd.is_empty()
        && change.payload().is_none()
        && *name != STAND_IN
    {
        let values = for_containerd(stand_in).unwrap_or_default();
        let hosts = stand_in.containerd.registries.iter();
        let hosts = hosts.map(|registry| format!("the registry {}", registry.host));
        warnings.push(format!(
            "these stay, since their runtime is not known: {}; `shimwright-installer remove {STAND_IN}` takes them out",
            listed(&Vec::from_iter(values.iter().map(ConfigValue::key).chain(hosts)))
        ));
    }
    if let Some(installed) = installed
        && change.payload().is_none()
    {
        warnings.extend(found_as_wanted(record, name, installed).into_iter().map(|what| {
            format!(
                "{what} stays, since the node had it so when its record was made; if an earlier record was lost, put it back by hand"
            )
        }));
    }
    warnings
}

/// The settings and host files that were already as `installed` wants them. After a lost record
/// those are ours, though they count as the node's own.
fn found_as_wanted(record: &Record, name: &Name, installed: &Payload) -> Vec<String> {
    let mut found = Vec::new();
    if !matches!(record.engine, Some(Engine::Crio { .. })) {
        for value in for_containerd(installed).unwrap_or_default() {
            if !record.config.has_set(&value) {
                found.push(format!("containerd's {} = {}", value.key(), value.value()));
            }
        }
    }
    for (path, held) in &record.host_files {
        let is_same = held.own.as_ref().is_some_and(|own| own.is_like(&held.ours));
        if is_same && held.runtimes.contains(name) {
            found.push(format!("the host file {path}"));
        }
    }
    found
}

fn stand_in(runtimes: &BTreeMap<Name, Payload>) -> Option<&Payload> {
    runtimes.get(STAND_IN).filter(|payload| is_salvaged(payload))
}

/// A salvaged payload with nothing in it.
fn blank() -> Result<Payload, Refusal> {
    FoundRuntime::default().payload("/".into(), &BTreeMap::new(), None).map_err(unfit)
}

fn values_in_config(payload: &Payload) -> Result<Vec<ConfigValue>, Refusal> {
    Ok(ConfigValue::parse_all(payload.containerd.config.as_ref().map_or("", ConfigText::as_str))?)
}

fn as_config(values: &[ConfigValue]) -> Result<Option<ConfigText>, Refusal> {
    if values.is_empty() {
        return Ok(None);
    }
    let lines = values.iter().map(|value| format!("{} = {}", value.key(), value.value()));
    Vec::from_iter(lines).join("\n").parse().map(Some).map_err(unfit)
}

fn unfit(cause: impl Display) -> Refusal {
    Refusal::Unsupported(format!(
        "the record is lost, and Shimwright's settings in containerd's config do not fit in a new one ({cause}); take them out by hand"
    ))
}
