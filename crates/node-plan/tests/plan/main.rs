//! Decisions about a node, on plain values.
#![cfg(test)]

mod crashes;
mod daemon_settings;
mod default_handler;
mod distributions;
mod equipment;
mod fake_node;
mod features;
mod formats;
mod garbage;
mod host_files;
mod kubelet_root;
mod launchers;
mod links;
mod lost_settings;
mod mirrors;
mod module_surroundings;
mod modules;
mod node_modules;
mod order;
mod preflight;
mod reloads;
mod replacement;
mod restarts;
mod services;
mod snapshotters;
mod successions;
mod sysctls;
mod usage;
