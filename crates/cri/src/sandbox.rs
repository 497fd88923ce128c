//! A pod, as the daemon lists it.

use std::fmt;

use crate::wire;

const CRIO_HANDLER_ANNOTATION: &str = "io.kubernetes.cri-o.RuntimeHandler";

/// The id of a pod's sandbox.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct SandboxId(pub(crate) String);

impl SandboxId {
    /// The id as text.
    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl fmt::Display for SandboxId {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(formatter)
    }
}

/// A pod's sandbox.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Sandbox {
    /// The sandbox's id.
    pub id: SandboxId,
    /// The pod, as `namespace/name`.
    pub pod: String,
    /// The pod's uid.
    pub uid: String,
    /// The handler that the pod asked for.
    pub handler: SandboxHandler,
}

impl Sandbox {
    pub(crate) fn new(listed: wire::PodSandbox, handler: SandboxHandler) -> Self {
        let metadata = listed.metadata.unwrap_or_default();
        let pod = format!("{}/{}", metadata.namespace, metadata.name);
        Self { id: SandboxId(listed.id), pod, uid: metadata.uid, handler }
    }
}

/// The handler that a pod asked for.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum SandboxHandler {
    /// The pod named no handler, so it got the one that was the default when it started.
    Default,
    /// The pod named this handler.
    Named(String),
    /// The daemon does not say.
    Unknown,
}

impl SandboxHandler {
    pub(crate) fn named(name: &str) -> Self {
        if name.is_empty() { Self::Default } else { Self::Named(name.to_owned()) }
    }

    /// Reads the `info` of CRI-O's verbose sandbox status.
    pub(crate) fn of_crio(info: &serde_json::Value) -> Self {
        let annotation = &info["runtimeSpec"]["annotations"][CRIO_HANDLER_ANNOTATION];
        annotation.as_str().map_or(Self::Unknown, Self::named)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn crio_names_a_handler_only_in_the_sandboxs_annotations() {
        let with = |annotations: serde_json::Value| {
            SandboxHandler::of_crio(&json!({"runtimeSpec": {"annotations": annotations}}))
        };
        let kata = SandboxHandler::Named("kata".to_owned());
        assert_eq!(with(json!({CRIO_HANDLER_ANNOTATION: "kata"})), kata);
        assert_eq!(with(json!({CRIO_HANDLER_ANNOTATION: ""})), SandboxHandler::Default);
        assert_eq!(with(json!({})), SandboxHandler::Unknown);
    }
}
