//! `history`: a runtime's last specs, and what came of each.

mod command;
pub(crate) mod entries;
pub(crate) mod stored;

pub(crate) use command::run;
