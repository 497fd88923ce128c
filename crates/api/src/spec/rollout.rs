//! How fast a change may spread.

use std::borrow::Cow;
use std::num::NonZeroU32;
use std::time::Duration;

use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Deserializer, Serialize};

use crate::spec::cel;
use crate::spec::selector::{NodeSelector, PodSelector};
use crate::spec::window::Window;
use crate::types::serialization::is_default;
use crate::types::text::{InvalidText, Period, Text};

/// How fast a change may spread. Editing it touches no node.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-validations" = cel::rollout_rules()))]
#[non_exhaustive]
pub struct Rollout {
    /// How many nodes may be changing at once: a number, or a percentage of the runtime's nodes,
    /// rounded up. Default: 10%.
    #[serde(default, skip_serializing_if = "is_default")]
    pub max_unavailable: Budget,
    /// The rollout stops once a revision has failed on this many nodes. Default: 1.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<i32>", range(min = 1))]
    pub max_failures: Option<NonZeroU32>,
    /// A node is proven again this many seconds after its change, and only then may the next one
    /// start.
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(with = "i32", range(min = 0))]
    pub min_ready_seconds: u32,
    /// A node label. All nodes with one value of it are changed before any with the next.
    #[serde(default, deserialize_with = "key_or_empty", skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<Text>")]
    pub topology_key: Option<Text>,
    /// A node whose download, drain or change takes longer than this counts as failed. Default:
    /// 10m.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub timeout: Option<Period>,
    /// Which pods are evicted before a node is changed. Default: Never.
    #[serde(default, skip_serializing_if = "is_default")]
    pub drain: Drain,
    /// While true, no more nodes start a change, or a repair's restart that no pod waits for. New
    /// nodes still get the last proven revision.
    #[serde(default, skip_serializing_if = "is_default")]
    pub paused: bool,
    /// Nodes start a change only while one of these is open. New nodes, repairs and a deletion do
    /// not wait. Default: at any time.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 16))]
    pub windows: Vec<Window>,
    /// The nodes that get a new revision before all others.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub canary: Option<Canary>,
    /// A label selector for pods, in any namespace. A node starts no change while it has such a pod
    /// that has not ended. New nodes, repairs and a deletion do not wait.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub hold_for_pods: Option<PodSelector>,
}

/// The nodes that try a new revision, and what the other nodes wait for.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-validations" = cel::canary_rules()))]
#[non_exhaustive]
pub struct Canary {
    /// Which of the runtime's nodes are canaries. It may not be empty.
    pub node_selector: NodeSelector,
    /// What follows once the canaries are proven. With Manual, the other nodes wait for `shimwright
    /// promote`, or for the annotation shimwright.dev/promote. Default: Automatic.
    #[serde(default, skip_serializing_if = "is_default")]
    pub approval: Approval,
}

impl Canary {
    /// Canaries after whose success the rollout goes on by itself.
    pub fn new(node_selector: NodeSelector) -> Self {
        Self { node_selector, approval: Approval::Automatic }
    }
}

/// Who lets a revision go past its canaries.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub enum Approval {
    /// The operator, as soon as the canaries are proven.
    #[default]
    Automatic,
    /// A person.
    Manual,
}

/// Reads an empty `topologyKey` as an absent one.
fn key_or_empty<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<Text>, D::Error> {
    Ok(Option::<Text>::deserialize(deserializer)?.filter(|key| *key != ""))
}

impl Rollout {
    /// `maxFailures`, with the default applied.
    pub fn max_failures(&self) -> usize {
        self.max_failures.map_or(1, |count| count.get() as usize)
    }

    /// `timeout`, with the default applied.
    pub fn timeout(&self) -> Duration {
        self.timeout.as_ref().map_or(Duration::from_mins(10), Period::duration)
    }
}

/// Which pods are evicted from a node before it is changed.
#[derive(
    Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema,
)]
#[non_exhaustive]
pub enum Drain {
    /// No pods.
    #[default]
    Never,
    /// The pods of this runtime's classes.
    RuntimePods,
    /// All pods, except those of DaemonSets, static pods and Shimwright's own.
    Node,
}

/// A number of nodes, absolute or relative. It is never zero.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "IntOrString", into = "IntOrString")]
pub struct Budget(Amount);

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Amount {
    Nodes(i32),
    Percent(u8),
}

const BUDGET_RULE: &str = "must be a number from 1, or a percentage from 1% to 100%";

impl Budget {
    /// A fixed number of nodes.
    ///
    /// # Errors
    ///
    /// Fails if `count` is less than 1.
    pub fn nodes(count: i32) -> Result<Self, InvalidText> {
        IntOrString::Int(count).try_into()
    }

    /// A percentage of the runtime's nodes, rounded up.
    ///
    /// # Errors
    ///
    /// Fails unless `percent` is from 1 to 100.
    pub fn percent(percent: u8) -> Result<Self, InvalidText> {
        IntOrString::String(format!("{percent}%")).try_into()
    }

    /// How many nodes the budget comes to, out of `total`.
    pub fn of(self, total: usize) -> usize {
        match self.0 {
            Amount::Nodes(count) => count.unsigned_abs() as usize,
            Amount::Percent(percent) => (total * usize::from(percent)).div_ceil(100).max(1),
        }
    }
}

impl Default for Budget {
    fn default() -> Self {
        Self(Amount::Percent(10))
    }
}

impl TryFrom<IntOrString> for Budget {
    type Error = InvalidText;

    fn try_from(value: IntOrString) -> Result<Self, InvalidText> {
        match value {
            IntOrString::Int(count @ 1..) => Ok(Self(Amount::Nodes(count))),
            IntOrString::Int(count) => Err(InvalidText::Malformed(count.to_string(), BUDGET_RULE)),
            IntOrString::String(text) => match text.strip_suffix('%').map(str::parse) {
                // `parse` takes a sign and leading zeros. The API server does not, so they are
                // refused here too.
                Some(Ok(percent @ 1..=100)) if !text.starts_with(['+', '0']) => {
                    Ok(Self(Amount::Percent(percent)))
                }
                _ => Err(InvalidText::Malformed(text, BUDGET_RULE)),
            },
        }
    }
}

impl From<Budget> for IntOrString {
    fn from(budget: Budget) -> Self {
        match budget.0 {
            Amount::Nodes(count) => Self::Int(count),
            Amount::Percent(percent) => Self::String(format!("{percent}%")),
        }
    }
}

impl JsonSchema for Budget {
    fn schema_name() -> Cow<'static, str> {
        "Budget".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({
            "x-kubernetes-int-or-string": true,
            "maxLength": 4,
            "x-kubernetes-validations": [{
                "rule": "type(self) == int ? self >= 1 && self <= 2147483647 \
                         : self.matches('^(100|[1-9][0-9]?)%$')",
                "message": BUDGET_RULE,
            }],
        })
    }
}
