//! What makes a service a snapshotter: containerd's proxy plugin, and a socket that is its alone.
//!
//! The feature for services writes its unit, and starts and stops it.

use std::collections::BTreeMap;

use camino::Utf8PathBuf;
use shimwright_api::{Name, Payload, Snapshotter};
use shimwright_containerd_config as containerd;

use super::contract::{Demand, Feature, NeededFact};
use super::loss::Loss;
use crate::boot_files::BootFile;
use crate::builder::{Context, PlanBuilder, Proxy};
use crate::change::Change;
use crate::placement::Placement;
use crate::record::{Engine, Record};
use crate::refusal::Refusal;
use crate::units;

pub(super) struct Snapshotters;

/// The socket of each snapshotter.
type Sockets = BTreeMap<Name, Utf8PathBuf>;

impl Feature for Snapshotters {
    fn plan(&self, cx: &Context<'_>, out: &mut PlanBuilder) -> Result<(), Refusal> {
        let Some(Engine::Containerd { release, config, .. }) = &out.engine else { return Ok(()) };
        let runtimes = &out.plan.next.runtimes;
        let mut systemd_cgroup = false;
        if runtimes.values().any(|payload| !payload.snapshotters.is_empty()) {
            let config = containerd::Config::load(config, *release, &cx.files)?;
            systemd_cgroup = config.without(&cx.record.config)?.systemd_cgroup();
        }
        let mut sockets = Sockets::new();
        for (runtime, payload) in runtimes {
            let mut placement = cx.place(cx.record, runtime, payload)?;
            placement.variables.systemd_cgroup = systemd_cgroup;
            for snapshotter in &payload.snapshotters {
                let socket = placement.inside(snapshotter.socket.as_str());
                ensure_it_is_free(cx, &snapshotter.name, &socket, &sockets)?;
                out.snapshotters.push(plugin(&placement, snapshotter, &socket));
                sockets.insert(snapshotter.name.clone(), socket.clone());
                let program = placement.program(&snapshotter.command, &snapshotter.env);
                out.proxies.insert(snapshotter.name.clone(), Proxy { program, socket });
            }
        }
        out.plan.next.snapshotters = sockets;
        Ok(())
    }

    fn needed_facts<'a>(&self, _record: &'a Record, _change: &'a Change) -> Vec<NeededFact<'a>> {
        Vec::new()
    }

    /// Runtimes cannot share a snapshotter's name or socket, so the plan refuses the second one.
    fn demands(&self, _payload: &Payload) -> Vec<Demand> {
        Vec::new()
    }

    /// The feature for services watches a snapshotter's unit and socket.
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

    /// The host finds the snapshotters again in containerd's config.
    fn loss_with_record(&self) -> Option<Loss> {
        None
    }

    fn joins_a_withdrawal(&self) -> bool {
        true
    }
}

/// Refuses a snapshotter whose name or socket is already in use. `earlier` are the snapshotters
/// that this plan has so far.
fn ensure_it_is_free(
    cx: &Context<'_>,
    name: &Name,
    socket: &Utf8PathBuf,
    earlier: &Sockets,
) -> Result<(), Refusal> {
    let unit = units::path(&units::snapshotter_unit(name));
    let is_new = cx.record.snapshotters.get(name) != Some(socket) && !cx.files.has(&unit);
    if earlier.values().any(|other| other == socket) || is_new && cx.files.is_listened_on(socket) {
        return Err(Refusal::Taken(socket.clone()));
    }
    if earlier.contains_key(name) {
        return Err(Refusal::Taken(unit));
    }
    Ok(())
}

fn plugin(
    placement: &Placement,
    snapshotter: &Snapshotter,
    socket: &Utf8PathBuf,
) -> containerd::Snapshotter {
    let mut plugin = containerd::Snapshotter::new(snapshotter.name.as_str(), socket.as_str());
    if let Some(directory) = &snapshotter.data_directory {
        plugin.root = Some(placement.inside(directory.as_str()).into_string());
    }
    plugin
}
