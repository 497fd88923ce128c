//! Makes a record from what is on the node, when both the record and its copy are lost.
//!
//! Each runtime gets a payload that keeps its handlers, snapshotters, services and links as they are.
//! So it is removed or upgraded like any other, waiting for its pods, and one that stays is not
//! touched. Its hooks and checks are not known.

use std::collections::{BTreeMap, BTreeSet};

use camino::{Utf8Path, Utf8PathBuf};
use shimwright_api::{Name, Revision};
use shimwright_containerd_config::{Config, ConfigValue, Footprint};
use shimwright_crio_config as crio;
use shimwright_node_plan::boot_files::BootFile;
use shimwright_node_plan::needs::any_concerns_daemon;
use shimwright_node_plan::paths::{CURRENT, UNITS};
use shimwright_node_plan::record::salvaged::{FoundHandler, FoundRuntime};
use shimwright_node_plan::record::{Directory, Engine, Inventory, Record, ServiceId, salvaged};
use shimwright_node_plan::{lost_settings, units};

use super::daemon::at_rest::guess_engine;
use crate::interface::error::Error;
use crate::node::context::Node;
use crate::store::record::{TOOLS, read_record};

/// Where a runtime's links are looked for, and how many folders deep.
const LINK_PLACES: [&str; 5] = ["/etc", "/opt", "/usr/bin", "/usr/local", "/usr/sbin"];
const LINK_DEPTH: usize = 5;
/// The guard's services, and where systemd and OpenRC have them and their links.
const BOOT_SERVICES: [&str; 2] = ["shimwright-recover", "shimwright-modules"];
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
    snapshotters: Vec<shimwright_containerd_config::Snapshotter>,
    log_level: Option<String>,
    values: Vec<ConfigValue>,
    /// The whole config, if it is containerd's.
    containerd: Option<Config>,
}

/// The runtimes that a node with no record has traces of.
pub(crate) fn unrecorded_runtimes(node: &Node) -> Vec<Name> {
    let none = Record::default();
    if !read_record(node).is_ok_and(|record| record == none) {
        return Vec::new();
    }
    // A config that cannot be read fails the change itself, with its own message.
    let salvaged = salvaged_record(node, guess_engine(node, &none).ok());
    let salvaged = salvaged.or_else(|_| salvaged_record(node, None)).unwrap_or_default();
    salvaged.runtimes.into_keys().collect()
}

/// A record of what the install root and the config of `engine` show. It is empty if they show no
/// runtime.
pub(crate) fn salvaged_record(node: &Node, engine: Option<Engine>) -> Result<Record, Error> {
    let top = node.install_root().ok();
    let top = top.as_deref().unwrap_or("/nonexistent".into());
    let in_config = match &engine {
        Some(engine) => ours_in_config(node, engine, top)?,
        None => InConfig::default(),
    };
    let mut record = Record { config: in_config.footprint, ..Record::default() };
    let mut found = BTreeMap::<Name, FoundRuntime>::new();
    for name in node.root.names(top)?.into_iter().filter_map(|name| name.parse::<Name>().ok()) {
        let path = top.join(name.as_str());
        let Some(LiveRevision { revision, inventory }) = live_revision(node, &path) else {
            continue;
        };
        found.entry(name.clone()).or_default().revision = Some(revision.clone());
        record.modules.extend(inventory.origin.modules.map(|staged| (name.clone(), staged)));
        let revisions = node.root.names(&path)?.into_iter().filter_map(|name| name.parse().ok());
        let retired = revisions.filter(|other| *other != revision).map(|other| (other, None));
        let directory = Directory { path, retired: retired.collect(), ..Directory::default() };
        record.directories.insert(name, directory);
    }
    for handler in in_config.handlers {
        if let Some(owner) = handler.owner(top) {
            found.entry(owner).or_default().handlers.push(handler);
        }
    }
    for snapshotter in in_config.snapshotters {
        let Ok(name) = snapshotter.name.parse::<Name>() else { continue };
        let unit = units::path(&units::snapshotter_unit(&name));
        let unit = node.root.text(&unit)?.unwrap_or_default();
        let runs_it = |runtime: &Name| unit.contains(&format!("{top}/{runtime}/"));
        let uses_it = |found: &FoundRuntime| found.uses_snapshotter(&snapshotter.name);
        let owner =
            found.iter_mut().max_by_key(|(runtime, found)| (runs_it(runtime), uses_it(found)));
        if let Some((_, owner)) = owner {
            record.snapshotters.insert(name, snapshotter.address.as_str().into());
            owner.snapshotters.push(snapshotter);
        }
    }
    for unit in node.root.names(UNITS.into())? {
        if let Some(ServiceId::Listed { runtime, name }) = ServiceId::of_unit(&unit) {
            found.entry(runtime).or_default().services.push(name);
        }
    }
    for kind in BootFile::ALL {
        let files = node.root.names(kind.folder.into())?;
        for runtime in files.iter().filter_map(|file| kind.owner(file)) {
            found.entry(runtime).or_default();
        }
    }
    // Our comment stays above a value that someone has since made their own, so settings alone do not
    // show that a record was lost.
    record.tools = guard_files(node, top);
    if found.is_empty() && record.tools.is_empty() {
        return Ok(Record::default());
    }
    let links = links_into(node, top);
    for (name, found) in found {
        let live = top.join(name.as_str()).join(CURRENT);
        let mut links = links.clone();
        links.retain(|_, target| target.starts_with(&live));
        let payload = found
            .payload(&live, &links, in_config.log_level.as_deref())
            .map_err(|cause| Error::Salvage(name.clone(), cause))?;
        if let Some(directory) = record.directories.get_mut(&name) {
            directory.links = links;
        }
        record.runtimes.insert(name, payload);
    }
    record.created = [top.to_owned(), top.join(TOOLS)].into();
    if let Some(config) = &in_config.containerd {
        lost_settings::salvage(&mut record, config, &in_config.values, &node.root)?;
    }
    lost_settings::note_loss(&mut record)?;
    if any_concerns_daemon(&record) {
        record.engine = engine;
    }
    Ok(record)
}

/// The revision that a runtime's `current` link leads to.
struct LiveRevision {
    revision: Revision,
    inventory: Inventory,
}

fn live_revision(node: &Node, directory: &Utf8Path) -> Option<LiveRevision> {
    let current = directory.join(CURRENT);
    let revision = node.root.link(&current)?.as_str().parse().ok()?;
    Some(LiveRevision { revision, inventory: Inventory::load(&node.root, &current)? })
}

fn ours_in_config(node: &Node, engine: &Engine, top: &Utf8Path) -> Result<InConfig, Error> {
    match engine {
        Engine::Containerd { release, config, generator } => {
            let is_ours = |binary: &str| salvaged::runtime_at(top, binary).is_some();
            let config = Config::load(config, *release, &node.root)?;
            let traces = config.traces(generator.as_ref(), &node.root, is_ours)?;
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
            ours.add(&path, &node.root.text(&path)?.unwrap_or_default())?;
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

/// Each link that leads into the install root, and its target.
fn links_into(node: &Node, top: &Utf8Path) -> BTreeMap<Utf8PathBuf, Utf8PathBuf> {
    let mut links = BTreeMap::new();
    let mut folders = LINK_PLACES.map(|place| (Utf8PathBuf::from(place), 0)).to_vec();
    while let Some((folder, depth)) = folders.pop() {
        let entries = node.root.local(&folder).and_then(std::fs::read_dir);
        for entry in entries.into_iter().flatten().flatten() {
            let (Ok(name), Ok(kind)) = (entry.file_name().into_string(), entry.file_type()) else {
                continue;
            };
            let path = folder.join(name);
            if kind.is_dir() && depth < LINK_DEPTH && path != top {
                folders.push((path, depth + 1));
            } else if kind.is_symlink()
                && let Some(target) = node.root.link(&path)
                && target.starts_with(top)
            {
                links.insert(path, target);
            }
        }
    }
    links
}

/// The guard's program and boot-time services, as far as the node has them.
fn guard_files(node: &Node, top: &Utf8Path) -> BTreeSet<Utf8PathBuf> {
    let mut tools = BTreeSet::from([top.join(TOOLS).join("shimwright-installer")]);
    for folder in BOOT_FOLDERS.map(Utf8Path::new) {
        for service in BOOT_SERVICES.map(|name| folder.join(name)) {
            tools.extend([service.with_extension("service"), service]);
        }
    }
    tools.retain(|path| node.root.has_entry(path));
    tools
}

/// A drop-in of ours that has the daemon's unit run another binary, or load another config.
pub(crate) fn command_drop_in(node: &Node) -> Result<Option<Utf8PathBuf>, Error> {
    let folders = node.root.names(UNITS.into())?;
    let mut paths =
        folders.iter().filter_map(|name| name.strip_suffix(".d")).map(units::command_override);
    Ok(paths.find(|path| node.root.exists(path)))
}
