//! Pods that sleep, and the evidence of how they run.

use serde_json::{Value, json};
use shimwright_lab::{BUSYBOX_IMAGE, Node, Run, eventually};

use crate::node::OnNode;
use crate::scene::Scene;
use crate::{Result, expect};

const MEMORY_LIMIT: u64 = 48 << 20;

pub(crate) struct Pod<'a> {
    scene: &'a Scene<'a>,
    node: &'a Node<'a>,
    pub(crate) name: String,
    container: String,
    /// The directory in which containerd keeps the container's task.
    bundle: String,
    pid: String,
    restarts: u64,
}

impl<'a> Scene<'a> {
    /// Starts a pod on a node by way of the scheduler, which must find the class there.
    pub(crate) fn pod(&'a self, node: &'a Node<'a>, class: Option<&str>) -> Result<Pod<'a>> {
        self.pod_with(node, class.unwrap_or("plain"), class, json!({}))
    }

    /// Starts a pod as [`Self::pod`] does, with these resource limits as well.
    pub(crate) fn pod_with(
        &'a self,
        node: &'a Node<'a>,
        short: &str,
        class: Option<&str>,
        mut limits: Value,
    ) -> Result<Pod<'a>> {
        limits["memory"] = json!(MEMORY_LIMIT.to_string());
        let container = json!({"image": BUSYBOX_IMAGE, "resources": {"limits": limits}});
        self.pod_of(node, short, class, container)
    }

    /// Starts a pod as [`Self::pod`] does, with this container.
    pub(crate) fn pod_of(
        &'a self,
        node: &'a Node<'a>,
        short: &str,
        class: Option<&str>,
        mut container: Value,
    ) -> Result<Pod<'a>> {
        let name = format!("{}-{short}", node.name());
        container["name"] = json!("main");
        self.apply(json!({
            "apiVersion": "v1",
            "kind": "Pod",
            "metadata": {"name": name, "labels": {"pod": name}},
            "spec": {
                "runtimeClassName": class,
                "nodeSelector": {"kubernetes.io/hostname": node.name()},
                "terminationGracePeriodSeconds": 0,
                "containers": [container],
            },
        }))?;
        let mut pod = Pod {
            scene: self,
            node,
            name,
            container: String::new(),
            bundle: String::new(),
            pid: String::new(),
            restarts: 0,
        };
        pod.find_new_container()?;
        Ok(pod)
    }
}

fn container_of(status: &Value) -> &str {
    let id = status["containerStatuses"][0]["containerID"].as_str().unwrap_or_default();
    id.rsplit("://").next().unwrap_or_default()
}

impl Pod<'_> {
    /// Checks that the pod has the same container, whose process still runs, that the kubelet can
    /// still reach it, and that containerd still has its sandbox.
    pub(crate) fn assert_undisturbed(&self) -> Result {
        eventually("exec to work", || match self.status() {
            // A pod that has failed does not come back, so the wait ends and the check below
            // reports it.
            Ok(status) if status["phase"] == "Failed" => Ok(String::new()),
            _ => self.scene.kubectl(&["exec", &self.name, "--", "true"]),
        })?;
        let status = self.status()?;
        let is_same = status["phase"] == "Running"
            && container_of(&status) == self.container
            && status["containerStatuses"][0]["restartCount"] == self.restarts;
        expect(is_same, format!("{} had the container {}: {status}", self.name, self.container))?;
        expect(
            self.cgroups()?.contains(&self.container),
            format!("{} lost its process", self.name),
        )?;
        self.assert_has_its_sandbox()
    }

    /// containerd 2 can forget a sandbox and keep its container, which looks well until the kubelet
    /// ends it. The bundle of a forgotten sandbox is deleted at once.
    fn assert_has_its_sandbox(&self) -> Result {
        let spec = self.node.run(&["cat", &format!("{}/config.json", self.bundle)])?;
        let spec: Value = serde_json::from_str(&spec)?;
        let sandbox = spec["annotations"]["io.kubernetes.cri.sandbox-id"].as_str().unwrap();
        let found = self.node.run(&["test", "-d", &format!("{}/../{sandbox}", self.bundle)]);
        expect(found.is_ok(), format!("containerd forgot the sandbox of {}", self.name))
    }

    /// After a reboot, waits until the pod runs in a new container. Later checks compare against
    /// that container.
    pub(crate) fn wait_until_it_runs_again(&mut self) -> Result {
        let status = self.find_new_container()?;
        self.restarts = status["containerStatuses"][0]["restartCount"].as_u64().unwrap_or_default();
        Ok(())
    }

    /// Waits for a running container other than the known one, remembers it, and returns the pod's
    /// status.
    fn find_new_container(&mut self) -> Result<Value> {
        let status = eventually(&format!("{} to run", self.name), || -> Result<Value> {
            let status = self.status()?;
            let is_running = status["containerStatuses"][0]["state"]["running"].is_object();
            let is_new = is_running && container_of(&status) != self.container;
            expect(is_new || status["phase"] == "Failed", &status).map(|()| status)
        })?;
        expect(status["phase"] != "Failed", format!("{} has failed: {status}", self.name))?;
        self.container = container_of(&status).to_owned();
        // Each distribution has its own state directory.
        let pid_file = format!("*/k8s.io/{}/init.pid", self.container);
        let bundle = self.node.sh(&format!("dirname $(find /run -path '{pid_file}')"))?;
        bundle.trim().clone_into(&mut self.bundle);
        self.pid = self.node.run(&["cat", &format!("{}/init.pid", self.bundle)])?;
        Ok(status)
    }

    fn status(&self) -> Result<Value> {
        Ok(self.scene.lab.get(&["pod", &self.name])?["status"].take())
    }

    /// Checks that the container is below the cgroup that the kubelet made for the pod, and has its
    /// memory limit.
    pub(crate) fn assert_confined(&self) -> Result {
        let pod: Value = self.scene.lab.get(&["pod", &self.name])?;
        let uid = pod["metadata"]["uid"].as_str().unwrap();
        let cgroups = self.cgroups()?;
        let v1 = cgroups.lines().find_map(|line| line.split_once(":memory:"));
        let limit = match v1 {
            Some((_, path)) => format!("/sys/fs/cgroup/memory{path}/memory.limit_in_bytes"),
            // crun keeps the process one level below the cgroup that has the limits.
            None => {
                let path = cgroups.trim().trim_start_matches("0::").trim_end_matches("/container");
                format!("/sys/fs/cgroup{path}/memory.max")
            }
        };
        let parents = [format!("/pod{uid}/"), format!("-pod{}.slice/", uid.replace('-', "_"))];
        assert!(
            parents.iter().any(|parent| limit.contains(parent)),
            "{limit} is outside pod {uid}"
        );
        assert_eq!(self.node.run(&["cat", &limit])?.trim(), MEMORY_LIMIT.to_string());
        Ok(())
    }

    /// The executable of the container's parent process, which is its shim.
    pub(crate) fn shim(&self) -> Result<String> {
        let parent = self.node.run(&["ps", "-o", "ppid=", "-p", &self.pid])?;
        let link = format!("/proc/{}/exe", parent.trim());
        Ok(self.node.run(&["readlink", &link])?.trim().to_owned())
    }

    /// Whether `program` is the OCI runtime that keeps the container's state.
    pub(crate) fn is_run_by(&self, program: &str) -> Result<bool> {
        let named = self.node.run(&["cat", &format!("{}/runtime", self.bundle)])?;
        let state = [program, "--root=/run/containerd/runc/k8s.io", "state", &self.container];
        Ok(named == program && self.node.run(&state)?.contains("\"running\""))
    }

    /// Moves the container's process up out of its devices cgroup. systemd does this to some pods
    /// on cgroup v1, and a careless restart would then kill them.
    pub(crate) fn move_out_of_its_devices_cgroup(&self) -> Result {
        for (_, path) in self.cgroups()?.lines().filter_map(|line| line.split_once(":devices:")) {
            let parent = format!("/sys/fs/cgroup/devices{path}/../cgroup.procs");
            self.node.command(&["tee", &parent])?.feed(self.pid.as_bytes())?;
        }
        Ok(())
    }

    /// Gives the pod a disruption budget, which forbids its eviction if `is_protected`.
    pub(crate) fn protect(&self, is_protected: bool) -> Result {
        let spec = json!({"minAvailable": u8::from(is_protected), "selector": {"matchLabels": {"pod": self.name}}});
        self.scene.apply(json!({"apiVersion": "policy/v1", "kind": "PodDisruptionBudget", "metadata": {"name": self.name}, "spec": spec}))
    }

    /// Runs a shell script in the pod, and returns what the script printed.
    pub(crate) fn sh(&self, script: &str) -> Result<String> {
        Ok(eventually("exec to work", || {
            self.scene.kubectl(&["exec", &self.name, "--", "sh", "-ec", script])
        })?)
    }

    pub(crate) fn exists(&self) -> Result<bool> {
        Ok(self.scene.lab.exists(&format!("/api/v1/namespaces/default/pods/{}", self.name))?)
    }

    /// Deletes the pod, and waits until its process has ended.
    pub(crate) fn delete(self) -> Result {
        self.scene.kubectl(&["delete", "pod", &self.name]).map(drop)
    }

    fn cgroups(&self) -> Result<String> {
        Ok(self.node.run(&["cat", &format!("/proc/{}/cgroup", self.pid)])?)
    }
}
