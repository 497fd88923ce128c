//! The planner's promises to running pods, and to the nodes that are still alive.
#![cfg(test)]

mod builds;
mod clouds;
mod cluster;
mod defaults;
mod jobs;
mod labels;
mod machine_config;
mod messages;
mod obstacles;
mod pacing;
mod rollouts;
mod steering;
mod versions;
