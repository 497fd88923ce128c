//! Sysctls, host files, and the node's own kernel modules.

use serde_json::{Value, json};
use shimwright_lab::Containerd::{V1_7, V2_1};
use shimwright_lab::{Containerd, Node, NodeSpec, eventually};

use super::faults::fail_each_step;
use crate::harness::{Test, tests};
use crate::node::OnNode;
use crate::runtime::Runtime;
use crate::scene::Scene;
use crate::{Result, expect};

tests![
    settings_are_kept_shared_and_removed,
    one_manifest_with_every_kind_of_change_outlives_a_reboot_on_1_7,
    one_manifest_with_every_kind_of_change_outlives_a_reboot_on_2_1;
    Slow: every_kind_of_change_is_undone_after_faults_at_any_step,
];

pub(super) const UNDER_QEMU: &[Test] = &[
    tests!(@one a_module_is_blocked_and_one_is_loaded_across_a_reboot_on_1_7, Slow),
    tests!(@one a_module_is_blocked_and_one_is_loaded_across_a_reboot_on_2_1, Slow),
];

/// The sysctl that the tests set. A node in namespaces has its own value of it, while all of its
/// sysctls outside `net` are read-only.
const PORTS: &str = "/proc/sys/net/ipv4/ip_local_port_range";
const FILE: &str = "/etc/example/settings";

fn settings() -> Value {
    json!({
        "sysctls": {"net.ipv4.ip_local_port_range": "33000 60000"},
        "hostFiles": [{"path": FILE, "content": "ours\n", "mode": "0600"}],
    })
}

fn ensure_in_force(node: &Node<'_>) -> Result {
    let found = node.sh(&format!("cat {PORTS} {FILE}; stat --format=%a {FILE}"))?;
    expect(found == "33000\t60000\nours\n600\n", &found)
}

/// Gives the node its own version of the host file, for a removal to put back, and has the node set
/// [`PORTS`] at boot. The lab masks `systemd-sysctl`, so the service is limited to this one sysctl
/// before it is unmasked.
pub(super) fn prepare(node: &Node<'_>) -> Result {
    node.write(FILE, "own\n")?;
    node.write(
        "/etc/systemd/system/systemd-sysctl.service.d/test.conf",
        "[Service]\nExecStart=\nExecStart=/lib/systemd/systemd-sysctl --prefix=/net/ipv4/ip_local_port_range\n",
    )?;
    node.sh(&format!(
        "chown 1:2 {FILE}; chmod 640 {FILE}; rm /etc/systemd/system/systemd-sysctl.service"
    ))?;
    // The service is started now. Otherwise the start of any other unit would pull it in, in the
    // middle of a change.
    node.sh("systemctl daemon-reload; systemctl start systemd-sysctl").map(drop)
}

/// This test goes through the operator, because the installer's pod has a network namespace of its
/// own and must still set the node's sysctl.
fn settings_are_kept_shared_and_removed(scene: &Scene<'_>) -> Result {
    let node = scene.node(V2_1)?;
    prepare(&node)?;
    let before = node.files()?;
    let own_ports = node.run(&["cat", PORTS])?;
    let daemon = node.containerd_pid()?;

    let first = scene.runtime("first", settings());
    first.install()?;
    ensure_in_force(&node)?;
    assert_eq!(node.containerd_pid()?, daemon);

    scene.reboot(&node)?;
    ensure_in_force(&node)?;
    first.wait_for_report(&node, |report| report["phase"] == "Installed")?;

    // A changed sysctl sends no inotify event. The file is changed too, so that the installer looks
    // for drift at once.
    node.sh(&format!("echo 40000 50000 > {PORTS}; echo theirs > {FILE}"))?;
    eventually("the repair", || ensure_in_force(&node))?;

    let second = scene.runtime("second", settings());
    second.install()?;

    // The first runtime is edited to do nothing but block a module. The kernel is the machine's
    // own, so the module is one that no kernel has.
    let blocker = scene.runtime("first", json!({"kernelModules": {"block": ["no-such-module"]}}));
    blocker.install()?;
    let block = node.read(&format!("/etc/modprobe.d/00-shimwright-{}.conf", blocker.name))?;
    assert!(block.contains("install no_such_module /bin/false"), "{block}");
    ensure_in_force(&node)?;

    blocker.delete()?;
    second.delete()?;
    assert_eq!(node.run(&["cat", PORTS])?, own_ports);
    node.assert_files_are(&before)
}

fn a_module_is_blocked_and_one_is_loaded_across_a_reboot_on_1_7(scene: &Scene<'_>) -> Result {
    block_load_reboot_and_remove(scene, V1_7)
}

fn a_module_is_blocked_and_one_is_loaded_across_a_reboot_on_2_1(scene: &Scene<'_>) -> Result {
    block_load_reboot_and_remove(scene, V2_1)
}

fn block_load_reboot_and_remove(scene: &Scene<'_>, containerd: Containerd) -> Result {
    let node = scene.create_node_as(NodeSpec::under_qemu(&scene.name("vm"), containerd))?;
    // With no kubelet, nothing but the boot itself can bring the modules back.
    node.boot_without_kubelet()?;
    let loaded =
        || node.sh("echo -n $(grep -oE '^(algif_aead|tun|vhost_net)\\b' /proc/modules | sort)");
    node.sh("modprobe vhost_net")?;
    let before = node.files()?;

    let in_use = scene.runtime("in-use", json!({"kernelModules": {"block": ["vhost"]}}));
    let refusal = node.refusal_of(&in_use)?;
    assert!(refusal.contains("vhost is in use by the module vhost_net"), "{refusal}");
    node.assert_files_are(&before)?;

    let modules = json!({"fromNode": ["algif_aead", "tun"], "block": ["vhost-net"]});
    let runtime = scene.runtime("modules", json!({"kernelModules": modules}));
    node.installer_json(&["apply", "-f", &node.save(&runtime)?])?;
    assert_eq!(loaded()?, "algif_aead tun");

    node.sh("sync")?;
    node.power_off()?;
    node.power_on()?;
    node.wait_until_settled()?;
    // The block must hold for the module's name, and for the alias that opening /dev/vhost-net asks
    // for.
    node.sh("modprobe vhost_net || true; modprobe char-major-10-238 || true")?;
    assert_eq!(loaded()?, "algif_aead tun");

    node.installer_json(&["remove", "--all"])?;
    assert_eq!(loaded()?, "tun vhost_net");
    node.assert_files_are(&before)
}

/// A containerd setting, a default class, a service, a sysctl and a host file.
pub(super) fn every_kind_of_change<'a>(scene: &'a Scene<'_>) -> Result<Runtime<'a>> {
    let config = "version = 3\n[plugins.\"io.containerd.cri.v1.runtime\"]\nmax_container_log_line_size = 32768\n";
    let mut runtime = scene.wrapper("all", "")?;
    runtime.spec["classes"][0]["default"] = json!(true);
    runtime.spec["containerd"] = json!({"config": config});
    runtime.spec["services"] = json!([{"name": "sleeper", "command": ["/bin/sleep", "86400"]}]);
    runtime.spec["sysctls"] = settings()["sysctls"].take();
    runtime.spec["hostFiles"] = settings()["hostFiles"].take();
    Ok(runtime)
}

fn one_manifest_with_every_kind_of_change_outlives_a_reboot_on_1_7(scene: &Scene<'_>) -> Result {
    install_reboot_and_remove(scene, V1_7)
}

fn one_manifest_with_every_kind_of_change_outlives_a_reboot_on_2_1(scene: &Scene<'_>) -> Result {
    install_reboot_and_remove(scene, V2_1)
}

/// Uses a node with no installer pod, so that no repair can hide what the boot alone has failed to
/// restore.
fn install_reboot_and_remove(scene: &Scene<'_>, containerd: Containerd) -> Result {
    let node = scene.bare_node(containerd)?;
    prepare(&node)?;
    let before = node.files()?;
    let own_ports = node.run(&["cat", PORTS])?;
    let find_service = || node.run(&["pgrep", "--full", "--exact", "/bin/sleep 86400"]);
    let runtime = every_kind_of_change(scene)?;
    node.installer_json(&["apply", "-f", &node.save(&runtime)?])?;

    node.power_off()?;
    node.power_on()?;
    node.wait_until_settled()?;
    ensure_in_force(&node)?;
    eventually("the service", find_service)?;
    assert!(node.has_loaded(&runtime.name)?);
    let config = node.run(&["containerd", "config", "dump"])?.replace('\'', "\"");
    assert!(config.contains("max_container_log_line_size = 32768"), "{config}");
    assert!(config.contains(&format!("default_runtime_name = \"{}\"", runtime.name)), "{config}");

    node.installer_json(&["remove", "--all"])?;
    assert!(find_service().is_err());
    assert_eq!(node.run(&["cat", PORTS])?, own_ports);
    node.assert_files_are(&before)
}

fn every_kind_of_change_is_undone_after_faults_at_any_step(scene: &Scene<'_>) -> Result {
    let node = scene.bare_node(V1_7)?;
    prepare(&node)?;
    let runtime = every_kind_of_change(scene)?;
    fail_each_step(
        &node,
        &runtime.name,
        &["remove", "--all"],
        &["apply", "-f", &node.save(&runtime)?],
    )
}
