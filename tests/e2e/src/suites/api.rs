//! What the API server itself accepts and refuses.

#[path = "../../../../crates/api/tests/rules/table.rs"]
mod table;

use serde_json::json;
use shimwright_lab::Run;

use crate::Result;
use crate::harness::tests;
use crate::runtime::condition;
use crate::scene::Scene;

tests![a_bad_spec_is_refused_at_once, a_runtime_that_selects_no_node_says_so];

/// A test of `crates/api` runs the same table through the Rust rules.
fn a_bad_spec_is_refused_at_once(scene: &Scene<'_>) -> Result {
    let mut mismatches = Vec::new();
    for case in table::cases() {
        let refusal =
            scene.validate(&case.manifest.to_string()).err().map(|error| error.to_string());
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
