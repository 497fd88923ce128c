//! Seeing what runs where, and going back.

use serde_json::{Value, json};
use shimwright_image::Image;
use shimwright_lab::Containerd::V1_7;
use shimwright_lab::{NAMESPACE, Node, Run, eventually};

use super::images::{login_flags, secret};
use crate::harness::tests;
use crate::runtime::{Runtime, assert_mentions, wrapper};
use crate::scene::{LABEL, Scene};
use crate::{Result, expect};

tests![; Slow:
    a_rollback_needs_no_server_and_a_later_apply_gives_its_own_spec,
    a_rollback_to_a_signed_image_needs_no_registry,
];

/// Runs the command, and gives its result.
fn shimwright(scene: &Scene<'_>, args: &[&str]) -> Result<Value> {
    let printed = scene.lab.client(&scene.product.cli, args).arg("--output=json").read()?;
    Ok(serde_json::from_str(&printed)?)
}

/// For each item of a list, these fields as one line.
fn lines(list: &Value, fields: &[&str]) -> Vec<String> {
    let line = |item: &Value| {
        let words = fields.iter().map(|field| item[*field].to_string().replace('"', ""));
        Vec::from_iter(words).join(" ")
    };
    list.as_array().into_iter().flatten().map(line).collect()
}

fn wait_for_history(scene: &Scene<'_>, runtime: &Runtime<'_>, expected: &[&str]) -> Result {
    Ok(eventually("the history", || -> Result {
        let history = shimwright(scene, &["history", &runtime.name])?;
        let found = lines(&history["history"], &["number", "version", "outcome", "current"]);
        expect(found == expected, &history)
    })?)
}

fn assert_nodes_serve(
    scene: &Scene<'_>,
    runtime: &Runtime<'_>,
    nodes: &[Node<'_>],
    version: &str,
) -> Result {
    runtime.wait_for("Ready", "Proven")?;
    let listed = shimwright(scene, &["nodes", &runtime.name])?;
    assert_eq!(
        lines(&listed["nodes"], &["version", "phase"]),
        vec![format!("{version} Installed"); nodes.len()]
    );
    assert_eq!(listed["nodes"][0]["proof"]["handlers"][0]["method"], "Pod", "{listed}");
    assert!(nodes.iter().all(|node| runtime.program_on(node) == wrapper(&format!("# {version}"))));
    Ok(())
}

/// Fails the first upgrade of a runtime that the last release has installed, and rolls it back.
pub(super) fn assert_first_failure_rolls_back(
    scene: &Scene<'_>,
    runtime: &mut Runtime<'_>,
) -> Result {
    wait_for_history(scene, runtime, &["1 null Proven true"])?;
    let installed = scene.lab.get(&["noderuntime", &runtime.name])?;
    runtime.set_program(wrapper("exit 1").as_bytes())?;
    runtime.apply()?;
    runtime.wait_for("Stalled", "FailedToInstall")?;
    shimwright(scene, &["rollback", &runtime.name])?;
    assert_eq!(runtime.wait_for("Ready", "Proven")?["revision"], installed["status"]["revision"]);
    assert_eq!(scene.lab.get(&["noderuntime", &runtime.name])?["spec"], installed["spec"]);
    Ok(())
}

fn a_rollback_to_a_signed_image_needs_no_registry(scene: &Scene<'_>) -> Result {
    let registry = scene.lab.private_registry()?;
    let node = scene.node(V1_7)?;
    let key = registry.new_key()?;
    let host = registry.host();
    let flags = login_flags(&host);
    let login = secret(scene, "docker-registry", &flags)?;
    let mut runtime = scene.wrapper("signed", "")?;
    for version in ["1.1", "1.2"] {
        let program = wrapper(&format!("# {version}"));
        let image = Image::default().file("program", 0o755, program.into());
        let digest = registry.push(&[image], &format!("payload:{version}"))?;
        registry.sign(&format!("payload@{digest}"), &key, true)?;
        runtime.spec["version"] = json!(version);
        runtime.spec["artifacts"] = json!([{
            "image": format!("{host}/payload:{version}"),
            "secretRef": login,
            "signature": {"cosignKey": key.public},
        }]);
        runtime.install()?;
    }
    wait_for_history(scene, &runtime, &["1 1.1 Proven false", "2 1.2 Proven true"])?;

    registry.stop()?;
    node.run(&["rm", "-r", "/var/cache/shimwright"])?;
    shimwright(scene, &["rollback", &runtime.name])?;
    assert_nodes_serve(scene, &runtime, std::slice::from_ref(&node), "1.1")
}

fn a_rollback_needs_no_server_and_a_later_apply_gives_its_own_spec(scene: &Scene<'_>) -> Result {
    let nodes = scene.fleet(2)?;
    let mut runtime = scene.wrapper("runc", "# 1.1")?;
    let name = runtime.name.clone();
    let release = |runtime: &mut Runtime<'_>, version: &str, first_line: &str| {
        runtime.spec["version"] = json!(version);
        runtime.set_program(wrapper(first_line).as_bytes())
    };
    let stored_spec =
        || -> Result<Value> { Ok(scene.lab.get(&["noderuntime", &name])?["spec"].take()) };
    release(&mut runtime, "1.1", "# 1.1")?;
    runtime.install()?;
    let pod = scene.pod(&nodes[1], None)?;

    // Only 1.2 has `debug`, and an image whose tag moves afterwards.
    let push = |text: &str| {
        let image = Image::default().file("note", 0o644, text.into());
        scene.lab.push_images(&[image], &format!("{name}:1"))
    };
    release(&mut runtime, "1.2", "# 1.2")?;
    runtime.spec["debug"] = json!(true);
    let image = json!({"image": push("as it was")?});
    runtime.spec["artifacts"].as_array_mut().unwrap().push(image);
    runtime.install()?;
    wait_for_history(scene, &runtime, &["1 1.1 Proven false", "2 1.2 Proven true"])?;
    push("moved")?;
    runtime.spec.as_object_mut().unwrap().remove("debug");
    release(&mut runtime, "1.3", "# 1.3")?;
    runtime.install()?;
    let third = runtime.spec.clone();
    release(&mut runtime, "1.4", "exit 1")?;
    runtime.apply()?;
    runtime.wait_for("Stalled", "FailedToInstall")?;

    let listed = shimwright(scene, &["nodes", &name])?;
    assert_eq!(
        lines(&listed["nodes"], &["version", "phase"]),
        ["1.3 FailedToInstall", "1.3 WaitingToInstall"]
    );
    assert_mentions(&listed["nodes"][0]["message"], "failed its trial");
    let all =
        ["1 1.1 Proven false", "2 1.2 Proven false", "3 1.3 Proven false", "4 1.4 Failed true"];
    wait_for_history(scene, &runtime, &all)?;

    // Other tests share the web server, so it only stops serving this runtime's files.
    for file in scene.lab.dir().join("www").read_dir()? {
        let file = file?;
        if file.file_name().to_string_lossy().starts_with(&name) {
            std::fs::remove_file(file.path())?;
        }
    }
    for node in &nodes {
        node.run(&["rm", "-r", "/var/cache/shimwright"])?;
    }
    for version in ["1.3", "1.2"] {
        assert_eq!(shimwright(scene, &["rollback", &name])?["version"], version);
        assert_nodes_serve(scene, &runtime, &nodes, version)?;
    }
    assert_eq!(nodes[0].read(&format!("/opt/shimwright/{name}/current/note"))?, "as it was");
    let printed = shimwright(scene, &["history", &name, "--revision=1.2"])?;
    assert_eq!(printed["spec"], stored_spec()?);

    // Neither kind of apply leaves `debug` behind, or meets a conflict.
    runtime.spec = third;
    runtime.install()?;
    assert_eq!(stored_spec()?, runtime.spec);
    let mut manifest = runtime.manifest();
    manifest["metadata"]["labels"] = json!({LABEL: scene.id});
    let apply_on_server = || {
        scene
            .lab
            .kubectl(&["apply", "--server-side", "--filename=-"])
            .feed(manifest.to_string().as_bytes())
    };
    apply_on_server()?;
    shimwright(scene, &["rollback", &name, "--to=1.2"])?;
    assert_nodes_serve(scene, &runtime, &nodes, "1.2")?;
    apply_on_server()?;
    assert_eq!(stored_spec()?, runtime.spec);
    assert_nodes_serve(scene, &runtime, &nodes, "1.3")?;
    pod.assert_undisturbed()?;

    runtime.delete()?;
    assert!(nodes.iter().all(|node| !node.path(&format!("/opt/shimwright/{name}")).exists()));
    let of_runtime = format!("--selector=shimwright.dev/spec-of={name}");
    Ok(eventually("the stored specs to go", || -> Result {
        let left = scene.kubectl(&[
            "get",
            "controllerrevisions",
            "--namespace",
            NAMESPACE,
            &of_runtime,
        ])?;
        expect(left.is_empty(), &left)
    })?)
}
