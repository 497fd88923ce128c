//! The catalog's entries with real gVisor, a real Wasm shim and real youki.
//!
//! Each runtime takes minutes to build, so these tests run only when a filter names them.

mod workload;

use std::fs::File;
use std::io::Write;
use std::process::Command;

use serde_json::{Value, json};
use shimwright_lab::Containerd::V2_1;
use shimwright_lab::Driver::Systemd;
use shimwright_lab::RealRuntime::{self, Gvisor, Wasm, Youki};
use shimwright_lab::{Node, NodeSpec, Run, eventually};

use self::workload::Workloads;
use crate::Result;
use crate::harness::{Test, tests};
use crate::node::OnNode;
use crate::runtime::{Runtime, assert_mentions, find, nodes_in};
use crate::scene::Scene;

pub(super) const TESTS: &[Test] = &[
    tests!(@one gvisor_is_refused_on_cgroup_v1_with_systemd, CgroupV1).with(Gvisor),
    tests!(@one wasm_is_refused_on_cgroup_v1_with_systemd, CgroupV1).with(Wasm),
    tests!(@one youki_is_refused_on_cgroup_v1_with_systemd, CgroupV1).with(Youki),
    tests!(@one gvisor_from_start_to_end, SharedMachine).with(Gvisor),
    tests!(@one wasm_from_start_to_end, SharedMachine).with(Wasm),
    tests!(@one youki_from_start_to_end, SharedMachine).with(Youki),
];

/// The lab has one version of each runtime. The tests make two releases of it by appending these
/// marks to each program.
const FIRST: &str = "release 1";
const SECOND: &str = "release 2";

fn gvisor_from_start_to_end(scene: &Scene<'_>) -> Result {
    from_start_to_end(scene, Gvisor)
}

fn wasm_from_start_to_end(scene: &Scene<'_>) -> Result {
    from_start_to_end(scene, Wasm)
}

fn youki_from_start_to_end(scene: &Scene<'_>) -> Result {
    from_start_to_end(scene, Youki)
}

fn from_start_to_end(scene: &Scene<'_>, real: RealRuntime) -> Result {
    let node = &scene.borrow_node(NodeSpec::under_qemu("shared-machine", V2_1))?;
    let before = node.files()?;
    let runtime = release(scene, real, FIRST)?;
    install(&runtime, node, real)?;
    let workloads = Workloads::new(scene, node, real, &runtime.name)?;
    let old = workloads.start("old")?;
    assert_eq!(old.end_of_its_runtime(FIRST.len())?, FIRST);
    workloads.assert_that_a_limit_holds()?;

    let other = scene.wrapper("other", "")?;
    let mut daemon = node.containerd_pid()?;
    if real == Wasm {
        // containerd would forget the pod as it starts, so the restart must wait for it.
        other.apply()?;
        other.wait_for_report(node, |report| report["message"].to_string().contains(&old.name))?;
        assert_eq!(node.containerd_pid()?, daemon);
    } else {
        patiently(|| other.install())?;
        assert_ne!(node.containerd_pid()?, daemon);
        daemon = node.containerd_pid()?;
    }
    old.assert_undisturbed()?;

    let runtime = release(scene, real, SECOND)?;
    install(&runtime, node, real)?;
    let new = workloads.start("new")?;
    assert_eq!(new.end_of_its_runtime(SECOND.len())?, SECOND);
    old.assert_undisturbed()?;
    assert_eq!(node.containerd_pid()?, daemon);

    old.delete()?;
    new.delete()?;
    patiently(|| other.wait_for("Ready", "Proven"))?;
    other.start_deleting()?;
    runtime.start_deleting()?;
    patiently(|| runtime.wait_until_gone())?;
    patiently(|| other.wait_until_gone())?;
    node.assert_is_clean(&before)?;
    assert_nothing_runs_from_our_files(node)?;
    scene.return_node(node);
    Ok(())
}

fn gvisor_is_refused_on_cgroup_v1_with_systemd(scene: &Scene<'_>) -> Result {
    is_refused_on_cgroup_v1_with_systemd(scene, Gvisor, "memory limit is not in force")
}

fn wasm_is_refused_on_cgroup_v1_with_systemd(scene: &Scene<'_>) -> Result {
    is_refused_on_cgroup_v1_with_systemd(scene, Wasm, "cgroup driver")
}

fn youki_is_refused_on_cgroup_v1_with_systemd(scene: &Scene<'_>) -> Result {
    is_refused_on_cgroup_v1_with_systemd(scene, Youki, "cgroup driver")
}

/// On cgroup v1 with the systemd driver, each real runtime takes systemd's name for a cgroup as a
/// path, so its pods run outside their cgroups. `finding` is what the proof reports when neither
/// `requires` nor the runtime's name has ruled the node out.
fn is_refused_on_cgroup_v1_with_systemd(
    scene: &Scene<'_>,
    real: RealRuntime,
    finding: &str,
) -> Result {
    let node = &scene.nodes(&[(V2_1, Systemd)])?.remove(0);
    let before = node.files()?;
    let daemon = node.containerd_pid()?;
    let assert_is_ineligible = |runtime: &Runtime<'_>, cause: &str| -> Result {
        runtime.apply()?;
        runtime.wait_until(&format!("Ineligible since {cause}"), |status| {
            let message = &find(&status["phases"], "phase", "Ineligible")["message"];
            message.as_str().is_some_and(|message| message.contains(cause))
        })?;
        assert_eq!(node.containerd_pid()?, daemon);
        node.assert_is_clean(&before)
    };
    let mut runtime = release(scene, real, FIRST)?;
    assert_is_ineligible(&runtime, "the runtime needs cgroup v2")?;

    runtime.spec.as_object_mut().unwrap().remove("requires").unwrap();
    let known_as = match real {
        Gvisor => "gVisor",
        Wasm => "a Wasm shim",
        Youki => "youki",
    };
    assert_is_ineligible(&runtime, &format!("{known_as} needs cgroup v2"))?;

    disguise(&mut runtime, real)?;
    runtime.apply()?;
    assert_mentions(&runtime.wait_for_failure(node, "ProofFailed")?, finding);
    assert!(!runtime.is_ready_on(node)?);
    runtime.delete()?;
    node.assert_is_clean(&before)?;
    assert_nothing_runs_from_our_files(node)
}

/// Gives the runtime a name that Shimwright does not know.
fn disguise(runtime: &mut Runtime<'_>, real: RealRuntime) -> Result {
    if real == Youki {
        runtime.set_program(&std::fs::read(real.programs()?.join("youki"))?)?;
        runtime.spec["classes"][0]["ociRuntime"]["path"] = json!("program");
    } else {
        runtime.spec["classes"][0]["shim"]["type"] = json!("io.containerd.unknown.v1");
    }
    if real == Gvisor {
        // On new kernels this runsc mistakes every network namespace for the machine's, and refuses
        // it. With this setting runsc uses the kernel's network stack, still in the pod's own
        // namespace.
        let config = &mut runtime.spec["files"][0]["content"];
        *config = json!(format!("{}network = \"host\"\n", config.as_str().unwrap()));
    }
    Ok(())
}

/// The catalog's entry, with the lab's build in place of the upstream download.
fn release<'a>(scene: &'a Scene<'_>, real: RealRuntime, mark: &str) -> Result<Runtime<'a>> {
    let mut runtime = scene.catalog_entry(match real {
        Gvisor => "gvisor",
        Wasm => "wasmtime",
        Youki => "youki",
    })?;
    let scratch = tempfile::tempdir()?;
    let top = scratch.path().join("top");
    let archive = scratch.path().join("archive");
    Command::new("cp").arg("-a").arg(real.programs()?).arg(&top).run()?;
    for program in top.read_dir()? {
        File::options().append(true).open(program?.path())?.write_all(mark.as_bytes())?;
    }
    // The archive is not compressed, because an emulated node would take minutes to decompress it.
    Command::new("tar").arg("-cf").arg(&archive).arg("-C").arg(&top).arg(".").run()?;
    let name = scene.name(&format!("{}.tar", mark.replace(' ', "-")));
    let served = scene.lab.serve(&name, &std::fs::read(archive)?)?;
    let mut artifacts = runtime.spec["artifacts"].as_array_mut().unwrap().iter_mut();
    let ours = artifacts.find(|artifact| artifact["arch"] == shimwright_image::ARCHITECTURE);
    let ours = ours.ok_or("the entry has no artifact for this machine")?;
    ours["url"] = json!(served.url);
    ours["digest"] = json!(served.digest);
    Ok(runtime)
}

/// Installs the runtime, and checks that its proof has all that a Pod can show under this runtime.
fn install(runtime: &Runtime<'_>, node: &Node<'_>, real: RealRuntime) -> Result {
    runtime.apply()?;
    let is_settled = |status: &Value| {
        !nodes_in(status, "Installed").is_null() || !nodes_in(status, "FailedToInstall").is_null()
    };
    let status = patiently(|| runtime.wait_until("installed, or to fail", is_settled))?;
    assert_eq!(*nodes_in(&status, "Installed"), json!([node.name()]));
    runtime.wait_for("Ready", "Proven")?;
    let report = runtime.report(node)?;
    let class = &runtime.spec["classes"][0];
    let handler = class["handler"].as_str().or(class["name"].as_str()).unwrap();
    let proof = find(&report["proof"]["handlers"], "handler", handler);
    assert_eq!(report["proof"]["revision"], report["revision"], "{report}");
    assert_eq!(proof["method"], "Pod", "{report}");
    // runwasi's shims have no exec.
    let inside = if real == Wasm { "Module" } else { "Exec" };
    for check in ["Start", "Binary", inside, "MemoryLimit"] {
        assert!(proof["checks"].as_array().unwrap().contains(&Value::from(check)), "{report}");
    }
    Ok(())
}

/// Gives `wait`, which has a time limit of its own, a second try. On an emulated node, a restart
/// and its proof take minutes.
fn patiently<T>(mut wait: impl FnMut() -> Result<T>) -> Result<T> {
    wait().or_else(|_| wait())
}

fn assert_nothing_runs_from_our_files(node: &Node<'_>) -> Result {
    let search = "! ls -l /proc/[0-9]*/exe 2>/dev/null | grep /opt/shimwright/ >&2";
    Ok(eventually("the runtime's processes to end", || node.sh(search)).map(drop)?)
}

#[cfg(test)]
mod unit_tests {
    use super::patiently;
    use crate::expect;

    #[test]
    fn a_wait_that_has_run_out_gets_one_more_try() {
        for (needed, succeeds) in [(1, true), (2, true), (3, false)] {
            let mut tries = 0;
            let result = patiently(|| {
                tries += 1;
                expect(tries == needed, "not yet")
            });
            assert_eq!(result.is_ok(), succeeds, "{needed}");
        }
    }
}
