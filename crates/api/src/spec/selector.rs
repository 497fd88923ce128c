//! Label selectors: which nodes a runtime goes on, and which pods hold a node back.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::spec::cel;
use crate::types::text::Text;

/// A Kubernetes label selector. An empty one matches every node.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct NodeSelector {
    /// Labels that must all be there.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    #[schemars(extend("maxProperties" = 32))]
    pub match_labels: BTreeMap<Text, Text>,
    /// Requirements that the labels must all meet.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 32))]
    pub match_expressions: Vec<Requirement>,
}

/// A selector for pods, which has the form of one for nodes.
pub type PodSelector = NodeSelector;

/// A requirement on one label.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[schemars(extend("x-kubernetes-validations" = cel::requirement_rules()))]
#[non_exhaustive]
pub struct Requirement {
    /// The label's key.
    pub key: Text,
    /// How the label is tested.
    pub operator: SelectorOperator,
    /// The values, for In and NotIn.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 256))]
    pub values: Vec<Text>,
}

/// How a label is tested.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
#[allow(missing_docs, reason = "Kubernetes' own names")]
pub enum SelectorOperator {
    In,
    NotIn,
    Exists,
    DoesNotExist,
}

/// A node's labels. This is a trait so that the operator can keep them in a compact form.
pub trait NodeLabels: std::fmt::Debug + Sync {
    /// The value of the label with this key.
    fn get(&self, key: &str) -> Option<&str>;
    /// The keys of all the labels.
    fn keys(&self) -> Box<dyn Iterator<Item = &str> + '_>;
}

impl NodeLabels for BTreeMap<String, String> {
    fn get(&self, key: &str) -> Option<&str> {
        BTreeMap::get(self, key).map(String::as_str)
    }

    fn keys(&self) -> Box<dyn Iterator<Item = &str> + '_> {
        Box::new(BTreeMap::keys(self).map(String::as_str))
    }
}

impl NodeSelector {
    /// Whether the selector asks for nothing, and so matches everything.
    pub(crate) fn is_empty(&self) -> bool {
        self.match_labels.is_empty() && self.match_expressions.is_empty()
    }

    /// Whether a node with these labels is selected.
    pub fn matches(&self, labels: &dyn NodeLabels) -> bool {
        let label = |key: &Text| labels.get(key.as_str());
        self.match_labels.iter().all(|(key, value)| label(key) == Some(value.as_str()))
            && self
                .match_expressions
                .iter()
                .all(|requirement| requirement.holds_for(label(&requirement.key)))
    }
}

impl Requirement {
    /// A requirement on the label `key`. Only In and NotIn take `values`.
    pub fn new(key: Text, operator: SelectorOperator, values: Vec<Text>) -> Self {
        Self { key, operator, values }
    }

    fn holds_for(&self, label: Option<&str>) -> bool {
        let listed = self.values.iter().any(|value| Some(value.as_str()) == label);
        match self.operator {
            SelectorOperator::In => listed,
            SelectorOperator::NotIn => !listed,
            SelectorOperator::Exists => label.is_some(),
            SelectorOperator::DoesNotExist => label.is_none(),
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn selects_as_kubernetes_does() {
        let labels = BTreeMap::from([("pool".to_owned(), "vm".to_owned())]);
        let expression = |key, operator, values: &[&str]| json!({"matchExpressions": [{"key": key, "operator": operator, "values": values}]});
        for (selector, expected) in [
            (json!({}), true),
            (json!({"matchLabels": {"pool": "vm"}}), true),
            (json!({"matchLabels": {"pool": "vm", "zone": ""}}), false),
            (expression("pool", "In", &["a", "vm"]), true),
            (expression("zone", "In", &[""]), false),
            (expression("pool", "NotIn", &["vm"]), false),
            (expression("zone", "NotIn", &["a"]), true),
            (expression("pool", "Exists", &[]), true),
            (expression("pool", "DoesNotExist", &[]), false),
        ] {
            let parsed: NodeSelector = serde_json::from_value(selector.clone()).unwrap();
            assert_eq!(parsed.matches(&labels), expected, "{selector}");
        }
    }
}
