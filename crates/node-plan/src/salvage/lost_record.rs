//! Makes a record from what is on the node, when both the record and its copy are lost.
//!
//! Each runtime gets a payload that keeps its handlers, snapshotters, services and links as they are.
//! So it is removed or upgraded like any other, waiting for its pods, and one that stays is not
//! touched. Its hooks and checks are not known.

use std::collections::{BTreeMap, BTreeSet};

use camino::{Utf8Path, Utf8PathBuf};
use shimwright_api::{Name, Revision};
use shimwright_containerd_config::{Config, ConfigValue, Footprint, Snapshotter};
use shimwright_crio_config as crio;

use crate::files::{NodeFiles, cannot, text};
use crate::needs::any_concerns_daemon;
use crate::paths::{CURRENT, TOOLS, UNITS};
use crate::record::salvaged::{FoundHandler, FoundRuntime};
use crate::record::{Directory, Engine, Inventory, Record, ServiceId, salvaged};
use crate::refusal::Refusal;
use crate::salvage::lost_settings;
use crate::units;

/// The guard's services, and where systemd and OpenRC have them and their links.
const BOOT_SERVICES: [&str; 3] = ["shimwright-recover", "shimwright-modules", "shimwright-labels"];
const BOOT_FOLDERS: [&str; 5] = [
    UNITS,
    "/etc/systemd/system/multi-user.target.wants",
    "/etc/init.d",
    "/etc/runlevels/boot",
    "/etc/runlevels/default",
];

/// What is ours in the daemon's config.
#[derive(Default)]
struct InConfig {
    footprint: Footprint,
    handlers: Vec<FoundHandler>,
    snapshotters: Vec<Snapshotter>,
    log_level: Option<String>,
    values: Vec<ConfigValue>,
    /// The whole config, if it is containerd's.
    containerd: Option<Config>,
}

/// Why no record can be made of a node's traces.
#[derive(Debug, thiserror::Error)]
#[allow(missing_docs, reason = "each message says what its variant means")]
pub enum SalvageError {
    #[error(transparent)]
    Refused(#[from] Refusal),
    #[error("{0} cannot be made out: {1}")]
    Payload(Name, #[source] serde_json::Error),
}

/// What has been found of each runtime so far.
type FoundRuntimes = BTreeMap<Name, FoundRuntime>;

/// A record of what the install root `top` and the config of `engine` show. It is empty if they show
/// no runtime.
///
/// `find_links` gives each link that leads into `top`, with its target. That search is slow, so it is
/// made only on a node that has traces.
///
/// # Errors
///
/// If a file cannot be read, or what was found of a runtime is not valid in a payload.
pub fn record_from_traces(
    files: &dyn NodeFiles,
    top: &Utf8Path,
    engine: Option<Engine>,
    find_links: impl FnOnce() -> BTreeMap<Utf8PathBuf, Utf8PathBuf>,
) -> Result<Record, SalvageError> {
    let in_config = match &engine {
        Some(engine) => ours_in_config(files, engine, top)?,
        None => InConfig::default(),
    };
    let mut record = Record { config: in_config.footprint, ..Record::default() };
    let mut found = FoundRuntimes::new();
    add_directories(files, top, &mut record, &mut found)?;
    for handler in in_config.handlers {
        if let Some(owner) = handler.owner(top) {
            found.entry(owner).or_default().handlers.push(handler);
        }
    }
    add_snapshotters(files, top, in_config.snapshotters, &mut record, &mut found)?;
    add_services_and_boot_files(files, &mut found)?;
    record.tools = guard_files(files, top);
    // Our comment stays above a value that someone has since made their own, so settings alone do not
    // show that a record was lost.
    if found.is_empty() && record.tools.is_empty() {
        return Ok(Record::default());
    }
    let links = find_links();
    for (name, found) in found {
        let live = top.join(name.as_str()).join(CURRENT);
        let mut links = links.clone();
        links.retain(|_, target| target.starts_with(&live));
        let payload = found
            .payload(&live, &links, in_config.log_level.as_deref())
            .map_err(|cause| SalvageError::Payload(name.clone(), cause))?;
        if let Some(directory) = record.directories.get_mut(&name) {
            directory.links = links;
        }
        record.runtimes.insert(name, payload);
    }
    record.created = [top.to_owned(), top.join(TOOLS)].into();
    if let Some(config) = &in_config.containerd {
        lost_settings::salvage(&mut record, config, &in_config.values, files)?;
    }
    lost_settings::note_loss(&mut record)?;
    if any_concerns_daemon(&record) {
        record.engine = engine;
    }
    Ok(record)
}

/// Adds each runtime that has a live revision under `top`. Its other revisions count as retired, since
/// pods may still run from them.
fn add_directories(
    files: &dyn NodeFiles,
    top: &Utf8Path,
    record: &mut Record,
    found: &mut FoundRuntimes,
) -> Result<(), Refusal> {
    for name in names_in(files, top)?.into_iter().filter_map(|name| name.parse::<Name>().ok()) {
        let path = top.join(name.as_str());
        let Some(LiveRevision { revision, inventory }) = live_revision(files, &path) else {
            continue;
        };
        found.entry(name.clone()).or_default().revision = Some(revision.clone());
        record.modules.extend(inventory.origin.modules.map(|staged| (name.clone(), staged)));
        let revisions =
            names_in(files, &path)?.into_iter().filter_map(|name| name.parse::<Revision>().ok());
        let retired = revisions.filter(|other| *other != revision).map(|other| (other, None));
        let directory = Directory { path, retired: retired.collect(), ..Directory::default() };
        record.directories.insert(name, directory);
    }
    Ok(())
}

/// Gives each snapshotter to the runtime whose program its unit runs, or else to one whose handler
/// uses it.
fn add_snapshotters(
    files: &dyn NodeFiles,
    top: &Utf8Path,
    snapshotters: Vec<Snapshotter>,
    record: &mut Record,
    found: &mut FoundRuntimes,
) -> Result<(), Refusal> {
    for snapshotter in snapshotters {
        let Ok(name) = snapshotter.name.parse::<Name>() else { continue };
        let unit = units::path(&units::snapshotter_unit(&name));
        let unit = text(files, &unit)?.unwrap_or_default();
        let runs_it = |runtime: &Name| unit.contains(&format!("{top}/{runtime}/"));
        let uses_it = |found: &FoundRuntime| found.uses_snapshotter(&snapshotter.name);
        let owner =
            found.iter_mut().max_by_key(|(runtime, found)| (runs_it(runtime), uses_it(found)));
        if let Some((_, owner)) = owner {
            record.snapshotters.insert(name, snapshotter.address.as_str().into());
            owner.snapshotters.push(snapshotter);
        }
    }
    Ok(())
}

/// Adds the runtimes that a unit or a boot-time file is named after. Such a runtime may have nothing
/// else on the node.
fn add_services_and_boot_files(
    files: &dyn NodeFiles,
    found: &mut FoundRuntimes,
) -> Result<(), Refusal> {
    for unit in names_in(files, UNITS.into())? {
        if let Some(ServiceId::Listed { runtime, name }) = ServiceId::of_unit(&unit) {
            found.entry(runtime).or_default().services.push(name);
        }
    }
    for kind in lost_settings::boot_files() {
        let names = names_in(files, kind.folder.into())?;
        for runtime in names.iter().filter_map(|file| kind.owner(file)) {
            found.entry(runtime).or_default();
        }
    }
    Ok(())
}

fn names_in(files: &dyn NodeFiles, folder: &Utf8Path) -> Result<Vec<String>, Refusal> {
    files.list(folder).map_err(cannot("list", folder))
}

/// The revision that a runtime's `current` link leads to.
struct LiveRevision {
    revision: Revision,
    inventory: Inventory,
}

fn live_revision(files: &dyn NodeFiles, directory: &Utf8Path) -> Option<LiveRevision> {
    let current = directory.join(CURRENT);
    let revision = files.link_target(&current)?.as_str().parse().ok()?;
    Some(LiveRevision { revision, inventory: Inventory::load(files, &current)? })
}

fn ours_in_config(
    files: &dyn NodeFiles,
    engine: &Engine,
    top: &Utf8Path,
) -> Result<InConfig, Refusal> {
    match engine {
        Engine::Containerd { release, config, generator } => {
            let is_ours = |binary: &str| salvaged::runtime_at(top, binary).is_some();
            let config = Config::load(config, *release, &files)?;
            let traces = config.traces(generator.as_ref(), &files, is_ours)?;
            Ok(InConfig {
                footprint: traces.footprint,
                handlers: traces.wanted.handlers.iter().map(FoundHandler::of_containerd).collect(),
                snapshotters: traces.wanted.snapshotters,
                log_level: traces.wanted.log_level,
                values: traces.wanted.values,
                containerd: Some(config),
            })
        }
        Engine::Crio { drop_ins, .. } => {
            let path = drop_ins.join(crio::DROP_IN);
            let mut ours = crio::Config::default();
            ours.add(&path, &text(files, &path)?.unwrap_or_default())?;
            let handlers =
                ours.handlers().filter_map(|(name, entry)| FoundHandler::of_crio(name, entry));
            Ok(InConfig {
                handlers: handlers.collect(),
                log_level: ours.log_level().map(str::to_owned),
                ..InConfig::default()
            })
        }
    }
}

/// The guard's program and boot-time services, as far as the node has them.
fn guard_files(files: &dyn NodeFiles, top: &Utf8Path) -> BTreeSet<Utf8PathBuf> {
    let mut tools = BTreeSet::from([top.join(TOOLS).join("shimwright-installer")]);
    for folder in BOOT_FOLDERS.map(Utf8Path::new) {
        for service in BOOT_SERVICES.map(|name| folder.join(name)) {
            tools.extend([service.with_extension("service"), service]);
        }
    }
    tools.retain(|path| files.has(path) || files.link_target(path).is_some());
    tools
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::files::MemoryFiles;
    use crate::paths::INVENTORY;

    const TOP: &str = "/opt/shimwright";

    #[test]
    fn a_node_with_no_trace_gets_no_record_and_is_not_searched_for_links() {
        let mut files = MemoryFiles::default();
        files.texts.insert("/opt/shimwright/other/file".into(), String::new());
        let mut is_searched = false;
        let find_links = || {
            is_searched = true;
            BTreeMap::new()
        };
        let record = record_from_traces(&files, TOP.into(), None, find_links).unwrap();
        assert_eq!(record, Record::default());
        assert!(!is_searched);
    }

    #[test]
    fn a_runtime_keeps_its_live_revision_and_retires_the_others() {
        let live = "0000000000000002";
        let mut files = MemoryFiles::default();
        let inventory = r#"{"format": 1, "entries": {}}"#.to_owned();
        files.texts.insert(format!("{TOP}/a/{live}/{INVENTORY}").into(), inventory);
        files.texts.insert(format!("{TOP}/a/0000000000000001/runc").into(), String::new());
        files.links.insert(format!("{TOP}/a/current").into(), live.into());
        let record = record_from_traces(&files, TOP.into(), None, BTreeMap::new).unwrap();
        let name: Name = "a".parse().unwrap();
        assert_eq!(salvaged::revision_of(&record.runtimes[&name]).unwrap().as_str(), live);
        let retired = record.directories[&name].retired.keys().map(Revision::as_str);
        assert_eq!(Vec::from_iter(retired), ["0000000000000001"]);
    }
}
