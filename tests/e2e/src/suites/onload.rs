//! The catalog's Onload, with the real operator, kubelet and buildah.
//!
//! Lab nodes share a kernel that loads no modules. So scripts stand in for kmod, and each module is
//! a script that makes its devices.

use serde_json::{Value, json};
use shimwright_image::Image;
use shimwright_lab::Containerd::{V1_7, V2_1};
use shimwright_lab::Driver::Cgroupfs;
use shimwright_lab::{BUSYBOX_IMAGE, Containerd, NAMESPACE, Node, REGISTRY, Run, eventually};

use super::images::{login_flags, secret};
use super::lifecycle::assert_nothing_is_left;
use crate::harness::tests;
use crate::node::OnNode;
use crate::pod::Pod;
use crate::runtime::{Runtime, assert_mentions, condition, find};
use crate::scene::Scene;
use crate::{Result, expect};

tests![
    pods_get_the_resource_and_make_way_for_an_upgrade,
    a_missing_image_is_built_once_for_all_nodes,
    a_module_that_stops_loading_holds_up_neither_a_boot_nor_a_fix;
    Slow: modules_are_signed_and_an_upcoming_kernel_is_built_ahead,
    a_holder_keeps_its_files_and_modules_through_harmless_edits,
];

const RESOURCE: &str = "amd.com/onload";
const KMOD: [(&str, &str); 3] = [
    ("modinfo", ""),
    (
        "insmod",
        r#"m=/sys/module/$(basename "$1" .ko); sh "$1"; mkdir -p $m/holders; echo 0 > $m/refcnt; echo "$@" > $m/loaded"#,
    ),
    ("rmmod", r#"rm -r /sys/module/$1; [ $1 = sfc ] || rm /dev/onload* /dev/sfc_char"#),
];
const MAKE_DEVICES: &str = "for it in onload onload_epoll sfc_char; do mknod /dev/$it c 1 5; done";

/// Running nodes, with scripts in place of kmod.
pub(super) fn nodes<'a>(scene: &Scene<'a>, versions: &[Containerd]) -> Result<Vec<Node<'a>>> {
    let nodes = versions
        .iter()
        .map(|version| scene.create_node(*version, Cgroupfs))
        .collect::<Result<Vec<_>>>()?;
    for node in &nodes {
        node.set_kubelet("nodeStatusUpdateFrequency", json!("1s"))?;
        node.set_kubelet("nodeStatusReportFrequency", json!("5m"))?;
        for (program, script) in KMOD {
            node.write_program(
                &format!("/usr/local/sbin/{program}"),
                format!("#!/bin/sh -e\n{script}\n"),
            )?;
        }
    }
    scene.boot(&nodes)?;
    nodes.iter().try_for_each(|node| node.sh("mount -t tmpfs tmpfs /sys/module").map(drop))?;
    Ok(nodes)
}

/// A catalog entry for Onload, with a userland image that is laid out as AMD's is.
fn entry<'a>(scene: &'a Scene<'_>, name: &str) -> Result<Runtime<'a>> {
    let mut spec = scene.catalog_entry(name)?.spec;
    let files = [
        "usr/lib64/libonload.so",
        "usr/lib64/libonload_ext.so.2.0.0",
        "usr/lib64/libciul.so",
        "usr/bin/onload",
        "sbin/onload_cp_server",
    ];
    let image = files.into_iter().fold(Image::default(), |image, path| {
        image.file(format!("opt/onload/{path}"), 0o755, path.into())
    });
    let image = image.link("opt/onload/usr/lib64/libonload_ext.so", "libonload_ext.so.2.0.0");
    spec["artifacts"][0]["image"] =
        json!(scene.lab.push_images(&[image], &format!("{}:1", scene.name("user")))?);
    Ok(scene.runtime("onload", spec))
}

fn mapping<'a>(runtime: &'a mut Runtime<'_>) -> &'a mut Value {
    &mut runtime.spec["kernelModules"]["mappings"][0]
}

fn kernel(node: &Node<'_>) -> Result<String> {
    Ok(node.sh("uname -r")?.trim().to_owned())
}

/// Gives the runtime a module image, whose onload module is this script.
fn set_modules(
    scene: &Scene<'_>,
    runtime: &mut Runtime<'_>,
    node: &Node<'_>,
    tag: &str,
    script: &str,
) -> Result {
    let file = |name: &str| {
        kernel(node).map(|release| format!("opt/lib/modules/{release}/extra/{name}.ko"))
    };
    let image = Image::default().file(file("sfc")?, 0o644, Vec::new()).file(
        file("onload")?,
        0o644,
        script.into(),
    );
    mapping(runtime)["image"] =
        json!(scene.lab.push_images(&[image], &format!("{}:{tag}", scene.name("modules")))?);
    Ok(())
}

fn pod<'a>(scene: &'a Scene<'a>, node: &'a Node<'a>, short: &str) -> Result<Pod<'a>> {
    scene.pod_with(node, short, None, json!({RESOURCE: 1}))
}

/// Waits until the Node shows this capacity, and this much of it allocatable.
fn wait_for_offer(scene: &Scene<'_>, node: &Node<'_>, expected: [&str; 2]) -> Result {
    Ok(eventually("the offer", || {
        let status = &scene.node_object(node)?["status"];
        let found = ["capacity", "allocatable"]
            .map(|field| status[field][RESOURCE].as_str().unwrap_or("0"));
        expect(found == expected, format!("{found:?}"))
    })?)
}

const LOOK_AROUND: &str = "cd /opt/onload; head -c 1 /dev/onload | wc -c; ls /dev/onload* /dev/sfc* usr/*/*
    cat usr/lib64/libonload_ext.so; echo; env | grep PRELOAD; ! touch usr/lib64/libonload.so 2>/dev/null";

fn pods_get_the_resource_and_make_way_for_an_upgrade(scene: &Scene<'_>) -> Result {
    let nodes = nodes(scene, &[V1_7, V2_1])?;
    let first = &nodes[0];
    let second = &nodes[1];
    let before = first.files()?;
    let daemon = first.containerd_pid()?;
    let mut runtime = entry(scene, "onload")?;
    set_modules(scene, &mut runtime, first, "1", MAKE_DEVICES)?;
    mapping(&mut runtime)["regexp"] = json!(r"^2\.");
    runtime.apply()?;
    runtime.wait_until_it_says(&format!("matches the kernel {}", kernel(first)?))?;
    mapping(&mut runtime)["regexp"] = json!(".*");
    runtime.install()?;
    let server = format!(
        r#"cplane_server_path="/opt/shimwright/{}/current/sbin/onload_cp_server""#,
        runtime.name
    );
    assert!(first.sh("cat /sys/module/onload/loaded")?.contains(&server));
    let held = pod(scene, first, "held")?;
    let bystander = scene.pod(first, None)?;
    let seen = held.sh(LOOK_AROUND)?;
    insta::assert_snapshot!("onload", seen);

    first.sh("systemctl restart kubelet")?;
    eventually("a new registration", || {
        first.sh("journalctl -u kubelet _PID=$(pidof kubelet) | grep -q 'Got registration'")
    })?;
    assert_eq!(pod(scene, first, "later")?.sh(LOOK_AROUND)?, seen);
    held.assert_undisturbed()?;

    second.sh("mv /dev/sfc_char /dev/aside")?;
    wait_for_offer(scene, second, ["100", "0"])?;
    runtime.wait_until_it_says("a device is missing")?;
    second.sh("mv /dev/aside /dev/sfc_char")?;
    let other = pod(scene, second, "held")?;
    // Someone unloads the module.
    second.sh("/usr/local/sbin/rmmod onload")?;
    eventually("a repair", || second.sh("test -c /dev/sfc_char"))?;
    runtime.wait_for("Ready", "Proven")?;

    // The canary's pods are evicted within their budget, and no other node starts meanwhile.
    held.protect(true)?;
    set_modules(scene, &mut runtime, first, "2", "echo 'Unknown symbol in module' >&2; exit 1")?;
    runtime.apply()?;
    runtime.wait_until_it_says(&format!("in use by default/{},", held.name))?;
    wait_for_offer(scene, first, ["0", "0"])?;
    held.protect(false)?;
    assert_mentions(&runtime.wait_for_failure(first, "ModuleFailed")?, "Unknown symbol");
    wait_for_offer(scene, first, ["100", "100"])?;
    assert!(!held.exists()?);
    other.assert_undisturbed()?;

    let driver = first.sh("stat -c %i /sys/module/sfc")?;
    runtime.spec["devicePlugin"] = entry(scene, "onload-wrapper")?.spec["devicePlugin"].take();
    set_modules(
        scene,
        &mut runtime,
        first,
        "3",
        &format!("{MAKE_DEVICES}; touch /dev/onload_newer"),
    )?;
    runtime.install()?;
    assert!(!other.exists()?);
    second.sh("test -e /dev/onload_newer")?;
    assert_eq!(first.sh("stat -c %i /sys/module/sfc")?, driver);
    let last = pod(scene, first, "last")?;
    insta::assert_snapshot!("onload-wrapper", last.sh(LOOK_AROUND)?);

    runtime.start_deleting()?;
    runtime.wait_until_it_says(&last.name)?;
    wait_for_offer(scene, first, ["0", "0"])?;
    last.sh("test -c /dev/onload")?;
    last.delete()?;
    runtime.wait_until_gone()?;
    assert_nothing_is_left(scene, first)?;
    assert_eq!(
        first.sh("ls /sys/module; ls /var/lib/kubelet/device-plugins | grep shimwright || true")?,
        ""
    );
    assert_eq!(first.containerd_pid()?, daemon);
    bystander.assert_undisturbed()?;
    first.assert_is_clean(&before)
}

fn a_holder_keeps_its_files_and_modules_through_harmless_edits(scene: &Scene<'_>) -> Result {
    let node = &nodes(scene, &[V2_1])?[0];
    let mut runtime = entry(scene, "onload")?;
    set_modules(scene, &mut runtime, node, "1", MAKE_DEVICES)?;
    // A mounted file outlives its deletion, so only a folder shows whether the revision is kept.
    runtime.spec["devicePlugin"]["mounts"] =
        json!([{"path": "usr/lib64", "containerPath": "/opt/onload/usr"}]);
    runtime.install()?;
    let held = pod(scene, node, "held")?;
    let first = node.sh(&format!("readlink -f /opt/shimwright/{}/current", runtime.name))?;
    node.sh("touch /sys/module/onload/first-load")?;

    // After two edits, the first revision is no longer kept as the way back.
    runtime.spec["devicePlugin"]["count"] = json!(101);
    runtime.install()?;
    runtime.spec["checks"] = json!([{"command": ["/bin/true"]}]);
    runtime.install()?;
    wait_for_offer(scene, node, ["101", "101"])?;
    held.assert_undisturbed()?;
    held.sh("test -s /opt/onload/usr/lib64/libonload.so")?;
    node.sh("test -e /sys/module/onload/first-load")?;

    runtime.spec["devicePlugin"]["count"] = json!(100);
    runtime.install()?;
    assert!(!held.exists()?);
    eventually("the first revision to go", || node.sh(&format!("test ! -e {}", first.trim())))?;
    runtime.delete()
}

fn a_missing_image_is_built_once_for_all_nodes(scene: &Scene<'_>) -> Result {
    scene.lab.push_builder()?;
    let registry = scene.lab.private_registry()?;
    let nodes = nodes(scene, &[V1_7, V1_7])?;
    let name = scene.name("dockerfile");
    let mut runtime = entry(scene, "onload")?;
    let set_dockerfile = |key: &str, last_step: &str| {
        // The base image is pulled through the mirror of quay.io.
        let base = BUSYBOX_IMAGE.replace(REGISTRY, "quay.io");
        let text = format!(
            "FROM {base}\nARG KERNEL_VERSION\nARG SCRIPT\nWORKDIR /opt/lib/modules/$KERNEL_VERSION\nRUN {last_step}\n"
        );
        scene.apply(json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": name, "namespace": NAMESPACE}, "data": {key: text}}))
    };
    scene.lab.push_images(&[scene.lab.busybox()?], "quay/busybox:1")?;
    let host = registry.host();
    let login = login_flags(&host);
    let script = format!("{MAKE_DEVICES}; echo '$(NO_PROXY) $(arch)' > /dev/onload_built");
    let mapping = mapping(&mut runtime);
    mapping["secretRef"] = json!(secret(scene, "docker-registry", &login)?);
    mapping["image"] = json!(format!("{host}/modules:$(kernel)"));
    let pusher = scene.name("pusher");
    scene
        .lab
        .kubectl(&["create", "secret", "docker-registry", &pusher, "--namespace", NAMESPACE])
        .args(&login)
        .run()?;
    let token = scene.name("token");
    scene.kubectl(&[
        "create",
        "secret",
        "generic",
        &token,
        "--namespace",
        NAMESPACE,
        "--from-literal=word=sesame",
    ])?;
    mapping["build"] = json!({
        "dockerfileConfigMap": name, "args": {"SCRIPT": script}, "pushSecretRef": pusher,
        "secrets": [token], "nodeSelector": {"kubernetes.io/hostname": nodes[1].name()},
    });
    set_dockerfile("dockerfile", "seq 1000; echo no headers for $KERNEL_VERSION; exit 1")?;
    runtime.apply()?;
    let status = runtime.wait_for("Stalled", "FailedToInstall")?;
    let message = &find(&status["phases"], "phase", "FailedToInstall")["message"];
    // The builder's own lines may come between the two expected lines.
    assert_mentions(message, "\n1000\n");
    assert_mentions(message, &format!("\nno headers for {}", kernel(&nodes[0])?));
    let own = format!("--selector=shimwright.dev/runtime={}", runtime.name);
    let mut jobs = scene.lab.get(&["jobs", "--namespace", NAMESPACE, &own])?;
    let pod = jobs["items"][0]["spec"]["template"]["spec"].take();
    assert_eq!(find(&pod["volumes"], "name", "push-login")["secret"]["secretName"], pusher);
    assert!(!pod["initContainers"].to_string().contains("push-login"), "{pod}");
    assert!(!super::security::installers_may_read(scene, &pusher));

    assert!(pod["affinity"].to_string().contains(nodes[1].name()), "{pod}");
    assert!(!super::security::installers_may_read(scene, &token));

    let make_modules = r#"touch sfc.ko && echo "$SCRIPT" > onload.ko"#;
    set_dockerfile(
        "Dockerfile",
        &format!("grep -q sesame /run/secrets/{token}/word && {make_modules}"),
    )?;
    scene.kubectl(&["annotate", "noderuntime", &runtime.name, "shimwright.dev/retry=1"])?;
    runtime.wait_for("Ready", "Proven")?;
    for node in &nodes {
        assert_eq!(
            node.sh("cat /dev/onload_built")?,
            format!("$(NO_PROXY) {}\n", shimwright_image::ARCHITECTURE)
        );
    }
    assert_eq!(registry.log()?.matches("\"PUT /v2/modules/manifests/").count(), 1);

    // Someone moves the tag to another image. A new node must still get the image that was built.
    let release = kernel(&nodes[0])?;
    let planted = ["sfc", "onload"].into_iter().fold(Image::default(), |image, module| {
        image.file(format!("opt/lib/modules/{release}/{module}.ko"), 0o644, b"exit 1".to_vec())
    });
    registry.push(&[planted], &format!("modules:{}", release.replace('+', "_")))?;
    let later = &self::nodes(scene, &[V1_7])?[0];
    runtime.wait_until_it_says("proven on 3 nodes")?;
    later.sh("test -s /dev/onload_built")?;
    Ok(eventually("the Jobs to go", || -> Result {
        let query = format!("labelSelector=shimwright.dev/runtime={}", runtime.name);
        for (group, kind) in [("apis/batch", "jobs"), ("api", "pods")] {
            let left =
                scene.lab.read(&format!("/{group}/v1/namespaces/{NAMESPACE}/{kind}?{query}"))?;
            expect(left["items"][0].is_null(), &left)?;
        }
        Ok(())
    })?)
}

/// A mapping's `build` that runs `dockerfile` on `builder`, and signs with a new key. The ConfigMap
/// and the key's Secret are both called `name`.
pub(super) fn signing_build(
    scene: &Scene<'_>,
    name: &str,
    dockerfile: &str,
    builder: &Node<'_>,
) -> Result<Value> {
    let keys = tempfile::tempdir()?;
    super::kernel::make_signing_key(keys.path())?;
    let files = format!("--from-file={}", keys.path().display());
    scene.kubectl(&["create", "secret", "generic", name, "--namespace", NAMESPACE, &files])?;
    scene.apply(json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": name, "namespace": NAMESPACE}, "data": {"Dockerfile": dockerfile}}))?;
    Ok(
        json!({"dockerfileConfigMap": name, "signingSecretRef": name, "nodeSelector": {"kubernetes.io/hostname": builder.name()}}),
    )
}

/// Waits until the upcoming kernel's image has passed its check, and returns the status.
pub(super) fn wait_until_checked(runtime: &Runtime<'_>) -> Result<Value> {
    let status = runtime.wait_until("done with the upcoming kernel", |status| {
        let reason = &condition(status, "UpcomingKernelsReady")["reason"];
        reason == "Checked" || reason == "Failed"
    })?;
    assert_mentions(&condition(&status, "UpcomingKernelsReady")["message"], "has passed its check");
    Ok(status)
}

fn modules_are_signed_and_an_upcoming_kernel_is_built_ahead(scene: &Scene<'_>) -> Result {
    const UPCOMING: &str = "99.1.0+next";
    scene.lab.push_builder()?;
    let node = &nodes(scene, &[V1_7])?[0];
    let name = scene.name("signing");
    // Each module is a script, which exits before the shell reaches the appended signature.
    let dockerfile = format!(
        "FROM {BUSYBOX_IMAGE}\nARG KERNEL_VERSION\nWORKDIR /opt/lib/modules/$KERNEL_VERSION\nRUN echo \"exit 0; vermagic=$KERNEL_VERSION SMP\" > sfc.ko\n"
    );
    let build = signing_build(scene, &name, &dockerfile, node)?;
    let image = format!("{REGISTRY}/{name}:$(kernel)");
    let mappings =
        json!([{"regexp": ".", "image": image, "build": build, "load": [{"name": "sfc"}]}]);
    let modules = json!({"mappings": mappings, "upcomingKernels": [UPCOMING]});
    let runtime = scene.runtime("signed", json!({"kernelModules": modules}));
    runtime.apply()?;

    let status = wait_until_checked(&runtime)?;
    assert!(status["builtImages"].to_string().contains(":99.1.0_next"), "{status}");
    runtime.wait_for("Ready", "Proven")?;
    node.sh("tail -c 28 $(cat /sys/module/sfc/loaded) | grep -q 'Module signature appended'")?;

    assert!(!super::security::installers_may_read(scene, &name));
    let own = format!("--selector=shimwright.dev/runtime={}", runtime.name);
    let jobs = scene.lab.get(&["jobs", "--namespace", NAMESPACE, &own])?;
    let mut with_key = Vec::new();
    for job in jobs["items"].as_array().unwrap() {
        let pod = &job["spec"]["template"]["spec"];
        for step in ["initContainers", "containers"]
            .into_iter()
            .flat_map(|kind| pod[kind].as_array().unwrap())
        {
            if find(&step["volumeMounts"], "name", "signing-key").is_object() {
                with_key.push(step["name"].as_str().unwrap());
            }
        }
    }
    with_key.dedup();
    assert_eq!(with_key, ["sign"]);
    runtime.delete()
}

fn a_module_that_stops_loading_holds_up_neither_a_boot_nor_a_fix(scene: &Scene<'_>) -> Result {
    let node = &nodes(scene, &[V1_7])?[0];
    let before = node.files()?;
    let mut runtime = entry(scene, "onload")?;
    let plain = format!("--plain-http-registry={REGISTRY}");
    let apply =
        |runtime: &Runtime<'_>| node.installer(&["apply", &plain, "-f", &node.save(runtime)?]);
    let script = |tag| format!("# {tag}\n. /root/fate || exit; {MAKE_DEVICES}");
    node.write("/root/fate", "")?;
    set_modules(scene, &mut runtime, node, "1", &script(1))?;
    assert!(apply(&runtime)?.status.success());

    // A repair does not follow a tag that has moved.
    set_modules(scene, &mut runtime, node, "1", "exit 1")?;
    node.sh(&format!("rm /opt/shimwright/{}/current/usr/bin/onload", runtime.name))?;
    assert!(apply(&runtime)?.status.success());

    // From here on, the old module cannot be loaded again either.
    node.write("/root/fate", "false")?;
    set_modules(scene, &mut runtime, node, "2", &script(2))?;
    for words in ["needs attention", "did not load"] {
        let refusal = String::from_utf8(apply(&runtime)?.stderr)?;
        assert!(refusal.contains(words) && !refusal.contains("never confirmed"), "{refusal}");
    }
    node.write("/root/fate", "")?;
    assert!(apply(&runtime)?.status.success());

    node.write("/root/fate", "echo tried >> /root/tries; pkill -KILL -x shimwright-inst; exit 1")?;
    node.sh("/usr/local/sbin/rmmod onload")?;
    let boots = node.sh("for boot in 1 2 3 4; do shimwright-installer load-modules 2>&1 || true; done; cat /root/tries")?;
    assert!(
        boots.contains("died during 2 tries") && boots.matches("tried").count() == 2,
        "{boots}"
    );
    node.installer_json(&["remove", "--all"])?;
    node.assert_is_clean(&before)
}
