//! `rollback`: puts an earlier spec of a runtime back.

mod appliers;
mod command;
mod gitops;
mod spec;
mod waits;

pub(crate) use command::run;
