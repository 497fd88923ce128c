//! A runtime's services and snapshotters, as systemd units.
//!
//! Only the units of the runtimes that change are touched, so that one runtime's trouble never holds
//! up another. Only a change of the payload stops a service: a repair puts a unit back, and leaves
//! a program that runs to the pods that may need it.

use camino::Utf8PathBuf;
use shimwright_api::{Payload, ServiceType};

use super::contract::{Demand, Feature, NeededFact};
use super::loss::Loss;
use crate::boot_files::BootFile;
use crate::builder::{Context, PlanBuilder};
use crate::change::Change;
use crate::facts::Daemon;
use crate::record::{
    DraftPlace, Engine, Manager, Record, ServiceAction, ServiceChange, ServiceId, Step, Swap,
    salvaged,
};
use crate::refusal::Refusal;
use crate::services::{Definition, PlacedService, Transition, installed, is_up, sign_of_life};
use crate::{distribution, units};

/// Extra time to wait for a busy systemd, beyond the unit's own timeouts.
const SPARE_SECONDS: u64 = 15;

pub(super) struct Services;

impl Feature for Services {
    /// The batch is planned as a whole, since a snapshotter may go from one runtime to another.
    fn plan(&self, cx: &Context<'_>, out: &mut PlanBuilder) -> Result<(), Refusal> {
        let mut outdated: Vec<PlacedService<'_>> = Vec::new();
        let mut staying: Vec<ServiceId> = Vec::new();
        let mut wanted: Vec<PlacedService<'_>> = Vec::new();
        for change in cx.changes {
            let transition = Transition::of(cx.record, &cx.facts.machine, cx.files, change)?;
            outdated.extend(transition.outdated);
            staying.extend(transition.staying);
            // A salvaged payload lacks its services' commands, so their units stay as they are.
            if !change.payload().is_some_and(salvaged::is_salvaged) {
                wanted.extend(transition.wanted);
            }
        }
        for service in outdated.iter().rev() {
            let goes = wanted.iter().all(|successor| successor.id != service.id);
            plan_stop(cx, out, service, goes)?;
        }
        for service in &wanted {
            plan_start(cx, out, service, &staying)?;
        }
        Ok(())
    }

    fn needed_facts<'a>(&self, _record: &'a Record, _change: &'a Change) -> Vec<NeededFact<'a>> {
        Vec::new()
    }

    /// A service's unit has its runtime's name in its own, so no two runtimes can want the same one.
    fn demands(&self, _payload: &Payload) -> Vec<Demand> {
        Vec::new()
    }

    fn watch(&self, cx: &Context<'_>, planned: &PlanBuilder) -> Result<Vec<Utf8PathBuf>, Refusal> {
        let next = &planned.plan.next;
        let mut paths = Vec::new();
        for change in cx.changes {
            let Some(payload) = change.payload() else { continue };
            // The plan leaves a salvaged payload's units as they are, so it cannot mend them.
            if salvaged::is_salvaged(payload) {
                continue;
            }
            for service in installed(next, change.name(), payload) {
                // A snapshotter's unit is planned only if containerd's config is.
                if service.as_snapshotter().is_none_or(|name| planned.proxies.contains_key(name)) {
                    let unit = service.unit();
                    paths.extend([units::path(&unit), units::enabling_link(&unit)]);
                    paths.extend(sign_of_life(next, &service));
                }
            }
        }
        Ok(paths)
    }

    fn boot_files(&self) -> &'static [BootFile] {
        &[]
    }

    /// The host finds the services again by the names of their units.
    fn loss_with_record(&self) -> Option<Loss> {
        None
    }

    fn joins_a_withdrawal(&self) -> bool {
        false
    }
}

fn plan_stop(
    cx: &Context<'_>,
    out: &mut PlanBuilder,
    service: &PlacedService<'_>,
    goes: bool,
) -> Result<(), Refusal> {
    let is_called_by_daemon = service.id.as_snapshotter().is_some();
    let action =
        if goes && is_called_by_daemon { ServiceAction::StopLast } else { ServiceAction::Stop };
    out.plan.steps.push(step(cx, service, action));
    if goes {
        plan_unit(cx, out, &service.id, None)?;
    }
    Ok(())
}

/// Plans a service's unit, and starts the service if it is new, changed or down. `staying` are the
/// services that the node has, and that the batch does not stop.
fn plan_start(
    cx: &Context<'_>,
    out: &mut PlanBuilder,
    service: &PlacedService<'_>,
    staying: &[ServiceId],
) -> Result<(), Refusal> {
    let daemons = daemon_units(cx);
    let text = match &service.definition {
        Definition::Listed { runtime, service: listed } => {
            units::service(runtime, listed, &service.program, &daemons)
        }
        Definition::Snapshotter { name, .. } => {
            // A node with CRI-O runs no snapshotter.
            let Some(proxy) = out.proxies.get(*name) else { return Ok(()) };
            units::snapshotter(name, &proxy.program, &proxy.socket, &daemons)
        }
    };
    let id = &service.id;
    ensure_systemd(cx, id)?;
    plan_unit(cx, out, id, Some(text))?;
    if !staying.contains(id) {
        out.plan.steps.push(step(cx, service, ServiceAction::Start));
    } else if cx.facts.is_live && !is_up(cx.files, cx.record, id) {
        out.plan.steps.push(step(cx, service, ServiceAction::Revive));
    }
    Ok(())
}

fn step(cx: &Context<'_>, placed: &PlacedService<'_>, action: ServiceAction) -> Step {
    let was_up = cx.facts.is_live && is_up(cx.files, cx.record, &placed.id);
    Step::Service(match &placed.definition {
        Definition::Snapshotter { name, .. } => ServiceChange::of_snapshotter(name, action, was_up),
        Definition::Listed { service, .. } => {
            // A start that fails ends with a stop, and a stop waits once after SIGTERM and once
            // after SIGKILL.
            let longest = service.start_timeout() + service.stop_timeout() * 2;
            ServiceChange {
                service: placed.id.clone(),
                action,
                was_up,
                is_oneshot: service.kind == ServiceType::Oneshot,
                patience_seconds: longest.as_secs() + SPARE_SECONDS,
            }
        }
    })
}

fn ensure_systemd(cx: &Context<'_>, service: &ServiceId) -> Result<(), Refusal> {
    let of_daemon = cx.facts.daemon.as_ref().and_then(Daemon::service);
    if of_daemon.is_some_and(|of_daemon| of_daemon.manager != Manager::Systemd) {
        return Err(Refusal::Unsupported(format!("{service} needs systemd")));
    }
    Ok(())
}

/// The daemon's unit or, where no daemon runs, each unit that it may have.
fn daemon_units(cx: &Context<'_>) -> String {
    match (cx.facts.daemon.as_ref().and_then(Daemon::service), &cx.facts.engine) {
        (Some(service), _) => service.name.clone(),
        (None, Some(Engine::Crio { .. })) => "crio.service".to_owned(),
        (None, _) => distribution::containerd_units().join(" "),
    }
}

/// Writes a unit's file, and the link that has it start at boot. With no `text`, both go.
fn plan_unit(
    cx: &Context<'_>,
    out: &mut PlanBuilder,
    service: &ServiceId,
    text: Option<String>,
) -> Result<(), Refusal> {
    let unit = service.unit();
    let path = units::path(&unit);
    let link = units::enabling_link(&unit);
    let before = cx.files.link_target(&link);
    let after = text.is_some().then(|| path.clone());
    out.add_swap(cx.own_file(&path, text, DraftPlace::Beside)?);
    out.add_swap(Swap::Link { path: link, before, after });
    Ok(())
}
