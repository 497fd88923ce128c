//! A module image that the cluster builds ahead, and that a virtual machine loads once it has
//! booted into that kernel.
//!
//! The machine has no kubelet, so the standalone installer applies the cluster's manifest there.

use std::collections::BTreeSet;
use std::fs;
use std::process::Command;

use serde_json::json;
use shimwright_lab::Containerd::V1_7;
use shimwright_lab::{BUSYBOX_IMAGE, Kernel, NAMESPACE, REGISTRY, Run};

use super::kernel::{apply, push, state, without_signature};
use super::onload::{nodes, signing_build, wait_until_checked};
use crate::Result;
use crate::harness::tests;
use crate::runtime::find;
use crate::scene::Scene;

tests![; Slow: a_machine_boots_into_a_new_kernel_and_loads_the_image_that_was_built_ahead];

/// Creates a Secret whose `dummy.ko` is Debian's module for 6.12, with its signature taken off.
fn create_module_secret(scene: &Scene<'_>, name: &str) -> Result {
    let folder = tempfile::tempdir()?;
    let (file_name, compressed) = scene.lab.module_of(Kernel::Trixie, "drivers/net/dummy")?;
    fs::write(folder.path().join(&file_name), compressed)?;
    Command::new("xz").arg("--decompress").arg(folder.path().join(&file_name)).run()?;
    let module = folder.path().join("dummy.ko");
    let signed = fs::read(&module)?;
    fs::write(&module, without_signature(&signed))?;
    let file = format!("--from-file={}", module.display());
    scene.kubectl(&["create", "secret", "generic", name, "--namespace", NAMESPACE, &file]).map(drop)
}

fn a_machine_boots_into_a_new_kernel_and_loads_the_image_that_was_built_ahead(
    scene: &Scene<'_>,
) -> Result {
    let upcoming = scene.lab.release_of(Kernel::Trixie)?;
    let repository = scene.name("modules");
    push(scene, &repository, Kernel::Bookworm, Kernel::Bookworm)?;
    scene.lab.push_builder()?;
    let nodes = nodes(scene, &[V1_7, V1_7])?;
    let own_node = &nodes[0];
    let builder = &nodes[1];

    // The module comes from the build's Secret, so that no image can be built without that Secret.
    let secret = scene.name("unsigned");
    create_module_secret(scene, &secret)?;
    let dockerfile = format!(
        "FROM {BUSYBOX_IMAGE}\nARG KERNEL_VERSION\nWORKDIR /opt/lib/modules/$KERNEL_VERSION\nRUN cat /run/secrets/{secret}/dummy.ko > dummy.ko\n"
    );
    let mut build = signing_build(scene, &scene.name("signing"), &dockerfile, builder)?;
    build["secrets"] = json!([secret]);
    let mapping = json!({
        "regexp": "cloud-amd64$", "image": format!("{REGISTRY}/{repository}:$(kernel)"), "build": build,
        "load": [{"name": "dummy", "parameters": {"numdummies": 2}}],
    });
    let modules = json!({"mappings": [mapping], "upcomingKernels": [upcoming]});
    let mut runtime = scene.runtime("ahead", json!({"kernelModules": modules}));
    // The runtime's one node only tells the operator which architecture to build for. The builder
    // is left out, so that only the build's own selector can send a Job there.
    runtime.spec["nodeSelector"]["matchLabels"]["kubernetes.io/hostname"] = json!(own_node.name());
    runtime.apply()?;

    let machine = scene.lab.machine(&scene.product.installer)?;
    let boot = machine.boot(Kernel::Bookworm)?;
    apply(&boot, &runtime)?;
    assert_eq!(state(&boot)?, "dummy 2");
    boot.sh("sync")?;
    drop(boot);

    let status = wait_until_checked(&runtime)?;
    let image = format!("{REGISTRY}/{repository}:{}", upcoming.replace('+', "_"));
    let built = find(&status["builtImages"], "image", &image);
    let digest =
        built["digest"].as_str().ok_or_else(|| format!("{image} was not built: {status}"))?;
    let of_runtime = format!("--selector=shimwright.dev/runtime={}", runtime.name);
    let node_names = "--output=jsonpath={.items[*].spec.nodeName}";
    let ran_on =
        scene.kubectl(&["get", "pods", "--namespace", NAMESPACE, &of_runtime, node_names])?;
    assert_eq!(BTreeSet::from_iter(ran_on.split_whitespace()), BTreeSet::from([builder.name()]));

    let boot = machine.boot(Kernel::Trixie)?;
    assert_eq!(state(&boot)?, "0");
    // The standalone installer neither starts a build nor waits for one. It fails if the image is
    // missing.
    apply(&boot, &runtime)?;
    assert_eq!(state(&boot)?, "dummy 2");
    let record = boot.sh("cat /var/lib/shimwright/record.json")?;
    assert!(record.contains(digest), "{record} does not name {digest}");
    let signer = r#"modinfo -F signer "$(find /opt/shimwright -path "*/$(uname -r)/dummy.ko" -print -quit)""#;
    assert_eq!(boot.sh(signer)?, "modules\n");
    // The kernel marks a module with E if it does not know the signer's key. Debian's own dummy
    // would have no mark.
    assert_eq!(boot.sh("cat /sys/module/dummy/taint")?, "E\n");
    Ok(())
}
