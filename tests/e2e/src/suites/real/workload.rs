//! Pods under the real runtimes, and the evidence of how they run.
//!
//! Under gVisor and Wasm a container is no ordinary process, so `crate::pod` cannot follow it.

use serde_json::{Value, json};
use shimwright_lab::{BUSYBOX_IMAGE, Node, RealRuntime, eventually};

use crate::node::OnNode;
use crate::scene::Scene;
use crate::{Result, expect};

const MEMORY_LIMIT: &str = "96Mi";
/// What each container prints first.
const GREETING: &str = "started\n";

/// Starts pods of one class on one node.
pub(super) struct Workloads<'a> {
    scene: &'a Scene<'a>,
    node: &'a Node<'a>,
    real: RealRuntime,
    class: String,
    image: String,
}

/// A pod that sleeps.
pub(super) struct Workload<'a> {
    of: &'a Workloads<'a>,
    pub(super) name: String,
    container: String,
    pid: String,
}

impl<'a> Workloads<'a> {
    pub(super) fn new(
        scene: &'a Scene<'a>,
        node: &'a Node<'a>,
        real: RealRuntime,
        class: &str,
    ) -> Result<Self> {
        let image = match real {
            RealRuntime::Wasm => scene.lab.push_wasm_workload()?,
            RealRuntime::Gvisor | RealRuntime::Youki => BUSYBOX_IMAGE.to_owned(),
        };
        Ok(Self { scene, node, real, class: class.to_owned(), image })
    }

    pub(super) fn start(&'a self, short: &str) -> Result<Workload<'a>> {
        let name = self.create(short, "_start", "exec sleep 1d")?;
        let status = self.wait_for_state(&name, "running")?;
        self.wait_for_greeting(&name)?;
        let container = status["containerID"].as_str().unwrap().replace("containerd://", "");
        let pid = self.running_task(&container)?;
        if self.real == RealRuntime::Gvisor {
            let kernel_log = self.scene.kubectl(&["exec", &name, "--", "dmesg"])?;
            assert!(kernel_log.contains("Starting gVisor"), "{kernel_log}");
        }
        Ok(Workload { of: self, name, container, pid })
    }

    /// Checks that the node's kernel kills a pod that fills 256 MiB, at one of that pod's own
    /// limits.
    pub(super) fn assert_that_a_limit_holds(&self) -> Result {
        let name = self.create("greedy", "fill", "dd if=/dev/zero of=/dev/null bs=256M count=1")?;
        let status = self.wait_for_state(&name, "terminated")?;
        assert_ne!(status["state"]["terminated"]["exitCode"], 0, "{status}");
        // The greeting shows that the workload ran. Without it, the runtime alone might have
        // exceeded the limit.
        self.wait_for_greeting(&name)?;
        let pod = self.scene.lab.get(&["pod", &name])?;
        let slice = format!("-pod{}.slice", pod["metadata"]["uid"].as_str().unwrap());
        let kill = format!("oom_memcg=/kubepods[^,]*{}", slice.replace('-', "[-_]"));
        self.node.run(&["bash", "-c", r#"dmesg | grep -- "$0""#, &kill])?;
        self.scene.kubectl(&["delete", "pod", &name]).map(drop)
    }

    /// Creates a pod and returns its name. The container prints the greeting, and then runs the
    /// module's `function` under Wasm, or else the shell's `script`.
    fn create(&self, short: &str, function: &str, script: &str) -> Result<String> {
        let command = match self.real {
            RealRuntime::Wasm => json!([format!("/workload.wasm#{function}")]),
            RealRuntime::Gvisor | RealRuntime::Youki => {
                json!(["/bin/sh", "-c", format!("echo {GREETING}{script}")])
            }
        };
        let name = self.scene.name(short);
        self.scene.apply(json!({
            "apiVersion": "v1",
            "kind": "Pod",
            "metadata": {"name": name},
            "spec": {
                "runtimeClassName": self.class,
                "restartPolicy": "Never",
                "terminationGracePeriodSeconds": 1,
                "containers": [{
                    "name": "main",
                    "image": self.image,
                    "command": command,
                    "resources": {"limits": {"memory": MEMORY_LIMIT}},
                }],
            },
        }))?;
        Ok(name)
    }

    fn container_status(&self, pod: &str) -> Result<Value> {
        Ok(self.scene.lab.get(&["pod", pod])?["status"]["containerStatuses"][0].clone())
    }

    fn wait_for_state(&self, pod: &str, state: &str) -> Result<Value> {
        Ok(eventually(&format!("{pod} to be {state}"), || -> Result<Value> {
            let status = self.container_status(pod)?;
            expect(status["state"][state].is_object(), &status).map(|()| status)
        })?)
    }

    fn wait_for_greeting(&self, pod: &str) -> Result {
        Ok(eventually(&format!("{pod} to print"), || {
            let log = self.scene.kubectl(&["logs", pod])?;
            expect(log.starts_with(GREETING), log)
        })?)
    }

    /// The pid that containerd has for a container. Fails if the container's task is not running.
    fn running_task(&self, container: &str) -> Result<String> {
        let tasks = self.node.run(&["ctr", "--namespace=k8s.io", "task", "list"])?;
        for line in tasks.lines() {
            if let [id, pid, "RUNNING"] = Vec::from_iter(line.split_whitespace())[..]
                && id == container
            {
                return Ok(pid.to_owned());
            }
        }
        Err(format!("{container} is not running:\n{tasks}").into())
    }
}

impl Workload<'_> {
    /// The last bytes of the program that runs the pod.
    pub(super) fn end_of_its_runtime(&self, bytes: usize) -> Result<String> {
        let node = self.of.node;
        let program = match self.of.real {
            // gVisor's kernel, or the shim with its engine, is the container's process.
            RealRuntime::Gvisor | RealRuntime::Wasm => format!("/proc/{}/exe", self.pid),
            RealRuntime::Youki => {
                let bundles = "/run/containerd/io.containerd.runtime.v2.task/k8s.io";
                let youki = node.sh(&format!("cat {bundles}/{}/runtime", self.container))?;
                let root = "--root=/run/containerd/runc/k8s.io";
                let state = node.run(&[&youki, root, "state", &self.container])?;
                assert_eq!(serde_json::from_str::<Value>(&state)?["pid"].to_string(), self.pid);
                youki
            }
        };
        Ok(node.run(&["tail", &format!("--bytes={bytes}"), &program])?)
    }

    /// Checks that containerd and the kubelet still have the same process, and that an exec works
    /// where the runtime supports one.
    pub(super) fn assert_undisturbed(&self) -> Result {
        if self.of.real != RealRuntime::Wasm {
            let exec = ["exec", &self.name, "--", "true"];
            eventually("exec to work", || self.of.scene.kubectl(&exec))?;
        }
        assert_eq!(self.of.running_task(&self.container)?, self.pid);
        let status = self.of.container_status(&self.name)?;
        let is_same = status["containerID"] == format!("containerd://{}", self.container);
        expect(is_same && status["state"]["running"].is_object(), status)
    }

    pub(super) fn delete(self) -> Result {
        self.of.scene.kubectl(&["delete", "pod", &self.name, "--timeout=8m"]).map(drop)
    }
}
