//! Runs every feature over a batch of changes.

use std::collections::BTreeMap;

use shimwright_api::Handler;

use crate::builder::{Context, PlanBuilder};
use crate::change::Change;
use crate::check::checks_for;
use crate::demands::ensure_no_clash;
use crate::facts::Facts;
use crate::feature::FEATURES;
use crate::files::NodeFiles;
use crate::needs::any_concerns_daemon;
use crate::node_plan::{HandlerBinary, NodePlan};
use crate::placement::Placement;
use crate::record::Record;
use crate::refusal::Refusal;

/// Works out what `changes` would do to a node. A dry run, an install, the search for drift and a
/// repair all call this, so they cannot disagree.
///
/// A revision's kernel modules and the version of its containerd are read from its inventory, so
/// they are known only once it is staged.
///
/// # Errors
///
/// If any of the changes cannot be made on this node, or a file that the plan rests on cannot be read.
pub fn plan(
    record: &Record,
    facts: &Facts,
    files: &dyn NodeFiles,
    changes: &[&Change],
) -> Result<NodePlan, Refusal> {
    let cx = Context { record, facts, files, changes };
    let mut out = PlanBuilder {
        plan: NodePlan { next: with_changes(record, changes), ..NodePlan::default() },
        engine: facts.engine.clone(),
        config_values: Vec::new(),
        snapshotters: Vec::new(),
        proxies: BTreeMap::new(),
        units: Vec::new(),
    };
    ensure_no_clash(&out.plan.next)?;
    let only_withdraws = matches!(changes, [change] if change.only_withdraws_defaults(record));
    for feature in FEATURES {
        if !only_withdraws || feature.joins_a_withdrawal() {
            feature.plan(&cx, &mut out)?;
            let watched = feature.watch(&cx, &out)?;
            out.plan.watch.extend(watched);
        }
    }
    for change in changes {
        out.plan.checks.extend(checks_for(record, &facts.machine, files, change)?);
    }
    finish_config(&cx, out)
}

fn with_changes(record: &Record, changes: &[&Change]) -> Record {
    let mut next = record.clone();
    for change in changes {
        match change {
            Change::Install(name, payload) => next.runtimes.insert(name.clone(), payload.clone()),
            Change::Remove(name) => next.runtimes.remove(name),
        };
        if let Change::Install(name, payload) = change
            && change.only_withdraws_defaults(record)
        {
            next.former_defaults.insert(name.clone(), payload.revision());
        }
    }
    next.former_defaults.retain(|name, _| next.runtimes.contains_key(name));
    next.unproven.retain(|name, _| next.runtimes.contains_key(name));
    next
}

/// Fills in the parts of the config's edit that depend on the work of every feature.
fn finish_config(cx: &Context<'_>, out: PlanBuilder) -> Result<NodePlan, Refusal> {
    let PlanBuilder { mut plan, engine, units, .. } = out;
    let Some(config) = &mut plan.config else { return Ok(plan) };
    config.sources.extend(units);
    if !any_concerns_daemon(&plan.next) {
        plan.next.engine = None;
    } else if !config.swaps.is_empty() {
        plan.next.engine = engine;
    }
    // An edit outdates the running daemon, unless it is a repair. A repair only writes back what
    // the daemon has loaded before, and may still have.
    if !config.swaps.is_empty() && !Change::are_repair(cx.changes, cx.record) {
        config.outdates_daemon = true;
    }
    let with_binary = |placement: &Placement, handler: &Handler| {
        Some(HandlerBinary { name: handler.name.clone(), binary: placement.binary(handler)? })
    };
    config.old_handlers = cx.handlers(cx.record, false, with_binary)?;
    config.new_handlers = cx.handlers(&plan.next, false, with_binary)?;
    Ok(plan)
}
