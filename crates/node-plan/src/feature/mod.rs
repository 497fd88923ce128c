//! Each kind of change that a payload can ask for, one to a file.

mod daemon_binary;
mod daemon_command;
mod files;
mod handlers;
mod hooks;
mod links;
mod modules;
mod snapshotters;

use crate::builder::Feature;

/// In the order in which they are planned. The daemon's binary decides which config is written, the
/// config names the snapshotters, and the daemon's command names both its binary and its config.
pub(crate) const FEATURES: [&dyn Feature; 8] = [
    &hooks::Hooks,
    &files::Files,
    &links::Links,
    &modules::Modules,
    &daemon_binary::ChooseBinary,
    &snapshotters::Snapshotters,
    &handlers::Handlers,
    &daemon_command::OverrideCommand,
];
