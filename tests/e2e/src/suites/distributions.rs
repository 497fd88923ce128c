//! Each distribution's layout is detected with no settings, changed, rebooted, and put back.

use serde_json::json;
use shimwright_lab::Containerd::{V1_6, V1_7, V2_1};
use shimwright_lab::Driver::Cgroupfs;
use shimwright_lab::{Containerd, Node};

use crate::Result;
use crate::harness::tests;
use crate::layouts::{self, Init, VERSION_3};
use crate::node::{CONFIG, OnNode};
use crate::runtime::{FAILS_AFTER_TRIAL, assert_mentions, wrapper};
use crate::scene::Scene;

tests![
    k3s_under_another_name_and_beside_dockers_containerd,
    k3s_with_drop_ins_under_openrc,
    gke_and_eks_which_rewrite_the_config_at_boot,
    sealed_and_unknown_systems_are_ineligible_but_serve_existing_classes,
    settings_win_but_never_against_the_evidence,
    a_node_whose_daemon_is_down_is_cleaned_offline;
    Slow: rke2_with_a_users_template,
    flatcar,
    aks_kind_and_minikube_whose_config_lasts,
    k3d_waits_for_a_person_to_restart_it,
    microk8s,
    k0s,
];

/// Installs, reboots under a pod of the class, and removes. `holder` is the file that must get the handler.
fn lives_through_a_reboot(
    scene: &Scene<'_>,
    containerd: Containerd,
    holder: &str,
    lay_out: impl Fn(&Node<'_>) -> Result,
) -> Result {
    let node = scene.create_node(containerd, Cgroupfs)?;
    lay_out(&node)?;
    scene.boot(std::slice::from_ref(&node))?;
    let bystander = scene.pod(&node, None)?;
    let before = node.files()?;
    let crun = scene.crun()?;
    crun.install()?;
    assert!(node.read(holder)?.contains(&crun.name));
    bystander.assert_undisturbed()?;

    let mut pod = scene.pod(&node, Some(&crun.name))?;
    scene.reboot(&node)?;
    pod.wait_until_it_runs_again()?;
    crun.wait_until_ready_on(&node)?;
    pod.delete()?;
    crun.delete()?;
    node.assert_files_are(&before)
}

/// The lab's config, with an explicit runc handler, as the distributions' own configs have.
fn version_2(node: &Node<'_>) -> Result<String> {
    let runc = "[plugins.'io.containerd.grpc.v1.cri'.containerd.runtimes.runc]\nruntime_type = 'io.containerd.runc.v2'\n";
    Ok(node.read(CONFIG)? + runc)
}

fn k3s_under_another_name_and_beside_dockers_containerd(scene: &Scene<'_>) -> Result {
    let template = "/var/lib/rancher/k3s/agent/etc/containerd/config-v3.toml.tmpl";
    lives_through_a_reboot(scene, V2_1, template, |node| {
        layouts::k3s(node, "k3s", Init::Systemd("edge-agent.service"), VERSION_3)
    })
}

fn k3s_with_drop_ins_under_openrc(scene: &Scene<'_>) -> Result {
    let folder = "/var/lib/rancher/k3s/agent/etc/containerd/config-v3.toml.d";
    lives_through_a_reboot(scene, V2_1, &format!("{folder}/shimwright.toml"), |node| {
        layouts::k3s(
            node,
            "k3s",
            Init::OpenRc("k3s"),
            &format!("imports = ['{folder}/*.toml']\n{VERSION_3}"),
        )
    })
}

fn rke2_with_a_users_template(scene: &Scene<'_>) -> Result {
    let template = "/var/lib/rancher/rke2/agent/etc/containerd/config.toml.tmpl";
    lives_through_a_reboot(scene, V1_7, template, |node| {
        node.write(template, "{{ template \"base\" . }}\n[debug]\nlevel = 'info'")?;
        layouts::k3s(node, "rke2", Init::Systemd("rke2-server.service"), &version_2(node)?)
    })
}

fn k0s(scene: &Scene<'_>) -> Result {
    let drop_in = "/etc/k0s/containerd.d/shimwright.toml";
    lives_through_a_reboot(scene, V1_7, drop_in, |node| layouts::k0s(node, &version_2(node)?))
}

fn microk8s(scene: &Scene<'_>) -> Result {
    let template = "/var/snap/microk8s/42/args/containerd-template.toml";
    lives_through_a_reboot(scene, V1_6, template, |node| layouts::microk8s(node, &version_2(node)?))
}

fn flatcar(scene: &Scene<'_>) -> Result {
    lives_through_a_reboot(scene, V1_7, "/etc/containerd/shimwright-config.toml", layouts::flatcar)
}

/// Combines the hard parts of GKE and EKS. On GKE's Container-Optimized OS, programs run from one
/// directory only.
fn gke_and_eks_which_rewrite_the_config_at_boot(scene: &Scene<'_>) -> Result {
    lives_through_a_reboot(scene, V2_1, CONFIG, |node| {
        let plugins = "cni.bin_dir = '/home/kubernetes/bin'\ndisable_app";
        node.write(CONFIG, VERSION_3.replace("disable_app", plugins))?;
        layouts::eks(node)?;
        layouts::at_boot(
            node,
            "mkdir -p /home/kubernetes/bin /opt/containerd/{bin,lib}
            cp /opt/cni/bin/* /home/kubernetes/bin
            mount --bind -o noexec /opt /opt",
        )
    })
}

/// AKS pairs config version 2 with the CRI plugin's new ID. kind and minikube edit lines by pattern
/// at each start.
fn aks_kind_and_minikube_whose_config_lasts(scene: &Scene<'_>) -> Result {
    lives_through_a_reboot(scene, V2_1, CONFIG, |node| {
        node.write(CONFIG, VERSION_3.replace("version = 3", "version = 2"))?;
        layouts::at_boot(
            node,
            &format!("sed -i -r 's|^( *)SystemdCgroup = .*$|\\1SystemdCgroup = false|' {CONFIG}"),
        )
    })
}

fn k3d_waits_for_a_person_to_restart_it(scene: &Scene<'_>) -> Result {
    let node = scene.create_node(V2_1, Cgroupfs)?;
    layouts::k3s(&node, "k3s", Init::None, VERSION_3)?;
    scene.boot(std::slice::from_ref(&node))?;
    let good = scene.crun()?;
    let mut bad = scene.wrapper("bad", "")?;
    bad.set_program(wrapper(FAILS_AFTER_TRIAL).as_bytes())?;
    for runtime in [&good, &bad] {
        runtime.apply()?;
        let report =
            runtime.wait_for_report(&node, |report| report["reason"] == "RestartNeeded")?;
        assert_mentions(&report["message"], "docker restart");
        assert!(!runtime.has_class()?);
    }
    scene.reboot(&node)?;
    good.wait_until_ready_on(&node)?;
    bad.wait_for_report(&node, |report| report["reason"] == "ProofFailed")?;
    scene.pod(&node, Some(&good.name))?.delete()?;
    let template = "/var/lib/rancher/k3s/agent/etc/containerd/config-v3.toml.tmpl";
    assert!(!node.read(template)?.contains(&bad.name));
    good.delete()?;
    assert!(!node.path(template).exists() && !node.path("/opt/shimwright").exists());
    Ok(())
}

fn sealed_and_unknown_systems_are_ineligible_but_serve_existing_classes(
    scene: &Scene<'_>,
) -> Result {
    let nodes = [scene.create_node(V1_7, Cgroupfs)?, scene.create_node(V1_7, Cgroupfs)?];
    layouts::call_itself(&nodes[0], "talos")?;
    layouts::unknown(&nodes[1])?;
    scene.boot(&nodes)?;
    let crun = scene.crun()?;
    let before = [nodes[0].files()?, nodes[1].files()?];
    crun.apply()?;
    for ((node, before), words) in nodes.iter().zip(before).zip(["Talos", "appliance.service"]) {
        let report = crun.wait_for_report(node, |report| report["phase"] == "Ineligible")?;
        assert_mentions(&report["message"], words);
        shimwright_lab::eventually("the lock to go", || node.assert_files_are(&before))?;
    }
    let mut existing = scene.wrapper("existing", "")?;
    existing.spec["artifacts"].take();
    existing.spec["classes"] = json!([{"name": existing.name, "handler": "runc", "existing": {}}]);
    existing.install()?;
    assert!(existing.is_ready_on(&nodes[0])? && existing.is_ready_on(&nodes[1])?);
    Ok(())
}

fn settings_win_but_never_against_the_evidence(scene: &Scene<'_>) -> Result {
    let node = scene.create_node(V1_7, Cgroupfs)?;
    layouts::unknown(&node)?;
    node.write("/etc/appliance.toml", node.read(CONFIG)?)?;
    let start = node.read("/usr/local/bin/start-node")?;
    node.write(
        "/usr/local/bin/start-node",
        start.replace("containerd --address", "containerd -c /etc/appliance.toml --address"),
    )?;
    scene.boot(std::slice::from_ref(&node))?;
    node.sh("mount --bind -o noexec /mnt /mnt")?;
    let manifest = node.save(&scene.crun()?)?;
    let before = node.files()?;
    let apply = ["apply", "-f", &manifest];
    for (flags, words) in [
        (["--service=systemd-journald", "--install-root=/srv/a"], "is not what runs"),
        (
            ["--service=appliance", "--runtime-config=/etc/other.toml"],
            "the daemon reads /etc/appliance.toml",
        ),
        (["--service=appliance", "--install-root=/mnt/a"], "noexec"),
    ] {
        let refusal = String::from_utf8(node.installer(&[&apply[..], &flags].concat())?.stderr)?;
        assert!(refusal.contains(words), "{refusal}");
        node.assert_files_are(&before)?;
    }
    node.installer_json(
        &[&apply[..], &["--service=appliance", "--install-root=/srv/100% $odd"]].concat(),
    )?;
    assert!(node.read("/etc/appliance.toml")?.contains("/srv/100% $odd/"));
    node.sh("systemd-analyze verify --man=no shimwright-recover.service").map(drop)
}

/// Reproduces an upgrade of k0s after which Shimwright's drop-in keeps k0s from starting.
fn a_node_whose_daemon_is_down_is_cleaned_offline(scene: &Scene<'_>) -> Result {
    let node = scene.create_node(V1_7, Cgroupfs)?;
    layouts::k0s(&node, &version_2(&node)?)?;
    scene.boot(std::slice::from_ref(&node))?;
    let manifest = node.save(&scene.crun()?)?;
    let before = node.files()?;
    assert_mentions(&node.installer_json(&["plan", "-f", &manifest])?["warnings"][0], "k0s 1.36");
    node.installer_json(&["apply", "-f", &manifest])?;
    node.sh("systemctl stop k0sworker; rm /run/k0s/containerd-cri.toml
        /opt/shimwright/.bin/shimwright-installer remove --all --offline")?;
    node.assert_files_are(&before)
}
