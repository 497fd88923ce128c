//! What Shimwright asks of the API server, by that server's audit log.

use serde_json::{Value, json};

use super::lifecycle::assert_nothing_is_left;
use crate::Result;
use crate::harness::tests;
use crate::runtime::wrapper;
use crate::scene::Scene;

tests![; OwnCluster: a_node_costs_a_few_writes_and_rest_costs_none];

/// All but the lease, and the watches that go on. A write that met a conflict changed nothing.
fn since(scene: &Scene<'_>, seen: &mut usize) -> Result<Vec<Value>> {
    let mut events = scene.lab.requests()?.split_off(*seen);
    *seen += events.len();
    let conflicts = events.iter().filter(|it| it["responseStatus"]["code"] == 409).count();
    assert!(conflicts < 10, "{events:#?}");
    events.retain(|it| {
        it["objectRef"]["resource"] != "leases"
            && it["verb"] != "watch"
            && it["responseStatus"]["code"] != 409
    });
    Ok(events)
}

fn a_node_costs_a_few_writes_and_rest_costs_none(scene: &Scene<'_>) -> Result {
    let (node, mut runtime) = (&scene.fleet(1)?[0], scene.wrapper("runc", "")?);
    let mut seen = scene.lab.requests()?.len();
    // The most lists are those of an installer that starts.
    let cost = |seen: &mut usize, most_lists: usize| -> Result<_> {
        let events = since(scene, seen)?;
        let (reads, writes): (Vec<_>, Vec<_>) =
            events.iter().partition(|it| it["verb"] == "get" || it["verb"] == "list");
        assert!(reads.len() <= most_lists, "{reads:#?}");
        let of_node = writes.iter().filter(|write| write["objectRef"]["name"] == node.name());
        let is_new_pod =
            |write: &&&Value| write["verb"] == "create" && write["objectRef"]["resource"] == "pods";
        Ok((of_node.count(), writes.iter().filter(is_new_pod).count()))
    };
    // The operator has listed all that it watches once it has answered.
    let mut idle = scene.runtime("idle", json!({"classes": [{"name": "idle", "existing": {}, "nodeSelector": {"matchLabels": {"no": "node"}}}]}));
    idle.apply()?;
    idle.wait_until_it_says("matches no")?;
    since(scene, &mut seen)?;

    runtime.install()?;
    assert_eq!(cost(&mut seen, 1)?, (7, 2));
    runtime.set_program(wrapper("# Newer.").as_bytes())?;
    runtime.install()?;
    assert_eq!(cost(&mut seen, 0)?, (7, 2));

    // A heartbeat, and then an edit whose answer shows that it has been seen.
    let beat = json!({"status": {"conditions": [{"type": "MemoryPressure", "lastHeartbeatTime": "2030-01-01T00:00:00Z"}]}});
    let mut edits = 0;
    let mut edit_idle = || {
        edits += 1;
        idle.spec["rollout"] = json!({"maxFailures": edits});
        idle.apply().and_then(|()| idle.wait_until_it_says("matches no"))
    };
    edit_idle()?;
    since(scene, &mut seen)?;
    scene.kubectl(&[
        "patch",
        "node",
        node.name(),
        "--subresource=status",
        "--patch",
        &beat.to_string(),
    ])?;
    edit_idle()?;
    let is_answer = |it: &Value| it["objectRef"]["name"] == scene.name("idle");
    let at_rest = since(scene, &mut seen)?;
    assert!(at_rest.len() <= 2 && at_rest.iter().all(is_answer), "{at_rest:#?}");

    runtime.delete()?;
    assert_nothing_is_left(scene, node)?;
    edit_idle()?;
    // The one list is of the node's pods.
    assert_eq!(cost(&mut seen, 1)?, (10, 1));
    Ok(())
}
