//! The change to the daemon's config, for each kind of daemon.

use camino::{Utf8Path, Utf8PathBuf};
use shimwright_api::Binary;
use shimwright_containerd_config::{
    self as containerd, FileChange, Files, Footprint, Generator, Release,
};
use shimwright_crio_config as crio;

use crate::daemon::{Daemon, Engine, unsupported};
use crate::journal::{Scratch, Swap};
use crate::placement::Placement;
use crate::record::Record;
use crate::root::failed;
use crate::{Error, Host, units};

/// From here on, CRI-O takes a shim of any name.
const CRIO_ANY_SHIM: Release = Release::new(1, 37);

pub(crate) struct ConfigEdit {
    pub(crate) swaps: Vec<Swap>,
    /// Whether the settings of a handler that was already there change.
    pub(crate) outdates_daemon: bool,
    /// The files that it rests on.
    pub(crate) sources: Vec<Utf8PathBuf>,
    /// `None` for a removal from a config that is not there to be loaded.
    pub(crate) script: Option<Script>,
}

/// What a rehearsal needs.
pub(crate) enum Script {
    Containerd { before: containerd::Config, ours: Footprint, edit: Box<containerd::Edit> },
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
    ) -> Result<ConfigEdit, Error> {
        let mut edit = match engine {
            Engine::Containerd { release, config, generator } => {
                self.edit_containerd(*release, config, generator.as_ref(), record, next)?
            }
            Engine::Crio { release, config, drop_ins } => {
                self.edit_crio(*release, config, drop_ins, record, next)?
            }
        };
        let has_handlers = next.has_handlers();
        if let Engine::Containerd { generator: Some(Generator::Image(copy)), .. } = engine {
            let command = daemon.filter(|_| has_handlers).and_then(|it| command_loading(it, copy));
            let path = command.as_ref().map(|it| it.0.clone()).or(record.command_override.clone());
            next.command_override = path.clone().filter(|_| has_handlers);
            if let Some(path) = path.filter(|_| command.is_some() || !has_handlers) {
                edit.swaps.push(self.own_file(&path, command.map(|it| it.1), Scratch::Beside)?);
                edit.sources.push(path);
            }
        }
        edit.swaps.retain(Swap::changes_anything);
        if !edit.swaps.is_empty() || !has_handlers {
            next.engine = has_handlers.then(|| engine.clone());
        }
        Ok(edit)
    }

    fn own_file(
        &self,
        path: &Utf8Path,
        after: Option<String>,
        scratch: Scratch,
    ) -> Result<Swap, Error> {
        Ok(Swap::File { path: path.to_owned(), before: self.root.text(path)?, after, scratch })
    }

    fn edit_containerd(
        &self,
        release: Release,
        path: &Utf8Path,
        generator: Option<&Generator>,
        record: &Record,
        next: &mut Record,
    ) -> Result<ConfigEdit, Error> {
        // k0s restarts containerd at any change in its drop-in folder.
        let scratch =
            if generator == Some(&Generator::K0s) { Scratch::Above } else { Scratch::Beside };
        let swaps =
            |changes: &[FileChange]| changes.iter().map(|it| swap(it, scratch.clone())).collect();
        let mut sources = vec![path.to_owned()];
        sources.extend(generator.iter().flat_map(|it| it.sources(path)));
        if generator.is_some() && self.socket.is_none() && !next.has_handlers() {
            next.config = Footprint::default();
            let swaps = swaps(&record.config.withdraw(&self.root)?);
            return Ok(ConfigEdit { swaps, outdates_daemon: true, sources, script: None });
        }
        let before = containerd::Config::load(path, release, &self.root)?;
        let wanted = self.handlers(next, before.systemd_cgroup(), Placement::for_containerd)?;
        // Even with the record lost, a handler that runs from our directory is ours.
        let mut ours = record.config.clone();
        let is_in_ours = |it: &&containerd::Handler| {
            next.directories.values().any(|ours| Utf8Path::new(it.path()).starts_with(&ours.path))
        };
        wanted.iter().filter(is_in_ours).for_each(|it| ours.claim(it));
        let edit = match generator {
            Some(generator) => before.edit_generated(generator, &ours, &wanted, &self.root)?,
            None => before.edit(&ours, &wanted)?,
        };
        sources.extend(edit.config.files().map(|(path, _)| path.to_owned()));
        next.config = edit.footprint.clone();
        Ok(ConfigEdit {
            swaps: swaps(&edit.changes),
            outdates_daemon: edit.outdates_daemon,
            sources,
            script: Some(Script::Containerd { before, ours, edit: edit.into() }),
        })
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
        let mut sources = vec![main.to_owned()];
        sources.extend(self.root.files_under(drop_ins)?.into_iter().filter(|it| *it != ours));
        let mut config = crio::Config::default();
        for path in &sources {
            if let Some(text) = self.root.read(path).map_err(failed("read", path))? {
                config.add(path, &text)?;
            }
        }
        if release < CRIO_ANY_SHIM {
            ensure_shims_suit_crio(release, next)?;
        }
        let handlers = |record| self.handlers(record, config.systemd_cgroup(), Placement::for_crio);
        let (replaced, wanted) = (handlers(record)?, handlers(next)?);
        let text = (!wanted.is_empty()).then(|| config.drop_in(&wanted)).transpose()?;
        let swap = self.own_file(&ours, text, Scratch::Above)?;
        let outdates_daemon = self.root.exists(&ours) && swap.changes_anything();
        let mut flags = vec![format!("--config-dir={drop_ins}")];
        // A named file that is missing is fatal.
        flags.extend(self.root.exists(main).then(|| format!("--config={main}")));
        sources.push(ours);
        let script = Some(Script::Crio { flags, replaced, wanted });
        Ok(ConfigEdit { swaps: vec![swap], outdates_daemon, sources, script })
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

/// The drop-in that has the daemon's unit load `config`. Of two such flags, the last one counts.
fn command_loading(daemon: &Daemon, config: &Utf8Path) -> Option<(Utf8PathBuf, String)> {
    let running = daemon.running.as_ref()?;
    let mut arguments = running.process.arguments().0;
    let short = arguments.iter().any(|it| it == "-c" || it.starts_with("-c="));
    let flag = format!("{}={config}", if short { "-c" } else { "--config" });
    arguments.retain(|it| *it != flag);
    arguments.push(flag);
    Some((
        units::command_override(&running.service.name),
        units::command(&daemon.binary, &arguments),
    ))
}
