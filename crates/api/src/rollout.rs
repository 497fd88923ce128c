//! How fast a change may spread.

use std::borrow::Cow;

use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize};

use crate::{InvalidText, is_default};

/// How fast a change may spread. Editing it touches no node.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Rollout {
    /// How many nodes may be changing at once: a number, or a percentage of the runtime's nodes,
    /// rounded up. Default: 10%.
    #[serde(default, skip_serializing_if = "is_default")]
    pub max_unavailable: Budget,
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

const RULE: &str = "must be a number from 1, or a percentage from 1% to 100%";

impl Budget {
    /// How many nodes that is, out of `total`.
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
            IntOrString::Int(count) => Err(InvalidText::Malformed(count.to_string(), RULE)),
            IntOrString::String(text) => match text.strip_suffix('%').map(str::parse) {
                Some(Ok(percent @ 1..=100)) => Ok(Self(Amount::Percent(percent))),
                _ => Err(InvalidText::Malformed(text, RULE)),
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
                "message": RULE,
            }],
        })
    }
}
