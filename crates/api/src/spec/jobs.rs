//! `jobs`: work that is done once for the whole cluster, such as making a pod VM image.

use std::collections::BTreeMap;
use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::types::serialization::is_default;
use crate::types::text::{
    ImageName, LabelKey, LabelValue, ObjectName, Period, PodText, SecretName, VariableName,
};

/// Jobs that run once for the whole cluster, in the operator's namespace.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Jobs {
    /// Must succeed before any node gets the runtime. An edit runs it again, before the next upgrade.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub before_first_node: Option<ClusterJob>,
    /// Runs once the deleted runtime has left its last node. The deletion waits until it succeeds.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub after_last_node: Option<ClusterJob>,
}

/// One container, which must exit with 0.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct ClusterJob {
    /// The container's image.
    pub image: ImageName,
    /// The program and its arguments. Default: the image's own.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 64))]
    pub command: Vec<PodText>,
    /// The container's environment variables.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    #[schemars(extend("maxProperties" = 64))]
    pub env: BTreeMap<VariableName, PodText>,
    /// A Secret whose keys become environment variables too.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub secret_ref: Option<SecretName>,
    /// The ServiceAccount whose token the container gets. Default: no token.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub service_account_name: Option<ObjectName>,
    /// Runs the container privileged and as root, as tools that mount a disk image need.
    #[serde(default, skip_serializing_if = "is_default")]
    pub privileged: bool,
    /// The labels of the nodes that may run the Job. Default: any Linux node.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    #[schemars(extend("maxProperties" = 16))]
    pub node_selector: BTreeMap<LabelKey, LabelValue>,
    /// After this long, the Job is stopped and has failed. Default: 2h.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub timeout: Option<Period>,
}

impl Jobs {
    /// The jobs that are set.
    pub(crate) fn all(&self) -> impl Iterator<Item = &ClusterJob> {
        self.before_first_node.iter().chain(&self.after_last_node)
    }
}

impl ClusterJob {
    /// A job that runs the image's own command.
    pub fn new(image: ImageName) -> Self {
        Self {
            image,
            command: Vec::new(),
            env: BTreeMap::new(),
            secret_ref: None,
            service_account_name: None,
            privileged: false,
            node_selector: BTreeMap::new(),
            timeout: None,
        }
    }

    /// `timeout`, with the default applied.
    pub fn timeout(&self) -> Duration {
        self.timeout.as_ref().map_or(Duration::from_mins(120), Period::duration)
    }
}
