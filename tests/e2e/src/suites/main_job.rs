//! Two pods that live through everything that Shimwright does.

use serde_json::{Value, json};
use shimwright_lab::Containerd::V2_1;
use shimwright_lab::Driver::Cgroupfs;
use shimwright_lab::{NAMESPACE, Node, Run, eventually, progress};

use super::lifecycle::assert_nothing_is_left;
use super::repairs::wait_for_installers_check;
use crate::harness::tests;
use crate::node::{CONFIG, OnNode};
use crate::pod::Pod;
use crate::runtime::{FAILS_AFTER_TRIAL, Runtime, wrapper};
use crate::scene::Scene;
use crate::{Result, expect, layouts};

tests![; LastRelease: two_pods_live_through_everything_and_the_node_is_left_as_it_was];

/// An EKS node with a runtime and two bare pods. The operator runs on another node.
struct Job<'a> {
    scene: &'a Scene<'a>,
    node: &'a Node<'a>,
    runtime: Runtime<'a>,
    of_class: Pod<'a>,
    ordinary: Pod<'a>,
}

fn two_pods_live_through_everything_and_the_node_is_left_as_it_was(scene: &Scene<'_>) -> Result {
    let node = &scene.create_node(V2_1, Cgroupfs)?;
    layouts::eks(node)?;
    scene.boot(std::slice::from_ref(node))?;
    let ordinary = scene.pod(node, None)?;
    let before = node.files()?;
    let runtime = scene.wrapper("main", "")?;
    runtime.install()?;
    let of_class = scene.pod(node, Some(&runtime.name))?;
    let mut job = Job { scene, node, runtime, of_class, ordinary };

    job.live_through("helm upgrade", Job::upgrade_shimwright)?;
    let other = scene.crun()?;
    job.live_through("another runtime's install", |_job| other.install())?;
    job.live_through("an upgrade", Job::upgrade)?;
    let good_spec = job.runtime.spec.clone();
    job.live_through("a failed upgrade", Job::fail_to_upgrade)?;
    job.live_through("a repair", Job::repair)?;
    job.live_through("a return to the good spec", |job| {
        job.runtime.spec = good_spec;
        job.runtime.install()
    })?;
    job.live_through("a restart of the kubelet", Job::restart_kubelet)?;
    job.live_through("a reboot", Job::reboot)?;

    job.live_through("a removal that waits", Job::start_removal)?;
    job.live_through("a restart of the kubelet while it waits", Job::restart_kubelet)?;
    job.live_through("the other runtime's removal", |_job| other.delete())?;
    job.wait_until_removal_names_the_pod()?;
    job.of_class.delete()?;
    job.runtime.wait_until_gone()?;
    assert!(!job.runtime.has_class()?);
    assert_nothing_is_left(scene, node)?;
    node.assert_is_clean(&before)?;
    wait_for_admission(scene, node)?;
    job.ordinary.assert_undisturbed()
}

impl Job<'_> {
    /// Takes a step, after which each pod must still have the container that was last seen.
    fn live_through(&mut self, name: &str, step: impl FnOnce(&mut Self) -> Result) -> Result {
        progress(format_args!("The main job: {name}"));
        let kubelet = kubelet_run(self.node)?;
        let node_before = self.scene.node_object(self.node)?;
        let attempt = || {
            step(self)?;
            self.assert_node_has_fitted_since(&node_before)?;
            if kubelet_run(self.node)? != kubelet {
                wait_for_admission(self.scene, self.node)?;
            }
            self.of_class.assert_undisturbed()?;
            self.ordinary.assert_undisturbed()
        };
        attempt().map_err(|error| format!("at {name}: {error}").into())
    }

    /// Checks that every version of the Node had the labels that the pod of the class selects.
    /// Checking the pod alone is not enough: whether a short lapse ends the pod is a race with the
    /// kubelet, which a node as quick as the lab's often wins.
    fn assert_node_has_fitted_since(&self, node_before: &Value) -> Result {
        let pod = self.scene.lab.get(&["pod", &self.of_class.name])?;
        let selector = pod["spec"]["nodeSelector"].as_object().ok_or("the pod selects nothing")?;
        let watch = format!(
            "/api/v1/nodes?watch=true&timeoutSeconds=1&fieldSelector=metadata.name={}&resourceVersion={}",
            self.node.name(),
            node_before["metadata"]["resourceVersion"].as_str().unwrap_or_default(),
        );
        for event in self.scene.kubectl(&["get", "--raw", &watch])?.lines() {
            let labels =
                serde_json::from_str::<Value>(event)?["object"]["metadata"]["labels"].take();
            for (key, value) in selector {
                expect(labels[key] == *value, format!("the node lost the label {key}: {labels}"))?;
            }
        }
        Ok(())
    }

    /// Upgrades Shimwright from the last release to this tree. The upgrade must restart no daemon,
    /// and keep the revision.
    fn upgrade_shimwright(&mut self) -> Result {
        let Self { scene, node, runtime, .. } = self;
        let state = || -> Result<[String; 3]> {
            let report = runtime.wait_for_report(node, |report| report["phase"] == "Installed")?;
            let revision = report["proven"]["revision"].as_str().ok_or("nothing is proven")?;
            Ok([node.containerd_pid()?, kubelet_run(node)?, revision.to_owned()])
        };
        let before = state()?;
        let old_config = node.read(CONFIG)?;
        let old_image = scene.our_pods(node.name())?[0]["spec"]["containers"][0]["image"].take();

        let mut helm = scene.lab.chart_command(&scene.product.chart, &scene.product.image)?;
        helm.arg("--reuse-values").run()?;
        eventually("every pod of the last release to go", || {
            let pods = scene.lab.read(&format!("/api/v1/namespaces/{NAMESPACE}/pods"))?;
            let is_old = |pod: &Value| pod["spec"]["containers"][0]["image"] == old_image;
            expect(!pods["items"].as_array().into_iter().flatten().any(is_old), "an old pod")
        })?;
        wait_for_installers_check(scene, node)?;
        runtime.wait_for("Ready", "Proven")?;
        assert_eq!(state()?, before);
        // The new installer may add to the config what an older containerd would need, but must
        // take nothing away.
        let config = node.read(CONFIG)?;
        assert!(old_config.split("\n\n").all(|part| config.contains(part)), "{config}");
        Ok(())
    }

    /// Upgrades the runtime to a new program and a new setting, for which containerd restarts.
    fn upgrade(&mut self) -> Result {
        let daemon = self.node.containerd_pid()?;
        let program = wrapper("# Newer.");
        self.runtime.set_program(program.as_bytes())?;
        self.runtime.spec["classes"][0]["containerd"] =
            json!({"podAnnotations": ["newer.example"]});
        self.runtime.install()?;
        assert_eq!(self.runtime.program_on(self.node), program);
        assert_ne!(self.node.containerd_pid()?, daemon);
        Ok(())
    }

    /// Tries an upgrade to a program that starts no container, again with a new setting.
    fn fail_to_upgrade(&mut self) -> Result {
        let before = (self.runtime.program_on(self.node), self.node.read(CONFIG)?);
        self.runtime.set_program(wrapper(FAILS_AFTER_TRIAL).as_bytes())?;
        self.runtime.spec["classes"][0]["containerd"] = json!({"podAnnotations": ["bad.example"]});
        self.runtime.apply()?;
        self.runtime.wait_for_failure(self.node, "ProofFailed")?;
        assert_eq!((self.runtime.program_on(self.node), self.node.read(CONFIG)?), before);
        Ok(())
    }

    /// Puts the node's own config back and restarts containerd, which thereby loses the handler.
    /// Then waits for the repair.
    fn repair(&mut self) -> Result {
        let Self { node, runtime, .. } = self;
        // The lock keeps the installer from repairing the file before containerd has read it.
        let stock = layouts::EKS_STOCK_CONFIG;
        let overwrite = format!("cp {stock} {CONFIG}; systemctl restart containerd");
        node.run(&["flock", "/var/lib/shimwright", "sh", "-ec", &overwrite])?;
        eventually("the handler to be back", || expect(node.has_loaded(&runtime.name)?, "none"))?;
        eventually("the repair to end", || node.sh("test ! -e /var/lib/shimwright/journal.json"))?;
        runtime.wait_for_report(node, |report| report["proven"].is_object())?;
        assert!(node.has_loaded("newer.example")? && !node.has_loaded("bad.example")?);
        Ok(())
    }

    fn restart_kubelet(&mut self) -> Result {
        self.node.sh("systemctl restart kubelet").map(drop)
    }

    /// Reboots the node, which comes back with its stock config, and so without the handler.
    fn reboot(&mut self) -> Result {
        let first_boot = self.node.boot_id()?;
        self.scene.reboot(self.node)?;
        assert_ne!(self.node.boot_id()?, first_boot);
        self.ordinary.wait_until_it_runs_again()?;
        self.of_class.wait_until_it_runs_again()?;
        let program = format!("/opt/shimwright/{}/current/program", self.runtime.name);
        assert!(self.of_class.is_run_by(&program)?);
        self.runtime.wait_until_ready_on(self.node)
    }

    fn start_removal(&mut self) -> Result {
        self.runtime.start_deleting()?;
        self.wait_until_removal_names_the_pod()
    }

    fn wait_until_removal_names_the_pod(&self) -> Result {
        self.runtime.wait_until_it_says(&format!("default/{}", self.of_class.name))?;
        assert!(self.runtime.has_class()? && self.node.has_loaded(&self.runtime.name)?);
        assert_ne!(self.runtime.program_on(self.node), "");
        Ok(())
    }
}

/// An ID of the kubelet's current run, which is new each time that the kubelet starts.
fn kubelet_run(node: &Node<'_>) -> Result<String> {
    node.sh("systemctl is-active kubelet && systemctl show --property=InvocationID kubelet")
}

/// Waits until a restarted kubelet has judged the node's pods. A kubelet that starts admits its
/// pods again, and ends those that no longer fit the node. It takes them in order of age, so it has
/// judged them all once a new pod runs.
fn wait_for_admission(scene: &Scene<'_>, node: &Node<'_>) -> Result {
    scene.pod_with(node, "newcomer", None, json!({}))?.delete()
}
