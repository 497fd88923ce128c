//! What the kernel has counted for a container of the chart's, on cgroup v1 or v2.

use std::time::Duration;

use serde_json::Value;
use shimwright_lab::{NAMESPACE, Node, has_cgroup_v2};

use crate::error::Result;
use crate::figures::memory;
use crate::one_node::OneNode;

pub(crate) struct Container<'a> {
    node: &'a Node<'a>,
    id: String,
}

impl<'a> Container<'a> {
    /// The container of each pod of the `installer`, or of the `operator`.
    pub(crate) fn all(cluster: &'a OneNode<'a>, component: &str) -> Result<Vec<Self>> {
        let selector = format!("labelSelector=app.kubernetes.io/component%3D{component}");
        let pods = cluster.lab.read(&format!("/api/v1/namespaces/{NAMESPACE}/pods?{selector}"))?;
        let open = |pod: &Value| -> Result<Self> {
            let status = &pod["status"]["containerStatuses"][0];
            let id = status["containerID"].as_str().and_then(|id| id.strip_prefix("containerd://"));
            match id {
                // A restart would have reset all that is measured.
                Some(id) if status["restartCount"] == 0 => {
                    Ok(Self { node: &cluster.node, id: id.to_owned() })
                }
                _ => Err(format!("the {component} has not run throughout: {status}").into()),
            }
        };
        pods["items"].as_array().into_iter().flatten().map(open).collect()
    }

    /// A field of /proc/PID/status, such as `VmRSS`, in MiB and summed over the processes.
    pub(crate) fn memory(&self, field: &str) -> Result<f64> {
        let pids = self.processes()?;
        pids.iter().map(|pid| memory(&self.read_of_process(pid, "status")?, field)).sum()
    }

    /// The working set in MiB, as the kubelet computes it: all memory but the inactive file pages.
    pub(crate) fn working_set(&self) -> Result<f64> {
        let (usage, inactive) = if has_cgroup_v2()? {
            ("memory.current", "inactive_file")
        } else {
            ("memory.usage_in_bytes", "total_inactive_file")
        };
        let usage: u64 = self.read("memory", usage)?.trim().parse()?;
        let inactive = value_of(&self.read("memory", "memory.stat")?, inactive)?;
        Ok(usage.saturating_sub(inactive) as f64 / f64::from(1 << 20))
    }

    /// The CPU time so far, with that of threads and processes that have ended.
    pub(crate) fn cpu_time(&self) -> Result<Duration> {
        if has_cgroup_v2()? {
            Ok(Duration::from_micros(value_of(&self.read("cpu", "cpu.stat")?, "usage_usec")?))
        } else {
            Ok(Duration::from_nanos(self.read("cpuacct", "cpuacct.usage")?.trim().parse()?))
        }
    }

    /// Each process's ID, with the page faults of its children that have ended. Every process
    /// faults, so this changes whenever one has been started. Tracing would cost CPU time instead.
    pub(crate) fn process_marks(&self) -> Result<Vec<(String, u64)>> {
        let mut marks = Vec::new();
        for pid in self.processes()? {
            let stat = self.read_of_process(&pid, "stat")?;
            // `cminflt` is the ninth field after the program's name.
            let faults = stat.rsplit_once(") ").and_then(|(_, fields)| fields.split(' ').nth(8));
            marks.push((pid, faults.ok_or("a process's stat is too short")?.parse()?));
        }
        Ok(marks)
    }

    fn processes(&self) -> Result<Vec<String>> {
        Ok(self.read("memory", "cgroup.procs")?.lines().map(str::to_owned).collect())
    }

    fn read_of_process(&self, pid: &str, file: &str) -> Result<String> {
        Ok(self.node.run(&["cat", &format!("/proc/{pid}/{file}")])?)
    }

    /// Reads a file of the container's cgroup, where the cgroupfs driver puts it.
    fn read(&self, controller: &str, file: &str) -> Result<String> {
        let hierarchy = if has_cgroup_v2()? { "." } else { controller };
        let script = r#"cat /sys/fs/cgroup/"$0"/kubepods/burstable/pod*/"$1"/"$2""#;
        Ok(self.node.run(&["sh", "-c", script, hierarchy, &self.id, file])?)
    }
}

/// The number after `key`, in a cgroup's file of keys and numbers.
fn value_of(text: &str, key: &str) -> Result<u64> {
    let value = text.lines().find_map(|line| line.strip_prefix(key)?.strip_prefix(' '));
    Ok(value.ok_or_else(|| format!("the cgroup does not count {key}"))?.parse()?)
}
