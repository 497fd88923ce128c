//! A runtime's ordinary life: it is installed, runs pods, and is removed.

use serde_json::json;
use shimwright_lab::Containerd::{V1_6, V1_7, V2_1};
use shimwright_lab::Driver::{Cgroupfs, Systemd};
use shimwright_lab::{Containerd, Driver, Node, WASM_GREETING, eventually};

use crate::harness::tests;
use crate::node::{CONFIG, OnNode};
use crate::runtime::{GATE, find};
use crate::scene::Scene;
use crate::{Result, expect};

tests![
    runtimes_come_and_go_on_containerd_1_6,
    runtimes_come_and_go_on_containerd_1_7_with_systemd_cgroups,
    runtimes_come_and_go_on_containerd_2_1,
    a_class_has_its_aliases_overhead_and_tolerations_and_runs_webassembly,
    nodes_change_one_at_a_time_and_unselected_ones_not_at_all,
    a_degraded_node_with_no_dbus_daemon_works;
    Slow: runtimes_come_and_go_on_containerd_1_7,
    runtimes_come_and_go_on_containerd_2_1_with_systemd_cgroups,
];

fn runtimes_come_and_go_on_containerd_1_6(scene: &Scene<'_>) -> Result {
    come_and_go(scene, V1_6, Cgroupfs)
}

fn runtimes_come_and_go_on_containerd_1_7(scene: &Scene<'_>) -> Result {
    come_and_go(scene, V1_7, Cgroupfs)
}

fn runtimes_come_and_go_on_containerd_1_7_with_systemd_cgroups(scene: &Scene<'_>) -> Result {
    come_and_go(scene, V1_7, Systemd)
}

fn runtimes_come_and_go_on_containerd_2_1(scene: &Scene<'_>) -> Result {
    come_and_go(scene, V2_1, Cgroupfs)
}

fn runtimes_come_and_go_on_containerd_2_1_with_systemd_cgroups(scene: &Scene<'_>) -> Result {
    come_and_go(scene, V2_1, Systemd)
}

fn come_and_go(scene: &Scene<'_>, containerd: Containerd, driver: Driver) -> Result {
    let node = &scene.nodes(&[(containerd, driver)])?[0];
    // With the cgroupfs driver the node's config has no `runtimes` table. That is the hard case: on
    // containerd 1.x, a careless edit of such a config drops runc.
    assert_eq!(node.read(CONFIG)?.contains(".runtimes."), driver == Systemd);
    let bystander = scene.pod(node, None)?;
    if driver == Systemd {
        bystander.move_out_of_its_devices_cgroup()?;
    }
    let before = node.files()?;

    let crun = scene.crun()?;
    let shim = scene.shim(containerd)?;
    crun.install()?;
    shim.install()?;
    let under_crun = scene.pod(node, Some(&crun.name))?;
    under_crun.assert_confined()?;
    assert!(under_crun.is_run_by(&format!("/opt/shimwright/{}/current/program", crun.name))?);
    let under_shim = scene.pod(node, Some(&shim.name))?;
    under_shim.assert_confined()?;
    assert!(under_shim.shim()?.starts_with(&format!("/opt/shimwright/{}/", shim.name)));

    under_shim.delete()?;
    shim.delete()?;
    under_crun.assert_undisturbed()?;
    let installers = scene.our_pods(node.name())?;
    assert_eq!(installers[0]["status"]["containerStatuses"][0]["restartCount"], 0);
    under_crun.delete()?;
    crun.delete()?;
    assert!(!crun.has_class()? && !shim.has_class()?);
    assert_nothing_is_left(scene, node)?;
    node.assert_files_are(&before)?;
    bystander.assert_undisturbed()?;
    bystander.delete()?;
    scene.pod(node, None).map(drop)
}

pub(super) fn assert_nothing_is_left(scene: &Scene<'_>, node: &Node<'_>) -> Result {
    Ok(eventually("the node to be let go", || {
        let labels = scene.lab.get(&["node", node.name()])?["metadata"]["labels"].to_string();
        let installation =
            format!("/apis/shimwright.dev/v1alpha1/nodeinstallations/{}", node.name());
        expect(!labels.contains("shimwright.dev"), labels)?;
        expect(!scene.lab.exists(&installation)?, "a NodeInstallation")?;
        expect(scene.our_pods(node.name())?.is_empty(), "an installer pod")
    })?)
}

fn a_class_has_its_aliases_overhead_and_tolerations_and_runs_webassembly(
    scene: &Scene<'_>,
) -> Result {
    let _node = scene.node(V2_1)?;
    let alias = scene.name("alias");
    let handler = scene.name("handler");
    let tolerations = json!([{"key": "wasm", "operator": "Exists", "effect": "NoSchedule"}]);
    let mut crun = scene.crun()?;
    crun.spec["classes"] = json!([
        {
            "name": crun.name,
            "handler": handler,
            "aliases": [alias],
            "ociRuntime": {"path": "program"},
            "containerd": {"podAnnotations": ["module.wasm.image/variant"]},
            "overhead": {"memory": "20Mi"},
            "tolerations": tolerations,
        },
        {"name": scene.name("runc"), "handler": "runc", "existing": {}},
    ]);
    crun.install()?;
    let class = scene.lab.get(&["runtimeclass", &alias])?;
    assert_eq!(class["handler"], handler);
    assert_eq!(class["overhead"]["podFixed"]["memory"], "20Mi");
    assert_eq!(class["scheduling"]["tolerations"], tolerations);
    assert_eq!(scene.lab.get(&["runtimeclass", &scene.name("runc")])?["handler"], "runc");
    assert_eq!(scene.lab.run_wasm_pod(&alias)?, WASM_GREETING);
    Ok(())
}

fn nodes_change_one_at_a_time_and_unselected_ones_not_at_all(scene: &Scene<'_>) -> Result {
    let nodes = scene.nodes(&[(V1_7, Cgroupfs); 3])?;
    scene.kubectl(&["label", "node", nodes[2].name(), "scene-"])?;
    let before = nodes[2].files()?;
    // Whichever node goes first stays in its proof for as long as the test likes.
    let mut runtime = scene.wrapper("gated", GATE)?;
    runtime.spec["rollout"] = json!({"maxUnavailable": 1});
    runtime.apply()?;
    let is_waiting = |node: &&Node<'_>| node.path("/root/waiting").exists();
    let first = eventually("a proof to start", || nodes.iter().find(is_waiting).ok_or("none"))?;
    let status = runtime.wait_until("installing", |status| {
        !find(&status["phases"], "phase", "Installing").is_null()
    })?;
    assert_eq!(find(&status["phases"], "phase", "Installing")["nodes"], json!([first.name()]));
    assert_eq!(find(&status["phases"], "phase", "WaitingToInstall")["count"], 1);
    assert!(!runtime.has_class()? && !runtime.is_ready_on(first)?);

    nodes[..2].iter().try_for_each(|node| node.write("/root/go", ""))?;
    let status = runtime.wait_for("Ready", "Proven")?;
    assert_eq!(status["nodes"], json!({"total": 2, "updated": 2, "ready": 2}));
    let row = scene.kubectl(&["get", "noderuntime", &runtime.name, "--no-headers"])?;
    assert_eq!(row.split_whitespace().skip(1).take(4).collect::<Vec<_>>(), ["True", "2", "2", "2"]);
    assert_nothing_is_left(scene, &nodes[2])?;
    nodes[2].assert_files_are(&before)
}

fn a_degraded_node_with_no_dbus_daemon_works(scene: &Scene<'_>) -> Result {
    let node = scene.create_node(V1_7, Cgroupfs)?;
    node.enable("broken.service", "[Service]\nType=oneshot\nExecStart=/bin/false\n")?;
    scene.boot(std::slice::from_ref(&node))?;
    // The node can be Ready while systemd is still starting.
    eventually("systemd to be degraded", || -> Result {
        let state = node.run(&["systemctl", "show", "-P", "SystemState"])?;
        expect(state == "degraded\n", state)
    })?;
    assert!(node.run(&["pgrep", "dbus"]).is_err());
    let crun = scene.crun()?;
    crun.install()?;
    scene.pod(&node, Some(&crun.name)).map(drop)
}
