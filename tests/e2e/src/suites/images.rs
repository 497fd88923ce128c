//! Images from real registries: logins, signatures, tags and broken downloads.

use serde_json::{Value, json};
use shimwright_image::Image;
use shimwright_lab::Containerd::V1_7;
use shimwright_lab::Driver::Cgroupfs;
use shimwright_lab::{NAMESPACE, PASSWORD, REGISTRY, Run, USER};

use super::failures::assert_fails;
use crate::Result;
use crate::harness::tests;
use crate::node::OnNode;
use crate::runtime::{assert_mentions, wrapper};
use crate::scene::Scene;

tests![
    a_signed_image_installs_from_behind_a_login_and_its_tag_is_pinned,
    a_registry_that_dies_in_mid_download_changes_nothing,
    without_a_secret_the_kubelets_credential_provider_is_asked,
];

fn program(image: Image, remark: &str) -> Image {
    image.file("payload/program", 0o755, wrapper(remark).into())
}

/// Images for two architectures. This machine's image has a file and a directory that an upper
/// layer removes.
fn layered(remark: &str) -> [Image; 2] {
    let empty = |image: Image, path: &str| image.file(path, 0o644, Vec::new());
    let lower = ["etc/passwd", "payload/gone", "payload/kept", "payload/folder/old"]
        .into_iter()
        .fold(Image::default(), empty);
    let lower = program(lower, "exit 1").layer();
    let upper = ["payload/.wh.gone", "payload/folder/.wh..wh..opq", "payload/folder/new"]
        .into_iter()
        .fold(lower, empty);
    [program(Image::default().architecture("s390x"), "exit 1"), program(upper.layer(), remark)]
}

/// kubectl's flags for a Secret of the kind `docker-registry`, with the lab's login for `host`.
pub(super) fn login_flags(host: &str) -> [String; 3] {
    [("server", host), ("username", USER), ("password", PASSWORD)]
        .map(|(flag, value)| format!("--docker-{flag}={value}"))
}

/// Creates a Secret of this kind, and returns its name.
pub(super) fn secret(scene: &Scene<'_>, kind: &str, flags: &[String]) -> Result<String> {
    let name = scene.name("login");
    scene
        .lab
        .kubectl(&["create", "secret", kind, &name, "--namespace", NAMESPACE])
        .args(flags)
        .run()?;
    Ok(name)
}

fn a_signed_image_installs_from_behind_a_login_and_its_tag_is_pinned(scene: &Scene<'_>) -> Result {
    let registry = scene.lab.private_registry()?;
    let node = scene.node(V1_7)?;
    let key = registry.new_key()?;
    let wrong_key = registry.new_key()?;
    let digest = registry.push(&layered("# First."), "payload:1")?;
    registry.sign(&format!("payload@{digest}"), &key, true)?;
    let host = registry.second_host();
    let before = node.files()?;
    let daemon = node.containerd_pid()?;

    let mut runtime = scene.wrapper("signed", "")?;
    let image = |tag: &str| json!(format!("{host}/payload:{tag}"));
    runtime.spec["artifacts"] = json!([{"image": image("1"), "from": "payload", "signature": {"cosignKey": wrong_key.public}}]);
    assert_fails(&runtime, &node, "DownloadFailed", "401 Unauthorized")?;
    let login = login_flags(&host);
    runtime.spec["artifacts"][0]["secretRef"] = json!(secret(scene, "docker-registry", &login)?);
    assert_fails(&runtime, &node, "SignatureInvalid", "is not signed with the cosignKey")?;
    assert_eq!(node.containerd_pid()?, daemon);

    runtime.spec["artifacts"][0]["signature"]["cosignKey"] = json!(key.public);
    runtime.apply()?;
    assert_eq!(
        runtime.wait_for("Ready", "Proven")?["images"],
        json!([{"image": image("1"), "digest": digest}])
    );
    let listed =
        node.sh(&format!("cd /opt/shimwright/{}/current; find * -type f | sort", runtime.name))?;
    assert_eq!(listed, "folder/new\nkept\nprogram\n");
    assert!(scene.lab.proxy_log()?.contains(&format!("CONNECT {host}")));

    // The tag moves. Neither a node that is repaired nor a new node follows it.
    let installed = node.files()?;
    let moved = registry.push(&layered("# Moved."), "payload:1")?;
    let later = scene.create_node(V1_7, Cgroupfs)?;
    scene.boot(std::slice::from_ref(&later))?;
    runtime.wait_until_ready_on(&later)?;
    node.sh(&format!(
        "rm /opt/shimwright/{}/current/kept; rm -r /var/cache/shimwright",
        runtime.name
    ))?;
    node.wait_for_file(&format!("/opt/shimwright/{}/current/kept", runtime.name))?;
    runtime.wait_until_ready_on(&node)?;
    assert_eq!(
        [runtime.program_on(&node), runtime.program_on(&later)],
        ["# First."; 2].map(wrapper)
    );
    later.remove()?;

    // The tag's new image is installed only when the spec names its digest, and only once it is
    // signed.
    runtime.spec["artifacts"][0]["digest"] = json!(moved);
    runtime.apply()?;
    assert_mentions(&runtime.wait_for_failure(&node, "SignatureInvalid")?, &moved);
    node.assert_files_are(&installed)?;
    registry.sign(&format!("payload@{moved}"), &key, false)?;
    scene.kubectl(&["annotate", "noderuntime", &runtime.name, "shimwright.dev/retry=1"])?;
    runtime.wait_for("Ready", "Proven")?;
    assert_eq!(runtime.program_on(&node), wrapper("# Moved."));

    let pod = scene.our_pods(node.name())?.remove(0);
    let told = scene.kubectl(&[
        "get",
        "events,noderuntimes,nodeinstallations",
        "--all-namespaces",
        "--output=json",
    ])? + &scene.kubectl(&[
        "logs",
        "--namespace",
        NAMESPACE,
        pod["metadata"]["name"].as_str().unwrap(),
    ])? + &pod.to_string()
        + &node.read("/var/lib/shimwright/record.json")?;
    assert!(!told.contains(PASSWORD));
    runtime.delete()?;
    node.assert_is_clean(&before)
}

fn a_registry_that_dies_in_mid_download_changes_nothing(scene: &Scene<'_>) -> Result {
    let registry = scene.lab.private_registry()?;
    let node = scene.node(V1_7)?;
    // The layer is larger than the socket buffers between the registry and the node.
    let mut noise = vec![0; 24 << 20];
    fastrand::Rng::with_seed(1).fill(&mut noise);
    for tag in ["1", "2"] {
        let large = Image::default().file("payload/noise", 0o644, noise.clone()).layer();
        registry.push(&[program(large, &format!("# {tag}"))], &format!("payload:{tag}"))?;
    }
    let bystander = scene.pod(&node, None)?;
    let before = node.files()?;
    let daemon = node.containerd_pid()?;

    let mut runtime = scene.wrapper("large", "")?;
    let login =
        [format!("--from-literal=username={USER}"), format!("--from-literal=password={PASSWORD}")];
    let host = registry.host_that_dies_after(4 << 20)?;
    runtime.spec["artifacts"] = json!([{"image": format!("{host}/payload:1"), "from": "payload", "secretRef": secret(scene, "generic", &login)?}]);
    runtime.spec["rollout"] = json!({"drain": "Node"});
    runtime.apply()?;
    runtime.wait_for_failure(&node, "DownloadFailed")?;
    assert_eq!(scene.node_object(&node)?["spec"]["unschedulable"], Value::Null);
    assert_eq!(node.containerd_pid()?, daemon);
    // The installer stages files again at each retry, so the files are compared between two tries.
    shimwright_lab::eventually("a pause between tries", || node.assert_files_are(&before))?;
    bystander.assert_undisturbed()?;

    registry.start()?;
    runtime.wait_for("Ready", "Proven")?;
    assert!(!bystander.exists()?);
    runtime.spec["artifacts"][0]["image"] = json!(format!("{host}/payload:2"));
    runtime.install()?;
    assert_eq!(runtime.program_on(&node), wrapper("# 2"));
    // The registry sent the rest of the large layer once (206), and never the whole layer.
    let log = registry.log()?;
    let answers = log.lines().filter_map(|line| {
        let (_request, answer) = line.split_once(" HTTP/1.1\" ")?;
        answer.split_once(' ')
    });
    let is_large = |rest: &str| rest.split(' ').next().is_some_and(|size| size.len() >= 8);
    let large = answers.filter(|(_, rest)| is_large(rest));
    assert_eq!(Vec::from_iter(large.map(|(status, _)| status)), ["206"]);
    Ok(())
}

fn without_a_secret_the_kubelets_credential_provider_is_asked(scene: &Scene<'_>) -> Result {
    let registry = scene.lab.private_registry()?;
    let node = scene.create_node(V1_7, Cgroupfs)?;
    registry.push(&[program(Image::default(), "")], "payload:1")?;
    let host = registry.host();
    let version = "credentialprovider.kubelet.k8s.io/v1";
    let provider = json!({
        "name": "lab", "apiVersion": version, "matchImages": [host], "defaultCacheDuration": "1m",
        "env": [{"name": "ANSWER", "value": json!({"auth": {&host: {"username": USER, "password": PASSWORD}}}).to_string()}],
    });
    let config = json!({"apiVersion": "kubelet.config.k8s.io/v1", "kind": "CredentialProviderConfig", "providers": [provider]});
    node.write("/etc/providers.yaml", config.to_string())?;
    node.write_program("/opt/providers/lab", "#!/bin/sh\ngrep -q /payload && echo \"$ANSWER\"\n")?;
    let unit = "/etc/systemd/system/kubelet.service";
    let flags = "--image-credential-provider-config /etc/providers.yaml --image-credential-provider-bin-dir=/opt/providers";
    node.write(unit, node.read(unit)?.replace("--kubeconfig", &format!("{flags} --kubeconfig")))?;
    scene.boot(std::slice::from_ref(&node))?;

    let mut runtime = scene.wrapper("provided", "")?;
    runtime.spec["artifacts"] = json!([{"image": format!("{host}/payload:1"), "from": "payload"}]);
    let refusal = node.refusal_of(&runtime)?;
    assert!(refusal.contains("add that to the CA bundle"), "{refusal}");
    runtime.install()?;
    runtime.delete()?;

    // The rest of the test uses the standalone installer: first with a provider that fails, and
    // then with a Secret in a directory.
    node.write_program("/opt/providers/lab", "#!/bin/sh\necho \"$ANSWER\" >&2; exit 1\n")?;
    let refusal = node.refusal_of(&runtime)?;
    assert!(
        refusal.contains("credential provider lab") && !refusal.contains(PASSWORD),
        "{refusal}"
    );
    let public = scene.lab.push_images(
        &[program(Image::default(), "# Public.")],
        &format!("{}:1", scene.name("public")),
    )?;
    node.write(
        "/etc/providers.yaml",
        config.to_string().replacen(
            &format!("[\"{host}\"]"),
            &json!([host, REGISTRY]).to_string(),
            1,
        ),
    )?;
    let private = std::mem::replace(&mut runtime.spec["artifacts"][0]["image"], json!(public));
    let told = node.installer(&["apply", "-f", &node.save(&runtime)?])?;
    assert!(
        told.status.success()
            && String::from_utf8(told.stderr)?.contains("credential provider lab")
    );
    runtime.spec["artifacts"][0]["image"] = private;

    std::fs::copy(scene.lab.authority(), node.path("/root/ca.crt"))?;
    node.write("/root/secrets/login/username", USER)?;
    node.write("/root/secrets/login/password", format!("{PASSWORD}\n"))?;
    runtime.spec["artifacts"][0]["secretRef"] = json!("login");
    let flags = [
        "apply",
        "-f",
        &node.save(&runtime)?,
        "--ca-bundle=/root/ca.crt",
        "--secret-dir=/root/secrets",
    ];
    assert_eq!(node.installer_json(&flags)?["runtimes"][0]["proven"], true);
    Ok(())
}
