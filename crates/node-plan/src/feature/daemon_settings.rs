//! The daemon's own settings. They are written along with the handlers, in the same edit.

use camino::Utf8PathBuf;
use shimwright_api::{ConfigText, Handler, Name, Payload};
use shimwright_containerd_config::{Config, ConfigValue};

use super::contract::{Demand, Feature, NeededFact};
use super::default_handler::note_default_handler;
use super::loss::{Loss, OwnerlessSettings, Traces, unfit};
use crate::boot_files::BootFile;
use crate::builder::{Context, PlanBuilder};
use crate::change::Change;
use crate::engine::settings;
use crate::record::{Engine, Record};
use crate::refusal::Refusal;

pub(super) struct DaemonSettings;

impl Feature for DaemonSettings {
    fn plan(&self, cx: &Context<'_>, out: &mut PlanBuilder) -> Result<(), Refusal> {
        let Some(engine) = &out.engine else { return Ok(()) };
        for payload in cx.changes.iter().filter_map(|change| change.payload()) {
            ensure_it_is_for(engine, payload)?;
        }
        if let Engine::Containerd { release, config, .. } = engine {
            if let Some(name) = out.plan.next.default_snapshotter()
                && cx.facts.is_live
                && !cx.record.runtimes.values().any(|payload| keeps_layers_for(payload, name))
            {
                ensure_images_can_move(&settings::nodes_own(cx, config, *release)?, name)?;
            }
            out.config_values.extend(settings::of_all(&out.plan.next, settings::for_containerd)?);
        }
        Ok(())
    }

    fn needed_facts<'a>(&self, _record: &'a Record, _change: &'a Change) -> Vec<NeededFact<'a>> {
        Vec::new()
    }

    /// Settings that are refused demand nothing, since the plan fails on them.
    fn demands(&self, payload: &Payload) -> Vec<Demand> {
        let mut demands = Vec::new();
        for wanted in settings::for_containerd(payload).unwrap_or_default() {
            let subject = format!("containerd's {}", wanted.key());
            demands.push(Demand { subject, value: wanted.value().to_string() });
        }
        for wanted in settings::for_crio(payload).unwrap_or_default() {
            let subject = format!("CRI-O's {}", wanted.key());
            demands.push(Demand { subject, value: wanted.value().to_string() });
        }
        demands
    }

    /// The feature for handlers watches the config's files, since it makes the edit.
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
        Some(Loss {
            rank: 0,
            what: "values that were replaced in containerd's config",
            found_as_wanted: Some(found_as_wanted),
            ownerless: Some(&DaemonSettings),
        })
    }

    fn joins_a_withdrawal(&self) -> bool {
        true
    }
}

impl OwnerlessSettings for DaemonSettings {
    fn salvage(
        &self,
        traces: &Traces<'_>,
        record: &mut Record,
        stand_in: &mut Payload,
    ) -> Result<(), Refusal> {
        let mut plain = Vec::new();
        for value in traces.values {
            let text = value.value().as_str().unwrap_or_default();
            if *value == ConfigValue::default_handler(text) {
                note_default_handler(record, text);
            } else if *value == ConfigValue::default_snapshotter(text) {
                let supplies_it = |payload: &&mut Payload| {
                    payload.snapshotters.iter().any(|snapshotter| snapshotter.name == text)
                };
                let supplier = record.runtimes.values_mut().find(supplies_it);
                let owner = supplier.unwrap_or(&mut *stand_in);
                owner.containerd.default_snapshotter = text.parse().ok();
            } else if *value != ConfigValue::registry_folder(text) {
                // The folder of registries is left out, since a plan sets it for the registries.
                plain.push(value.clone());
            }
        }
        stand_in.containerd.config = as_config(&plain)?;
        Ok(())
    }

    fn move_claimed(
        &self,
        manifest: &Payload,
        stand_in: &mut Payload,
        owner: &mut Payload,
    ) -> Result<(), Refusal> {
        let keys = Vec::from_iter(settings::for_containerd(manifest)?.iter().map(ConfigValue::key));
        let (mut claimed, unclaimed): (Vec<_>, Vec<_>) =
            values_in_config(stand_in)?.into_iter().partition(|value| keys.contains(&value.key()));
        claimed.extend(values_in_config(owner)?);
        stand_in.containerd.config = as_config(&unclaimed)?;
        owner.containerd.config = as_config(&claimed)?;
        if manifest.containerd.default_snapshotter.is_some()
            && let Some(name) = stand_in.containerd.default_snapshotter.take()
        {
            owner.containerd.default_snapshotter = Some(name);
        }
        Ok(())
    }

    fn are_in(&self, payload: &Payload) -> bool {
        payload.containerd.config.is_some() || payload.containerd.default_snapshotter.is_some()
    }

    fn names(&self, stand_in: &Payload) -> Vec<String> {
        let values = settings::for_containerd(stand_in).unwrap_or_default();
        values.iter().map(ConfigValue::key).collect()
    }
}

/// The values of `installed` that containerd's config already had, so that no edit has set them.
fn found_as_wanted(record: &Record, _runtime: &Name, installed: &Payload) -> Vec<String> {
    let mut found = Vec::new();
    if !matches!(record.engine, Some(Engine::Crio { .. })) {
        for value in settings::for_containerd(installed).unwrap_or_default() {
            if !record.config.has_set(&value) {
                found.push(format!("containerd's {} = {}", value.key(), value.value()));
            }
        }
    }
    found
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

/// Refuses a runtime that has no handler, and has settings only for the daemon that the node does
/// not run. It would otherwise count as installed, with none of its settings in force.
fn ensure_it_is_for(engine: &Engine, payload: &Payload) -> Result<(), Refusal> {
    let (other, is_only_for_other) = if engine.is_containerd() {
        ("crio", payload.containerd.is_empty() && !payload.crio.is_empty())
    } else {
        ("containerd", payload.crio.is_empty() && !payload.containerd.is_empty())
    };
    if is_only_for_other && !payload.handlers.iter().any(Handler::is_installed) {
        return Err(Refusal::Unsupported(format!(
            "the node runs {engine}, and the runtime has settings only under `{other}`"
        )));
    }
    Ok(())
}

/// Whether an installed payload has already made containerd keep its images' layers for
/// `snapshotter`. That setting stays even while the payload's default is withdrawn.
fn keeps_layers_for(installed: &Payload, snapshotter: &Name) -> bool {
    installed.containerd.default_snapshotter.as_ref() == Some(snapshotter)
}

/// Refuses a new default snapshotter on a node that discards its images' layers. When a running pod
/// restarts a container, containerd must unpack its image again for the new default. Without the
/// layers that fails for good, since the kubelet sees no reason to pull.
fn ensure_images_can_move(own: &Config, snapshotter: &Name) -> Result<(), Refusal> {
    if own.discards_layers() && own.default_snapshotter() != snapshotter.as_str() {
        return Err(Refusal::Unsupported(format!(
            "the node has discard_unpacked_layers = true, so its images cannot be unpacked for {snapshotter}, and its pods could not restart a container; install this runtime in the node's image"
        )));
    }
    Ok(())
}
