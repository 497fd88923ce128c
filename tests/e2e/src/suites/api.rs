//! What the API server itself accepts and refuses.

#[path = "../../../../crates/api/tests/rules/table.rs"]
mod table;

use serde_json::{Value, json};
use shimwright_lab::Run;

use crate::Result;
use crate::harness::tests;
use crate::runtime::{Runtime, condition};
use crate::scene::Scene;

tests![
    a_bad_spec_is_refused_at_once,
    a_runtime_that_selects_no_node_says_so,
    content_at_the_limit_goes_through_kubectl_apply_and_one_character_more_does_not
];

/// A test of `crates/api` runs the same table through the Rust rules.
fn a_bad_spec_is_refused_at_once(scene: &Scene<'_>) -> Result {
    let mut mismatches = Vec::new();
    for case in table::cases() {
        let refusal = scene
            .lab
            .refusal_to_create("/apis/shimwright.dev/v1alpha1/noderuntimes", &case.manifest)?;
        mismatches.extend(case.mismatch(case.server_says.as_deref(), refusal.as_deref()));
    }
    assert!(mismatches.is_empty(), "{}", mismatches.join("\n"));
    Ok(())
}

fn a_runtime_that_selects_no_node_says_so(scene: &Scene<'_>) -> Result {
    let runtime = scene.crun()?;
    runtime.apply()?;
    runtime.wait_until("reported", |status| condition(status, "Ready")["reason"] == "NoNodes")?;
    assert!(!runtime.has_class()?);

    let mut manifest = runtime.manifest();
    manifest["metadata"]["labels"] = json!({"scene": scene.id});
    // `kubectl diff` fails if the stored object differs from what was applied.
    scene.lab.kubectl(&["diff", "--filename=-"]).feed(manifest.to_string().as_bytes())?;
    runtime.delete()
}

/// A spec's `files`, with this many characters in all. Their text has characters that JSON must
/// escape.
pub(super) fn files_holding(characters: usize) -> Value {
    let text = |length: usize| -> String {
        "[ -n \"$1\" ] && echo \"a\\tb\" > \"$2\"\n".chars().cycle().take(length).collect()
    };
    let half = characters / 2;
    json!([{"path": "one", "content": text(half)}, {"path": "two", "content": text(characters - half)}])
}

pub(super) fn assert_has_too_much_content(runtime: &Runtime<'_>) -> Result {
    let refusal = runtime.apply().err().ok_or("the API server took the content")?.to_string();
    assert!(refusal.contains("put large files in an artifact"), "{refusal}");
    Ok(())
}

fn content_at_the_limit_goes_through_kubectl_apply_and_one_character_more_does_not(
    scene: &Scene<'_>,
) -> Result {
    let at_limit = scene.runtime("full", json!({"files": files_holding(65_536)}));
    let over_limit = scene.runtime("full", json!({"files": files_holding(65_537)}));
    // The limit has one rule for creating and one for updating, so both are tried.
    assert_has_too_much_content(&over_limit)?;
    at_limit.apply()?;
    assert_has_too_much_content(&over_limit)?;

    let stored = scene.lab.get(&["noderuntime", &at_limit.name])?;
    let annotations = &stored["metadata"]["annotations"];
    assert!(annotations["kubectl.kubernetes.io/last-applied-configuration"].is_string());
    at_limit.delete()
}
