//! Runs `cases.yaml` through the Rust rules, and checks that it covers every CEL rule.
#![cfg(test)]

mod table;

use std::collections::BTreeSet;

use serde_json::{Value, json};
use shimwright_api::{crds, parse_manifests, review_document};

#[test]
fn the_rust_rules_answer_each_case_as_the_table_says() {
    let mut mismatches = Vec::new();
    for case in table::cases() {
        let refusal =
            parse_manifests(&case.manifest.to_string()).err().map(|error| error.to_string());
        mismatches.extend(case.mismatch(case.rust_says.as_deref(), refusal.as_deref()));
    }
    assert!(mismatches.is_empty(), "{}", mismatches.join("\n"));
}

#[test]
fn a_review_finds_a_fault_exactly_where_the_api_server_or_the_operator_would() {
    for case in table::cases() {
        let faults = review_document(&case.manifest).remove(0).faults;
        let expected = case.server_says.as_ref().or(case.rust_says.as_ref());
        assert_eq!(!faults.is_empty(), expected.is_some(), "{expected:?}: {faults:?}");
    }
}

#[test]
fn every_cel_rule_has_a_case_that_expects_its_message() {
    let [runtime, _] = crds();
    let schema = &json!(runtime.spec.versions[0])["schema"]["openAPIV3Schema"];
    let mut uncovered = BTreeSet::new();
    collect_rules(schema, &mut uncovered);
    assert!(uncovered.len() > 40, "the schema's rules were not found: {uncovered:?}");
    for case in table::cases() {
        if let Some(words) = &case.server_says {
            strike_covered_rules(schema, &case.manifest, words, &mut uncovered);
        }
    }
    assert!(uncovered.is_empty(), "add cases for {uncovered:#?}");
}

/// A CEL rule, wherever in the schema it stands.
#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
struct Rule<'a> {
    expression: &'a str,
    message: &'a str,
}

fn own_rules(schema: &Value) -> impl Iterator<Item = Rule<'_>> {
    schema["x-kubernetes-validations"].as_array().into_iter().flatten().map(|rule| Rule {
        expression: rule["rule"].as_str().unwrap(),
        message: rule["message"].as_str().unwrap(),
    })
}

fn collect_rules<'a>(schema: &'a Value, rules: &mut BTreeSet<Rule<'a>>) {
    rules.extend(own_rules(schema));
    let fields = schema["properties"].as_object().into_iter().flat_map(|fields| fields.values());
    for inner in fields.chain(schema.get("items")).chain(schema.get("additionalProperties")) {
        collect_rules(inner, rules);
    }
}

/// Removes the rules that apply to some part of `value`, and whose message has `words` in it.
fn strike_covered_rules<'a>(
    schema: &'a Value,
    value: &Value,
    words: &str,
    uncovered: &mut BTreeSet<Rule<'a>>,
) {
    for rule in own_rules(schema).filter(|rule| rule.message.contains(words)) {
        uncovered.remove(&rule);
    }
    for item in value.as_array().into_iter().flatten() {
        strike_covered_rules(&schema["items"], item, words, uncovered);
    }
    for (name, field) in value.as_object().into_iter().flatten() {
        let inner = schema["properties"].get(name).unwrap_or(&schema["additionalProperties"]);
        strike_covered_rules(inner, field, words, uncovered);
    }
}
