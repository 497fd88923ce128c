//! The planner's promises to running pods, and to the nodes that are still alive.
#![cfg(test)]

mod clouds;
mod cluster;
mod defaults;
mod labels;
mod obstacles;
mod pacing;
