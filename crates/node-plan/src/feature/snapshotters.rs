//! Snapshotters, as systemd services that are up before containerd.
//!
//! Only the units of the runtimes that change are touched, so that one runtime's trouble never holds
//! up another.

use std::collections::BTreeMap;

use camino::Utf8PathBuf;
use shimwright_api::{Name, Payload, Snapshotter};
use shimwright_containerd_config as containerd;

use super::services::{UnitFiles, daemon_units, ensure_systemd};
use crate::builder::{Context, Feature, PlanBuilder};
use crate::change::Change;
use crate::placement::Placement;
use crate::record::{Engine, SnapshotterChange, Step, salvaged};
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
        // The next text of each unit that is touched. With `None`, the unit goes.
        let mut texts = BTreeMap::new();
        for (runtime, payload) in runtimes {
            let mut placement = cx.place(cx.record, runtime, payload)?;
            placement.variables.systemd_cgroup = systemd_cgroup;
            for snapshotter in &payload.snapshotters {
                let socket = placement.inside(snapshotter.socket.as_str());
                ensure_it_can_run(cx, &snapshotter.name, &socket, &sockets)?;
                out.snapshotters.push(plugin(&placement, snapshotter, &socket));
                if is_touched(cx, runtime, payload) {
                    let text = unit_text(cx, &placement, snapshotter, &socket);
                    texts.insert(snapshotter.name.clone(), Some(text));
                    out.plan.watch.push(socket.clone());
                }
                sockets.insert(snapshotter.name.clone(), socket);
            }
        }
        let going = cx.record.snapshotters.keys().filter(|name| !sockets.contains_key(*name));
        texts.extend(going.map(|name| (name.clone(), None)));
        for (name, text) in texts {
            plan_unit(cx, out, &name, text, sockets.get(&name))?;
        }
        out.plan.next.snapshotters = sockets;
        Ok(())
    }
}

/// A salvaged payload lacks its snapshotters' commands, so their units stay as they are.
fn is_touched(cx: &Context<'_>, runtime: &Name, payload: &Payload) -> bool {
    let is_its_change = |change: &&Change| change.name() == runtime;
    cx.changes.iter().any(is_its_change) && !salvaged::is_salvaged(payload)
}

/// `earlier` are the snapshotters that this plan has already.
fn ensure_it_can_run(
    cx: &Context<'_>,
    name: &Name,
    socket: &Utf8PathBuf,
    earlier: &Sockets,
) -> Result<(), Refusal> {
    ensure_systemd(cx, &format!("the snapshotter {name}"))?;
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

fn unit_text(
    cx: &Context<'_>,
    placement: &Placement,
    snapshotter: &Snapshotter,
    socket: &Utf8PathBuf,
) -> String {
    let program = placement.program(&snapshotter.command, &snapshotter.env);
    units::snapshotter(&snapshotter.name, &program, socket, &daemon_units(cx))
}

/// Writes or deletes one unit, and starts or stops it if it changes or is down.
fn plan_unit(
    cx: &Context<'_>,
    out: &mut PlanBuilder,
    name: &Name,
    text: Option<String>,
    socket: Option<&Utf8PathBuf>,
) -> Result<(), Refusal> {
    let unit = units::snapshotter_unit(name);
    let path = units::path(&unit);
    let has_unit = text.is_some();
    let files = UnitFiles::new(cx, &unit, text)?;
    let is_live = cx.facts.is_live;
    let is_down = is_live && socket.is_some_and(|socket| !cx.files.is_listened_on(socket));
    if files.file.changes_anything() || is_down {
        let old_socket = cx.record.snapshotters.get(name);
        out.plan.steps.push(Step::Snapshotter(SnapshotterChange {
            name: name.clone(),
            had_unit: cx.files.has(&path),
            has_unit,
            was_up: is_live && old_socket.is_some_and(|socket| cx.files.is_listened_on(socket)),
        }));
    }
    out.units.extend([path, units::enabling_link(&unit)]);
    files.add_to(out);
    Ok(())
}
