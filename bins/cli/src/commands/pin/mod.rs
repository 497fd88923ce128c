//! `pin`: adds, renews or checks the digests in some files.

mod comparison;
mod writing;

pub(crate) use comparison::check;
pub(crate) use writing::{Scope, with_digests, write};
