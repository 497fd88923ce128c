//! The values that the other folders are made of: validated strings, amounts and options.

pub(crate) mod arch;
pub(crate) mod backtraces;
pub(crate) mod explanation;
pub(crate) mod options;
mod pattern;
pub(crate) mod pin;
pub mod pointer;
pub(crate) mod quantity;
pub(crate) mod runtime_revision;
pub(crate) mod serialization;
pub(crate) mod text;
