//! The daemon's own settings. They are written along with the handlers, in the same edit.

use shimwright_api::{Handler, Name, Payload};
use shimwright_containerd_config::Config;

use crate::builder::{Context, Demand, Feature, PlanBuilder};
use crate::engine::settings;
use crate::record::Engine;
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
}

/// A runtime with no handler, and with settings only for the other daemon, would count as installed
/// without them.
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

/// Whether an installed payload has had the node keep its layers, even if its default is withdrawn.
fn keeps_layers_for(installed: &Payload, snapshotter: &Name) -> bool {
    installed.containerd.default_snapshotter.as_ref() == Some(snapshotter)
}

/// A running pod restarts a container on the new default, for which containerd unpacks its image
/// again. Without the layers that fails for good, since the kubelet sees no reason to pull.
fn ensure_images_can_move(own: &Config, snapshotter: &Name) -> Result<(), Refusal> {
    if own.discards_layers() && own.default_snapshotter() != snapshotter.as_str() {
        return Err(Refusal::Unsupported(format!(
            "the node has discard_unpacked_layers = true, so its images cannot be unpacked for {snapshotter}, and its pods could not restart a container; install this runtime in the node's image"
        )));
    }
    Ok(())
}
