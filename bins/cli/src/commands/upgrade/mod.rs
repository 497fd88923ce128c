//! `upgrade`: moves a runtime in a file to another version.
//!
//! `source` finds the version in one URL or image, `template` finds a runtime's entry in the catalog,
//! and `plan` decides what changes. Only `command` does I/O.

mod command;
mod plan;
mod refusal;
mod report;
mod source;
mod template;

pub(crate) use command::run;
