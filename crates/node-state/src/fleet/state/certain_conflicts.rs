//! The conflicts that some runtimes have in any cluster, whichever of them is applied first.
//!
//! `claims` finds a conflict on the nodes that there are. This module knows no nodes, so it counts
//! what is local to a node only where one runtime's selectors choose every node of the other's.

use std::collections::BTreeSet;

use shimwright_api::{Class, NodeRuntimeSpec, NodeSelector, Payload};
use shimwright_node_plan::demands;

use crate::fleet::input::runtime::Runtime;
use crate::fleet::state::claims::{Claim, advice, local_claims, subject};
use crate::fleet::state::exposure::exposure;

/// A conflict that would stall a runtime in any cluster that has nodes for it.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct CertainConflict {
    /// The index of the runtime that the message is about.
    pub runtime: usize,
    /// The index of the runtime that it conflicts with. For a Secret, that may be itself.
    pub other: usize,
    /// The JSON pointer of the part that conflicts, from the NodeRuntime.
    pub pointer: String,
    /// The conflict, and how to end it.
    pub message: String,
}

/// Finds the certain conflicts among runtimes of different names.
pub fn certain_conflicts(runtimes: &[Runtime]) -> Vec<CertainConflict> {
    let mut conflicts = Vec::new();
    for (index, runtime) in runtimes.iter().enumerate() {
        for (other_index, other) in runtimes.iter().enumerate() {
            let mut add = |pointer: String, message: String| {
                conflicts.push(CertainConflict {
                    runtime: index,
                    other: other_index,
                    pointer,
                    message,
                });
            };
            if let Some(message) = exposure(runtime, std::slice::from_ref(other)) {
                add("/spec".to_owned(), message);
            }
            if other_index < index {
                find_shared_claims(runtime, other, &mut add);
            }
        }
    }
    conflicts
}

fn find_shared_claims(runtime: &Runtime, other: &Runtime, add: &mut impl FnMut(String, String)) {
    let (Some(ours), Some(theirs)) = (runtime.spec(), other.spec()) else { return };
    let name = &other.name;
    for (index, class) in ours.classes.iter().enumerate() {
        if let Some(claim) = theirs.classes.iter().find_map(|rival| shared_claim(class, rival)) {
            let what = subject(&claim);
            let message = format!("the NodeRuntime {name} has {what} too; {}", advice(&claim));
            add(format!("/spec/classes/{index}"), message);
        }
    }

    if !selects_all_of(ours, theirs) && !selects_all_of(theirs, ours) {
        return;
    }
    let (Some(ours), Some(theirs)) = (runtime.target(), other.target()) else { return };
    let (ours, theirs): (&Payload, &Payload) = (&ours.payload, &theirs.payload);
    let our_claims = BTreeSet::from_iter(local_claims(ours));
    let their_claims = BTreeSet::from_iter(local_claims(theirs));
    for what in our_claims.intersection(&their_claims).map(subject) {
        let message = format!(
            "the NodeRuntime {name} has {what} too, on the same nodes; leave it to one of them, or keep their nodes apart"
        );
        add("/spec".to_owned(), message);
    }
    let (our_demands, their_demands) = (demands::of(ours), demands::of(theirs));
    if let Some(what) = demands::first_clash(&our_demands, &their_demands) {
        let message = format!(
            "the NodeRuntime {name} wants {what} at another value, on the same nodes; make them agree, or keep their nodes apart"
        );
        add("/spec".to_owned(), message);
    }
}

/// What two classes both claim for the whole cluster. A RuntimeClass that only one of them adopts
/// is left out, since the other may be handing it over.
fn shared_claim<'a>(class: &'a Class, rival: &Class) -> Option<Claim<'a>> {
    if class.adopt == rival.adopt
        && let Some(name) = class.names().find(|name| rival.names().any(|other| other == *name))
    {
        return Some(Claim::Class(name.as_str()));
    }
    if class.existing.is_none() && rival.existing.is_none() && class.handler() == rival.handler() {
        return Some(Claim::Handler(class.handler().as_str()));
    }
    None
}

/// Whether `wide` surely selects each node that `narrow` does.
fn selects_all_of(wide: &NodeRuntimeSpec, narrow: &NodeRuntimeSpec) -> bool {
    let follows = |selector: &NodeSelector| {
        let given = &narrow.node_selector;
        selector.match_labels.iter().all(|(key, value)| given.match_labels.get(key) == Some(value))
            && selector.match_expressions.iter().all(|rule| given.match_expressions.contains(rule))
    };
    follows(&wide.node_selector)
        && (wide.classes.is_empty()
            || wide.classes.iter().any(|class| follows(&class.node_selector)))
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::fleet::state::claims::conflicts;

    fn runtimes(specs: [&Value; 2]) -> Vec<Runtime> {
        let runtime = |(name, spec): (&str, &Value)| {
            Runtime::new(name.parse().unwrap(), Ok(serde_json::from_value(spec.clone()).unwrap()))
        };
        ["one", "two"].into_iter().zip(specs).map(runtime).collect()
    }

    #[test]
    fn a_class_conflicts_for_certain_where_the_operator_finds_that_in_either_order() {
        let specs = [
            json!({"name": "a", "shim": {"path": "/a"}}),
            json!({"name": "a", "shim": {"path": "/a"}, "handler": "b", "adopt": true}),
            json!({"name": "b", "shim": {"path": "/a"}}),
            json!({"name": "b", "existing": {}, "handler": "a"}),
            json!({"name": "c", "existing": {}, "aliases": ["a"]}),
        ]
        .map(|class| json!({"classes": [class]}));
        let stalls = |specs: [&Value; 2]| {
            let found = conflicts(&runtimes(specs), &[], &[]);
            found.values().any(|conflict| conflict.message.is_some())
        };
        for one in &specs {
            for two in &specs {
                let is_certain = !certain_conflicts(&runtimes([one, two])).is_empty();
                assert_eq!(is_certain, stalls([one, two]) && stalls([two, one]), "{one} {two}");
            }
        }
    }

    #[test]
    fn a_shared_handler_is_not_mended_by_another_name() {
        let spec = |name: &str| json!({"classes": [{"name": name, "handler": "h", "shim": {"path": "/a"}}]});
        let found = certain_conflicts(&runtimes([&spec("a"), &spec("b")]));
        assert_eq!(
            found[0].message,
            "the NodeRuntime one has the handler h too; give the class another `handler`"
        );
    }

    #[test]
    fn a_setting_conflicts_only_on_nodes_that_both_surely_have() {
        let spec = |labels: Value, value: &str| json!({"nodeSelector": {"matchLabels": labels}, "sysctls": {"vm.swappiness": value}});
        let count = |one: Value, two: Value| certain_conflicts(&runtimes([&one, &two])).len();
        assert_eq!(count(spec(json!({}), "1"), spec(json!({"pool": "a"}), "2")), 1);
        assert_eq!(count(spec(json!({}), "1"), spec(json!({"pool": "a"}), "1")), 0);
        assert_eq!(count(spec(json!({"zone": "a"}), "1"), spec(json!({"pool": "a"}), "2")), 0);
    }
}
