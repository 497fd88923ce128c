//! The change to the daemon's config, for each kind of daemon.

use std::collections::BTreeSet;

use camino::{Utf8Path, Utf8PathBuf};
use shimwright_api::Binary;
use shimwright_containerd_config::{
    self as containerd, FileChange, Files, Footprint, Generator, Release, Wanted,
};
use shimwright_crio_config as crio;

use crate::daemon::{Daemon, Engine, unsupported};
use crate::journal::{Scratch, Swap};
use crate::placement::Placement;
use crate::record::Record;
use crate::root::failed;
use crate::snapshotters::{Supervised, Supervision};
use crate::{Action, Change, Error, Host, salvage};

/// From here on, CRI-O takes a shim of any name.
const CRIO_ANY_SHIM: Release = Release::new(1, 37);
/// From here on, CRI-O's own handler is crun, and not runc.
const CRIO_WITH_CRUN: Release = Release::new(1, 31);

#[derive(Default)]
pub(crate) struct ConfigEdit {
    pub(crate) swaps: Vec<Swap>,
    /// Whether the settings of a handler that was already there change.
    pub(crate) outdates_daemon: bool,
    /// The files that it rests on.
    pub(crate) sources: Vec<Utf8PathBuf>,
    /// `None` for a removal from a config that is not there to be loaded.
    pub(crate) script: Option<Script>,
    /// The snapshotters' units, which the daemon does not read.
    pub(crate) units: Vec<Swap>,
    pub(crate) snapshotters: Vec<Supervised>,
}

/// containerd's config, and who reads and writes it.
#[derive(Clone, Copy)]
struct Source<'a> {
    release: Release,
    path: &'a Utf8Path,
    generator: Option<&'a Generator>,
}

/// A visit to a runtime whose handlers Shimwright 0.1 wrote, without the node's defaults.
#[derive(Clone, Copy)]
struct Occasion {
    is_repair: bool,
    /// What the visit does to the config, and to the daemon, with those handlers left as they are.
    edits_config: bool,
    outdates_daemon: bool,
    /// Their pods run outside their limits, so no proof would pass.
    has_wrong_driver: bool,
    /// They would be written the same either way.
    inherits_nothing: bool,
}

impl Occasion {
    /// Inheriting must never be the only cause of a restart, and a repair must write nothing new.
    fn lets_old_handlers_inherit(self) -> bool {
        self.outdates_daemon
            || !self.is_repair
                && (self.edits_config || self.has_wrong_driver || self.inherits_nothing)
    }
}

/// What a rehearsal needs.
pub(crate) enum Script {
    Containerd { before: Box<containerd::Config>, ours: Footprint, edit: Box<containerd::Edit> },
    Crio { flags: Vec<String>, replaced: Vec<crio::Handler>, wanted: Vec<crio::Handler> },
}

pub(crate) fn swap(change: &FileChange, scratch: Scratch) -> Swap {
    let (before, after) = (change.before.clone(), change.after.clone());
    Swap::File { path: change.path.clone(), before, after, scratch }
}

impl Host {
    /// Makes the config hold the handlers of `next`, and notes there what is ours.
    pub(crate) fn edit_config(
        &self,
        engine: &Engine,
        daemon: Option<&Daemon>,
        record: &Record,
        next: &mut Record,
        changes: &[&Change],
    ) -> Result<ConfigEdit, Error> {
        let mut edit = match engine {
            Engine::Containerd { release, config, generator } => {
                let source =
                    Source { release: *release, path: config, generator: generator.as_ref() };
                let mut edit = self.edit_containerd(&source, daemon, record, next, changes)?;
                let copy = match generator {
                    Some(Generator::Image(copy)) => Some(copy.as_path()),
                    _ => None,
                };
                let command = self.override_command(daemon, copy, next)?;
                edit.sources.extend(command.iter().chain(&edit.units).map(|it| it.path().clone()));
                edit.swaps.extend(command);
                edit
            }
            Engine::Crio { release, config, drop_ins } => {
                self.edit_crio(*release, config, drop_ins, record, next)?
            }
        };
        edit.swaps.retain(Swap::changes_anything);
        edit.units.retain(Swap::changes_anything);
        if !edit.swaps.is_empty() || !next.concerns_daemon() {
            next.engine = next.concerns_daemon().then(|| engine.clone());
        }
        Ok(edit)
    }

    /// Whether pods use the systemd cgroup driver: as the daemon says, or else as its config does.
    pub(crate) async fn systemd_cgroup(&self, daemon: Option<&Daemon>) -> Result<bool, Error> {
        Ok(match (&self.socket, daemon.map(|it| &it.engine)) {
            (Some(socket), _) => {
                socket.status(&self.root).await?.cgroup_driver
                    == shimwright_cri::CgroupDriver::Systemd
            }
            (None, Some(Engine::Containerd { release, config, .. })) => {
                containerd::Config::load(config, *release, &self.root)?.systemd_cgroup()
            }
            (None, Some(Engine::Crio { release, config, drop_ins })) => {
                self.load_crio(*release, config, drop_ins)?.0.systemd_cgroup()
            }
            (None, None) => false,
        })
    }

    pub(crate) fn own_file(
        &self,
        path: &Utf8Path,
        after: Option<String>,
        scratch: Scratch,
    ) -> Result<Swap, Error> {
        Ok(Swap::File { path: path.to_owned(), before: self.root.text(path)?, after, scratch })
    }

    fn edit_containerd(
        &self,
        source: &Source<'_>,
        daemon: Option<&Daemon>,
        record: &Record,
        next: &mut Record,
        changes: &[&Change],
    ) -> Result<ConfigEdit, Error> {
        let Source { release, path, generator } = *source;
        // k0s restarts containerd at any change in its drop-in folder.
        let scratch =
            if generator == Some(&Generator::K0s) { Scratch::Above } else { Scratch::Beside };
        let swaps =
            |changes: &[FileChange]| changes.iter().map(|it| swap(it, scratch.clone())).collect();
        let mut sources = vec![path.to_owned()];
        sources.extend(generator.iter().flat_map(|it| it.sources(path)));
        if generator.is_some() && self.socket.is_none() && !next.concerns_daemon() {
            next.config = Footprint::default();
            let swaps = swaps(&record.config.withdraw(&self.root)?);
            let Supervision { swaps: units, services: snapshotters, .. } =
                self.supervise(daemon, false, next, changes)?;
            return Ok(ConfigEdit {
                swaps,
                outdates_daemon: true,
                sources,
                script: None,
                units,
                snapshotters,
            });
        }
        let before = containerd::Config::load(path, release, &self.root)?;
        // A salvaged payload lacks its snapshotters' commands, so their units stay as they are.
        let mut changes = changes.to_vec();
        changes.retain(|change| !change.payload().is_some_and(salvage::is_salvaged));
        let systemd_cgroup = before.systemd_cgroup_without(&record.config)?;
        let supervision = self.supervise(daemon, systemd_cgroup, next, &changes)?;
        let heirs = self.handlers(next, systemd_cgroup, Placement::for_containerd)?;
        let mut as_written =
            self.handlers(next, before.systemd_cgroup_by_exact_keys(), Placement::for_containerd)?;
        as_written.iter_mut().for_each(|handler| handler.inherits = false);
        // Even with the record lost, a handler that runs from our directory is ours.
        let mut ours = record.config.clone();
        let is_in_ours = |handler: &&containerd::Handler| {
            next.directories
                .values()
                .any(|ours| Utf8Path::new(handler.path()).starts_with(&ours.path))
        };
        heirs.iter().filter(is_in_ours).for_each(|handler| ours.claim(handler));
        let edit_keeping = |kept: &BTreeSet<&str>| {
            let mut wanted = Wanted::default();
            for (heir, old) in heirs.iter().zip(&as_written) {
                wanted
                    .handlers
                    .push(if kept.contains(old.name.as_str()) { old } else { heir }.clone());
            }
            (wanted.snapshotters, wanted.log_level) =
                (supervision.plugins.clone(), log_level(next));
            match generator {
                Some(generator) => before.edit_generated(generator, &ours, &wanted, &self.root),
                None => before.edit(&ours, &wanted),
            }
        };
        let names = heirs.iter().map(|handler| handler.name.as_str());
        let mut old: BTreeSet<_> =
            names.filter(|name| record.config.predates_inheritance(name)).collect();
        let mut edit = edit_keeping(&old)?;
        let old_count = old.len();
        let payloads = changes.iter().filter_map(|change| change.payload());
        old.retain(|name| payloads.clone().all(|payload| payload.handler(name).is_none()));
        if old.len() < old_count {
            let renewed = edit_keeping(&old)?;
            let occasion = Occasion {
                is_repair: changes.iter().all(|change| change.action(record) == Action::Keep),
                edits_config: !edit.changes.is_empty(),
                outdates_daemon: edit.outdates_daemon,
                has_wrong_driver: systemd_cgroup != before.systemd_cgroup_by_exact_keys(),
                inherits_nothing: renewed.changes.is_empty(),
            };
            if occasion.lets_old_handlers_inherit() {
                edit = renewed;
            }
        }
        sources.extend(edit.config.files().map(|(path, _)| path.to_owned()));
        next.config = edit.footprint.clone();
        Ok(ConfigEdit {
            swaps: swaps(&edit.changes),
            outdates_daemon: edit.outdates_daemon,
            sources,
            script: Some(Script::Containerd { before: before.into(), ours, edit: edit.into() }),
            units: supervision.swaps,
            snapshotters: supervision.services,
        })
    }

    /// All but our own drop-in, and the files that it is from.
    fn load_crio(
        &self,
        release: Release,
        main: &Utf8Path,
        drop_ins: &Utf8Path,
    ) -> Result<(crio::Config, Vec<Utf8PathBuf>), Error> {
        let mut sources = vec![main.to_owned()];
        sources.extend(
            self.root
                .files_under(drop_ins)?
                .into_iter()
                .filter(|it| *it != drop_ins.join(crio::DROP_IN)),
        );
        let mut config = if release < CRIO_WITH_CRUN {
            crio::Config::with_runc_built_in()
        } else {
            crio::Config::default()
        };
        for path in &sources {
            if let Some(text) = self.root.read(path).map_err(failed("read", path))? {
                config.add(path, &text)?;
            }
        }
        Ok((config, sources))
    }

    fn edit_crio(
        &self,
        release: Release,
        main: &Utf8Path,
        drop_ins: &Utf8Path,
        record: &Record,
        next: &Record,
    ) -> Result<ConfigEdit, Error> {
        let ours = drop_ins.join(crio::DROP_IN);
        let (config, mut sources) = self.load_crio(release, main, drop_ins)?;
        if release < CRIO_ANY_SHIM {
            ensure_shims_suit_crio(release, next)?;
        }
        let handlers = |record| self.handlers(record, config.systemd_cgroup(), Placement::for_crio);
        let (replaced, wanted) = (handlers(record)?, handlers(next)?);
        config.ensure_default_outlasts(&replaced, &wanted)?;
        let level = log_level(next);
        let present = self.root.text(&ours)?;
        let text = (!wanted.is_empty() || level.is_some())
            .then(|| config.drop_in_after(present.as_deref(), &wanted, level.as_deref()))
            .transpose()?;
        let swap = self.own_file(&ours, text, Scratch::Above)?;
        let outdates_daemon = self.root.exists(&ours) && swap.changes_anything();
        let mut flags = vec![format!("--config-dir={drop_ins}")];
        // A named file that is missing is fatal.
        flags.extend(self.root.exists(main).then(|| format!("--config={main}")));
        sources.push(ours);
        let script = Some(Script::Crio { flags, replaced, wanted });
        Ok(ConfigEdit {
            swaps: vec![swap],
            outdates_daemon,
            sources,
            script,
            ..ConfigEdit::default()
        })
    }
}

fn ensure_shims_suit_crio(release: Release, record: &Record) -> Result<(), Error> {
    for handler in record.runtimes.values().flat_map(|it| &it.handlers) {
        let Binary::Shim(shim) = &handler.binary else { continue };
        let name = Utf8Path::new(shim.path.as_str()).file_name().unwrap_or_default();
        if !(name.starts_with("containerd-shim-") && name.ends_with("-v2")) {
            return unsupported(format!(
                "CRI-O {release} runs only shims that are named containerd-shim-<name>-v2, and not {name}"
            ));
        }
    }
    Ok(())
}

fn log_level(record: &Record) -> Option<String> {
    record.runtimes.values().filter_map(|it| it.runtime_log_level).max().map(|it| it.to_string())
}
