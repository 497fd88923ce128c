//! What Shimwright asks of the API server, by that server's audit log.

use serde_json::{Value, json};

use super::lifecycle::assert_nothing_is_left;
use crate::Result;
use crate::harness::tests;
use crate::runtime::wrapper;
use crate::scene::Scene;

tests![; OwnCluster: a_node_costs_a_few_writes_and_rest_costs_none];

/// The requests since `seen`, without those for the Lease and the watches, which go on all the
/// time. Writes that met a conflict are left out too, since they changed nothing.
fn since(scene: &Scene<'_>, seen: &mut usize) -> Result<Vec<Value>> {
    let mut events = scene.lab.requests()?.split_off(*seen);
    *seen += events.len();
    let conflicts = events.iter().filter(|event| event["responseStatus"]["code"] == 409).count();
    assert!(conflicts < 10, "{events:#?}");
    events.retain(|event| {
        event["objectRef"]["resource"] != "leases"
            && event["verb"] != "watch"
            && event["responseStatus"]["code"] != 409
    });
    Ok(events)
}

fn a_node_costs_a_few_writes_and_rest_costs_none(scene: &Scene<'_>) -> Result {
    let node = &scene.fleet(1)?[0];
    let mut runtime = scene.wrapper("runc", "")?;
    let mut seen = scene.lab.requests()?.len();
    // `cost` gives the number of writes for the node and the number of new pods, since its last
    // call. `most_lists` is how many reads it allows, such as the list that an installer makes as
    // it starts.
    let cost = |seen: &mut usize, most_lists: usize| -> Result<_> {
        let events = since(scene, seen)?;
        let (reads, writes): (Vec<_>, Vec<_>) =
            events.iter().partition(|event| event["verb"] == "get" || event["verb"] == "list");
        assert!(reads.len() <= most_lists, "{reads:#?}");
        let of_node = writes.iter().filter(|write| write["objectRef"]["name"] == node.name());
        let is_new_pod =
            |write: &&&Value| write["verb"] == "create" && write["objectRef"]["resource"] == "pods";
        Ok((of_node.count(), writes.iter().filter(is_new_pod).count()))
    };
    // Once the operator has answered this idle runtime, it has listed all that it watches.
    let mut idle = scene.runtime("idle", json!({"classes": [{"name": "idle", "existing": {}, "nodeSelector": {"matchLabels": {"no": "node"}}}]}));
    idle.apply()?;
    idle.wait_until_it_says("matches no")?;
    since(scene, &mut seen)?;

    runtime.install()?;
    assert_eq!(cost(&mut seen, 1)?, (7, 2));
    runtime.set_program(wrapper("# Newer.").as_bytes())?;
    runtime.install()?;
    assert_eq!(cost(&mut seen, 0)?, (7, 2));

    // The test sends a heartbeat, and then an edit. The answer to the edit shows that the operator
    // has seen the heartbeat.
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
    let is_answer = |event: &Value| event["objectRef"]["name"] == scene.name("idle");
    let at_rest = since(scene, &mut seen)?;
    assert!(at_rest.len() <= 2 && at_rest.iter().all(is_answer), "{at_rest:#?}");

    runtime.delete()?;
    assert_nothing_is_left(scene, node)?;
    edit_idle()?;
    // The one allowed list is of the node's pods.
    assert_eq!(cost(&mut seen, 1)?, (10, 1));
    Ok(())
}
