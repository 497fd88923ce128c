//! `mirror`: copies all that manifests need into one registry, and prints them for the air gap.

mod command;
mod copies;
mod dockerfile;
mod mentions;
mod module_tags;
mod rewrite;

pub(crate) use command::run;
