//! YAML or JSON as text: where its fields are, and edits that change no other byte. No I/O.
//!
//! The documents of a text are read as one list, so a JSON pointer such as `/0/spec/version` leads
//! anywhere in the text.

mod edit;
mod outline;
mod reshape;

pub(crate) use edit::{Edit, apply};
pub(crate) use outline::{Outline, SyntaxError, documents};
pub(crate) use reshape::reshape;
