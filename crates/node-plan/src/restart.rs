//! Decides whether a plan takes a restart of the daemon.
//!
//! The decision is not a part of [`plan`](crate::plan), because it needs an answer from the daemon,
//! and drift must be found even when the daemon gives none.

use camino::Utf8Path;

use crate::change::Change;
use crate::facts::RunningDaemon;
use crate::node_plan::{HandlerBinary, NodePlan};
use crate::record::{Manager, Record, Step, Unproven};

/// Whether the running daemon must be restarted for `plan` to take effect. `is_loaded` says whether
/// the daemon has a handler of this name with this binary.
pub fn is_needed(plan: &NodePlan, is_loaded: impl Fn(&str, &Utf8Path) -> bool) -> bool {
    let Some(config) = &plan.config else { return false };
    let is_loaded = |handler: &HandlerBinary| is_loaded(handler.name.as_str(), &handler.binary);
    let mut going = config.old_handlers.iter().filter(|old| !config.new_handlers.contains(old));
    plan.successor.is_some()
        || config.outdates_daemon
        || !config.new_handlers.iter().all(is_loaded)
        || going.any(is_loaded)
}

/// Adds the restart of `daemon` to a plan. Where only a person can restart the node, the next record
/// notes instead that each runtime is unproven, and what it would go back to.
pub fn add(plan: &mut NodePlan, record: &Record, changes: &[&Change], daemon: &RunningDaemon) {
    if daemon.service.manager != Manager::Person {
        plan.steps.push(Step::RestartDaemon(daemon.service.clone()));
        return;
    }
    for change in changes.iter().filter(|change| change.payload().is_some()) {
        let name = change.name();
        // After two changes with no restart between them, the way back is to what was last proven.
        let previous = match record.unproven.get(name) {
            Some(earlier) => earlier.previous.clone(),
            None => record.runtimes.get(name).cloned(),
        };
        plan.next.unproven.insert(name.clone(), Unproven { previous, daemon: daemon.process });
        // The change may yet fail, so the revision before the proven one stays until it has not.
        if let Some(directory) = plan.next.directories.get_mut(name) {
            directory.previous = record.directories.get(name).and_then(|now| now.previous.clone());
        }
    }
}
