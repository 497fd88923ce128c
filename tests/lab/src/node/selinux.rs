//! What sets a node with SELinux apart: its kernel's options, and a root file system with labels.

use super::Node;
use crate::error::Result;
use crate::process::Run;

/// The kernel's options. Debian's kernel would choose AppArmor. The node has no audit daemon, so
/// each denial goes to the kernel's log and to the console, and none may be dropped.
pub(super) const KERNEL_OPTIONS: &str = "security=selinux loglevel=6 log_buf_len=4M \
    audit_backlog_limit=8192 sysctl.kernel.printk_ratelimit=0";
/// The line of a unit that runs it in the domain that the lab's module has for the tests' commands.
pub(super) const COMMANDS_CONTEXT: &str = "SELinuxContext=system_u:system_r:lab_commands_t:s0\n";
/// The node's ext4 disk, in the node's directory.
pub(super) const ROOT_DISK: &str = "root.ext4";
const FILE_CONTEXTS: &str = "/etc/selinux/default/contexts/files/file_contexts";

impl Node<'_> {
    /// Before the node's first boot, labels its files and copies them to its disk. That takes
    /// seconds on this machine, where the node would have to relabel itself and boot again.
    pub(super) fn ensure_root_disk(&self) -> Result {
        let disk = self.dir().join(ROOT_DISK);
        if disk.exists() {
            return Ok(());
        }
        let root = self.dir().join("root");
        let mut chroot = self.lab.sandbox.inside("chroot");
        chroot.arg(&root).args(["/usr/sbin/setfiles", "-F", FILE_CONTEXTS, "/"]).run()?;
        let mut mke2fs = self.lab.sandbox.inside("mke2fs");
        mke2fs.args(["-q", "-t", "ext4", "-d"]).arg(&root).arg(&disk).arg("4G").run()
    }
}
