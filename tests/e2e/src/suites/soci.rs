//! The catalog's entry `soci`, with Debian's build of the snapshotter.
//!
//! The lab's images have no SOCI index, so the snapshotter unpacks them whole and mounts no FUSE.

use serde_json::{Value, json};
use shimwright_image::Image;
use shimwright_lab::Containerd::{V1_7, V2_1};
use shimwright_lab::{Containerd, Node};

use super::snapshotters::property;
use crate::Result;
use crate::harness::tests;
use crate::node::OnNode;
use crate::pod::Pod;
use crate::scene::Scene;

tests![
    soci_is_the_default_snapshotter_on_containerd_2_1;
    Slow: soci_is_the_default_snapshotter_on_containerd_1_7,
];

const UNIT: &str = "shimwright-snapshotter-soci.service";
pub(super) const PROGRAM: &str = "soci-snapshotter-grpc";
/// A link puts the snapshotter's data here, under containerd's store. The rest of a lab node's disk
/// is an overlay, which cannot hold another overlay's upper layer.
pub(super) const DATA: &str = "/var/lib/containerd/soci";

fn soci_is_the_default_snapshotter_on_containerd_1_7(scene: &Scene<'_>) -> Result {
    serves_a_pod_and_is_removed(scene, V1_7)
}

fn soci_is_the_default_snapshotter_on_containerd_2_1(scene: &Scene<'_>) -> Result {
    serves_a_pod_and_is_removed(scene, V2_1)
}

fn serves_a_pod_and_is_removed(scene: &Scene<'_>, containerd: Containerd) -> Result {
    let node = scene.node(containerd)?;
    node.sh(&format!("mkdir {DATA}; ln -s {DATA} /var/lib/{PROGRAM}"))?;
    let before = node.files()?;
    let mut runtime = scene.catalog_entry("soci")?;
    // The runtime is renamed, because other tests use this entry in the same cluster at the same
    // time.
    runtime.name = scene.name("soci");
    let served = scene.lab.serve(&runtime.name, &scene.lab.soci()?)?;
    runtime.spec["artifacts"] =
        json!([{"url": served.url, "digest": served.digest, "to": PROGRAM}]);
    let is_on_soci = |pod: &Pod<'_>| -> Result<bool> {
        let root = pod.sh("grep ' / overlay ' /proc/mounts")?;
        Ok(root.contains(DATA) || root.contains(PROGRAM))
    };

    let manifest = node.save(&runtime)?;
    let plan = node.installer_json(&["plan", "--give-defaults-back", "-f", &manifest])?;
    assert!(plan["warnings"].to_string().contains("only once its services are proven"), "{plan}");
    node.sh(&format!("rm {manifest}"))?;

    let older = scene.pod_with(&node, "older", None, json!({}))?;
    runtime.install()?;
    older.assert_undisturbed()?;
    let pod = scene.pod(&node, None)?;
    assert!(is_on_soci(&pod)? && !is_on_soci(&older)?);

    // New pods keep off the snapshotter while its upgrade waits, so the wait can end.
    let old = property(&node, UNIT, "MainPID")?;
    runtime.spec["snapshotters"][0]["env"] = json!({"RELEASE": "2"});
    runtime.apply()?;
    runtime.wait_until_it_says(&format!("started under the runtime: default/{};", pod.name))?;
    let meanwhile = scene.pod_with(&node, "meanwhile", None, json!({}))?;
    assert!(!is_on_soci(&meanwhile)?);
    assert_eq!(property(&node, UNIT, "MainPID")?, old);
    pod.assert_undisturbed()?;
    pod.delete()?;
    runtime.wait_for_report(&node, |report| report["phase"] == "Installed")?;
    assert_ne!(property(&node, UNIT, "MainPID")?, old);
    meanwhile.assert_undisturbed()?;
    let upgraded = scene.pod_with(&node, "upgraded", None, json!({}))?;
    assert!(is_on_soci(&upgraded)?);
    upgraded.delete()?;

    let whole = pull_for_soci(scene, &node, "whole")?;
    let stranded = pull_for_soci(scene, &node, "stranded")?;
    delete_layer(&node, &stranded)?;

    runtime.delete()?;
    let images = node.sh("ctr -n k8s.io images list --quiet")?;
    assert!(images.contains(&whole) && !images.contains(&stranded), "{images}");
    older.assert_undisturbed()?;
    // The kernel keeps only the first 15 letters of a process's name.
    node.sh("! pgrep -x soci-snapshotte >&2")?;
    node.assert_is_clean(&before)?;
    assert!(!is_on_soci(&scene.pod_with(&node, "later", None, json!({}))?)?);
    Ok(())
}

/// Pulls an image of one layer that no other image has, unpacks it for SOCI alone, and gives its name.
fn pull_for_soci(scene: &Scene<'_>, node: &Node<'_>, short: &str) -> Result<String> {
    let image = Image::default().file(short, 0o644, short.into());
    let name = scene.lab.push_images(&[image], &format!("{}:1", scene.name(short)))?;
    node.sh(&format!("ctr -n k8s.io images pull --local --plain-http --snapshotter=soci {name}"))?;
    Ok(name)
}

/// Leaves an image as a lazy pull would: ready to run, and with no layer in the content store.
fn delete_layer(node: &Node<'_>, image: &str) -> Result {
    let row = node.sh(&format!("ctr -n k8s.io images list | grep -F {image}"))?;
    let digest = row.split_whitespace().find(|word| word.starts_with("sha256:")).unwrap();
    let manifest = node.sh(&format!("ctr -n k8s.io content get {digest}"))?;
    let manifest: Value = serde_json::from_str(&manifest)?;
    let layer = manifest["layers"][0]["digest"].as_str().unwrap();
    node.sh(&format!("ctr -n k8s.io content rm {layer}")).map(drop)
}
