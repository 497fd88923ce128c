//! What tests look at, and do, on a node.

use std::process::Output;

use serde_json::Value;
use shimwright_lab::{Containerd, Driver, Node, Run, eventually};

use crate::Result;
use crate::runtime::Runtime;
use crate::scene::Scene;

pub(crate) const CONFIG: &str = "/etc/containerd/config.toml";

pub(crate) trait OnNode {
    /// The path, type, mode, owner and content of everything where Shimwright may write.
    fn files(&self) -> Result<Vec<String>>;

    /// containerd's pid, which changes with each restart.
    fn containerd_pid(&self) -> Result<String>;

    /// Runs a shell script, and returns what it printed.
    fn sh(&self, script: &str) -> Result<String>;

    /// Sets a field of the kubelet's config, for its next start.
    fn set_kubelet(&self, field: &str, value: Value) -> Result;

    /// Waits until a file is there.
    fn wait_for_file(&self, path: &str) -> Result;

    /// Adds lines to containerd's unit.
    fn amend_containerd(&self, lines: &str) -> Result;

    /// Writes containerd's config, restarts containerd, and waits for CRI.
    fn restart_with_config(&self, config: &str) -> Result;

    /// Whether the running containerd, by its log, has loaded a handler.
    fn has_loaded(&self, handler: &str) -> Result<bool>;

    /// Waits until no journal is left, no installer is running, not even a pod's, and CRI is up.
    fn wait_until_settled(&self) -> Result;

    /// Boots the node with its kubelet masked, and waits until CRI is up.
    fn boot_without_kubelet(&self) -> Result;

    /// Runs the standalone installer.
    fn installer(&self, args: &[&str]) -> Result<Output>;

    /// Runs the standalone installer, expects success, and returns its JSON output.
    fn installer_json(&self, args: &[&str]) -> Result<Value>;

    /// Saves a manifest on the node, and returns its path.
    fn save(&self, runtime: &Runtime<'_>) -> Result<String>;

    fn assert_files_are(&self, before: &[String]) -> Result {
        let now = self.files()?;
        let new: Vec<_> = now.iter().filter(|line| !before.contains(line)).collect();
        let gone: Vec<_> = before.iter().filter(|line| !now.contains(line)).collect();
        crate::expect(new.is_empty() && gone.is_empty(), format!("new: {new:#?}\ngone: {gone:#?}"))
    }

    /// Checks that the node has exactly the files in `before`, and no cached download.
    fn assert_is_clean(&self, before: &[String]) -> Result {
        self.assert_files_are(before)?;
        self.sh("! find /var/cache/shimwright >&2").map(drop)
    }

    /// Has the installer apply a runtime, expects a failure, and returns the installer's standard
    /// error.
    fn refusal_of(&self, runtime: &Runtime<'_>) -> Result<String> {
        let output = self.installer(&["apply", "-f", &self.save(runtime)?])?;
        assert_eq!(output.status.code(), Some(1), "{output:?}");
        Ok(String::from_utf8(output.stderr)?)
    }
}

impl OnNode for Node<'_> {
    fn files(&self) -> Result<Vec<String>> {
        // These directories hold the state of containerd, the kubelet, CNI and systemd, which
        // changes by itself.
        let theirs =
            ["/var/lib/containerd", "/var/lib/kubelet", "/var/lib/cni", "/var/lib/systemd"];
        std::fs::create_dir_all(self.path("/var/snap"))?;
        let mut find = vec!["find", "/etc", "/opt", "/usr/local", "/home", "/var/lib", "/var/snap"];
        find.extend(theirs.into_iter().flat_map(|directory| ["-path", directory, "-prune", "-o"]));
        find.extend(["-printf", "%p %y %m %U:%G %l\\n"]);
        find.extend(["-type", "f", "-exec", "sha256sum", "{}", "+"]);
        Ok(self.run(&find)?.lines().map(str::to_owned).collect())
    }

    fn containerd_pid(&self) -> Result<String> {
        Ok(self.run(&["systemctl", "show", "--property=MainPID", "--value", "containerd"])?)
    }

    fn sh(&self, script: &str) -> Result<String> {
        Ok(self.run(&["bash", "-ec", script])?)
    }

    fn set_kubelet(&self, field: &str, value: Value) -> Result {
        let mut config: Value = serde_json::from_str(&self.read("/etc/kubernetes/config.yaml")?)?;
        config[field] = value;
        Ok(self.write("/etc/kubernetes/config.yaml", config.to_string())?)
    }

    fn wait_for_file(&self, path: &str) -> Result {
        Ok(eventually(path, || self.run(&["test", "-e", path])).map(drop)?)
    }

    fn amend_containerd(&self, lines: &str) -> Result {
        self.write("/etc/systemd/system/containerd.service.d/test.conf", lines)?;
        Ok(self.run(&["systemctl", "daemon-reload"]).map(drop)?)
    }

    fn restart_with_config(&self, config: &str) -> Result {
        self.write(CONFIG, config)?;
        self.sh("systemctl reset-failed; systemctl restart containerd")?;
        self.wait_until_settled()
    }

    fn has_loaded(&self, handler: &str) -> Result<bool> {
        let of_daemon = format!("_PID={}", self.containerd_pid()?.trim());
        let search =
            ["journalctl", "--boot", "--output=cat", "--grep=start(ing)? cri plugin", &of_daemon];
        Ok(eventually("containerd's log", || self.run(&search))?.contains(handler))
    }

    fn wait_until_settled(&self) -> Result {
        let script = "[ ! -e /var/lib/shimwright/journal.json ] && ! pgrep -x -r RSDT shimwright-inst \
                      && ctr --connect-timeout=1s plugins list | grep 'grpc.v1 *cri .* ok'";
        Ok(eventually("the node to settle", || self.sh(script)).map(drop)?)
    }

    fn boot_without_kubelet(&self) -> Result {
        self.write("/etc/systemd/system/kubelet.service", "")?;
        self.power_on()?;
        self.wait_until_settled()
    }

    fn installer(&self, args: &[&str]) -> Result<Output> {
        Ok(self.command(&["shimwright-installer"])?.args(args).output()?)
    }

    fn installer_json(&self, args: &[&str]) -> Result<Value> {
        let printed = self.command(&["shimwright-installer", "-o", "json"])?.args(args).read()?;
        Ok(serde_json::from_str(&printed)?)
    }

    fn save(&self, runtime: &Runtime<'_>) -> Result<String> {
        let path = format!("/root/{}.json", runtime.name);
        self.write(&path, runtime.manifest().to_string())?;
        Ok(path)
    }
}

impl<'a> Scene<'a> {
    /// A running node with no kubelet, and so not in the cluster.
    pub(crate) fn bare_node(&self, containerd: Containerd) -> Result<Node<'a>> {
        let node = self.create_node(containerd, Driver::Cgroupfs)?;
        node.boot_without_kubelet().map(|()| node)
    }
}
