//! Each kind of change that a payload can ask for, one to a file.
//!
//! [`contract`] has the trait that each implements, and [`loss`] the types for a lost record.

pub(crate) mod contract;
mod daemon_binary;
mod daemon_command;
mod daemon_settings;
mod default_handler;
mod files;
mod handlers;
mod hooks;
mod host_files;
mod links;
pub(crate) mod loss;
mod modules;
mod node_modules;
mod registries;
mod services;
mod snapshotters;
mod sysctls;

use shimwright_api::Payload;

use self::contract::Feature;

/// Makes the list of features from a table that must name each field of [`Payload`] exactly once.
/// So a new field does not compile until the table says which feature plans it.
macro_rules! features {
    (
        planned { $($feature:expr => [$($field:ident),*],)* }
        not_planned { $($other:ident,)* }
    ) => {{
        // This closure is never called. If the compiler reports a missing field here, add that
        // field to the table in `FEATURES`.
        const _: fn(Payload) -> Payload = |payload| Payload {
            $($($field: payload.$field,)*)*
            $($other: payload.$other,)*
        };
        &[$(&$feature),*]
    }};
}

/// Every feature, with the fields of a payload that it plans.
///
/// Features are planned in this order, and a later one may use what an earlier one has decided.
pub(crate) const FEATURES: &[&dyn Feature] = features! {
    planned {
        hooks::Hooks => [hooks],
        files::Files => [artifacts, files],
        links::Links => [links],
        modules::Modules => [kernel_modules],
        node_modules::NodeModules => [modules_from_node, blocked_modules],
        // After the modules, since loading a module may add sysctls or reset them.
        sysctls::Sysctls => [sysctls],
        host_files::HostFiles => [host_files],
        // Before all that reads or writes the config, whose keys depend on the binary's release.
        daemon_binary::ChooseBinary => [replace_containerd],
        daemon_settings::DaemonSettings => [containerd, crio],
        default_handler::DefaultHandler => [defaults_withdrawn],
        // This feature's field is `containerd.registries`.
        registries::Registries => [],
        snapshotters::Snapshotters => [snapshotters],
        // After the snapshotters, whose units it writes too.
        services::Services => [services],
        // After the settings, registries and snapshotters, since one edit of the config has them all.
        handlers::Handlers => [handlers, runtime_log_level],
        // Last, since the daemon's command names both its binary and its config.
        daemon_command::OverrideCommand => [],
    }
    not_planned {
        // These decide whether a node gets the runtime, and which of its handlers.
        requires,
        unselected,
        unmet,
        // This is the value of a variable in other fields.
        debug,
        // The installer runs these itself, and they leave nothing on the node to undo.
        checks,
        device_plugin,
    }
};
