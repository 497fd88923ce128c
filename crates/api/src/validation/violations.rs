//! Collects the rules that a spec breaks, so that a caller can take the first or all of them.

use std::fmt::Display;

use crate::validation::error::SpecError;

/// A broken rule, and where it is broken.
pub(crate) struct Violation {
    /// The JSON pointer of the part, from the spec.
    pub(crate) pointer: String,
    pub(crate) error: SpecError,
}

/// Broken rules, in the order in which they were checked.
#[derive(Default)]
pub(crate) struct Violations(pub(crate) Vec<Violation>);

impl Violations {
    /// Keeps `result` if it is an error.
    pub(super) fn add(&mut self, pointer: impl Display, result: Result<(), SpecError>) {
        if let Err(error) = result {
            self.0.push(Violation { pointer: pointer.to_string(), error });
        }
    }

    /// The first broken rule, as an error.
    pub(crate) fn first(self) -> Result<(), SpecError> {
        self.0.into_iter().next().map_or(Ok(()), |violation| Err(violation.error))
    }
}
