//! `shimwright logs`: what was printed on the nodes where a runtime has failed.

mod command;
mod failures;
mod view;

pub(crate) use command::run;
