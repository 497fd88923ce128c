//! What a runtime finds on a node: programs and devices, its environment, and the kubelet's root.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::process::Command;

use serde_json::json;
use shimwright_lab::Containerd::V2_1;
use shimwright_lab::{Run, Served};

use crate::Result;
use crate::harness::tests;
use crate::node::{CONFIG, OnNode};
use crate::runtime::wrapper;
use crate::scene::Scene;

tests![a_runtime_from_a_deb_gets_its_environment_and_new_values_take_no_restart];

/// A package that dpkg has built, with `program` as its /usr/bin/runc.
fn package(program: &str) -> Result<Vec<u8>> {
    let scratch = tempfile::tempdir()?;
    let control =
        "Package: noting\nVersion: 1\nArchitecture: all\nMaintainer: Lab\nDescription: A runc\n";
    for (path, text) in [("tree/DEBIAN/control", control), ("tree/usr/bin/runc", program)] {
        let path = scratch.path().join(path);
        fs::create_dir_all(path.parent().unwrap())?;
        fs::write(&path, text)?;
        fs::set_permissions(&path, fs::Permissions::from_mode(0o755))?;
    }
    let build = ["--nocheck", "--build", "tree", "noting.deb"];
    Command::new("dpkg-deb").current_dir(scratch.path()).args(build).run()?;
    Ok(fs::read(scratch.path().join("noting.deb"))?)
}

fn a_runtime_from_a_deb_gets_its_environment_and_new_values_take_no_restart(
    scene: &Scene<'_>,
) -> Result {
    let node = scene.bare_node(V2_1)?;
    let flags = "[Service]\nEnvironment=\"KUBELET_EXTRA_ARGS=--root-dir=/data/kubelet\"\n";
    node.write("/etc/systemd/system/kubelet.service.d/root.conf", flags)?;
    let before = node.files()?;

    let noting = wrapper(r#"printf '%s\n' "$WORDS" >> "/root/seen-by-$KIND""#);
    let Served { url, digest } = scene.lab.serve(&scene.name("noting.deb"), &package(&noting)?)?;
    let mut runtime = scene.shim(V2_1)?;
    let deb = json!({"url": url, "digest": digest, "from": "usr/bin", "to": "bin"});
    runtime.spec["artifacts"].as_array_mut().unwrap().push(deb);
    // The shim finds the package's runc only through its PATH.
    let mut shim = runtime.spec["classes"][0].take();
    shim["path"] = json!(["bin"]);
    runtime.spec["classes"] = json!([
        shim,
        {"name": "oci", "ociRuntime": {"path": "bin/runc"}},
        {"name": "gpu", "ociRuntime": {"path": "bin/runc"}, "requires": {"pciVendors": ["ffff"]}},
    ]);

    runtime.spec["requires"] = json!({"programs": ["no-such-program"]});
    let refusal = node.refusal_of(&runtime)?;
    assert!(refusal.contains("the node has no program no-such-program"), "{refusal}");
    runtime.spec["requires"] = json!({"programs": ["sh"], "anyDevice": ["/dev/none", "/dev/null"]});

    let kinds = ["shim", "oci"];
    for (words, restarts) in [("it's `id` $HOME", true), ("other \"words\"", false)] {
        for (index, kind) in kinds.into_iter().enumerate() {
            runtime.spec["classes"][index]["env"] =
                json!({"KIND": kind, "WORDS": format!("{words} $(kubeletRoot)")});
        }
        let applied = &node.installer_json(&["apply", "-f", &node.save(&runtime)?])?["runtimes"][0];
        assert_eq!([&applied["proven"], &applied["restarted"]], [true, restarts]);
        for kind in kinds {
            let seen = node.read(&format!("/root/seen-by-{kind}"))?;
            assert!(seen.contains(&format!("{words} /data/kubelet\n")), "{kind}: {seen}");
        }
    }
    assert!(!node.read(CONFIG)?.contains("runtimes.gpu"));

    node.installer_json(&["remove", "--all"])?;
    node.assert_files_are(&before)
}
