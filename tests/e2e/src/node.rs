//! What tests look at, and do, on a node.

use std::process::Output;

use serde_json::Value;
use shimwright_lab::{Node, Run};

use crate::Result;
use crate::runtime::Runtime;

pub(crate) const CONFIG: &str = "/etc/containerd/config.toml";

pub(crate) trait OnNode {
    /// The path, type, mode, owner and content of everything where Shimwright may write.
    fn files(&self) -> Result<Vec<String>>;

    /// It changes with each restart.
    fn containerd_pid(&self) -> Result<String>;

    /// Runs the standalone installer.
    fn installer(&self, args: &[&str]) -> Result<Output>;

    /// Runs it, expects success, and gives its JSON.
    fn installer_json(&self, args: &[&str]) -> Result<Value>;

    /// Saves a manifest on the node, and gives its path.
    fn save(&self, runtime: &Runtime<'_>) -> Result<String>;

    #[track_caller]
    fn assert_files_are(&self, before: &[String]) -> Result {
        let now = self.files()?;
        let new: Vec<_> = now.iter().filter(|it| !before.contains(it)).collect();
        let gone: Vec<_> = before.iter().filter(|it| !now.contains(it)).collect();
        assert!(new.is_empty() && gone.is_empty(), "new: {new:#?}\ngone: {gone:#?}");
        Ok(())
    }
}

impl OnNode for Node<'_> {
    fn files(&self) -> Result<Vec<String>> {
        // containerd and the kubelet keep their own state in these.
        let theirs =
            ["/var/lib/containerd", "/var/lib/kubelet", "/var/lib/cni", "/var/lib/systemd"];
        let mut find = vec!["find", "/etc", "/opt", "/usr/local", "/var/lib"];
        find.extend(theirs.into_iter().flat_map(|it| ["-path", it, "-prune", "-o"]));
        find.extend(["-printf", "%p %y %m %U:%G %l\\n"]);
        find.extend(["-type", "f", "-size", "-100k", "-exec", "md5sum", "{}", "+"]);
        Ok(self.run(&find)?.lines().map(str::to_owned).collect())
    }

    fn containerd_pid(&self) -> Result<String> {
        Ok(self.run(&["systemctl", "show", "--property=MainPID", "--value", "containerd"])?)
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
