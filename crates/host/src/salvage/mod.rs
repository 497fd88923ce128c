//! Makes a record from what is on the node, when both the record and its copy are lost.
//!
//! Each runtime gets a payload that keeps its handlers, snapshotters and links exactly as they are.
//! So it is removed or upgraded like any other, waiting for its pods, and one that stays is not
//! touched. Its hooks are not known.

mod payload;

use std::collections::{BTreeMap, BTreeSet};

use camino::{Utf8Path, Utf8PathBuf};
use shimwright_api::{Name, Revision};
use shimwright_containerd_config::{Config, Footprint};
use shimwright_crio_config as crio;

use self::payload::{Found, FoundHandler};
pub(crate) use self::payload::{is_salvaged, revision_of};
use crate::daemon::Engine;
use crate::inventory::Inventory;
use crate::placement::CURRENT;
use crate::record::{Directory, RECORD, Record};
use crate::spare::TOOLS;
use crate::transaction::Transaction;
use crate::{Change, Error, Host, units};

/// Where a runtime's links are looked for, and how many folders deep.
const LINK_PLACES: [&str; 5] = ["/etc", "/opt", "/usr/bin", "/usr/local", "/usr/sbin"];
const LINK_DEPTH: usize = 5;
/// The guard's services, and where systemd and OpenRC have them and their links.
const BOOT_SERVICES: [&str; 2] = ["shimwright-recover", "shimwright-modules"];
const BOOT_FOLDERS: [&str; 5] = [
    units::UNITS,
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
}

impl Transaction<'_> {
    /// Gives a node that has runtimes of ours and no record a record again, before `change`.
    pub(crate) async fn salvage(&mut self, change: &Change) -> Result<(), Error> {
        self.make_record(change).await?;
        if let Change::Install(name, payload) = change
            && self.record.runtimes.values().any(is_salvaged)
        {
            payload::reunite(&mut self.record.runtimes, name, payload);
            self.record.save(&self.host.root)?;
        }
        Ok(())
    }

    async fn make_record(&mut self, change: &Change) -> Result<(), Error> {
        let host = self.host;
        if self.record != Record::default() || host.unrecorded_runtimes().is_empty() {
            return Ok(());
        }
        if let Some(drop_in) = host.command_drop_in()? {
            // Applying the manifest makes the record anew, with the daemon's own command.
            return match change {
                Change::Install(..) => Ok(()),
                Change::Remove(_) => Err(Error::Record(
                    RECORD.into(),
                    format!(
                        "it is lost, and {drop_in} has the daemon run from Shimwright's files; delete that, restart the daemon, and try again"
                    ),
                )),
            };
        }
        let engine = match &host.socket {
            Some(_) => host.find_daemon(&self.record).await?.engine,
            None => host.guess_engine(&self.record)?,
        };
        tracing::warn!("{RECORD} was lost; making it anew from what is on the node");
        self.record = host.salvaged(Some(engine))?;
        self.record.save(&host.root)
    }
}

impl Host {
    /// The runtimes that a node with no record has traces of.
    pub(crate) fn unrecorded_runtimes(&self) -> Vec<Name> {
        let none = Record::default();
        if !self.record().is_ok_and(|record| record == none) {
            return Vec::new();
        }
        // A config that cannot be read fails the change itself, with its own message.
        let salvaged = self.salvaged(self.guess_engine(&none).ok());
        let salvaged = salvaged.or_else(|_| self.salvaged(None)).unwrap_or_default();
        salvaged.runtimes.into_keys().collect()
    }

    fn salvaged(&self, engine: Option<Engine>) -> Result<Record, Error> {
        let top = self.install_root().ok();
        let top = top.as_deref().unwrap_or("/nonexistent".into());
        let in_config = match &engine {
            Some(engine) => self.in_config(engine, top)?,
            None => InConfig::default(),
        };
        let mut record = Record { config: in_config.footprint, ..Record::default() };
        let mut found = BTreeMap::<Name, Found>::new();
        for name in self.root.names(top)?.into_iter().filter_map(|name| name.parse::<Name>().ok()) {
            let path = top.join(name.as_str());
            let Some((revision, inventory)) = self.live_revision(&path) else { continue };
            found.entry(name.clone()).or_default().revision = Some(revision.clone());
            record.modules.extend(inventory.origin.modules.map(|loadout| (name.clone(), loadout)));
            let revisions =
                self.root.names(&path)?.into_iter().filter_map(|name| name.parse().ok());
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
            let unit = units::path(&format!("shimwright-snapshotter-{name}.service"));
            let unit = self.root.text(&unit)?.unwrap_or_default();
            let runs_it = |runtime: &Name| unit.contains(&format!("{top}/{runtime}/"));
            let uses_it = |found: &Found| found.uses_snapshotter(&snapshotter.name);
            let owner =
                found.iter_mut().max_by_key(|(runtime, found)| (runs_it(runtime), uses_it(found)));
            if let Some((_, owner)) = owner {
                record.snapshotters.insert(name, snapshotter.address.as_str().into());
                owner.snapshotters.push(snapshotter);
            }
        }
        if found.is_empty() {
            return Ok(Record::default());
        }
        let links = self.links_into(top);
        for (name, found) in found {
            let live = top.join(name.as_str()).join(CURRENT);
            let mut links = links.clone();
            links.retain(|_, target| target.starts_with(&live));
            let payload =
                found.payload(&live, &links, in_config.log_level.as_deref()).map_err(|cause| {
                    Error::Record(
                        RECORD.into(),
                        format!("it is lost, and {name} cannot be made out: {cause}"),
                    )
                })?;
            if let Some(directory) = record.directories.get_mut(&name) {
                directory.links = links;
            }
            record.runtimes.insert(name, payload);
        }
        record.tools = self.tools(top);
        record.created = [top.to_owned(), top.join(TOOLS)].into();
        record.engine = engine.filter(|_| record.concerns_daemon());
        Ok(record)
    }

    fn live_revision(&self, directory: &Utf8Path) -> Option<(Revision, Inventory)> {
        let current = directory.join(CURRENT);
        let revision = self.root.link(&current)?.as_str().parse().ok()?;
        Some((revision, Inventory::load(&self.root, &current)?))
    }

    fn in_config(&self, engine: &Engine, top: &Utf8Path) -> Result<InConfig, Error> {
        match engine {
            Engine::Containerd { release, config, generator } => {
                let is_ours = |binary: &str| payload::runtime_at(top, binary).is_some();
                let config = Config::load(config, *release, &self.root)?;
                let traces = config.traces(generator.as_ref(), &self.root, is_ours)?;
                Ok(InConfig {
                    footprint: traces.footprint,
                    handlers: traces
                        .wanted
                        .handlers
                        .iter()
                        .map(FoundHandler::of_containerd)
                        .collect(),
                    snapshotters: traces.wanted.snapshotters,
                    log_level: traces.wanted.log_level,
                })
            }
            Engine::Crio { drop_ins, .. } => {
                let path = drop_ins.join(crio::DROP_IN);
                let mut ours = crio::Config::default();
                ours.add(&path, &self.root.text(&path)?.unwrap_or_default())?;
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
    fn links_into(&self, top: &Utf8Path) -> BTreeMap<Utf8PathBuf, Utf8PathBuf> {
        let mut links = BTreeMap::new();
        let mut folders = LINK_PLACES.map(|place| (Utf8PathBuf::from(place), 0)).to_vec();
        while let Some((folder, depth)) = folders.pop() {
            let entries = self.root.local(&folder).and_then(std::fs::read_dir);
            for entry in entries.into_iter().flatten().flatten() {
                let (Ok(name), Ok(kind)) = (entry.file_name().into_string(), entry.file_type())
                else {
                    continue;
                };
                let path = folder.join(name);
                if kind.is_dir() && depth < LINK_DEPTH && path != top {
                    folders.push((path, depth + 1));
                } else if kind.is_symlink()
                    && let Some(target) = self.root.link(&path)
                    && target.starts_with(top)
                {
                    links.insert(path, target);
                }
            }
        }
        links
    }

    fn tools(&self, top: &Utf8Path) -> BTreeSet<Utf8PathBuf> {
        let mut tools = BTreeSet::from([top.join(TOOLS).join("shimwright-installer")]);
        for folder in BOOT_FOLDERS.map(Utf8Path::new) {
            for service in BOOT_SERVICES.map(|name| folder.join(name)) {
                tools.extend([service.with_extension("service"), service]);
            }
        }
        tools.retain(|path| self.root.has_entry(path));
        tools
    }

    /// A drop-in of ours that has the daemon's unit run another binary, or load another config.
    fn command_drop_in(&self) -> Result<Option<Utf8PathBuf>, Error> {
        let folders = self.root.names(units::UNITS.into())?;
        let mut paths =
            folders.iter().filter_map(|name| name.strip_suffix(".d")).map(units::command_override);
        Ok(paths.find(|path| self.root.exists(path)))
    }
}
