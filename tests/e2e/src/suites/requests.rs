//! What Shimwright asks of the API server, by that server's audit log.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use super::lifecycle::assert_nothing_is_left;
use crate::Result;
use crate::harness::tests;
use crate::runtime::wrapper;
use crate::scene::Scene;

tests![; OwnCluster: a_node_costs_a_few_writes_and_rest_costs_none];

const INSTALL: &[(&str, usize)] = &[
    ("create nodeinstallations", 1),
    ("list nodeinstallations", 1),
    ("patch nodeinstallations/status", 4),
    ("patch nodes", 2),
    ("create runtimeclasses", 1),
    ("delete runtimeclasses", 1),
    ("create pods", 2),
    ("delete pods", 2),
];
const UPGRADE: &[(&str, usize)] = &[
    ("update nodeinstallations", 1),
    ("patch nodeinstallations/status", 4),
    ("patch nodes", 2),
    ("create runtimeclasses", 1),
    ("delete runtimeclasses", 1),
    ("create pods", 2),
    ("delete pods", 2),
];
const REMOVAL: &[(&str, usize)] = &[
    ("list pods", 1),
    ("update nodeinstallations", 1),
    ("patch nodeinstallations/status", 4),
    ("delete nodeinstallations", 1),
    ("patch nodes", 3),
    ("create pods", 1),
    ("delete pods", 1),
];

/// The requests since `seen`, without those for the Lease and the watches, which go on all the
/// time. Writes that lost a race are left out too, since they changed nothing: those that met a
/// conflict, and deletions of what had just gone.
fn since(scene: &Scene<'_>, seen: &mut usize) -> Result<Vec<Value>> {
    let mut events = scene.lab.requests()?.split_off(*seen);
    *seen += events.len();
    let has_lost = |event: &Value| {
        let code = &event["responseStatus"]["code"];
        *code == 409 || *code == 404 && event["verb"] == "delete"
    };
    assert!(events.iter().filter(|event| has_lost(event)).count() < 10, "{events:#?}");
    events.retain(|event| {
        event["objectRef"]["resource"] != "leases" && event["verb"] != "watch" && !has_lost(event)
    });
    Ok(events)
}

/// Whether a request is a write that a runtime costs however many nodes it has.
fn is_for_runtime(event: &Value) -> bool {
    let object = &event["objectRef"];
    let is_of_runtime = match object["resource"].as_str() {
        Some("noderuntimes" | "controllerrevisions" | "events") => true,
        Some("runtimeclasses") => {
            object["name"].as_str().is_some_and(|name| !name.starts_with("shimwright-probe."))
        }
        _ => false,
    };
    is_of_runtime && event["verb"] != "get" && event["verb"] != "list"
}

/// Checks how often each verb was used on each resource, in all requests but the runtime's own.
#[track_caller]
fn assert_node_costs(events: &[Value], expected: &[(&str, usize)]) {
    let mut counts: BTreeMap<String, usize> = BTreeMap::new();
    for event in events.iter().filter(|event| !is_for_runtime(event)) {
        let verb = event["verb"].as_str().unwrap_or_default();
        let object = &event["objectRef"];
        let resource = object["resource"].as_str().unwrap_or_default();
        let request = match object["subresource"].as_str() {
            Some(subresource) => format!("{verb} {resource}/{subresource}"),
            None => format!("{verb} {resource}"),
        };
        *counts.entry(request).or_default() += 1;
    }
    let expected = expected.iter().map(|&(request, count)| (request.to_owned(), count));
    assert_eq!(counts, expected.collect::<BTreeMap<_, _>>());
}

fn a_node_costs_a_few_writes_and_rest_costs_none(scene: &Scene<'_>) -> Result {
    let node = &scene.fleet(1)?[0];
    let mut runtime = scene.wrapper("runc", "")?;
    let mut seen = scene.lab.requests()?.len();
    // The operator's answer to an edit of this idle runtime shows that it has listed all that it
    // watches, and has acted on what came before the edit.
    let mut idle = scene.runtime("idle", json!({"classes": [{"name": "idle", "existing": {}, "nodeSelector": {"matchLabels": {"no": "node"}}}]}));
    let mut edits = 0;
    let mut edit_idle = || {
        edits += 1;
        idle.spec["rollout"] = json!({"maxFailures": edits});
        idle.apply().and_then(|()| idle.wait_until_it_says("matches no"))
    };
    edit_idle()?;
    since(scene, &mut seen)?;

    runtime.install()?;
    edit_idle()?;
    assert_node_costs(&since(scene, &mut seen)?, INSTALL);
    runtime.set_program(wrapper("# Newer.").as_bytes())?;
    runtime.install()?;
    edit_idle()?;
    assert_node_costs(&since(scene, &mut seen)?, UPGRADE);

    let beat = json!({"status": {"conditions": [{"type": "MemoryPressure", "lastHeartbeatTime": "2030-01-01T00:00:00Z"}]}});
    scene.kubectl(&[
        "patch",
        "node",
        node.name(),
        "--subresource=status",
        "--patch",
        &beat.to_string(),
    ])?;
    edit_idle()?;
    let is_answer = |event: &Value| event["objectRef"]["name"] == scene.name("idle");
    let at_rest = since(scene, &mut seen)?;
    assert!(at_rest.len() <= 2 && at_rest.iter().all(is_answer), "{at_rest:#?}");

    runtime.delete()?;
    assert_nothing_is_left(scene, node)?;
    edit_idle()?;
    assert_node_costs(&since(scene, &mut seen)?, REMOVAL);
    Ok(())
}
