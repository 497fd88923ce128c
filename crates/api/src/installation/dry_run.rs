//! What `shimwright plan --diff` asks of a node's installer, and what the installer answers.

use serde::{Deserialize, Serialize};

use crate::installation::payload::Payload;
use crate::types::text::{Name, Revision};

/// What the names of a request's environment variables start with. A number from 0 follows.
const VARIABLE_PREFIX: &str = "SHIMWRIGHT_DRY_RUN_";
/// How many characters one variable holds. Linux allows it 128 KiB, and a character takes up to
/// four bytes.
const CHARS_PER_VARIABLE: usize = 30_000;

/// A change that a node is asked to describe, and not to make.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct DryRunRequest {
    /// The NodeRuntime's name.
    pub name: Name,
    /// What the node would be assigned. `None` for a removal.
    pub payload: Option<Payload>,
    /// The payload's revision. An installer that skips a field that it does not know gets another.
    revision: Option<Revision>,
}

/// Why an installer cannot read a [`DryRunRequest`].
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum DryRunRequestError {
    /// The environment has no request.
    #[error("{VARIABLE_PREFIX}0 is not set; a dry run is started by `shimwright plan --diff`")]
    Missing,
    /// The request is not in a form that this release knows.
    #[error(
        "the installer cannot read the change: {0}; upgrade the chart to the command's release"
    )]
    Unreadable(#[source] serde_json::Error),
    /// The payload has a field that this release does not know.
    #[error(
        "the change has a field that the installer does not know; upgrade the chart to the command's release"
    )]
    UnknownField,
}

impl DryRunRequest {
    /// The flag that makes the installer's `agent` answer a request, and exit.
    pub const FLAG: &str = "--dry-run";

    /// A request about installing `payload` or, with `None`, about removing the runtime.
    pub fn new(name: Name, payload: Option<Payload>) -> Self {
        Self { name, revision: payload.as_ref().map(Payload::revision), payload }
    }

    /// The names and values of the environment variables that carry the request.
    pub fn to_variables(&self) -> Vec<(String, String)> {
        let characters = Vec::from_iter(serde_json::json!(self).to_string().chars());
        let pieces = characters.chunks(CHARS_PER_VARIABLE).enumerate();
        pieces
            .map(|(index, piece)| (format!("{VARIABLE_PREFIX}{index}"), String::from_iter(piece)))
            .collect()
    }

    /// Reads a request. `variable` gives the value of an environment variable.
    ///
    /// # Errors
    ///
    /// If there is no request, or this release does not understand all of it.
    pub fn from_variables(
        variable: impl Fn(&str) -> Option<String>,
    ) -> Result<Self, DryRunRequestError> {
        let text: String =
            (0_usize..).map_while(|index| variable(&format!("{VARIABLE_PREFIX}{index}"))).collect();
        if text.is_empty() {
            return Err(DryRunRequestError::Missing);
        }
        let request: Self = serde_json::from_str(&text).map_err(DryRunRequestError::Unreadable)?;
        if request.payload.as_ref().map(Payload::revision) != request.revision {
            return Err(DryRunRequestError::UnknownField);
        }
        Ok(request)
    }
}

/// What a change would do on one node. It passes through a pod's log, so it holds no credentials.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct DryRunReport {
    /// The files that would change.
    pub files: Vec<RedactedDiff>,
    /// The service that would be restarted.
    pub restart: Option<String>,
    /// What had to be assumed, and what would happen that no diff shows.
    pub warnings: Vec<String>,
    /// The pods that use what the change would take away or stop, as `namespace/name`.
    pub pods_in_the_way: Vec<String>,
    /// The pods that would not live through the restart.
    pub lost_in_restart: Option<LostPods>,
}

/// The lines of one file that would change, with credentials hidden.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct RedactedDiff {
    /// The file, as the node sees it.
    pub path: String,
    /// A unified diff with no context lines.
    pub diff: String,
}

/// Pods that a restart of the container runtime would lose.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct LostPods {
    /// The pods, as `namespace/name`.
    pub pods: Vec<String>,
    /// Why they would be lost, and what to do.
    pub why: String,
    /// Whether the cause is how their shim works, and so holds for their classes on other nodes.
    pub is_due_to_shim: bool,
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use serde_json::json;

    use super::*;

    fn request_with_file(content: &str) -> DryRunRequest {
        let payload = json!({"hostFiles": [{"path": "/etc/motd", "content": content}]});
        DryRunRequest::new("a".parse().unwrap(), Some(serde_json::from_value(payload).unwrap()))
    }

    fn read(variables: Vec<(String, String)>) -> Result<DryRunRequest, DryRunRequestError> {
        let environment = BTreeMap::from_iter(variables);
        DryRunRequest::from_variables(|name| environment.get(name).cloned())
    }

    #[test]
    fn a_large_request_is_split_into_variables_that_linux_takes() {
        let request = request_with_file(&"🦀".repeat(60_000));
        let variables = request.to_variables();
        assert!(variables.iter().all(|(name, value)| name.len() + value.len() + 2 < 128 << 10));
        assert_eq!(read(variables).unwrap(), request);
    }

    #[test]
    fn a_payload_with_an_unknown_field_is_refused() {
        let mut variables = request_with_file("hello").to_variables();
        variables[0].1 = variables[0].1.replace("hostFiles", "newerFiles");
        assert!(matches!(read(variables), Err(DryRunRequestError::UnknownField)));
    }
}
