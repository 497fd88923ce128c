//! Our drop-in in CRI-O's config.

use camino::{Utf8Path, Utf8PathBuf};
use shimwright_api::{Binary, Handler};
use shimwright_containerd_config::Release;
use shimwright_crio_config as crio;

use super::{settings, values};
use crate::builder::Context;
use crate::files::{NodeFiles, cannot, files_under, text};
use crate::node_plan::{ConfigEdit, CrioSettingsChange, RehearsalInput};
use crate::placement::Placement;
use crate::record::{DraftPlace, Record, Swap};
use crate::refusal::Refusal;

/// From this release on, CRI-O takes a shim of any name.
const TAKES_ANY_SHIM: Release = Release::new(1, 37);
/// From this release on, CRI-O's built-in handler is crun, and not runc.
const HAS_CRUN_BUILT_IN: Release = Release::new(1, 31);

/// Where CRI-O's config is, and which release reads it.
#[derive(Clone, Copy)]
pub(crate) struct Source<'a> {
    pub(crate) release: Release,
    pub(crate) main: &'a Utf8Path,
    pub(crate) drop_ins: &'a Utf8Path,
}

/// CRI-O's config without our drop-in.
pub(super) struct Theirs {
    pub(super) config: crio::Config,
    paths: Vec<Utf8PathBuf>,
}

impl Source<'_> {
    fn our_drop_in(self) -> Utf8PathBuf {
        self.drop_ins.join(crio::DROP_IN)
    }

    pub(super) fn load(self, files: &dyn NodeFiles) -> Result<Theirs, Refusal> {
        let mut paths = vec![self.main.to_owned()];
        paths.extend(files_under(files, self.drop_ins)?);
        paths.retain(|path| *path != self.our_drop_in());
        let mut config = if self.release < HAS_CRUN_BUILT_IN {
            crio::Config::with_runc_built_in()
        } else {
            crio::Config::default()
        };
        for path in &paths {
            if let Some(text) = files.read(path).map_err(cannot("read", path))? {
                config.add(path, &text)?;
            }
        }
        Ok(Theirs { config, paths })
    }
}

/// Makes our drop-in hold the handlers of `next`.
pub(crate) fn edit(
    cx: &Context<'_>,
    source: Source<'_>,
    next: &Record,
) -> Result<ConfigEdit, Refusal> {
    let Theirs { mut config, paths: mut sources } = source.load(cx.files)?;
    let settings = CrioSettingsChange {
        replaced: settings::of_all(cx.record, settings::for_crio)?,
        wanted: settings::of_all(next, settings::for_crio)?,
    };
    let has_settings = !settings.wanted.is_empty();
    config.want(&settings.wanted);
    if source.release < TAKES_ANY_SHIM {
        ensure_shims_are_named_for(source.release, next)?;
    }
    let replaced = cx.handlers(cx.record, config.systemd_cgroup(), entry)?;
    let wanted = cx.handlers(next, config.systemd_cgroup(), entry)?;
    config.ensure_default_outlasts(&replaced, &wanted)?;
    let log_level = values::log_level(next);
    let path = source.our_drop_in();
    let before = text(cx.files, &path)?;
    let mut after = None;
    if !wanted.is_empty() || log_level.is_some() || has_settings {
        after = Some(config.drop_in_after(before.as_deref(), &wanted, log_level.as_deref())?);
    }
    // CRI-O may have started without the settings that a repair puts back.
    let outdates_daemon = (before.is_some() || has_settings) && before != after;
    let mut flags = vec![format!("--config-dir={}", source.drop_ins)];
    // CRI-O refuses to start if a file that a flag names is missing.
    if cx.files.has(source.main) {
        flags.push(format!("--config={}", source.main));
    }
    sources.push(path.clone());
    Ok(ConfigEdit {
        swaps: vec![Swap::File { path, before, after, draft: DraftPlace::Above }],
        outdates_daemon,
        sources,
        rehearsal: Some(RehearsalInput::Crio { flags, replaced, wanted, settings }),
        ..ConfigEdit::default()
    })
}

fn entry(placement: &Placement, handler: &Handler) -> Option<crio::Handler> {
    let name = handler.name.as_str();
    let path = placement.binary(handler)?;
    let mut entry = match &handler.binary {
        Binary::Shim(_) => crio::Handler::shim(name, path.as_str()),
        _ => crio::Handler::oci_runtime(name, path.as_str()),
    };
    entry.config_file =
        handler.config_file.as_ref().map(|file| placement.resolve(file).into_string());
    entry.adopt = handler.adopt;
    entry.privileged_without_host_devices = handler.privileged_without_host_devices;
    entry.allowed_annotations = values::texts(placement, &handler.crio.allowed_annotations);
    entry.options = values::options(placement, &handler.crio.options);
    Some(entry)
}

fn ensure_shims_are_named_for(release: Release, record: &Record) -> Result<(), Refusal> {
    for handler in record.runtimes.values().flat_map(|payload| &payload.handlers) {
        let Binary::Shim(shim) = &handler.binary else { continue };
        let name = Utf8Path::new(shim.path.as_str()).file_name().unwrap_or_default();
        if !(name.starts_with("containerd-shim-") && name.ends_with("-v2")) {
            return Err(Refusal::Unsupported(format!(
                "CRI-O {release} runs only shims that are named containerd-shim-<name>-v2, and not {name}"
            )));
        }
    }
    Ok(())
}
