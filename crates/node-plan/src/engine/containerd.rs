//! Our part of containerd's config.

use std::collections::BTreeSet;

use camino::{Utf8Path, Utf8PathBuf};
use shimwright_api::{Binary, Handler, Name};
use shimwright_containerd_config::{
    self as containerd, Config, ConfigValue, Edit, FileChange, Footprint, Generator, Release,
    Wanted,
};

use super::values;
use crate::builder::Context;
use crate::change::Change;
use crate::distribution::with_generator;
use crate::needs::any_concerns_daemon;
use crate::node_plan::{ConfigEdit, RehearsalInput};
use crate::placement::Placement;
use crate::record::{DraftPlace, Manager, Record, Swap, salvaged};
use crate::refusal::Refusal;

/// Where containerd's config is, which release reads it, and what writes it anew at each start.
#[derive(Clone, Copy)]
pub(crate) struct Source<'a> {
    pub(crate) release: Release,
    pub(crate) path: &'a Utf8Path,
    pub(crate) generator: Option<&'a Generator>,
}

impl Source<'_> {
    fn paths(self) -> Vec<Utf8PathBuf> {
        let mut paths = vec![self.path.to_owned()];
        if let Some(generator) = self.generator {
            paths.extend(generator.sources(self.path));
        }
        paths
    }

    fn swaps(self, changes: &[FileChange]) -> Vec<Swap> {
        let row = self.generator.and_then(|generator| with_generator(generator, self.path));
        let is_watched = row.is_some_and(|row| row.watches_drop_ins);
        let draft = if is_watched { DraftPlace::Above } else { DraftPlace::Beside };
        changes.iter().map(|change| Swap::of_edit(change, draft)).collect()
    }
}

/// Makes the config hold the handlers of `next`, and notes in `next` what is ours in it.
pub(crate) fn edit(
    cx: &Context<'_>,
    source: Source<'_>,
    snapshotters: &[containerd::Snapshotter],
    config_values: &[ConfigValue],
    next: &mut Record,
) -> Result<ConfigEdit, Refusal> {
    let mut sources = source.paths();
    // A distribution that is not running may not have generated the config, so a removal of the last
    // runtime goes by the record alone.
    if source.generator.is_some() && !cx.facts.is_live && !any_concerns_daemon(next) {
        next.config = Footprint::default();
        let swaps = source.swaps(&cx.record.config.withdraw(&cx.files)?);
        return Ok(ConfigEdit { swaps, outdates_daemon: true, sources, ..ConfigEdit::default() });
    }
    let editor = Editor::new(cx, source, snapshotters, config_values, next)?;
    let edit = editor.choose_edit()?;
    let Editor { before, ours, .. } = editor;
    sources.extend(edit.config.files().map(|(path, _)| path.to_owned()));
    next.config = edit.footprint.clone();
    // The daemon lists its handlers, but not all of its settings. It may have started without those
    // that a repair puts back.
    let may_lack_values = !config_values.is_empty() && !edit.changes.is_empty();
    Ok(ConfigEdit {
        swaps: source.swaps(&edit.changes),
        outdates_daemon: edit.outdates_daemon || may_lack_values,
        sources,
        rehearsal: Some(RehearsalInput::Containerd {
            before: before.into(),
            ours,
            edit: edit.into(),
        }),
        ..ConfigEdit::default()
    })
}

/// Edits containerd's config, and chooses the form of each of our handlers. They inherit the
/// settings of the node's default handler. Shimwright 0.1 wrote them without those settings, and
/// rewriting a handler takes a restart, so an old one may be left in its old form.
struct Editor<'a> {
    cx: &'a Context<'a>,
    generator: Option<&'a Generator>,
    before: Config,
    /// What is ours in `before`.
    ours: Footprint,
    inheriting: Vec<containerd::Handler>,
    /// The same handlers, in the same order, as Shimwright 0.1 wrote them.
    not_inheriting: Vec<containerd::Handler>,
    /// Whether Shimwright 0.1 took the node for one with another cgroup driver than it has.
    had_wrong_driver: bool,
    snapshotters: &'a [containerd::Snapshotter],
    config_values: &'a [ConfigValue],
    log_level: Option<String>,
}

impl<'a> Editor<'a> {
    fn new(
        cx: &'a Context<'a>,
        source: Source<'a>,
        snapshotters: &'a [containerd::Snapshotter],
        config_values: &'a [ConfigValue],
        next: &Record,
    ) -> Result<Self, Refusal> {
        let before = Config::load(source.path, source.release, &cx.files)?;
        let systemd_cgroup = before.without(&cx.record.config)?.systemd_cgroup();
        let as_once_read = before.systemd_cgroup_by_exact_keys();
        let mut inheriting = cx.handlers(next, systemd_cgroup, entry)?;
        let mut not_inheriting = cx.handlers(next, as_once_read, entry)?;
        for handler in &mut not_inheriting {
            handler.inherits = false;
        }
        // Where only a person can restart the node, the proof comes after the journal is gone. An
        // adopted handler could then not be put back in the generator's files.
        let running = cx.facts.daemon.as_ref().and_then(|daemon| daemon.running.as_ref());
        if source.generator.is_some()
            && running.is_some_and(|daemon| daemon.service.manager == Manager::Person)
        {
            for handler in inheriting.iter_mut().chain(&mut not_inheriting) {
                handler.adopt = false;
            }
        }
        // Even with the record lost, a handler that runs from one of our directories is ours.
        let mut ours = cx.record.config.clone();
        for handler in &inheriting {
            let binary = Utf8Path::new(handler.path());
            if next.directories.values().any(|directory| binary.starts_with(&directory.path)) {
                ours.claim(handler);
            }
        }
        // With the record lost, a default of ours that replaced the node's own has no comment that
        // marks it. It is claimed here, or it would outlast the handler or the snapshotter that it
        // names.
        if source.generator.is_none() && cx.record.runtimes.values().any(salvaged::is_salvaged) {
            let added = inheriting.iter().filter(|handler| !handler.adopt);
            let handlers = added.map(|handler| ConfigValue::default_handler(&handler.name));
            let supplied = snapshotters
                .iter()
                .map(|supplied| ConfigValue::default_snapshotter(&supplied.name));
            for default in handlers.chain(supplied).filter(|value| config_values.contains(value)) {
                before.claim(&default, &mut ours);
            }
        }
        Ok(Self {
            cx,
            generator: source.generator,
            before,
            ours,
            inheriting,
            not_inheriting,
            had_wrong_driver: systemd_cgroup != as_once_read,
            snapshotters,
            config_values,
            log_level: values::log_level(next),
        })
    }

    /// Chooses whether the old handlers of the runtimes that change are rewritten to inherit. They
    /// are, unless that would be the only cause of a restart, or would have a repair write
    /// something new.
    fn choose_edit(&self) -> Result<Edit, Refusal> {
        let Context { record, changes, .. } = self.cx;
        let names = self.inheriting.iter().map(|handler| handler.name.as_str());
        let all_old: BTreeSet<&str> =
            names.filter(|name| record.config.predates_inheritance(name)).collect();
        let as_they_are = self.edit_keeping(&all_old)?;

        let mut changes = changes.to_vec();
        changes.retain(|change| !change.payload().is_some_and(salvaged::is_salvaged));
        let payloads = changes.iter().filter_map(|change| change.payload());
        let mut untouched = all_old.clone();
        untouched.retain(|name| payloads.clone().all(|payload| payload.handler(name).is_none()));
        if untouched == all_old {
            return Ok(as_they_are);
        }
        let renewed = self.edit_keeping(&untouched)?;
        let restarts_anyway = !as_they_are.changes.is_empty();
        let is_free = renewed.changes.is_empty();
        // A handler with the wrong cgroup driver is worth a restart: its pods run outside their
        // limits, so no proof would pass.
        let is_worth_it = restarts_anyway || is_free || self.had_wrong_driver;
        if as_they_are.outdates_daemon || is_worth_it && !Change::are_repair(&changes, record) {
            Ok(renewed)
        } else {
            Ok(as_they_are)
        }
    }

    /// The edit in which the handlers named in `old` do not inherit, and all others do.
    fn edit_keeping(&self, old: &BTreeSet<&str>) -> Result<Edit, Refusal> {
        let mut wanted = Wanted::default();
        for (inheriting, not_inheriting) in self.inheriting.iter().zip(&self.not_inheriting) {
            let is_old = old.contains(inheriting.name.as_str());
            wanted.handlers.push(if is_old { not_inheriting } else { inheriting }.clone());
        }
        wanted.snapshotters = self.snapshotters.to_vec();
        wanted.values = self.config_values.to_vec();
        wanted.log_level.clone_from(&self.log_level);
        Ok(match self.generator {
            Some(generator) => {
                self.before.edit_generated(generator, &self.ours, &wanted, &self.cx.files)?
            }
            None => self.before.edit(&self.ours, &wanted)?,
        })
    }
}

fn entry(placement: &Placement, handler: &Handler) -> Option<containerd::Handler> {
    let name = handler.name.as_str();
    let path = placement.binary(handler)?;
    let mut entry = match &handler.binary {
        Binary::Shim(shim) => {
            let shim_type = shim.r#type.as_ref().map(|shim_type| shim_type.as_str());
            containerd::Handler::shim(name, path.as_str(), shim_type)
        }
        _ => containerd::Handler::oci_runtime(name, path.as_str()),
    };
    let settings = &handler.containerd;
    entry.adopt = handler.adopt;
    entry.stands_in_for_default = handler.default;
    entry.privileged_without_host_devices = handler.privileged_without_host_devices;
    entry.pod_annotations = values::texts(placement, &settings.pod_annotations);
    entry.container_annotations = values::texts(placement, &settings.container_annotations);
    entry.snapshotter = settings.snapshotter.as_ref().map(Name::to_string);
    entry.options = values::options(placement, &settings.options);
    if let Some(file) = &handler.config_file {
        entry.options.insert("ConfigPath".to_owned(), placement.resolve(file).into_string().into());
    }
    Some(entry)
}
