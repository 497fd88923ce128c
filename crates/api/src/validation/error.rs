//! Why a spec is not valid.

use crate::types::text::{AbsolutePath, InnerPath, Name, SysctlName, Text};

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
    /// A sysctl may not be set, or not to its value.
    #[error("sysctl {0}: {1}")]
    Sysctl(SysctlName, &'static str),
    /// A host file breaks a rule.
    #[error("host file {0}: {1}")]
    HostFile(AbsolutePath, &'static str),
    /// A file breaks a rule.
    #[error("file {0}: {1}")]
    File(InnerPath, &'static str),
    /// A daemon's config is not TOML.
    #[error("{field} is not valid TOML, at line {line}: {}", .cause.message())]
    Toml {
        /// The name of the field.
        field: &'static str,
        /// The line of the mistake, counted from 1.
        line: usize,
        /// The parser's error, without the text that it was about.
        #[source]
        cause: Box<toml::de::Error>,
    },
    /// Fields of the spec do not go together.
    #[error("{0}")]
    Spec(&'static str),
    /// The node selector breaks a rule.
    #[error("nodeSelector: {0}")]
    Selector(&'static str),
    /// The scheduling breaks a rule.
    #[error("scheduling: {0}")]
    Scheduling(&'static str),
    /// The rollout's settings break a rule.
    #[error("rollout: {0}")]
    Rollout(&'static str),
    /// A window, counted from 0, names a time zone that does not exist.
    #[error(
        "rollout.windows[{0}].timeZone: there is no time zone \"{1}\"; give its IANA name, such as Europe/Berlin or UTC"
    )]
    TimeZone(usize, Text),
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
