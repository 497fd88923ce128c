//! Containers outside Kubernetes: the proof with no cluster, and the trial of a binary before its
//! switch.

use serde_json::json;
use shimwright_lab::Containerd::{V1_6, V1_7, V2_1};
use shimwright_lab::Driver::Systemd;
use shimwright_lab::{Node, eventually};

use super::crashes::start_apply;
use super::crio::{add_pod, crio_node, restart};
use super::restarts::run_container;
use crate::harness::tests;
use crate::node::OnNode;
use crate::runtime::{POD_GATE, Runtime, assert_mentions, find, wrapper};
use crate::scene::Scene;
use crate::{Result, expect};

tests![
    a_proof_with_no_cluster_has_no_network_and_leaves_nothing,
    a_proof_with_no_cluster_sees_an_exec_and_a_memory_limit,
    a_broken_binary_meets_no_running_pod,
    an_upgrade_waits_for_the_pods_that_it_could_not_handle,
    a_link_to_the_nodes_runc_is_tried_as_it_comes_changes_and_goes,
    a_pod_from_two_revisions_ago_is_waited_for,
    a_pod_that_starts_during_the_trial_is_waited_for,
    runtimes_that_cannot_share_pods_get_none_until_the_proof_is_over,
    a_runsc_that_cannot_join_an_old_sandbox_waits_for_it,
];

const FAILS_EXEC: &str =
    r#"case "$*" in *" exec "*) echo "libexec.so is missing" >&2; exit 127; esac"#;
const NOTES_CALLS: &str = r#"echo "$*" >> /root/calls"#;
const DROPS_LIMIT: &str = r#"for word; do
    [ "$previous" != --bundle ] || sed -i 's/"memory":{[^}]*}/"memory":{}/' "$word/config.json"
    previous=$word; done"#;

/// Checks that a container outside Kubernetes has left no process, mount, cgroup or containerd
/// namespace on the node.
fn ensure_no_trial_is_left(node: &Node<'_>) -> Result {
    let left = node.sh(
        "pgrep -af 'shimwright-([t]rial|[p]roof)|installer [p]robe' || true
         grep 'shimwright-[t]rials' /proc/mounts || true
         find /sys/fs/cgroup /run -maxdepth 5 -regextype egrep -regex '.*shimwright-([t]rial|[p]roof).*' 2> /dev/null || true
         ctr namespaces list --quiet | grep shimwright || true",
    )?;
    expect(left.is_empty(), left)
}

fn apply(node: &Node<'_>, runtime: &Runtime<'_>) -> Result<String> {
    Ok(node.run(&["shimwright-installer", "apply", "-f", &node.save(runtime)?])?)
}

#[track_caller]
fn assert_says(text: &str, words: &str) {
    assert!(text.contains(words), "{text} does not say {words:?}");
}

fn a_proof_with_no_cluster_has_no_network_and_leaves_nothing(scene: &Scene<'_>) -> Result {
    // The exec waits, with its container running, if /root/hold names the container's purpose.
    let holds_exec = r#"case "$*" in *" exec "*"shimwright-$(cat /root/hold)-"*)
        touch /root/waiting; sleep 1d; esac"#;
    for node in [scene.bare_node(V1_6)?, crio_node(scene)?] {
        node.sh("mount -o remount,noexec /run")?;
        let runtime = scene.wrapper("held", holds_exec)?;
        let manifest = node.save(&runtime)?;
        let kill_during = |purpose: &str| -> Result {
            let before = node.files()?;
            node.write("/root/hold", purpose)?;
            let mut installer = start_apply(&node, &manifest)?;
            node.wait_for_file("/root/waiting")?;
            let interfaces =
                node.sh("cat /proc/$(pgrep -f '^/shimwright-installer probe wait')/net/dev")?;
            assert!(interfaces.contains("lo:") && !interfaces.contains("eth0"), "{interfaces}");
            assert_says(&node.sh("cat /proc/net/dev")?, "eth0");

            node.sh(
                "kill -KILL $(cat /run/installer.pid); rm /root/waiting; echo none > /root/hold",
            )?;
            installer.wait()?;
            node.wait_until_settled()?;
            // systemd drops a stopped unit's files a moment later.
            eventually("the trial to go", || ensure_no_trial_is_left(&node))?;
            node.sh("! pgrep -af '^sleep 1d'")?;
            node.assert_files_are(&before)
        };
        kill_during("trial")?;
        kill_during("proof")?;
        apply(&node, &runtime)?;
        // This kill comes with nothing to change, and so with no journal. The proof's container
        // must still go.
        kill_during("proof")?;
    }
    Ok(())
}

fn a_proof_with_no_cluster_sees_an_exec_and_a_memory_limit(scene: &Scene<'_>) -> Result {
    let with_systemd = scene.create_node(V2_1, Systemd)?;
    with_systemd.boot_without_kubelet()?;
    apply(&with_systemd, &scene.shim(V2_1)?)?;
    for node in [with_systemd, crio_node(scene)?] {
        let mut runtime = scene.wrapper("runc", "")?;
        assert_says(&apply(&node, &runtime)?, "outside Kubernetes (Start, Exec, MemoryLimit)");
        let before = node.files()?;
        let installed = runtime.spec.clone();
        let after_its_trial = format!(r#"case "$*" in *shimwright-proof-*) {FAILS_EXEC}; esac"#);
        for (fault, words) in [
            (DROPS_LIMIT, "memory limit is not in force"),
            (&after_its_trial, "exit status: 127: libexec.so is missing"),
        ] {
            runtime.set_program(wrapper(fault).as_bytes())?;
            let refusal = node.refusal_of(&runtime)?;
            assert_says(&refusal, "failed its proof");
            assert_says(&refusal, words);
        }
        runtime.spec = installed;
        apply(&node, &runtime)?;
        eventually("the last guard to end", || ensure_no_trial_is_left(&node))?;
        node.assert_files_are(&before)?;
    }
    Ok(())
}

fn a_broken_binary_meets_no_running_pod(scene: &Scene<'_>) -> Result {
    let node = scene.node(V1_7)?;
    let mut runtime = scene.wrapper("runc", FAILS_EXEC)?;
    let daemon = node.containerd_pid()?;
    assert_says(&node.refusal_of(&runtime)?, "libexec.so is missing");
    assert_eq!(node.containerd_pid()?, daemon);

    runtime.set_program(wrapper("").as_bytes())?;
    runtime.install()?;
    let pod = scene.pod(&node, Some(&runtime.name))?;
    let daemon = node.containerd_pid()?;
    let program = runtime.program_on(&node);
    runtime.set_program(wrapper(&format!("{NOTES_CALLS}\n{FAILS_EXEC}")).as_bytes())?;
    runtime.apply()?;
    let message = runtime.wait_for_failure(&node, "ProofFailed")?;
    assert_mentions(&message, "exit status: 127: libexec.so is missing");
    pod.assert_undisturbed()?;
    let calls = node.sh("cat /root/calls")?;
    assert!(calls.lines().all(|call| call.contains("shimwright-trial-")), "{calls}");
    assert_eq!((node.containerd_pid()?, runtime.program_on(&node)), (daemon, program));
    assert!(runtime.is_ready_on(&node)?);
    Ok(eventually("the trial's guard to end", || ensure_no_trial_is_left(&node))?)
}

fn an_upgrade_waits_for_the_pods_that_it_could_not_handle(scene: &Scene<'_>) -> Result {
    let node = scene.node(V2_1)?;
    let mut runtime = scene.crun()?;
    runtime.install()?;
    let pod = scene.pod(&node, Some(&runtime.name))?;
    let bystander = scene.pod(&node, None)?;
    let daemon = node.containerd_pid()?;
    let runc = wrapper(NOTES_CALLS);
    runtime.set_program(runc.as_bytes())?;
    runtime.apply()?;
    let report = runtime.wait_for_report(&node, |report| report["reason"] == "PodsRunning")?;
    assert_mentions(&report["message"], &format!("cannot take over default/{};", pod.name));
    assert_mentions(&report["message"], "container does not exist");
    let calls = node.sh("cat /root/calls")?;
    pod.assert_undisturbed()?;

    // The wait holds up no repair, and causes no more trials.
    let program = format!("/opt/shimwright/{}/current/program", runtime.name);
    node.run(&["rm", &program])?;
    node.wait_for_file(&program)?;
    pod.assert_undisturbed()?;
    assert_eq!(node.sh("cat /root/calls")?, calls);

    pod.delete()?;
    runtime.wait_for("Ready", "Proven")?;
    assert_eq!((node.containerd_pid()?, runtime.program_on(&node)), (daemon, runc));
    bystander.assert_undisturbed()
}

fn a_link_to_the_nodes_runc_is_tried_as_it_comes_changes_and_goes(scene: &Scene<'_>) -> Result {
    let node = scene.bare_node(V1_7)?;
    let links = json!([{"path": "/usr/local/sbin/runc", "target": "program"}]);
    let before = node.files()?;
    let mut runtime = scene.runtime("runc", json!({"links": links}));
    let broken = wrapper(&format!("{NOTES_CALLS}; echo libseccomp is missing >&2; exit 127"));
    let crun = scene.lab.crun()?;
    let start = |id: &str| run_container(&node, id, "", "sleep 1d");
    let enter = |id: &str| node.run(&["ctr", "tasks", "exec", "--exec-id=test", id, "true"]);
    let delete = |id: &str| node.run(&["ctr", "tasks", "delete", "--force", id]);

    start("of-runc")?;
    for release in ["# The first.", "# The second."] {
        runtime.set_program(broken.as_bytes())?;
        assert_says(&node.refusal_of(&runtime)?, "nothing was changed");
        runtime.set_program(&crun)?;
        assert_says(&node.refusal_of(&runtime)?, "cannot take over task of-runc");
        runtime.set_program(wrapper(release).as_bytes())?;
        apply(&node, &runtime)?;
        enter("of-runc")?;
    }
    node.sh("grep -q shimwright-trial- /root/calls; ! grep -v shimwright-trial- /root/calls")?;
    delete("of-runc")?;
    runtime.set_program(&crun)?;
    apply(&node, &runtime)?;

    start("of-crun")?;
    let refusal = String::from_utf8(node.installer(&["remove", "--all"])?.stderr)?;
    assert_says(&refusal, "cannot take over task of-crun");
    enter("of-crun")?;
    delete("of-crun")?;
    node.installer_json(&["remove", "--all"])?;
    node.wait_until_settled()?;
    node.assert_files_are(&before)
}

fn a_pod_from_two_revisions_ago_is_waited_for(scene: &Scene<'_>) -> Result {
    // Each release marks the containers that it creates, and can handle only its own and those of
    // the release before.
    let release = |number: u32| {
        wrapper(&format!(
            r#"for id; do :; done
            case "$*" in *" create "*) echo {number} > "/run/release-of-$id";;
            *" state "*) [ "$(cat "/run/release-of-$id")" -ge $(({number} - 1)) ] || {{ echo too old >&2; exit 1; }}; esac"#
        ))
    };
    let node = scene.bare_node(V1_6)?;
    let mut runtime = scene.oci_runtime("runc", release(1).as_bytes())?;
    let binary = format!("--runc-binary /opt/shimwright/{}/current/program", runtime.name);
    apply(&node, &runtime)?;
    run_container(&node, "first", &binary, "sleep 1d")?;
    runtime.set_program(release(2).as_bytes())?;
    apply(&node, &runtime)?;
    run_container(&node, "second", &binary, "sleep 1d")?;

    runtime.set_program(release(3).as_bytes())?;
    let refusal = node.refusal_of(&runtime)?;
    assert_says(&refusal, "cannot take over task first in containerd's namespace default;");
    assert_says(&refusal, "too old");
    node.run(&["ctr", "tasks", "delete", "--force", "first"])?;
    apply(&node, &runtime).map(drop)
}

fn a_pod_that_starts_during_the_trial_is_waited_for(scene: &Scene<'_>) -> Result {
    let node = scene.node(V2_1)?;
    let mut runtime = scene.crun()?;
    runtime.install()?;
    let gate = "until [ -e /root/go ]; do touch /root/waiting; sleep 0.1; done";
    runtime.set_program(wrapper(gate).as_bytes())?;
    runtime.apply()?;
    node.wait_for_file("/root/waiting")?;
    let pod = scene.pod(&node, Some(&runtime.name))?;
    node.write("/root/go", "")?;
    runtime.wait_until_it_says(&format!("cannot take over default/{};", pod.name))?;
    pod.assert_undisturbed()
}

fn runtimes_that_cannot_share_pods_get_none_until_the_proof_is_over(scene: &Scene<'_>) -> Result {
    let node = scene.node(V1_7)?;
    let mut runtime = scene.crun()?;
    runtime.install()?;
    let fails_in_pods = format!("{POD_GATE}\ncase \"$*\" in *k8s.io*create*) exit 1; esac");
    runtime.set_program(wrapper(&fails_in_pods).as_bytes())?;
    runtime.apply()?;
    node.wait_for_file("/root/waiting")?;
    assert!(!runtime.is_ready_on(&node)?);
    let taints = scene.node_object(&node)?["spec"]["taints"].take();
    assert_eq!(find(&taints, "key", "shimwright.dev/unavailable")["effect"], "NoSchedule");
    node.write("/root/go", "")?;
    runtime.wait_for_failure(&node, "ProofFailed")?;
    Ok(eventually("the label to come back", || expect(runtime.is_ready_on(&node)?, "no label"))?)
}

fn a_runsc_that_cannot_join_an_old_sandbox_waits_for_it(scene: &Scene<'_>) -> Result {
    let joins_none = r#"for word; do
        [ "$previous" != --bundle ] || ! grep -q 'container-type":"container' "$word/config.json" ||
            { echo unknown method of the sandbox >&2; exit 128; }
        previous=$word; done"#;
    let node = crio_node(scene)?;
    let shim = "containerd-shim-runsc-v1";
    let driver = "[crio.runtime]\ncgroup_manager = 'cgroupfs'\n";
    node.write("/etc/crio/crio.conf.d/20-driver.conf", driver)?;
    node.write("/etc/crio/as-1.37", "")?;
    restart(&node)?;
    let mut runtime = scene.wrapper("runsc", "")?;
    runtime.spec["files"] = json!([
        {"path": "runsc.toml", "content": "binary_name = '$(root)/program'"},
        {"path": shim, "content": "#!/bin/sh\n", "executable": true},
    ]);
    runtime.spec["classes"] =
        json!([{"name": runtime.name, "shim": {"path": shim}, "configFile": "runsc.toml"}]);
    apply(&node, &runtime)?;
    add_pod(&node, "old", json!({"handler": runtime.name}))?;
    runtime.set_program(wrapper("# It joins any sandbox.").as_bytes())?;
    apply(&node, &runtime)?;

    runtime.set_program(wrapper(joins_none).as_bytes())?;
    let refusal = node.refusal_of(&runtime)?;
    assert_says(&refusal, "cannot take over default/old;");
    assert_says(&refusal, "unknown method of the sandbox");
    add_pod(&node, "old", json!({"handler": runtime.name, "stopped": true}))?;
    apply(&node, &runtime).map(drop)
}
