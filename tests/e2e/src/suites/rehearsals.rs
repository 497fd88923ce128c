//! Healthy nodes whose config needs what a rehearsal lacks.

use shimwright_lab::Containerd::V2_1;
use shimwright_lab::Node;

use crate::Result;
use crate::harness::tests;
use crate::node::{CONFIG, OnNode};
use crate::runtime::Runtime;
use crate::scene::Scene;

tests![a_config_that_the_node_runs_on_is_never_blamed];

/// Installs and removes a runtime, and returns the installer's log of the install.
fn install_and_remove(node: &Node<'_>, runtime: &Runtime<'_>) -> Result<String> {
    let output = node.installer(&["apply", "-f", &node.save(runtime)?])?;
    assert!(output.status.success(), "{output:?}");
    node.installer_json(&["remove", "--all"])?;
    Ok(String::from_utf8(output.stderr)?)
}

fn a_config_that_the_node_runs_on_is_never_blamed(scene: &Scene<'_>) -> Result {
    const NOT_REHEARSED: &str = "does not run in a rehearsal";
    let node = scene.bare_node(V2_1)?;
    let runtime = scene.wrapper("runc", "")?;
    let stock = node.read(CONFIG)?;

    let with_spec = |path: &str| {
        format!(
            "{stock}[plugins.'io.containerd.grpc.v1.cri'.containerd.runtimes.runc]\n\
             runtime_type = 'io.containerd.runc.v2'\nbase_runtime_spec = '{path}'\n"
        )
    };
    node.sh(
        "ip address add fd00::7/64 dev lo nodad; ctr oci spec | tee /run/spec.json > /dev/spec.json
        cd /sys/fs/cgroup; [ -e cgroup.controllers ] || cd cpu; mkdir runtime",
    )?;
    node.restart_with_config(
        &(with_spec("/run/spec.json") + "[metrics]\naddress = '[fd00::7]:1338'\n"),
    )?;
    // With an edit that containerd has not loaded, the rehearsal must really pass.
    node.write(CONFIG, node.read(CONFIG)? + "[cgroup]\npath = '/runtime'\n")?;
    assert!(!install_and_remove(&node, &runtime)?.contains(NOT_REHEARSED));

    // No rehearsal sees the node's /dev. The running containerd shows that this config works, so
    // the install goes ahead.
    node.restart_with_config(&with_spec("/dev/spec.json"))?;
    let log = install_and_remove(&node, &runtime)?;
    assert!(log.contains(NOT_REHEARSED) && log.contains("/dev/spec.json"), "{log}");

    // The running containerd shows that only for files that have not changed since it started.
    node.restart_with_config(&with_spec("/run/spec.json"))?;
    let daemon = node.containerd_pid()?;
    node.sh("rm /run/spec.json")?;
    let refusal = node.refusal_of(&runtime)?;
    assert!(refusal.contains("/run/spec.json was written, touched or deleted"), "{refusal}");
    assert_eq!(node.containerd_pid()?, daemon);
    node.restart_with_config(&with_spec("/dev/spec.json"))?;
    node.sh("cd /usr/bin; cp containerd new; mv new containerd")?;
    let refusal = node.refusal_of(&runtime)?;
    assert!(refusal.contains("/usr/bin/containerd was written"), "{refusal}");

    // With no cluster, nothing needs the pause image.
    node.restart_with_config(&stock.replace("busybox:1", "nope:1"))?;
    install_and_remove(&node, &runtime).map(drop)
}
