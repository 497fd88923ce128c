//! A rollout waits for its window, for an approval, and for pods that hold their node.

use std::time::{SystemTime, UNIX_EPOCH};

use serde_json::{Value, json};
use shimwright_lab::Node;

use crate::Result;
use crate::harness::tests;
use crate::runtime::{Runtime, assert_mentions, condition, wrapper};
use crate::scene::Scene;

tests![; Slow: an_upgrade_waits_for_a_window_an_approval_and_a_pod];

fn an_upgrade_waits_for_a_window_an_approval_and_a_pod(scene: &Scene<'_>) -> Result {
    let nodes = scene.fleet(3)?;
    let mut runtime = scene.wrapper("steered", "")?;
    runtime.install()?;
    let training = scene.pod(&nodes[0], Some(&runtime.name))?;
    let (first, second) = (wrapper(": first"), wrapper(": second"));

    // The window opens 15 to 75 seconds from now.
    let opens = (now()? + 75) / 60 * 60;
    runtime.spec["rollout"] = json!({
        "windows": [{"start": in_kolkata(opens), "end": in_kolkata(opens + 3600), "timeZone": "Asia/Kolkata"}],
        "canary": {
            "nodeSelector": {"matchLabels": {"kubernetes.io/hostname": nodes[2].name()}},
            "approval": "Manual",
        },
        "holdForPods": {"matchLabels": {"pod": training.name}},
    });
    runtime.set_program(first.as_bytes())?;
    runtime.apply()?;
    let message = wait_until_idle(&runtime, "OutsideWindow")?;
    assert_mentions(&message, &format!("{} Asia/Kolkata", in_kolkata(opens)));
    let early = having(&runtime, &nodes, &first);
    assert!(early == [false; 3] || now()? >= opens, "{early:?} changed before the window");

    wait_until_idle(&runtime, "AwaitingApproval")?;
    assert!(now()? >= opens);
    assert_eq!(having(&runtime, &nodes, &first), [false, false, true]);
    runtime.wait_for_event("AwaitingApproval")?;
    assert_eq!(exit_of(scene, &["status", &runtime.name, "--watch"])?, Some(3));
    assert_eq!(exit_of(scene, &["promote", &runtime.name])?, Some(0));

    assert_mentions(&wait_until_idle(&runtime, "HeldForPods")?, &training.name);
    assert_eq!(having(&runtime, &nodes, &first), [false, true, true]);
    assert_eq!(exit_of(scene, &["promote", &runtime.name])?, Some(3));
    training.assert_undisturbed()?;
    training.delete()?;
    runtime.wait_for("Ready", "Proven")?;
    assert_eq!(having(&runtime, &nodes, &first), [true; 3]);

    // The command's annotation is still there, and does not approve the next revision.
    runtime.spec["version"] = json!("2.0");
    runtime.set_program(second.as_bytes())?;
    runtime.apply()?;
    wait_until_idle(&runtime, "AwaitingApproval")?;
    assert_eq!(having(&runtime, &nodes, &second), [false, false, true]);
    let annotation = "shimwright.dev/promote=2.0";
    scene.kubectl(&["annotate", "--overwrite", "noderuntime", &runtime.name, annotation])?;
    runtime.wait_for("Ready", "Proven")?;
    assert_eq!(having(&runtime, &nodes, &second), [true; 3]);
    Ok(())
}

fn now() -> Result<u64> {
    Ok(SystemTime::now().duration_since(UNIX_EPOCH)?.as_secs())
}

/// What a clock in Kolkata shows at a Unix time. It is five and a half hours ahead all year.
fn in_kolkata(second: u64) -> String {
    let minute = second / 60 + 330;
    format!("{:02}:{:02}", minute / 60 % 24, minute % 60)
}

/// Waits until Ready is the only condition, and has this reason. Returns its message.
fn wait_until_idle(runtime: &Runtime<'_>, reason: &str) -> Result<Value> {
    let status = runtime.wait_until(reason, |status| {
        condition(status, "Ready")["reason"] == reason && status["conditions"][1].is_null()
    })?;
    Ok(condition(&status, "Ready")["message"].clone())
}

/// Whether each node has this program.
fn having(runtime: &Runtime<'_>, nodes: &[Node<'_>], program: &str) -> Vec<bool> {
    nodes.iter().map(|node| runtime.program_on(node) == program).collect()
}

fn exit_of(scene: &Scene<'_>, args: &[&str]) -> Result<Option<i32>> {
    Ok(scene.lab.client(&scene.product.cli, args).output()?.status.code())
}
