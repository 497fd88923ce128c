//! The planner's promises to running pods, and to the nodes that are still alive.
#![cfg(test)]

mod clouds;
mod cluster;
mod labels;
mod obstacles;
mod pacing;
