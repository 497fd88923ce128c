//! Configs as people really have them, on each containerd that can start from them.
//!
//! The `*.toml` files of the folder in `SHIMWRIGHT_TEST_CONFIGS` are tried as well.

use std::collections::BTreeSet;

use serde_json::{Value, json};
use shimwright_lab::Containerd::{V1_6, V1_7, V2_1};
use shimwright_lab::Driver::Systemd;
use shimwright_lab::{Containerd, Node};

use super::repairs::replace_installer;
use crate::Result;
use crate::harness::tests;
use crate::node::{CONFIG, OnNode};
use crate::runtime::wrapper;
use crate::scene::Scene;

tests![
    every_kind_installs_and_removes_on_2_1,
    a_config_that_cannot_be_used_is_named_and_not_written,
    the_default_handler_is_adopted_and_comes_back,
    a_linked_config_keeps_its_link_mode_owner_and_label;
    Slow: every_kind_installs_and_removes_on_1_6,
    a_class_gets_the_real_driver_and_the_base_spec_with_no_restart_for_that_alone,
    every_kind_installs_and_removes_on_1_7,
];

/// Each kind of config, by name. OLD and NEW stand for the CRI plugin's two long IDs. The configs
/// have settings that must survive the edit.
const KINDS: [(&str, &str); 13] = [
    ("empty", ""),
    ("only comments", "# disabled_plugins = [\"cri\"]\n"),
    ("no version", "[plugins.cri]\n  max_container_log_line_size = 7\n"),
    ("version 3", "version = 3\n[NEW]\n  max_container_log_line_size = 7\n"),
    (
        "version 2 with the new id",
        "version = 2\n[NEW.containerd.runtimes.runc]\nruntime_type = 'io.containerd.runc.v2'\n",
    ),
    (
        "imports",
        "version = 2\nimports = ['/etc/containerd/conf.d/*.toml']\n[OLD]\nstream_idle_timeout = '7h'\n",
    ),
    (
        "inline tables",
        "version = 2\n[OLD]\ncontainerd = { runtimes = { runc = { runtime_type = 'io.containerd.runc.v2' } } }\n",
    ),
    ("dotted keys", "version = 2\n[OLD]\ncontainerd.discard_unpacked_layers = true\n"),
    (
        "single quotes",
        "version = 2\n[plugins.'io.containerd.grpc.v1.cri']\nsandbox_image = 'example.com/pause'\n",
    ),
    ("no stream address", "version = 2\n[OLD]\nstream_server_address = ''\n"),
    ("version 2 with a key that 2.x dropped", "version = 2\n[OLD]\nsystemd_cgroup = true\n"),
    ("CRLF", "version = 2\r\n[OLD]\r\nmax_container_log_line_size = 7\r\n"),
    ("no final newline", "version = 2\n[OLD]\nmax_container_log_line_size = 7 # seven"),
];

fn ids(text: &str) -> String {
    text.replace("OLD", r#"plugins."io.containerd.grpc.v1.cri""#)
        .replace("NEW", r#"plugins."io.containerd.cri.v1.runtime""#)
}

fn every_kind_installs_and_removes_on_1_6(scene: &Scene<'_>) -> Result {
    every_kind(scene, V1_6)
}

fn every_kind_installs_and_removes_on_1_7(scene: &Scene<'_>) -> Result {
    every_kind(scene, V1_7)
}

fn every_kind_installs_and_removes_on_2_1(scene: &Scene<'_>) -> Result {
    every_kind(scene, V2_1)
}

fn every_kind(scene: &Scene<'_>, version: Containerd) -> Result {
    let node = scene.bare_node(version)?;
    let mut runtime = scene.wrapper("runc", "")?;
    // These configs name no pause image that the lab has, so the proof only checks that the handler
    // is loaded.
    runtime.spec["classes"][0]["verify"] = json!("Handler");
    let manifest = node.save(&runtime)?;
    node.write(
        "/etc/containerd/conf.d/a.toml",
        ids("version = 2\n[OLD]\nstats_collect_period = 7\n"),
    )?;
    // The configs of kind and EKS name these base specs, so the files must exist.
    node.sh("cd /etc/containerd; ctr oci spec | tee cri-base.json > base-runtime-spec.json")?;

    let mut configs = vec![("no file".to_owned(), None)];
    let usable = KINDS.iter().filter(|(name, _)| {
        version == V2_1 || !["version 3", "version 2 with a key that 2.x dropped"].contains(name)
    });
    configs.extend(usable.map(|(name, text)| ((*name).to_owned(), Some(ids(text)))));
    let own = configs.len();
    if let Some(folder) = std::env::var_os("SHIMWRIGHT_TEST_CONFIGS") {
        for path in std::fs::read_dir(folder)?.flatten().map(|entry| entry.path()) {
            if path.extension().is_some_and(|extension| extension == "toml") {
                configs.push((path.display().to_string(), Some(std::fs::read_to_string(&path)?)));
            }
        }
    }
    for (index, (name, text)) in configs.into_iter().enumerate() {
        node.run(&["rm", "-f", CONFIG])?;
        if let Some(text) = text {
            node.write(CONFIG, text)?;
        }
        match restart(&node) {
            Ok(socket) => install_and_remove(&node, &socket, &manifest, &runtime.name)
                .map_err(|error| format!("{name}: {error}"))?,
            Err(_) if index >= own => eprintln!("containerd {version} does not start from {name}"),
            Err(error) => return Err(format!("{name}: {error}").into()),
        }
    }
    Ok(())
}

/// Restarts containerd, and returns the socket on which CRI then answers.
fn restart(node: &Node<'_>) -> Result<String> {
    node.sh("systemctl reset-failed containerd; systemctl restart containerd
        socket=$(ss -xlpH | grep '\"containerd\"' | grep -o '/[^ ]*.ttrpc'); socket=${socket%.ttrpc}
        ctr --address $socket plugins list | grep -q 'grpc.v1 *cri .* ok'; printf $socket")
}

/// Each setting of containerd's own dump, with the table that it is in.
fn settings(node: &Node<'_>) -> Result<BTreeSet<(String, String)>> {
    let mut table = String::new();
    let mut settings = BTreeSet::new();
    for line in node
        .sh(&format!("containerd --config $(ls {CONFIG} || echo /dev/null) config dump"))?
        .lines()
        .map(str::trim)
    {
        let is_zero =
            ["= \"\"", "= ''", "= 0", "= false", "= []"].iter().any(|zero| line.ends_with(zero));
        if line.starts_with('[') {
            line.clone_into(&mut table);
        } else if !is_zero && !line.starts_with("imports") && !line.starts_with("sandbox_mode") {
            settings.insert((table.clone(), line.to_owned()));
        }
    }
    Ok(settings)
}

fn install_and_remove(node: &Node<'_>, socket: &str, manifest: &str, handler: &str) -> Result {
    let files = node.files()?;
    let before = settings(node)?;
    node.installer_json(&["apply", "-f", manifest, "--cri-socket", socket])?;
    let after = settings(node)?;
    let lost: Vec<_> = before.difference(&after).collect();
    crate::expect(lost.is_empty() && node.has_loaded(handler)?, format!("lost {lost:?}"))?;
    node.installer_json(&["remove", "--all", "--cri-socket", socket])?;
    crate::expect(!node.has_loaded(handler)?, "the daemon kept the handler")?;
    node.assert_files_are(&files)
}

fn a_config_that_cannot_be_used_is_named_and_not_written(scene: &Scene<'_>) -> Result {
    let node = scene.bare_node(V1_7)?;
    let manifest = node.save(&scene.crun()?)?;
    let daemon = node.containerd_pid()?;
    let refuse = |words: &str| -> Result {
        let before = node.files()?;
        let refusal = String::from_utf8(node.installer(&["apply", "-f", &manifest])?.stderr)?;
        assert!(refusal.contains(CONFIG) && refusal.contains(words), "{refusal}");
        assert_eq!(node.containerd_pid()?, daemon);
        node.assert_files_are(&before)
    };
    let disabled = "disabled_plugins = [\"cri\"]\n";
    for (text, words) in [
        ("version = 9\n", "version = 9"),
        ("[plugins.cri]\n[[plugins]]\n", "line 2"),
        (disabled, "disabled_plugins"),
    ] {
        node.write(CONFIG, text)?;
        refuse(words)?;
    }
    // After this restart CRI is off, as on a node with Docker's containerd package.
    node.sh("systemctl restart containerd")?;
    let refusal = String::from_utf8(node.installer(&["apply", "-f", &manifest])?.stderr)?;
    assert!(refusal.contains(CONFIG) && refusal.contains("disabled_plugins"), "{refusal}");
    Ok(())
}

fn the_default_handler_is_adopted_and_comes_back(scene: &Scene<'_>) -> Result {
    let node = scene.bare_node(V1_7)?;
    let mut runtime = scene.wrapper("default", "")?;
    runtime.spec["classes"][0]["adopt"] = json!(true);
    runtime.spec["classes"][0]["verify"] = json!("Handler");
    let own = format!(
        "version = 2\n[OLD.containerd]\ndefault_runtime_name = '{0}'\n\
         [OLD.containerd.runtimes.{0}]\nruntime_type = 'io.containerd.runc.v2'\n",
        runtime.name
    );
    node.write(CONFIG, ids(&own))?;
    restart(&node)?;
    let before = node.files()?;
    node.installer_json(&["apply", "-f", &node.save(&runtime)?])?;
    assert!(node.has_loaded(&format!("/opt/shimwright/{}/current/program", runtime.name))?);
    node.installer_json(&["remove", "--all"])?;
    node.assert_files_are(&before)
}

/// A node in namespaces has no SELinux, but its files can carry labels.
fn a_linked_config_keeps_its_link_mode_owner_and_label(scene: &Scene<'_>) -> Result {
    let node = scene.bare_node(V2_1)?;
    let crun = scene.crun()?;
    node.sh(&format!("mv {CONFIG} /etc/real.toml; ln -s /etc/real.toml {CONFIG}; chmod 640 /etc/real.toml; chown 7:8 /etc/real.toml"))?;
    let labels = [
        ("/etc/real.toml", "container_config_t"),
        ("/usr/bin/containerd", "container_runtime_exec_t"),
        ("/usr/bin", "bin_t"),
    ];
    for (path, label) in labels {
        xattr::set(node.path(path), "security.selinux", label.as_bytes())?;
    }
    let before = node.files()?;
    node.installer_json(&["apply", "-f", &node.save(&crun)?])?;
    assert!(node.read("/etc/real.toml")?.contains(&crun.name));
    assert_eq!(
        node.sh(&format!("readlink {CONFIG}; stat -Lc '%a %u:%g' {CONFIG}"))?,
        "/etc/real.toml\n640 7:8\n"
    );
    let binary = format!("/opt/shimwright/{}/current/program", crun.name);
    for (path, label) in [
        labels[0],
        (&binary, labels[1].1),
        ("/opt/shimwright/.bin/shimwright-installer", labels[2].1),
    ] {
        assert_eq!(xattr::get(node.path(path), "security.selinux")?, Some(label.into()), "{path}");
    }
    node.installer_json(&["remove", "--all"])?;
    node.assert_files_are(&before)?;

    node.sh("rm /etc/real.toml; systemctl restart containerd")?;
    let dangling = node.files()?;
    let mut crun = crun;
    crun.spec["classes"][0]["verify"] = json!("Handler");
    node.installer_json(&["apply", "-f", &node.save(&crun)?])?;
    node.installer_json(&["remove", "--all"])?;
    node.assert_files_are(&dangling)
}

const BASE_SPEC: &str = "/etc/containerd/base.json";

fn a_class_gets_the_real_driver_and_the_base_spec_with_no_restart_for_that_alone(
    scene: &Scene<'_>,
) -> Result {
    let nodes = scene.nodes(&[(V1_7, Systemd), (V2_1, Systemd)])?;
    for node in &nodes {
        let mut spec: Value = serde_json::from_str(&node.sh("ctr oci spec")?)?;
        spec["process"]["rlimits"] = json!([{"type": "RLIMIT_NOFILE", "soft": 777, "hard": 777}]);
        node.write(BASE_SPEC, spec.to_string())?;
        // The driver's key gets a lower-case first letter, as Kubespray spelled it for years.
        let runc = format!("base_runtime_spec = '{BASE_SPEC}'\noptions = {{ systemdCgroup");
        node.restart_with_config(&node.read(CONFIG)?.replace("options = { SystemdCgroup", &runc))?;
    }
    let mut runtime = scene.wrapper("heir", "")?;
    let class = runtime.name.clone();
    let assert_pod_inherits = |node| -> Result {
        let pod = scene.pod(node, Some(&class))?;
        pod.assert_confined()?;
        assert_eq!(pod.sh("ulimit -n")?, "777\n");
        pod.delete()
    };
    runtime.install()?;
    nodes.iter().try_for_each(assert_pod_inherits)?;

    // Each node is put in a state that the first release would have left. On one node that release
    // missed the driver and the base spec, and on the other only the base spec.
    let misread = &nodes[0];
    let well_read = &nodes[1];
    write_as_the_first_release_did(misread, ("SystemdCgroup = true", "SystemdCgroup = false"))?;
    write_as_the_first_release_did(well_read, ("systemdCgroup", "SystemdCgroup"))?;
    let state = |node: &Node<'_>| -> Result<_> { Ok((node.containerd_pid()?, node.read(CONFIG)?)) };
    let before = [state(misread)?, state(well_read)?];
    nodes.iter().try_for_each(|node| replace_installer(scene, node))?;
    runtime.wait_for("Ready", "Proven")?;
    assert_eq!([state(misread)?, state(well_read)?], before);

    runtime.set_program(wrapper("# Newer.").as_bytes())?;
    runtime.install()?;
    assert_pod_inherits(misread)?;
    assert_eq!(state(well_read)?, before[1]);

    runtime.spec["classes"][0]["containerd"] = json!({"podAnnotations": ["newer.example"]});
    runtime.install()?;
    assert_pod_inherits(well_read)
}

/// Rewrites the node as the first release would have left it: the record and Shimwright's handler
/// lose what they inherited of the base spec, and `replacement` is applied to the config.
fn write_as_the_first_release_did(node: &Node<'_>, replacement: (&str, &str)) -> Result {
    const RECORD: &str = "/var/lib/shimwright/record.json";
    let mut record: Value = serde_json::from_str(&node.read(RECORD)?)?;
    record["config"].as_object_mut().unwrap().remove("inheriting").unwrap();
    node.write("/root/record", record.to_string())?;
    let config = node.read(CONFIG)?.replace(&format!("base_runtime_spec = \"{BASE_SPEC}\"\n"), "");
    let (old, new) = replacement;
    node.write("/root/config", config.replace(old, new))?;
    let script =
        format!("cp /root/record {RECORD}; cp /root/config {CONFIG}; systemctl restart containerd");
    Ok(node.run(&["flock", "/var/lib/shimwright", "sh", "-ec", &script]).map(drop)?)
}
