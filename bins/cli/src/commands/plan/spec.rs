//! What a manifest changes in the spec that the cluster has.

use std::io;

use serde::Deserialize;
use shimwright_api::{NodeRuntimeSpec, Removal, Rollout, TolerationOperator};
use similar::TextDiff;

use crate::output::yaml;

/// A unified diff of the two specs as YAML. It is empty if they mean the same.
pub(super) fn spec_diff(stored: &serde_json::Value, new: &NodeRuntimeSpec) -> io::Result<String> {
    let old = match NodeRuntimeSpec::deserialize(stored) {
        Ok(spec) => yaml(&without_defaults(spec))?,
        // A spec that cannot be read is compared as it is, since the manifest may be its cure.
        Err(_) => yaml(stored)?,
    };
    let new = yaml(&without_defaults(new.clone()))?;
    if old == new {
        return Ok(String::new());
    }
    let diff = TextDiff::from_lines(old.as_str(), new.as_str());
    Ok(diff.unified_diff().header("cluster", "file").to_string())
}

/// Clears the optional fields that spell their defaults out. Other fields leave a default out as
/// they are serialized. An optional field of the payload stays, since it makes another revision,
/// and so does one of a job.
fn without_defaults(mut spec: NodeRuntimeSpec) -> NodeRuntimeSpec {
    if spec.rollout.max_failures() == Rollout::default().max_failures() {
        spec.rollout.max_failures = None;
    }
    if spec.rollout.timeout() == Rollout::default().timeout() {
        spec.rollout.timeout = None;
    }
    if spec.removal.timeout() == Removal::default().timeout() {
        spec.removal.timeout = None;
    }
    for class in &mut spec.classes {
        class.handler.take_if(|handler| *handler == class.name);
        for toleration in &mut class.tolerations {
            toleration.operator.take_if(|operator| *operator == TolerationOperator::Equal);
        }
    }
    spec
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    /// The lines that the diff removes and adds, without their indentation.
    fn changed_lines(stored: &Value, new: Value) -> Vec<String> {
        let diff = spec_diff(stored, &serde_json::from_value(new).unwrap()).unwrap();
        let lines = diff.lines().skip(2).filter(|line| line.starts_with(['-', '+']));
        lines.map(|line| format!("{}{}", &line[..1], line[1..].trim())).collect()
    }

    #[test]
    fn a_default_that_is_spelt_out_is_no_change() {
        let short =
            json!({"classes": [{"name": "a", "existing": {}, "tolerations": [{"key": "k"}]}]});
        let long = json!({
            "debug": false,
            "classes": [{
                "name": "a", "handler": "a", "existing": {}, "verify": "Sandbox",
                "tolerations": [{"key": "k", "operator": "Equal"}],
            }],
            "rollout": {"maxUnavailable": "10%", "maxFailures": 1, "timeout": "600s", "drain": "Never"},
            "removal": {"policy": "Uninstall", "timeout": "30m"},
        });
        assert!(changed_lines(&short, long.clone()).is_empty());
        assert!(changed_lines(&long, short).is_empty());
    }

    #[test]
    fn only_the_edited_fields_are_changes() {
        let stored = json!({"rollout": {"drain": "Node", "maxFailures": 2}, "debug": true});
        let new = json!({"debug": true, "rollout": {"maxFailures": 3, "drain": "Node"}});
        assert_eq!(changed_lines(&stored, new), ["-maxFailures: 2", "+maxFailures: 3"]);
    }

    #[test]
    fn a_stored_spec_that_cannot_be_read_is_still_compared() {
        let lines = changed_lines(&json!({"debug": 7}), json!({"debug": true}));
        assert_eq!(lines, ["-debug: 7", "+debug: true"]);
    }
}
