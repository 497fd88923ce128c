//! Why a spec is not valid.

use crate::types::text::{InnerPath, Name};

/// A spec that cannot be installed anywhere.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum SpecError {
    /// A class breaks a rule.
    #[error("class {0}: {1}")]
    Class(Name, &'static str),
    /// An artifact, counted from 0, breaks a rule.
    #[error("artifacts[{0}]: {1}")]
    Artifact(usize, &'static str),
    /// A kernel mapping, counted from 0, breaks a rule.
    #[error("kernelModules.mappings[{0}]: {1}")]
    Mapping(usize, &'static str),
    /// A file breaks a rule.
    #[error("file {0}: {1}")]
    File(InnerPath, &'static str),
    /// Fields of the spec do not go together.
    #[error("{0}")]
    Spec(&'static str),
    /// The node selector breaks a rule.
    #[error("nodeSelector: {0}")]
    Selector(&'static str),
    /// The scheduling breaks a rule.
    #[error("scheduling: {0}")]
    Scheduling(&'static str),
    /// A list or a map is too short or too long.
    #[error("{field} must have {least} to {most} entries, and has {found}")]
    Length {
        /// The name of the field.
        field: &'static str,
        /// The fewest entries that the field may have.
        least: usize,
        /// The most entries that the field may have.
        most: usize,
        /// How many entries the field has.
        found: usize,
    },
}
