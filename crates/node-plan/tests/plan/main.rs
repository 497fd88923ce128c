//! Decisions about a node, on plain values.
#![cfg(test)]

mod crashes;
mod distributions;
mod fake_node;
mod formats;
mod garbage;
mod links;
mod modules;
mod order;
mod replacement;
mod restarts;
mod snapshotters;
mod usage;
