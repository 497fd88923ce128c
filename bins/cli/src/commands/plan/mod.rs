//! `plan`: what applying a file would do.

mod budgets;
mod command;
mod diff;
mod dry_runs;
mod job;
mod kinds;
mod pods;
mod report;
mod spec;
mod view;
mod waits;

pub(crate) use command::run;
