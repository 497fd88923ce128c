//! `shimwright mirror`, into a real registry that requires TLS and credentials.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::process::Command;

use serde_json::{Value, json};
use shimwright_image::{ARCHITECTURE, Image};
use shimwright_lab::Containerd::V1_7;
use shimwright_lab::{PASSWORD, Run, USER, eventually};

use super::images::{login_flags, secret};
use crate::harness::tests;
use crate::node::OnNode;
use crate::runtime::wrapper;
use crate::scene::Scene;
use crate::{Result, expect};

tests![; Slow: a_mirrored_manifest_installs_with_its_sources_stopped];

/// A tar archive with a program and a text under `top`.
fn tarball(folder: &Path) -> Result<Vec<u8>> {
    fs::create_dir(folder.join("top"))?;
    for (name, mode) in [("top/tool", 0o755), ("top/text", 0o644)] {
        fs::write(folder.join(name), name)?;
        fs::set_permissions(folder.join(name), PermissionsExt::from_mode(mode))?;
    }
    Command::new("tar").args(["-czf", "files.tar.gz", "top"]).current_dir(folder).run()?;
    Ok(fs::read(folder.join("files.tar.gz"))?)
}

/// An index of two architectures, whose images have the files `a` and `b`.
fn index() -> [Image; 2] {
    [Image::default().architecture("s390x"), Image::default()].map(|image| {
        ["a", "b"].into_iter().fold(image, |image, name| image.file(name, 0o644, name.into()))
    })
}

fn a_mirrored_manifest_installs_with_its_sources_stopped(scene: &Scene<'_>) -> Result {
    let scratch = tempfile::tempdir()?;
    let folder = scratch.path();
    let web = scene.lab.web_server()?;
    let source = scene.lab.private_registry()?;
    let target = scene.lab.private_registry()?;

    // The image is signed in each of cosign's layouts, with a key for each.
    let archive = web.serve("files.tar.gz", &tarball(folder)?)?;
    let program = web.serve("program", wrapper("# Mirrored.").as_bytes())?;
    let digest = source.push(&index(), "payload:1")?;
    let image = format!("{}/payload:1", source.host());
    let mut artifacts = vec![
        json!({"url": archive.url, "digest": archive.digest, "from": "top", "to": "share"}),
        json!({"url": program.url, "digest": program.digest}),
    ];
    for (file, as_bundle) in [("a", true), ("b", false)] {
        let key = source.new_key()?;
        source.sign(&format!("payload@{digest}"), &key, as_bundle)?;
        let signature = json!({"cosignKey": key.public});
        artifacts.push(json!({"image": image, "from": file, "signature": signature}));
    }
    artifacts[2]["secretRef"] = json!("of-the-source");
    let name = scene.name("mirrored");
    let classes = json!([{"name": name, "ociRuntime": {"path": "program"}}]);
    let mut runtime =
        scene.runtime("mirrored", json!({"artifacts": artifacts, "classes": classes}));

    // A second runtime has the other kinds of image. It is copied, and never installed.
    let module_tag = format!("6.1.0-50-{ARCHITECTURE}");
    source.push(&index(), &format!("modules:{module_tag}"))?;
    let modules = format!("{}/modules:$(kernel)-$(arch)", source.host());
    let other = scene.runtime(
        "other",
        json!({
            "kernelModules": {"mappings": [{"regexp": ".", "image": modules, "load": [{"name": "m"}]}]},
            "classes": [{"name": "other", "ociRuntime": {"path": "/usr/sbin/runc"}, "probe": {"image": image}}],
            "jobs": {"afterLastNode": {"image": image}},
        }),
    );
    fs::write(folder.join("runtime.json"), runtime.manifest().to_string())?;
    fs::write(folder.join("other.json"), other.manifest().to_string())?;

    let host = target.host();
    let flags = login_flags(&host);
    let login = secret(scene, "docker-registry", &flags)?;
    let entry = json!({"username": USER, "password": PASSWORD});
    let logins = json!({"auths": {source.host(): entry, target.host(): entry}});
    fs::write(folder.join("config.json"), logins.to_string())?;
    let mirror = || {
        let files = ["mirror", "-f", "runtime.json", "-f", "other.json"];
        let mut command = scene.lab.client(&scene.product.cli, &files);
        command.args(["--to", &format!("{host}/gap"), "--secret-ref", &login, "--ca-bundle"]);
        command.arg(scene.lab.authority()).env("DOCKER_CONFIG", folder).current_dir(folder).read()
    };
    let printed = mirror()?;

    // A second run prints the same, and writes nothing.
    let writes = || -> Result<usize> { Ok(target.log()?.matches("\"PUT /v2/").count()) };
    let first_writes = writes()?;
    assert_eq!(mirror()?, printed);
    assert_eq!(writes()?, first_writes);

    let documents: Vec<Value> = serde_saphyr::from_str_multiple(&printed)?;
    let copies = format!("{host}/gap/{}", source.host().replace(':', "_"));
    let pinned = format!("{copies}/payload:1@{digest}");
    let spec = &documents[1]["spec"];
    assert_eq!(spec["classes"][0]["probe"]["image"], pinned);
    assert_eq!(spec["jobs"]["afterLastNode"]["image"], pinned);
    assert_eq!(
        spec["kernelModules"]["mappings"][0]["image"],
        format!("{copies}/modules:$(kernel)-$(arch)")
    );
    assert!(target.log()?.contains(&format!("/modules/manifests/{module_tag} HTTP/1.1\" 201")));

    web.stop()?;
    source.stop()?;
    for url in [program.url, format!("https://{}/", source.host())] {
        eventually("a source to stop", || {
            let answer = scene.lab.client("curl".as_ref(), &["--insecure", &url]).run();
            expect(answer.is_err(), "it still answers")
        })?;
    }

    let node = scene.node(V1_7)?;
    runtime.spec = documents[0]["spec"].clone();
    assert_eq!(runtime.spec["artifacts"][2]["digest"], digest);
    assert_eq!(runtime.spec["artifacts"][2]["secretRef"], login);
    runtime.install()?;
    let listed = node.sh(&format!(
        "cd /opt/shimwright/{name}/current; stat -c '%n %a' $(find * -type f | sort)"
    ))?;
    assert_eq!(listed, "a 644\nb 644\nprogram 755\nshare/text 644\nshare/tool 755\n");
    assert_eq!(runtime.program_on(&node), wrapper("# Mirrored."));
    let pod = scene.pod(&node, Some(&name))?;
    assert!(pod.is_run_by(&format!("/opt/shimwright/{name}/current/program"))?);
    Ok(())
}
