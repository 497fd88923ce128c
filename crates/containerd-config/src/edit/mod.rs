//! Edits a config. Every edit first takes out all that is ours, and then adds what is wanted.

pub(crate) mod adoption;
pub(crate) mod footprint;
mod generated;
pub(crate) mod generator;
mod in_place;
pub(crate) mod outcome;
mod removal;
pub(crate) mod settings;
mod source_adoption;
