//! Boots a node in namespaces of this machine's kernel.

use std::ffi::OsString;
use std::process::Command;

use super::Node;
use crate::addresses::ADDRESS;
use crate::error::{At, Result};
use crate::helper::Helper;
use crate::process::Run;

impl Node<'_> {
    pub(super) fn start_in_namespaces(&self) -> Result {
        self.connect()?;
        let lab_cgroup = self.lab.sandbox.cgroup()?;
        let cgroup = lab_cgroup.child(&self.link());
        lab_cgroup.create()?;
        cgroup.create()?;
        let network = format!("--net=/run/netns/{}", self.link());
        let enter =
            ["nsenter", &network, "unshare", "--fork", "--pid", "--mount", "--uts", "--ipc"];
        let mut line = enter.map(OsString::from).to_vec();
        line.extend(Helper::Init { dir: self.dir(), cgroup }.command_line()?);
        self.lab.sandbox.daemon(self.name(), &line)
    }

    pub(super) fn stop_in_namespaces(&self, init_pid: &str) -> Result {
        self.lab
            .sandbox
            .inside(self.lab.cache.busybox())
            .args(["kill", "-KILL", init_pid])
            .run()?;
        self.lab.sandbox.cgroup()?.child(&self.link()).remove()?;
        std::fs::remove_file(self.dir().join("pid")).at("remove", self.dir())?;
        self.lab.ip(&["link", "delete", &self.link()])?;
        self.lab.ip(&["netns", "delete", &self.link()])
    }

    /// A command that runs its arguments on the node.
    pub(super) fn entering_command(&self) -> Result<Command> {
        let mut command = self.lab.sandbox.inside("nsenter");
        command.args(["--all", "--target", &self.init_pid()?]);
        Ok(command)
    }

    fn connect(&self) -> Result {
        let lab = self.lab;
        let link = self.link();
        let hardware = self.hardware_address();
        let on_node = |args: &[&str]| lab.ip(&[&["-netns", &link], args].concat());
        let pair = ["link", "add", &link, "master", "br0", "up", "type", "veth", "peer"];
        lab.ip(&["netns", "add", &link])?;
        lab.ip(&[&pair[..], &["name", "eth0", "address", &hardware, "netns", &link]].concat())?;
        on_node(&["link", "set", "lo", "up"])?;
        on_node(&["link", "set", "eth0", "up"])?;
        on_node(&["address", "add", &format!("{}/24", self.address()), "dev", "eth0"])?;
        on_node(&["route", "add", "default", "via", ADDRESS])
    }
}
