//! A node: systemd, containerd and a kubelet, on an overlay disk, in namespaces or under QEMU.

mod disk;
mod init;
mod namespaces;
mod qemu;
mod remote;
mod selinux;

use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::process::Command;

pub use init::OTHER_INIT;
pub(crate) use init::init;
pub(crate) use remote::relay;
use serde::{Deserialize, Serialize};

use self::init::DISK;
use crate::cache::Containerd;
use crate::cgroups::Driver;
use crate::cluster::Lab;
use crate::error::{LabError, Result};
use crate::files;
use crate::process::Run;
use crate::wait::eventually;

/// What a node is made of.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct NodeSpec {
    /// The node's host name, and its name in the cluster.
    pub name: String,
    /// The release series of the node's containerd.
    pub containerd: Containerd,
    /// The node's cgroup driver. Only a node with the systemd driver runs a D-Bus daemon.
    pub driver: Driver,
    /// What the node runs on.
    pub platform: Platform,
    /// Where the node's files are kept.
    pub storage: Storage,
}

/// Where a node's files are kept. In either place they outlast the node's reboot.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Storage {
    /// On this machine's disk, as a benchmark needs.
    Disk,
    /// In memory, which saves a test the time to write hundreds of megabytes.
    Memory,
}

/// What a node runs on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Platform {
    /// Namespaces of this machine's kernel, whose cgroup version it shares.
    Namespaces,
    /// A virtual machine with Debian's kernel 6.1 and cgroup v2. This needs
    /// [`crate::HAS_MACHINES`].
    Qemu,
    /// The same virtual machine, which enforces Debian's SELinux policy. Its files are copied to a
    /// disk at its first boot, and from then on [`Node::path`] does not lead to them.
    QemuWithSelinux,
}

impl Platform {
    fn is_qemu(self) -> bool {
        matches!(self, Self::Qemu | Self::QemuWithSelinux)
    }
}

impl NodeSpec {
    /// A node in namespaces of this machine's kernel.
    pub fn new(name: &str, containerd: Containerd, driver: Driver) -> Self {
        Self {
            name: name.to_owned(),
            containerd,
            driver,
            platform: Platform::Namespaces,
            storage: Storage::Disk,
        }
    }

    /// A node with a kernel of its own, and the systemd cgroup driver.
    pub fn under_qemu(name: &str, containerd: Containerd) -> Self {
        Self { platform: Platform::Qemu, ..Self::new(name, containerd, Driver::Systemd) }
    }

    /// A node under QEMU that enforces SELinux, and whose containerd labels its containers.
    pub fn with_selinux(name: &str, containerd: Containerd) -> Self {
        Self { platform: Platform::QemuWithSelinux, ..Self::under_qemu(name, containerd) }
    }

    /// One node for each containerd, with both cgroup drivers among them.
    pub fn standard() -> Vec<Self> {
        vec![
            Self::new("n1", Containerd::V1_6, Driver::Cgroupfs),
            Self::new("n2", Containerd::V1_7, Driver::Systemd),
            Self::new("n3", Containerd::V2_1, Driver::Cgroupfs),
        ]
    }
}

/// A node of a lab.
pub struct Node<'lab> {
    lab: &'lab Lab,
    /// The number from which the node's addresses are derived.
    number: u8,
    /// What the node is made of.
    pub spec: NodeSpec,
}

impl Lab {
    /// Makes nodes, boots them, and waits until the cluster has them Ready.
    ///
    /// # Errors
    ///
    /// Fails if a node cannot be made, or is not Ready in time.
    pub fn add_nodes(&self, specs: Vec<NodeSpec>) -> Result<Vec<Node<'_>>> {
        let nodes =
            specs.into_iter().map(|spec| self.create_node(spec)).collect::<Result<Vec<_>>>()?;
        nodes.iter().try_for_each(Node::power_on)?;
        nodes.iter().try_for_each(Node::wait_until_ready)?;
        Ok(nodes)
    }

    /// Makes a node's disk, and leaves the node powered off.
    ///
    /// # Errors
    ///
    /// Fails if the lab has no address left, or the disk cannot be made.
    pub fn create_node(&self, spec: NodeSpec) -> Result<Node<'_>> {
        if spec.platform.is_qemu() {
            self.cache.fill_for_machines()?;
        }
        if spec.platform == Platform::QemuWithSelinux {
            self.cache.fill_for_selinux()?;
        }
        files::make_dir(&self.dir().join("nodes"))?;
        // Making the directory claims the number, even among threads.
        let number = (2..=254).find(|number| std::fs::create_dir(self.node_dir(*number)).is_ok());
        let node = Node { lab: self, number: number.ok_or(LabError::Full)?, spec };
        node.mount_disk()?;
        node.fill_disk()?;
        files::write(&node.dir().join("spec.json"), serde_json::to_vec(&node.spec)?)?;
        Ok(node)
    }

    /// Finds a node by its name.
    ///
    /// # Errors
    ///
    /// [`LabError::NoNode`] if the lab has no such node.
    pub fn node(&self, name: &str) -> Result<Node<'_>> {
        let open = |number| {
            let spec = files::read(&self.node_dir(number).join("spec.json")).ok()?;
            Some(Node { lab: self, number, spec: serde_json::from_slice(&spec).ok()? })
        };
        let found = (2..=254).filter_map(open).find(|node| node.name() == name);
        found.ok_or_else(|| LabError::NoNode(name.to_owned()))
    }

    fn node_dir(&self, number: u8) -> PathBuf {
        self.dir().join("nodes").join(number.to_string())
    }
}

impl Node<'_> {
    /// The node's name.
    pub fn name(&self) -> &str {
        &self.spec.name
    }

    /// A command on the running node, as root.
    ///
    /// # Errors
    ///
    /// Fails if a node in namespaces is powered off.
    pub fn command(&self, line: &[impl AsRef<OsStr>]) -> Result<Command> {
        let mut command = match self.spec.platform {
            Platform::Namespaces => self.entering_command()?,
            Platform::Qemu | Platform::QemuWithSelinux => self.remote_command()?,
        };
        command.args(["/usr/bin/env", "-i", "PATH=/usr/local/bin:/usr/sbin:/usr/bin"]).args(line);
        Ok(command)
    }

    /// Runs a command on the node, and returns what the command printed.
    ///
    /// # Errors
    ///
    /// Fails if the command cannot be started, or exits with a failure.
    pub fn run(&self, line: &[&str]) -> Result<String> {
        self.command(line)?.read()
    }

    /// Where a file on the node's disk is, seen from this machine. The node may be powered off.
    ///
    /// A node that is running under QEMU does not notice changes made there: use [`Self::write`].
    pub fn path(&self, on_node: &str) -> PathBuf {
        self.lab.sandbox.path(&self.dir().join("root")).join(on_node.trim_start_matches('/'))
    }

    /// Reads a file on the node's disk.
    ///
    /// # Errors
    ///
    /// Fails if the file cannot be read as text.
    pub fn read(&self, path: &str) -> Result<String> {
        if self.has_selinux() && self.is_running_under_qemu() {
            return self.run(&["cat", path]);
        }
        files::read_text(&self.path(path))
    }

    /// Writes a file on the node's disk.
    ///
    /// # Errors
    ///
    /// Fails if the file cannot be written.
    pub fn write(&self, path: &str, content: impl AsRef<[u8]>) -> Result {
        if self.is_running_under_qemu() {
            let script = r#"mkdir -p "$(dirname "$0")"; cat > "$0""#;
            return self.command(&["sh", "-ec", script, path])?.feed(content.as_ref()).map(drop);
        }
        files::write(&self.path(path), content)
    }

    /// Boots the node, and returns once it can run commands.
    ///
    /// # Errors
    ///
    /// Fails if the node does not boot in time.
    pub fn power_on(&self) -> Result {
        match self.spec.platform {
            Platform::Namespaces => self.start_in_namespaces()?,
            Platform::Qemu | Platform::QemuWithSelinux => self.start_qemu()?,
        }
        self.lab.ip(&["route", "replace", &self.pod_network(), "via", &self.address()])?;
        let is_up: &[&str] = if self.path(OTHER_INIT).exists() {
            &["true"]
        } else {
            &["systemctl", "is-active", "basic.target"]
        };
        eventually(&format!("{} to boot", self.name()), || self.run(is_up).map(drop))
    }

    /// The node's boot ID, which is new at each boot.
    ///
    /// # Errors
    ///
    /// Fails if the node is not running.
    pub fn boot_id(&self) -> Result<String> {
        Ok(self.run(&["cat", "/proc/sys/kernel/random/boot_id"])?.trim().to_owned())
    }

    /// Waits until the cluster shows the node as Ready, in its current boot.
    ///
    /// # Errors
    ///
    /// Fails if the node is not running, or is not Ready in time.
    pub fn wait_until_ready(&self) -> Result {
        let boot_id = self.boot_id()?;
        eventually(&format!("{} to be Ready", self.name()), || {
            let status =
                self.lab.get(&["node", self.name()]).map_err(|error| error.to_string())?["status"]
                    .take();
            let mut conditions = status["conditions"].as_array().into_iter().flatten();
            let is_ready = conditions
                .any(|condition| condition["type"] == "Ready" && condition["status"] == "True");
            if is_ready && status["nodeInfo"]["bootID"] == boot_id {
                Ok(())
            } else {
                Err(status["conditions"].to_string())
            }
        })
    }

    /// Kills everything on the node at once. The node's disk keeps all that was written.
    ///
    /// # Errors
    ///
    /// Fails if the node's processes or its network link cannot be removed.
    pub fn power_off(&self) -> Result {
        let Ok(pid) = self.init_pid() else { return Ok(()) };
        match self.spec.platform {
            Platform::Namespaces => self.stop_in_namespaces(&pid),
            Platform::Qemu | Platform::QemuWithSelinux => self.stop_qemu(),
        }
    }

    /// Powers the node off, and deletes its disk and its Node object.
    ///
    /// # Errors
    ///
    /// Fails if the node cannot be stopped, or its disk or its Node object cannot be deleted.
    pub fn remove(self) -> Result {
        self.power_off()?;
        let object = format!("/api/v1/nodes/{}", self.name());
        // A node with no kubelet has no Node object.
        if self.lab.read(&object).is_ok() {
            self.lab.delete(&object)?;
        }
        self.lab.sandbox.inside("umount").arg(self.dir().join("root")).run()?;
        if self.spec.storage == Storage::Memory {
            self.lab.sandbox.inside("umount").arg(self.dir().join(DISK)).run()?;
        }
        files::remove_tree(&self.dir())
    }

    fn is_running_under_qemu(&self) -> bool {
        self.spec.platform.is_qemu() && self.init_pid().is_ok()
    }

    fn has_selinux(&self) -> bool {
        self.spec.platform == Platform::QemuWithSelinux
    }

    /// The ID of the node's systemd, or of its QEMU, in the lab's PID namespace.
    fn init_pid(&self) -> Result<String> {
        files::read_text(&self.dir().join("pid"))
    }

    fn dir(&self) -> PathBuf {
        self.lab.node_dir(self.number)
    }

    /// The name of the node's network namespace, of its port on the bridge and of its cgroup.
    fn link(&self) -> String {
        format!("node{}", self.number)
    }

    fn address(&self) -> String {
        format!("10.77.0.{}", self.number)
    }

    /// The node's MAC address. A fixed address keeps the bridge's neighbour cache valid across a
    /// reboot.
    fn hardware_address(&self) -> String {
        format!("02:00:00:00:00:{:02x}", self.number)
    }

    fn pod_network(&self) -> String {
        format!("10.78.{}.0/24", self.number)
    }

    fn mount_disk(&self) -> Result {
        let dir = self.dir();
        let disk = dir.join(DISK);
        files::make_dir(&dir.join("root"))?;
        files::make_dir(&disk)?;
        if self.spec.storage == Storage::Memory {
            self.lab.sandbox.inside("mount").args(["-t", "tmpfs", "tmpfs"]).arg(&disk).run()?;
        }
        for part in ["upper", "work", "containerd", "kubelet"] {
            files::make_dir(&self.lab.sandbox.path(&disk).join(part))?;
        }
        let show = |path: &Path| path.display().to_string();
        let mut layers =
            self.lab.cache.layers(self.spec.containerd).map(|layer| show(&layer)).to_vec();
        if self.spec.platform.is_qemu() {
            layers.insert(0, show(&self.lab.cache.qemu_node("layer")));
        }
        if self.has_selinux() {
            layers.insert(0, show(&self.lab.cache.selinux("layer")));
        }
        let layers = layers.join(":");
        let upper = show(&disk.join("upper"));
        let work = show(&disk.join("work"));
        (self.lab.sandbox.inside("mount").args(["-t", "overlay", "overlay", "-o"]))
            .arg(format!("lowerdir={layers},upperdir={upper},workdir={work}"))
            .arg(dir.join("root"))
            .run()
    }
}
