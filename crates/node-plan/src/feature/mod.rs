//! Each kind of change that a payload can ask for, one to a file.

mod daemon_binary;
mod daemon_command;
mod daemon_settings;
mod default_handler;
mod files;
mod handlers;
mod hooks;
mod host_files;
mod links;
mod modules;
mod node_modules;
pub(crate) mod registries;
mod services;
mod snapshotters;
mod sysctls;

use crate::builder::Feature;

/// In the order in which they are planned. The daemon's binary decides which config is written, the
/// config and the services both have the snapshotters, and the daemon's command names both its binary
/// and its config.
pub(crate) const FEATURES: &[&dyn Feature] = &[
    &hooks::Hooks,
    &files::Files,
    &links::Links,
    &modules::Modules,
    &node_modules::NodeModules,
    &sysctls::Sysctls,
    &host_files::HostFiles,
    &daemon_binary::ChooseBinary,
    &daemon_settings::DaemonSettings,
    &default_handler::DefaultHandler,
    &registries::Registries,
    &snapshotters::Snapshotters,
    &services::Services,
    &handlers::Handlers,
    &daemon_command::OverrideCommand,
];
