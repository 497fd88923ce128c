//! `doctor`: what is wrong, from the cluster down to the nodes, and what to do about it.

mod chart;
mod command;
mod findings;
mod fleet;

pub(crate) use command::run;
