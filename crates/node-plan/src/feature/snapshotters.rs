//! What makes a service a snapshotter: containerd's proxy plugin, and a socket that is its alone.
//!
//! The feature for services writes its unit, and starts and stops it.

use std::collections::BTreeMap;

use camino::Utf8PathBuf;
use shimwright_api::{Name, Snapshotter};
use shimwright_containerd_config as containerd;

use crate::builder::{Context, Feature, PlanBuilder, Proxy};
use crate::placement::Placement;
use crate::record::Engine;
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
            systemd_cgroup = config.systemd_cgroup_without(&cx.record.config)?;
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
}

/// `earlier` are the snapshotters that this plan has already.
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
