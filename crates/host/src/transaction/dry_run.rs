//! Tells what a batch would do. It takes no lock, and writes nothing.

use std::collections::BTreeSet;

use shimwright_api::{DryRunReport, LostPods};
use shimwright_node_plan::blocker::{Blocker, Fragility};
use shimwright_node_plan::check::{checks_for, withdrawal_before};
use shimwright_node_plan::dry_run::warnings_of_install;
use shimwright_node_plan::eligibility::Narrowed;
use shimwright_node_plan::facts::Daemon;
use shimwright_node_plan::record::{Record, Swap};
use shimwright_node_plan::redaction::redacted_diff;
use shimwright_node_plan::sequence::{Direction, ReloadNeed, reload_need};
use shimwright_node_plan::{Change, NodePlan, distribution};

use super::defaults::services_before_defaults;
use super::eligibility::narrow;
use crate::check::in_use::first_blocker;
use crate::check::preflight::checks::Preflight;
use crate::check::reload::reload_blocker;
use crate::interface::error::Error;
use crate::interface::report::{FileDiff, Plan, PlannedRuntime};
use crate::node::context::Node;
use crate::observe::capabilities::capabilities_for;
use crate::observe::daemon::at_rest::guess_engine;
use crate::observe::daemon::find::find_daemon;
use crate::observe::facts::{is_restart_needed, note_cgroup_driver, observe_and_plan};
use crate::observe::kubelet_root::note_kubelet_root;
use crate::store::record::read_record;
use crate::sys::kernel::running::kernel_release;
use crate::sys::socket::Socket;
use crate::sys::systemd::client::Systemd;

/// A batch's plan, what it rests on, and what a dry run says of it.
struct Examined {
    record: Record,
    daemon: Option<Daemon>,
    plan: NodePlan,
    report: Plan,
}

pub(crate) async fn dry_run(node: &Node, changes: &[Change]) -> Result<Plan, Error> {
    Ok(examine(node, changes).await?.report)
}

/// A dry run that may leave the node, and that also names the pods in the change's way.
pub(crate) async fn report_dry_run(node: &Node, change: &Change) -> Result<DryRunReport, Error> {
    let examined = examine(node, std::slice::from_ref(change)).await?;
    let Examined { record, plan, .. } = &examined;
    let mut report = DryRunReport::default();
    report.files.extend(plan.swaps().filter_map(|swap| redacted_diff(swap, [record, &plan.next])));
    report.restart.clone_from(&examined.report.restart);
    report.warnings.clone_from(&examined.report.warnings);
    // The diffs hold whatever becomes of the search for pods.
    match pods_in_the_way(node, plan).await {
        Ok(pods) => report.pods_in_the_way.extend(pods),
        Err(error) => {
            report.warnings.push(format!("cannot tell which pods are in the way: {error}"))
        }
    }
    match lost_in_restart(node, &examined).await {
        Ok(lost) => report.lost_in_restart = lost,
        Err(error) => report.warnings.push(format!("the restart may not go ahead: {error}")),
    }
    Ok(report)
}

/// The pods that any of the plan's checks finds, and those that its reload of systemd would harm. A
/// change itself stops at the first check that finds any.
async fn pods_in_the_way(node: &Node, plan: &NodePlan) -> Result<BTreeSet<String>, Error> {
    let mut pods = BTreeSet::new();
    for check in &plan.checks {
        if let Some(blocker) = first_blocker(node, std::slice::from_ref(check)).await? {
            pods.extend(blocker.pods().iter().cloned());
        }
    }
    if let Some(blocker) = reload_blocker(node, plan).await? {
        pods.extend(blocker.pods().iter().cloned());
    }
    Ok(pods)
}

/// The pods that the restart for `change` would kill, if it takes one.
pub(super) async fn killed_by(node: &Node, change: &Change) -> Result<Option<Blocker>, Error> {
    restart_blocker(node, &examine(node, std::slice::from_ref(change)).await?).await
}

async fn lost_in_restart(node: &Node, examined: &Examined) -> Result<Option<LostPods>, Error> {
    let Some(Blocker::RestartWouldKill { pods, why }) = restart_blocker(node, examined).await?
    else {
        return Ok(None);
    };
    let is_due_to_shim = why == Fragility::ListsNoProcesses;
    Ok(Some(LostPods { pods, why: why.to_string(), is_due_to_shim }))
}

async fn restart_blocker(node: &Node, examined: &Examined) -> Result<Option<Blocker>, Error> {
    let Examined { record, daemon, plan, report } = examined;
    if report.restart.is_some()
        && let Some(daemon) = daemon
        && let Some(running) = &daemon.running
    {
        let socket = Socket::of(&running.service);
        let preflight = Preflight { root: &node.root, daemon, running, socket, plan, record };
        return preflight.pods_at_risk().await;
    }
    Ok(None)
}

async fn examine(node: &Node, changes: &[Change]) -> Result<Examined, Error> {
    let mut record = read_record(node)?;
    for change in changes {
        if let Change::Install(name, payload) = change {
            note_kubelet_root(node, &mut record, name, payload)?;
        }
    }
    let mut report =
        Plan { runtimes: Vec::new(), files: Vec::new(), restart: None, warnings: Vec::new() };
    if node.has_unconfirmed_change() {
        report
            .warnings
            .push("an earlier change is not confirmed, and may yet be undone".to_owned());
    }
    let mut daemon = None;
    let mut engine = None;
    if changes.iter().any(|change| change.concerns_config(&record)) {
        match find_daemon(node, &record).await {
            Ok(found) => engine = Some(daemon.insert(found).engine.clone()),
            Err(error @ (Error::NoBinary(..) | Error::Isolation(_))) if !node.is_live() => {
                let guess = engine.insert(guess_engine(node, &record)?);
                report.warnings.push(format!("assuming {guess}: {error}"));
            }
            Err(error) => return Err(error),
        }
    }
    let mut fitted = Vec::new();
    for change in changes {
        if let Change::Install(name, payload) = change {
            note_cgroup_driver(node, &mut record, name, payload, engine.as_ref()).await?;
        }
        fitted.push(describe_change(node, &record, daemon.as_ref(), change, &mut report).await?);
    }
    let plan = observe_and_plan(
        node,
        &record,
        daemon.as_ref(),
        engine.as_ref(),
        &Vec::from_iter(&fitted),
    )?;
    report.files = plan.swaps().filter_map(FileDiff::of).collect();
    report.warnings.extend(effects_beyond_files(node, &plan));
    let mut gives_defaults_back = false;
    if node.is_live() {
        for change in &fitted {
            let checks = checks_for(&record, &node.machine()?, &node.root, change)?;
            if withdrawal_before(&record, change, &checks).is_some() {
                gives_defaults_back |= node.settings.gives_defaults_back;
                report.warnings.push(describe_wait_of_default(node, change));
            }
            if services_before_defaults(node, &record, daemon.as_ref(), change)?.is_some() {
                report.warnings.push(format!(
                    "{} would become the node's default only once its services are proven, which may take a restart of its own",
                    change.name()
                ));
            }
        }
    }
    if gives_defaults_back || is_restart_needed(node, &plan).await? {
        report.restart =
            daemon.as_ref().and_then(Daemon::service).map(|service| service.name.clone());
    }
    report.warnings.extend(engine.as_ref().and_then(distribution::warning_for).map(str::to_owned));
    Ok(Examined { record, daemon, plan, report })
}

/// What a change does about the pods that have started under its runtime's defaults.
fn describe_wait_of_default(node: &Node, change: &Change) -> String {
    let name = change.name();
    if node.settings.gives_defaults_back {
        format!(
            "{name} would first give the node its own defaults back, with a restart of its own, and then wait for the pods that started under it"
        )
    } else {
        format!("{name} is the node's default, so the change is refused while any pod uses it")
    }
}

/// What a plan does that no diff shows.
fn effects_beyond_files(node: &Node, plan: &NodePlan) -> Vec<String> {
    let mut effects = plan.effects_beyond_files(node.is_live());
    let reloads = |swap: &Swap| reload_need(swap, Direction::Forward) == ReloadNeed::Yes;
    if Systemd::is_running(&node.root) && plan.swaps().any(reloads) {
        effects.push(
            "systemd would be reloaded, once no running container would lose an NVIDIA GPU by that"
                .to_owned(),
        );
    }
    effects
}

/// Adds one runtime to the report, and gives its change as it is for this node.
async fn describe_change(
    node: &Node,
    record: &Record,
    daemon: Option<&Daemon>,
    change: &Change,
    report: &mut Plan,
) -> Result<Change, Error> {
    let Change::Install(name, payload) = change else {
        let name = change.name().clone();
        report.runtimes.push(PlannedRuntime {
            name,
            action: change.action(record),
            revision: None,
        });
        return Ok(change.clone());
    };
    let capabilities = capabilities_for(node, payload, daemon).await?;
    let pinned = record.pin(name, payload);
    let Narrowed { payload, left_out } =
        narrow(node, record, daemon, &capabilities, &pinned, None).await?;
    node.place(record, name, &payload)?.artifacts(&payload)?;
    report.warnings.extend(left_out.iter().map(ToString::to_string));
    let fitted = Change::Install(name.clone(), payload.clone());
    let action = fitted.action(record);
    let kernel = if node.is_live() { Some(kernel_release()?) } else { None };
    report.warnings.extend(warnings_of_install(name, &payload, action, kernel.as_deref()));
    let is_pinned = payload.unpinned().next().is_none();
    let revision = if is_pinned { Some(payload.revision()) } else { None };
    report.runtimes.push(PlannedRuntime { name: name.clone(), action, revision });
    Ok(fitted)
}
