//! After a crash at any step of an install or a removal, the node is as it was, or changed and
//! proven.
//!
//! A sweep here is one kill at each step of a change. One traced run shows the steps. strace then
//! kills the installer at each of them, and only the guard puts the node right. A kill before the
//! journal is deleted must leave the node as it was, and a later one must leave it changed.

mod sweep;
mod target;
mod trace;

use serde_json::json;
use shimwright_lab::Containerd::{V1_7, V2_1};
use shimwright_lab::{Containerd, Kernel, Node};

use self::sweep::sweep_install_and_removal;
use self::target::Target;
use super::{node_settings, soci};
use crate::Result;
use crate::harness::{Test, tests};
use crate::node::OnNode;
use crate::runtime::Runtime;
use crate::scene::Scene;

tests![;
    Slow: every_kind_of_change_on_1_7,
    every_kind_of_change_on_2_1,
    soci_as_the_default_on_1_7,
    soci_as_the_default_on_2_1,
    runc_as_the_default_on_1_7,
    runc_as_the_default_on_2_1,
    a_mirror_on_1_7,
    a_mirror_on_2_1,
];

pub(super) const UNDER_QEMU: &[Test] = &[tests!(@one a_blocked_module_and_a_loaded_one, Slow)];

fn every_kind_of_change_on_1_7(scene: &Scene<'_>) -> Result {
    every_kind_of_change(scene, V1_7)
}

fn every_kind_of_change_on_2_1(scene: &Scene<'_>) -> Result {
    every_kind_of_change(scene, V2_1)
}

fn soci_as_the_default_on_1_7(scene: &Scene<'_>) -> Result {
    soci_as_the_default(scene, V1_7)
}

fn soci_as_the_default_on_2_1(scene: &Scene<'_>) -> Result {
    soci_as_the_default(scene, V2_1)
}

fn runc_as_the_default_on_1_7(scene: &Scene<'_>) -> Result {
    runc_as_the_default(scene, V1_7)
}

fn runc_as_the_default_on_2_1(scene: &Scene<'_>) -> Result {
    runc_as_the_default(scene, V2_1)
}

fn a_mirror_on_1_7(scene: &Scene<'_>) -> Result {
    a_mirror(scene, V1_7)
}

fn a_mirror_on_2_1(scene: &Scene<'_>) -> Result {
    a_mirror(scene, V2_1)
}

fn every_kind_of_change(scene: &Scene<'_>, containerd: Containerd) -> Result {
    let node = scene.bare_node(containerd)?;
    node_settings::prepare(&node)?;
    sweep_on(&node, &node_settings::every_kind_of_change(scene)?)
}

fn soci_as_the_default(scene: &Scene<'_>, containerd: Containerd) -> Result {
    let node = scene.bare_node(containerd)?;
    node.sh(&format!("mkdir {0}; ln -s {0} /var/lib/{1}", soci::DATA, soci::PROGRAM))?;
    let mut runtime = scene.catalog_entry("soci")?;
    runtime.name = scene.name("soci");
    runtime.set_program(&scene.lab.soci()?)?;
    runtime.spec["artifacts"][0]["to"] = json!(soci::PROGRAM);
    sweep_on(&node, &runtime)
}

fn runc_as_the_default(scene: &Scene<'_>, containerd: Containerd) -> Result {
    let node = scene.bare_node(containerd)?;
    node.write_program("/usr/sbin/runc", scene.lab.older_runc()?)?;
    let mut runtime = scene.catalog_entry("runc")?;
    runtime.name = scene.name("runc");
    runtime.set_program(&scene.lab.runc()?)?;
    runtime.spec["artifacts"][0]["to"] = json!("runc");
    sweep_on(&node, &runtime)
}

/// A mirror has a sweep of its own, because its journal has no restart.
fn a_mirror(scene: &Scene<'_>, containerd: Containerd) -> Result {
    let node = scene.bare_node(containerd)?;
    node.write("/etc/containerd/certs.d/mirrored.invalid/hosts.toml", "# The node's own.\n")?;
    let registry = json!({
        "host": "mirrored.invalid",
        "mirrors": [scene.lab.tls_mirror()?],
        "caBundle": std::fs::read_to_string(scene.lab.authority())?,
    });
    sweep_on(&node, &scene.runtime("mirror", json!({"containerd": {"registries": [registry]}})))
}

fn sweep_on(node: &Node<'_>, runtime: &Runtime<'_>) -> Result {
    let before = node.files()?;
    let name = format!("{} on {}", runtime.name, node.spec.containerd);
    sweep_install_and_removal(node, &name, &node.save(runtime)?)?;
    node.assert_is_clean(&before)
}

/// This sweep runs on the small virtual machine, which has no containerd. A change of modules needs
/// none.
fn a_blocked_module_and_a_loaded_one(scene: &Scene<'_>) -> Result {
    const MANIFEST: &str = "/root/modules.json";
    let modules = json!({"fromNode": ["algif_aead"], "block": ["vhost-net"]});
    let runtime = scene.runtime("modules", json!({"kernelModules": modules}));
    let machine = scene.lab.machine(&scene.product.installer)?;
    let boot = machine.boot(Kernel::Bookworm)?;
    boot.sh(&format!("modprobe vhost_net; cat > {MANIFEST} <<'END'\n{}\nEND", runtime.manifest()))?;
    let before = boot.settled_state()?;
    sweep_install_and_removal(&boot, &runtime.name, MANIFEST)?;
    assert_eq!(boot.settled_state()?, before);
    Ok(())
}
