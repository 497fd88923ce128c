//! What the operator asks of one node about one runtime.

use std::sync::Arc;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::installation::payload::Payload;
use crate::status::runtime::MAX_BUILT_IMAGES;
use crate::types::pin::Pin;
use crate::types::serialization::is_default;
use crate::types::text::{Name, Revision, Text};

/// What one node is to do about one runtime.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Assignment {
    /// The NodeRuntime's name.
    pub name: Name,
    /// Whether the node should have the runtime.
    pub state: State,
    /// The payload's revision.
    pub revision: Revision,
    /// The NodeRuntime's retry annotation. A failed revision is tried again when it changes.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub retry: Option<Text>,
    /// When the node was last given a turn for this assignment. The installer tries once in each
    /// turn.
    pub turn: Time,
    /// What the change waits for. While this is set, the installer may only download and repair.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub hold: Option<Hold>,
    /// When the node was last allowed to restart its container runtime for a repair.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub repair_turn: Option<Time>,
    /// Whether repairs wait, as OpenShift's Machine Config Operator is at work on the node. The
    /// repair after a boot never waits.
    #[serde(default, skip_serializing_if = "is_default")]
    pub hold_repairs: bool,
    /// The turn ends with a second proof, this many seconds after the first.
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(with = "i32")]
    pub min_ready_seconds: u32,
    /// Whether other nodes have proven the revision, so that an outage of its registries' mirrors
    /// need not stop it. It is set only for a payload with `containerd.registries`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub proven_elsewhere: bool,
    /// The module images that builds have pushed. The node loads these digests even if a tag has
    /// moved.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = MAX_BUILT_IMAGES))]
    pub built_images: Vec<Pin>,
    /// The part of the NodeRuntime's spec that reaches this node, with its images pinned.
    // Many nodes share one payload, hence the `Arc`. The schema is opaque, so that the API server
    // neither checks the payload nor tracks its fields at each write.
    #[schemars(schema_with = "opaque")]
    pub payload: Arc<Payload>,
}

fn opaque(_: &mut schemars::SchemaGenerator) -> schemars::Schema {
    schemars::json_schema!({"type": "object", "x-kubernetes-preserve-unknown-fields": true, "x-kubernetes-map-type": "atomic"})
}

impl Assignment {
    /// An assignment to install a payload.
    pub fn new(name: Name, payload: Payload, turn: Time) -> Self {
        let revision = payload.revision();
        let payload = Arc::new(payload);
        Self {
            name,
            state: State::Present,
            revision,
            retry: None,
            turn,
            hold: None,
            repair_turn: None,
            hold_repairs: false,
            min_ready_seconds: 0,
            proven_elsewhere: false,
            built_images: Vec::new(),
            payload,
        }
    }

    /// The handlers that the classes' selectors leave out.
    pub fn unselected(&self) -> impl Iterator<Item = &Name> {
        self.payload.unselected.iter().map(|handler| &handler.name)
    }

    /// Whether both assignments ask for the same thing, even if in different turns.
    pub fn is_same_work(&self, other: &Self) -> bool {
        (&self.name, self.state, &self.revision, &self.retry)
            == (&other.name, other.state, &other.revision, &other.retry)
            && self.unselected().eq(other.unselected())
    }
}

/// What an assignment waits for.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub enum Hold {
    /// The node has its turn, and may only download the files and resolve any tag.
    Fetch,
    /// The node has its turn, and is being drained.
    Drain,
    /// The node lost its turn before it began, and needs another.
    Turn,
}

/// Whether a node should have a runtime.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum State {
    /// Install the runtime, and keep it installed.
    Present,
    /// Uninstall the runtime.
    Absent,
}
