//! What a restart of the daemon brings with it.

use shimwright_lab::Containerd::{V1_7, V2_1};
use shimwright_lab::Driver::Cgroupfs;
use shimwright_lab::{BUSYBOX_IMAGE, Node, eventually};

use crate::Result;
use crate::harness::tests;
use crate::layouts::{self, Init, VERSION_3};
use crate::node::{CONFIG, OnNode};
use crate::runtime::{Runtime, wrapper};
use crate::scene::Scene;

tests![
    a_shim_that_would_hang_or_be_dropped_is_found_first,
    a_new_runtime_that_hangs_on_delete_does_not_hang_the_undo,
    an_edit_that_would_cost_the_pods_is_never_loaded,
    a_deleted_drop_in_is_an_edit_too_and_its_retries_download_nothing,
    an_edit_to_what_k3s_renders_from_is_never_loaded,
    the_units_that_hang_on_the_daemon_run_on_or_run_again,
];

const RUNTIMES: &str = r#"plugins."io.containerd.grpc.v1.cri".containerd.runtimes"#;
const HANGS_ON_DELETE: &str = r#"case "$*" in *" delete "*) sleep 1d; esac"#;

/// Checks that the install is refused with these words, and that the daemon is not restarted.
fn assert_refused(node: &Node<'_>, runtime: &Runtime<'_>, words: &str) -> Result {
    let daemon = node.containerd_pid()?;
    let before = node.files()?;
    let refusal = node.refusal_of(runtime)?;
    assert!(refusal.contains(words), "{refusal} does not say {words:?}");
    assert_eq!(node.containerd_pid()?, daemon);
    node.assert_files_are(&before)
}

/// Starts a container that belongs to no pod. `how` holds flags of `ctr run`.
pub(super) fn run_container(node: &Node<'_>, id: &str, how: &str, command: &str) -> Result {
    node.sh(&format!(
        "ctr images list | grep -q busybox || ctr images pull --plain-http {BUSYBOX_IMAGE}
         ctr run --detach --null-io {how} {BUSYBOX_IMAGE} {id} {command}"
    ))
    .map(drop)
}

fn a_shim_that_would_hang_or_be_dropped_is_found_first(scene: &Scene<'_>) -> Result {
    let node = scene.bare_node(V1_7)?;
    let runtime = scene.wrapper("runc", "")?;
    node.write_program("/root/no-ps", wrapper(r#"case "$*" in *" ps "*) exit 1; esac"#))?;
    run_container(&node, "wasm", "--runc-binary /root/no-ps", "sleep 1d")?;
    assert_refused(&node, &runtime, "would kill task wasm")?;
    node.sh("ctr tasks delete --force wasm; cp /usr/bin/containerd-shim-runc-v2 /root/shim")?;

    run_container(&node, "orphan", "--runtime /root/shim", "sleep 1d")?;
    node.sh("mv /root/shim /root/moved")?;
    assert_refused(&node, &runtime, "shim's file is gone")?;
    node.sh("mv /root/moved /root/shim")?;

    node.write_program("/root/stuck", wrapper(HANGS_ON_DELETE))?;
    run_container(&node, "stuck", "--runc-binary /root/stuck", "true")?;
    assert_refused(&node, &runtime, "the shim of task stuck")?;

    // A task that has merely ended holds up no restart.
    node.write_program("/root/stuck", wrapper(""))?;
    node.sh("pkill -KILL -f -- '-id [s]tuck'")?;
    run_container(&node, "ended", "", "true")?;
    node.installer_json(&["apply", "-f", &node.save(&runtime)?])?;
    node.sh("ctr tasks list | grep 'orphan.*RUNNING'").map(drop)
}

fn a_new_runtime_that_hangs_on_delete_does_not_hang_the_undo(scene: &Scene<'_>) -> Result {
    let node = scene.bare_node(V1_7)?;
    let before = node.files()?;
    let refusal = node.refusal_of(&scene.wrapper("stuck", HANGS_ON_DELETE)?)?;
    assert!(refusal.contains("cannot be stopped") && !refusal.contains("attention"), "{refusal}");
    node.wait_until_settled()?;
    node.assert_files_are(&before)
}

fn an_edit_that_would_cost_the_pods_is_never_loaded(scene: &Scene<'_>) -> Result {
    let node = scene.create_node(V2_1, Cgroupfs)?;
    let stock = node.read(CONFIG)?;
    let handler =
        |name: &str| format!("[{RUNTIMES}.{name}]\nruntime_type = 'io.containerd.runc.v2'\n");
    let config = [stock.clone(), handler("runc"), handler("theirs")].concat();
    node.write(CONFIG, &config)?;
    node.enable("held.socket", "[Socket]\nListenStream=127.0.0.1:1338\n")?;
    node.write("/etc/systemd/system/held.service", "[Service]\nExecStart=sleep 1d\n")?;
    scene.boot(std::slice::from_ref(&node))?;
    let class = scene.name("theirs");
    scene.apply(serde_json::json!({
        "apiVersion": "node.k8s.io/v1", "kind": "RuntimeClass",
        "metadata": {"name": class}, "handler": "theirs",
    }))?;
    let pod = scene.pod(&node, Some(&class))?;
    let runtime = scene.wrapper("runc", "")?;
    let native = "[plugins.'io.containerd.grpc.v1.cri'.containerd]\nsnapshotter = 'native'\n";
    for (edited, words) in [
        (format!("root = '/var/lib/other'\n{config}"), "`root` would change"),
        (format!("state = '/run/other'\n{config}"), "`state` would change"),
        (format!("{config}[grpc]\naddress = '/run/other.sock'\n"), "`address` would change"),
        (format!("{config}[metrics]\naddress = '192.0.2.7:1338'\n"), "no address of the node"),
        (format!("{config}[metrics]\naddress = ':1338'\n"), "listens on 127.0.0.1:1338"),
        (format!("{config}[cgroup]\npath = '/nowhere'\n"), "the cgroup /nowhere"),
        (config.replace(&stock, &format!("{stock}{native}")), "the default snapshotter"),
        (config.replace(&handler("theirs"), ""), "the handler theirs, which pods use"),
    ] {
        node.write(CONFIG, edited)?;
        assert_refused(&node, &runtime, words)?;
    }
    node.write(CONFIG, format!("{config}[debug]\nlevel = 'warn'\n"))?;
    node.write("/etc/default/containerd", "OPTIONS=\"--state /other\"\n")?;
    let with_command = |command: &str| {
        node.amend_containerd(&format!(
            "[Service]\nEnvironmentFile=/etc/default/containerd\nExecStart=\nExecStart={command}\n"
        ))
    };
    for (command, words) in [
        ("/usr/bin/containerd --root /other", "--root /other"),
        ("/usr/bin/containerd --log-levl debug", "--log-levl debug"),
        ("/usr/bin/containerd $OPTIONS", "--state /other"),
        ("/usr/lcoal/bin/containerd", "the program in its unit"),
    ] {
        with_command(command)?;
        assert_refused(&node, &runtime, words)?;
    }
    node.amend_containerd("[Service]\nRuntimeDirectory=containerd\n")?;
    assert_refused(&node, &runtime, "RuntimeDirectoryPreserve=yes")?;
    node.write("/etc/default/containerd", "OPTIONS=--log-level warn\n")?;
    with_command("/usr/bin/containerd $OPTIONS")?;
    // The edits that remain affect no pod.
    node.installer_json(&["apply", "-f", &node.save(&runtime)?])?;
    pod.assert_undisturbed()
}

fn a_deleted_drop_in_is_an_edit_too_and_its_retries_download_nothing(scene: &Scene<'_>) -> Result {
    const DROP_IN: &str = "/etc/containerd/conf.d/pause.toml";
    let node = scene.create_node(V2_1, Cgroupfs)?;
    let stock = node.read(CONFIG)?;
    let stale = stock.replace("busybox:1", "nope:1");
    node.write(CONFIG, format!("imports = ['/etc/containerd/conf.d/*.toml']\n{stale}"))?;
    node.write(DROP_IN, &stock)?;
    scene.boot(std::slice::from_ref(&node))?;
    let pod = scene.pod(&node, None)?;
    let runtime = scene.wrapper("runc", "")?;
    let daemon = node.containerd_pid()?;
    node.sh(&format!("mv {DROP_IN} /root"))?;
    runtime.apply()?;
    eventually("the refusal", || node.sh("grep -r 'the pause image .*nope:1' /var/log/pods"))?;
    assert_eq!(node.containerd_pid()?, daemon);
    let url = runtime.spec["artifacts"][0]["url"].as_str().unwrap();
    scene.lab.serve(url.rsplit('/').next().unwrap(), b"A second download would fail.")?;
    node.sh(&format!("mv /root/pause.toml {DROP_IN}"))?;
    runtime.install()?;
    pod.assert_undisturbed()
}

fn an_edit_to_what_k3s_renders_from_is_never_loaded(scene: &Scene<'_>) -> Result {
    let node = scene.create_node(V2_1, Cgroupfs)?;
    layouts::k3s(&node, "k3s", Init::Systemd("k3s.service"), VERSION_3)?;
    scene.boot(std::slice::from_ref(&node))?;
    let runtime = scene.wrapper("runc", "")?;
    let template = "/var/lib/rancher/k3s/agent/etc/containerd/config-v3.toml.tmpl";
    node.write(template, "state = '/run/other'\n{{ template \"base\" . }}\n")?;
    assert_refused(&node, &runtime, &format!("`state`, which {template} sets"))?;
    node.write(template, "{{ template \"base\" . }}\n")?;
    node.write("/etc/rancher/k3s/config.yaml", "snapshotter: stargz\n")?;
    assert_refused(&node, &runtime, "would change from overlayfs to stargz")?;
    node.write("/etc/rancher/k3s/config.yaml", "snapshotter: overlayfs\n")?;
    node.installer_json(&["apply", "-f", &node.save(&runtime)?]).map(drop)
}

fn the_units_that_hang_on_the_daemon_run_on_or_run_again(scene: &Scene<'_>) -> Result {
    let node = scene.create_node(V1_7, Cgroupfs)?;
    layouts::eks(&node)?;
    let unit = |relation: &str, other: &str| {
        format!("[Unit]\n{relation}={other}\nAfter={other}\n[Service]\nExecStart=sleep 1d\n")
    };
    node.enable("bound.service", &unit("BindsTo", "containerd.service"))?;
    node.enable("further.service", &unit("Requires", "bound.service"))?;
    node.write("/etc/systemd/system/idle.service", unit("PartOf", "containerd.service"))?;
    scene.boot(std::slice::from_ref(&node))?;
    let pod = scene.pod(&node, None)?;
    let runtime = scene.wrapper("runc", "")?;
    let processes = || node.sh("systemctl show --value -p MainPID kubelet bound further idle");

    // This start takes longer than the installer allows an idle daemon, but systemd's job is still
    // running.
    node.amend_containerd("[Service]\nExecStartPre=/bin/sleep 15\n")?;
    let before = processes()?;
    node.installer_json(&["apply", "-f", &node.save(&runtime)?])?;
    assert_eq!(processes()?, before);

    let complain =
        format!("grep -q second {CONFIG} || exit 0; echo not with that >&2; sleep 0.2; exit 1");
    node.amend_containerd(&format!(
        "[Service]\nRestartSec=0\nExecStartPre=/bin/sh -c '{complain}'\n"
    ))?;
    let refusal = node.refusal_of(&scene.wrapper("second", "")?)?;
    assert!(
        refusal.contains("it said: not with that") && !refusal.contains("attention"),
        "{refusal}"
    );
    eventually("the units", || {
        node.sh("for it in kubelet bound further; do systemctl is-active $it; done")
    })?;
    node.sh("! systemctl is-active idle")?;
    pod.assert_undisturbed()
}
