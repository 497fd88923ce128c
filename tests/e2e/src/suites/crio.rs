//! CRI-O, against a stand-in that treats its config as CRI-O does.
//!
//! The `crio-*.toml` files of the folder in `SHIMWRIGHT_TEST_CONFIGS` are tried as well.

use serde_json::{Value, json};
use shimwright_lab::Containerd::V1_7;
use shimwright_lab::{Driver, Node, eventually};

use super::proofs::assert_no_probe_is_left;
use crate::Result;
use crate::harness::tests;
use crate::node::{CONFIG, OnNode};
use crate::runtime::{Runtime, assert_mentions, wrapper};
use crate::scene::Scene;

tests![
    a_pod_proves_each_change_and_holds_a_removal,
    one_drop_in_comes_and_goes,
    a_handler_that_does_not_work_is_undone,
    only_live_pods_hold_a_removal_or_a_restart,
    a_shim_keeps_its_revision_until_it_ends,
    an_unloaded_edit_is_refused_and_an_extra_device_is_not
];

const MAIN: &str = "/etc/crio/crio.conf";
pub(super) const OURS: &str = "/etc/crio/crio.conf.d/99-shimwright.conf";
/// The drop-in of a packaged CRI-O, whose conmon is not on PATH.
const PACKAGED: &str = "[crio.runtime]\ndefault_runtime = 'runc'\n\
    [crio.runtime.runtimes.runc]\nmonitor_path = '/usr/libexec/crio/conmon'\n";
/// A stand-in for conmon, which lives as long as the container whose pid it is given. tail's output
/// is discarded, because tail would end early if it wrote to the pipe that the CRI-O stand-in
/// closes.
const CONMON: &str =
    "#!/bin/sh\necho; read pid && tail --pid=$pid -s 0.1 -f /dev/null > /dev/null\n";
/// Perl that asks the running daemon for the config that it started with. A node has no curl.
const PRINT_LOADED_CONFIG: &str = r#"use IO::Socket::UNIX;
    my $crio = IO::Socket::UNIX->new(Peer => "/var/run/crio/crio.sock") or die $!;
    print $crio "GET /config HTTP/1.0\r\n\r\n";
    print <$crio>;"#;

/// A running node with the CRI-O stand-in and no kubelet.
pub(super) fn crio_node<'a>(scene: &Scene<'a>) -> Result<Node<'a>> {
    let node = scene.bare_node(V1_7)?;
    install_stand_in(scene, &node)?;
    restart(&node).map(|()| node)
}

/// A node of the cluster, on which pods can run under `handler` while the stand-in has loaded it.
fn crio_node_in_cluster<'a>(scene: &Scene<'a>, handler: &str) -> Result<Node<'a>> {
    let node = scene.create_node(V1_7, Driver::Cgroupfs)?;
    install_stand_in(scene, &node)?;
    node.write(MAIN, "[crio.runtime]\ncgroup_manager = 'cgroupfs'\n")?;
    let mut config = node.read(CONFIG)?;
    for name in ["runc", handler] {
        config += &format!(
            "[plugins.'io.containerd.grpc.v1.cri'.containerd.runtimes.{name}]\n\
             runtime_type = 'io.containerd.runc.v2'\n\
             options = {{BinaryName = '/run/crio-handlers/{name}'}}\n"
        );
    }
    node.write(CONFIG, config)?;
    node.set_kubelet("containerRuntimeEndpoint", json!("unix:///var/run/crio/crio.sock"))?;
    scene.boot(std::slice::from_ref(&node)).map(|()| node)
}

fn install_stand_in(scene: &Scene<'_>, node: &Node<'_>) -> Result {
    std::fs::copy(&scene.product.crio, node.path("/usr/bin/crio"))?;
    node.write_program("/usr/libexec/crio/conmon", CONMON)?;
    node.write("/etc/crio/crio.conf.d/10-crio.conf", PACKAGED)?;
    let unit = "[Unit]\nAfter=containerd.service\n\
        [Service]\nExecStart=/usr/bin/crio\nRestart=on-failure\nRestartSec=10\n";
    Ok(node.enable("crio.service", unit)?)
}

pub(super) fn restart(node: &Node<'_>) -> Result {
    node.sh("systemctl daemon-reload; systemctl reset-failed; systemctl restart crio")?;
    Ok(eventually("the stand-in", || node.sh("ss -xl | grep crio.sock")).map(drop)?)
}

fn a_pod_proves_each_change_and_holds_a_removal(scene: &Scene<'_>) -> Result {
    let mut runtime = scene.wrapper("youki", "")?;
    let node = crio_node_in_cluster(scene, &runtime.name)?;
    let crio_pid = || node.sh("systemctl show --property=MainPID --value crio");
    let before = node.files()?;
    let pid_at_boot = crio_pid()?;
    runtime.install()?;
    let expected = json!([
        {"handler": runtime.name, "method": "Pod", "checks": ["Start", "Binary", "Exec", "MemoryLimit"]},
        {"method": "Pod", "checks": ["Start", "Exec", "MemoryLimit"]},
    ]);
    assert_eq!(runtime.report(&node)?["proof"]["handlers"], expected);
    assert_no_probe_is_left(scene, &node)?;
    let pod = scene.pod(&node, Some(&runtime.name))?;
    let pid = crio_pid()?;
    assert_ne!(pid, pid_at_boot);

    let fails_in_pods = r#"case "$*" in *k8s.io*" exec "*) exit 1; esac"#;
    runtime.set_program(wrapper(fails_in_pods).as_bytes())?;
    runtime.apply()?;
    assert_mentions(&runtime.wait_for_failure(&node, "ProofFailed")?, "no command can be run");
    runtime.set_program(wrapper("# the next release").as_bytes())?;
    runtime.install()?;
    assert_eq!(crio_pid()?, pid);
    assert_no_probe_is_left(scene, &node)?;

    runtime.start_deleting()?;
    runtime.wait_until_it_says(&format!("in use by default/{}", pod.name))?;
    pod.assert_undisturbed()?;
    let of_pod = format!(r#"labels."io.kubernetes.pod.name"=={}"#, pod.name);
    pod.delete()?;
    runtime.wait_until_gone()?;
    assert_eq!(node.run(&["ctr", "-n", "k8s.io", "containers", "list", "-q", &of_pod])?, "");
    node.assert_files_are(&before)
}

fn one_drop_in_comes_and_goes(scene: &Scene<'_>) -> Result {
    let node = crio_node(scene)?;
    let mut runtime = scene.wrapper("youki", "")?;
    runtime.spec["artifacts"][0]["to"] = json!("containerd-shim-vm-v2");
    runtime.spec["classes"] = json!([
        {"name": "youki", "ociRuntime": {"path": "containerd-shim-vm-v2"},
         "crio": {"allowedAnnotations": ["io.kubernetes.cri-o.Devices"], "options": {"container_create_timeout": 9}}},
        {"name": "vm", "shim": {"path": "containerd-shim-vm-v2"}, "configFile": "/etc/hostname"},
    ]);
    let manifest = node.save(&runtime)?;
    let come_and_go = || -> Result {
        let before = node.files()?;
        for restarted in [true, false] {
            let applied = &node.installer_json(&["apply", "-f", &manifest])?["runtimes"][0];
            assert_eq!([&applied["proven"], &applied["restarted"]], [true, restarted]);
        }
        assert!(node.read(OURS)?.contains("container_create_timeout = 9"));
        assert!(!node.read(CONFIG)?.contains("youki"));
        node.installer_json(&["remove", "--all"])?;
        node.assert_files_are(&before)
    };
    come_and_go()?;
    set_a_key_and_put_it_back(scene, &node)?;
    let Some(folder) = std::env::var_os("SHIMWRIGHT_TEST_CONFIGS") else { return Ok(()) };
    for file in std::fs::read_dir(folder)?.flatten() {
        if file.file_name().to_string_lossy().starts_with("crio-") {
            node.write(MAIN, std::fs::read(file.path())?)?;
            restart(&node)?;
            come_and_go()?;
        }
    }
    Ok(())
}

fn set_a_key_and_put_it_back(scene: &Scene<'_>, node: &Node<'_>) -> Result {
    let limit = |bytes: u32| format!("log_size_max = {bytes}\n");
    let config = |bytes: u32| format!("[crio.runtime]\n{}", limit(bytes));
    node.write(MAIN, config(16384))?;
    restart(node)?;
    let before = node.files()?;
    let runtime = scene.runtime("setting", json!({"crio": {"config": config(65536)}}));
    node.installer_json(&["apply", "-f", &node.save(&runtime)?])?;
    let loaded = node.run(&["perl", "-e", PRINT_LOADED_CONFIG])?;
    assert!(loaded.contains(&limit(65536)), "{loaded}");

    node.installer_json(&["remove", "--all"])?;
    let loaded = node.run(&["perl", "-e", PRINT_LOADED_CONFIG])?;
    assert!(loaded.contains(&limit(16384)), "{loaded}");
    node.assert_files_are(&before)
}

fn a_handler_that_does_not_work_is_undone(scene: &Scene<'_>) -> Result {
    let node = crio_node(scene)?;
    let before = node.files()?;
    let refuse = |runtime: Runtime<'_>, words: &str| -> Result {
        let refusal = node.installer(&["apply", "-f", &node.save(&runtime)?])?.stderr;
        let refusal = String::from_utf8(refusal)?;
        assert!(refusal.contains(words) && !refusal.contains("needs attention"), "{refusal}");
        node.sh("ss -xl | grep crio.sock")?;
        node.assert_files_are(&before)
    };
    let with = |key: &str, value| -> Result<_> {
        let mut runtime = scene.wrapper("youki", "")?;
        runtime.spec["classes"][0][key] = value;
        Ok(runtime)
    };
    refuse(scene.wrapper("false", "exit 1")?, "no container starts")?;
    refuse(
        with("crio", json!({"allowedAnnotations": ["io.katacontainers.*"]}))?,
        "has not loaded it",
    )?;
    refuse(with("crio", json!({"options": {"monitor_path": "/nope"}}))?, "did not come back")?;
    let mut misnamed = with("shim", json!({"path": "program"}))?;
    misnamed.spec["classes"][0]["ociRuntime"].take();
    refuse(misnamed, "containerd-shim-<name>-v2")
}

/// Adds a pod to those that the stand-in lists. The pod's ID and UID are made from its name.
pub(super) fn add_pod(node: &Node<'_>, name: &str, mut fields: Value) -> Result {
    fields["namespace"] = json!("default");
    fields["name"] = json!(name);
    fields["uid"] = json!(format!("uid-of-{name}"));
    let script = "mkdir -p /run/crio-sandboxes; echo \"$1\" > /run/crio-sandboxes/id-of-$0";
    Ok(node.run(&["sh", "-c", script, name, &fields.to_string()]).map(drop)?)
}

/// Starts a process with the name and arguments of a conmon or a shim, in CRI-O's own cgroup or in
/// another.
fn start_keeper(node: &Node<'_>, line: &str, is_in_crios_cgroup: bool) -> Result {
    let program = line.split(' ').next().unwrap();
    node.write_program(&format!("/root/{program}"), "#!/bin/sh\nsleep 1d\n")?;
    let join = "for it in /sys/fs/cgroup{/systemd,}/system.slice/crio.service; do
        [ ! -d $it ] || echo $$ > $it/cgroup.procs; done";
    let join = if is_in_crios_cgroup { join } else { ":" };
    node.sh(&format!("{join}; setsid --fork /root/{line} > /dev/null 2>&1"))?;
    Ok(eventually(line, || node.run(&["pgrep", "-f", &format!("^/bin/sh /root/{line}")]))
        .map(drop)?)
}

fn only_live_pods_hold_a_removal_or_a_restart(scene: &Scene<'_>) -> Result {
    let node = crio_node(scene)?;
    let before = node.files()?;
    let runtime = scene.wrapper("youki", "")?;
    node.installer_json(&["apply", "-f", &node.save(&runtime)?])?;
    let is_held_by = |pod: &str, words: &str| -> Result {
        let refusal = String::from_utf8(node.installer(&["remove", "--all"])?.stderr)?;
        assert!(refusal.contains(&format!("{words} default/{pod}")), "{pod}: {refusal}");
        add_pod(&node, pod, json!({"handler": runtime.name, "stopped": true}))
    };
    add_pod(&node, "plain", json!({"handler": ""}))?;
    add_pod(&node, "done", json!({"handler": "", "stopped": true}))?;
    add_pod(&node, "ours", json!({"handler": runtime.name}))?;
    is_held_by("ours", "in use by")?;
    add_pod(&node, "unknown", json!({}))?;
    is_held_by("unknown", "in use by")?;

    add_pod(&node, "classless", json!({"handler": ""}))?;
    let binary = format!("/opt/shimwright/{}/current/program", runtime.name);
    start_keeper(&node, &format!("conmon -n k8s_a_uid-of-classless_0 -r {binary}"), false)?;
    is_held_by("classless", "in use by")?;

    add_pod(&node, "vm", json!({"handler": "runc"}))?;
    start_keeper(&node, "containerd-shim-vm-v2 -id id-of-vm", true)?;
    start_keeper(&node, "conmon -n k8s_a_uid-of-plain_0 -e", true)?;
    is_held_by("vm", "would kill")?;
    add_pod(&node, "just-done", json!({"handler": runtime.name, "stopped": true, "busy_for": 3}))?;
    // The shim of a pod that has ended, and an exec probe's conmon, are still in CRI-O's cgroup.
    // Neither may hold up the restart.
    node.installer_json(&["remove", "--all"])?;
    // The removal must have deleted the handler's ended pods, since CRI-O cannot delete them once
    // the handler has gone.
    assert_eq!(node.sh("ls /run/crio-sandboxes | xargs")?.trim(), "id-of-done id-of-plain");
    node.assert_files_are(&before)
}

fn a_shim_keeps_its_revision_until_it_ends(scene: &Scene<'_>) -> Result {
    let node = crio_node(scene)?;
    let shim = "containerd-shim-vm-v2";
    let mut runtime = scene.oci_runtime("vm", &std::fs::read("/usr/bin/sleep")?)?;
    runtime.spec["artifacts"][0]["to"] = json!(shim);
    runtime.spec["classes"] = json!([{"name": runtime.name, "shim": {"path": shim}}]);
    let mut apply_release = |release: &str| -> Result {
        runtime.spec["files"] = json!([{"path": "release", "content": release}]);
        node.installer_json(&["apply", "-f", &node.save(&runtime)?]).map(drop)
    };
    apply_release("1")?;
    let first = node.sh(&format!("realpath /opt/shimwright/*/current/{shim}"))?;
    node.run(&["systemd-run", "--unit=shim", "--service-type=exec", first.trim(), "1d"])?;
    // After two upgrades, only the shim keeps the first revision.
    apply_release("2")?;
    apply_release("3")?;
    assert!(node.path(first.trim()).exists());
    node.sh("systemctl stop shim")?;
    apply_release("3")?;
    assert!(!node.path(first.trim()).exists());
    Ok(())
}

fn an_unloaded_edit_is_refused_and_an_extra_device_is_not(scene: &Scene<'_>) -> Result {
    let node = crio_node(scene)?;
    let config =
        "[crio]\nroot = '/var/lib/a'\n[crio.runtime]\nadditional_devices = ['/dev/full']\n";
    node.write(MAIN, config)?;
    restart(&node)?;
    let runtime = scene.wrapper("youki", "")?;
    node.write(MAIN, config.replace("/lib/a", "/lib/b"))?;
    let refusal = node.refusal_of(&runtime)?;
    assert!(refusal.contains("`root` would change"), "{refusal}");
    node.write(MAIN, config)?;
    add_pod(&node, "plain", json!({"handler": ""}))?;
    node.write("/etc/crio/as-1.37", "")?;
    let refusal = node.refusal_of(&runtime)?;
    assert!(refusal.contains("CRI-O itself would change from 1.34.0 to 1.37.0"), "{refusal}");
    node.sh("rm /etc/crio/as-1.37")?;
    node.installer_json(&["apply", "-f", &node.save(&runtime)?]).map(drop)
}
