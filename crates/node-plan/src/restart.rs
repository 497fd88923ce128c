//! Decides whether a plan takes a restart of the daemon.
//!
//! This comes after [`plan`](crate::plan), because it needs the daemon's answer, and drift must be
//! found even when the daemon gives none.

use camino::Utf8Path;
use shimwright_api::{
    ConfigText, Handler, LogLevel, Name, Payload, Probe, Requires, Snapshotter, Verify,
};

use crate::change::Change;
use crate::facts::RunningDaemon;
use crate::node_plan::{HandlerBinary, NodePlan};
use crate::record::{Manager, Record, Step, Unproven};
use crate::variables::mentions;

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
    }
}

/// Whether the change from `old` to `new` would take a restart, going by the payloads alone. This is
/// [`is_needed`] for the operator, which cannot see a node's config.
pub fn is_likely(old: Option<&Payload>, new: Option<&Payload>) -> bool {
    let supplies_daemon = old.into_iter().chain(new).any(|side| side.replace_containerd.is_some());
    supplies_daemon || InConfig::of(old) != InConfig::of(new)
}

/// All of a payload that the daemon's config holds.
#[derive(Default, PartialEq)]
struct InConfig {
    handlers: Vec<HandlerInConfig>,
    containerd_config: Option<ConfigText>,
    crio_config: Option<ConfigText>,
    default_snapshotter: Option<Name>,
    /// A first registry may take a `config_path`. Any later change to registries takes no restart.
    has_registries: bool,
    snapshotters: Vec<Snapshotter>,
    log_level: Option<LogLevel>,
}

#[derive(PartialEq)]
struct HandlerInConfig {
    /// Without the fields that only the installer reads.
    handler: Handler,
    /// Whether the handler has `$(debug)`, and that is on.
    is_debugging: bool,
    /// Whether the config names a launcher. What the launcher sets is not in the config.
    has_launcher: bool,
}

impl InConfig {
    fn of(payload: Option<&Payload>) -> Self {
        let Some(payload) = payload else { return Self::default() };
        let in_config = |handler: &Handler| {
            let mut handler = handler.clone();
            handler.requires = Requires::default();
            handler.verify = Verify::default();
            handler.crio.verify = None;
            handler.adopt = false;
            handler.probe = Probe::default();
            let has_launcher = handler.has_environment();
            handler.env.clear();
            handler.path.clear();
            let is_debugging = payload.debug && mentions(&handler, "$(debug)");
            HandlerInConfig { handler, is_debugging, has_launcher }
        };
        // The command is in the snapshotter's unit, which the daemon does not read.
        let as_plugin = |snapshotter: &Snapshotter| {
            let mut plugin = snapshotter.clone();
            plugin.command.clear();
            plugin.env.clear();
            plugin
        };
        let installed = payload.handlers.iter().filter(|handler| handler.is_installed());
        Self {
            handlers: installed.map(in_config).collect(),
            containerd_config: payload.containerd.config.clone(),
            crio_config: payload.crio.config.clone(),
            default_snapshotter: payload.containerd.default_snapshotter.clone(),
            has_registries: !payload.containerd.registries.is_empty(),
            snapshotters: payload.snapshotters.iter().map(as_plugin).collect(),
            log_level: payload.runtime_log_level,
        }
    }
}
