//! A runtime's services, as systemd units. Snapshotters get their units from here too.
//!
//! Only the units of the runtimes that change are touched, so that one runtime's trouble never holds
//! up another. Only a change of the payload stops a service: a repair puts a unit back, and leaves
//! a program that runs to the pods that may need it.

use shimwright_api::{HostService, Name, ServiceType};

use crate::builder::{Context, Feature, PlanBuilder};
use crate::change::Change;
use crate::facts::Daemon;
use crate::record::{
    DraftPlace, Engine, Manager, ServiceAction, ServiceChange, Step, Swap, salvaged,
};
use crate::refusal::Refusal;
use crate::services::{Placed, ServiceId, outdated};
use crate::{distribution, units};

/// For a busy systemd, beyond the unit's own timeouts.
const SPARE_SECONDS: u64 = 15;

pub(super) struct Services;

impl Feature for Services {
    fn plan(&self, cx: &Context<'_>, out: &mut PlanBuilder) -> Result<(), Refusal> {
        cx.changes.iter().try_for_each(|change| plan_runtime(cx, out, change))
    }

    fn joins_a_withdrawal(&self) -> bool {
        false
    }
}

fn plan_runtime(cx: &Context<'_>, out: &mut PlanBuilder, change: &Change) -> Result<(), Refusal> {
    let runtime = change.name();
    let [old, new] = [cx.record.runtimes.get(runtime), change.payload()].map(|payload| {
        let with_services = payload.filter(|payload| !payload.services.is_empty())?;
        Some(Placed::new(&cx.facts.machine, cx.files, cx.record, runtime, with_services))
    });
    let (old, new) = (old.transpose()?, new.transpose()?);
    let stopping = old.as_ref().map_or_else(Vec::new, |old| outdated(old, new.as_ref()));
    for service in stopping.iter().rev() {
        out.plan.steps.push(step(cx, runtime, service, ServiceAction::Stop));
        if !has_service(new.as_ref(), &service.name) {
            let unit = ServiceId::new(runtime, &service.name).unit();
            UnitFiles::new(cx, &unit, None)?.add_to(out);
        }
    }
    // A salvaged payload lacks its services' commands, so their units stay as they are.
    let Some(new) = new.filter(|new| !salvaged::is_salvaged(new.payload)) else { return Ok(()) };
    for service in &new.payload.services {
        ensure_systemd(cx, &format!("the service {}", service.name))?;
        let id = ServiceId::new(runtime, &service.name);
        let unit = id.unit();
        let program = new.placement.program(&service.command, &service.env);
        let text = units::service(runtime, service, &program, &daemon_units(cx));
        UnitFiles::new(cx, &unit, Some(text))?.add_to(out);
        let watched = [units::path(&unit), units::enabling_link(&unit), id.runtime_directory()];
        out.plan.watch.extend(watched);
        let is_stopped = stopping.iter().any(|stopped| stopped.name == service.name);
        if is_stopped || !has_service(old.as_ref(), &service.name) {
            out.plan.steps.push(step(cx, runtime, service, ServiceAction::Start));
        } else if cx.facts.is_live && !cx.files.has(&id.runtime_directory()) {
            out.plan.steps.push(step(cx, runtime, service, ServiceAction::Revive));
        }
    }
    Ok(())
}

fn has_service(side: Option<&Placed<'_>>, name: &Name) -> bool {
    side.is_some_and(|side| side.payload.services.iter().any(|service| service.name == *name))
}

fn step(cx: &Context<'_>, runtime: &Name, service: &HostService, action: ServiceAction) -> Step {
    let directory = ServiceId::new(runtime, &service.name).runtime_directory();
    // A start that fails ends with a stop, and a stop waits once after SIGTERM and once after SIGKILL.
    let longest = service.start_timeout() + service.stop_timeout() * 2;
    Step::Service(ServiceChange {
        runtime: runtime.clone(),
        name: service.name.clone(),
        action,
        was_up: cx.facts.is_live && cx.files.has(&directory),
        is_oneshot: service.kind == ServiceType::Oneshot,
        patience_seconds: longest.as_secs() + SPARE_SECONDS,
    })
}

/// `subject` is what needs systemd, for the message.
pub(super) fn ensure_systemd(cx: &Context<'_>, subject: &str) -> Result<(), Refusal> {
    let service = cx.facts.daemon.as_ref().and_then(Daemon::service);
    if service.is_some_and(|service| service.manager != Manager::Systemd) {
        return Err(Refusal::Unsupported(format!("{subject} needs systemd")));
    }
    Ok(())
}

/// The daemon's unit or, where no daemon runs, each unit that it may have.
pub(super) fn daemon_units(cx: &Context<'_>) -> String {
    match (cx.facts.daemon.as_ref().and_then(Daemon::service), &cx.facts.engine) {
        (Some(service), _) => service.name.clone(),
        (None, Some(Engine::Crio { .. })) => "crio.service".to_owned(),
        (None, _) => distribution::containerd_units().join(" "),
    }
}

/// The swaps of a unit's file, and of the link that has it start at boot.
pub(super) struct UnitFiles {
    pub(super) file: Swap,
    link: Swap,
}

impl UnitFiles {
    /// With no `text`, the unit goes.
    pub(super) fn new(cx: &Context<'_>, unit: &str, text: Option<String>) -> Result<Self, Refusal> {
        let path = units::path(unit);
        let link = units::enabling_link(unit);
        let before = cx.files.link_target(&link);
        let after = text.is_some().then(|| path.clone());
        Ok(Self {
            file: cx.own_file(&path, text, DraftPlace::Beside)?,
            link: Swap::Link { path: link, before, after },
        })
    }

    pub(super) fn add_to(self, out: &mut PlanBuilder) {
        out.add_swap(self.file);
        out.add_swap(self.link);
    }
}
