//! Boots a node under QEMU, with its own kernel and cgroup v2.
//!
//! The node's root file system is the same overlay as any node's, served by virtiofsd. The stores
//! of containerd and the kubelet are on an ext4 disk. A node with SELinux has all its files on that
//! disk, and no virtiofsd.

use std::ffi::OsString;
use std::fs;
use std::path::Path;
use std::process::Command;

use super::{Node, remote, selinux};
use crate::addresses::ADDRESS;
use crate::error::{At, Result};
use crate::files;
use crate::helper::Helper;
use crate::kernel::QEMU_KERNEL;
use crate::process::Run;
use crate::wait::eventually;

/// The kernel's command line. With `norandmaps` a program has the same addresses at each start, so
/// the emulator translates it only once. The other options leave out work that no test needs, and
/// checks that fail on a busy machine.
const KERNEL_OPTIONS: &str = "console=ttyS0 quiet panic=-1 norandmaps mitigations=off \
    init_on_alloc=0 cryptomgr.notests no_timer_check nowatchdog tsc=reliable";
/// The emulated processor, with some features turned off. Programs prefer those features where they
/// are offered, but under emulation they are slower.
const EMULATED_PROCESSOR: &str =
    "max,la57=off,erms=off,avx=off,avx2=off,bmi2=off,smap=off,smep=off";
const MEMORY: &str = "2G";
/// The disk of containerd's and the kubelet's stores, in the node's directory.
const STORES: &str = "stores";
const SERVE_COMMAND: &str = "/usr/lib/lab/serve-command";
/// The files that hold the IDs of the node's two processes: QEMU and virtiofsd.
const QEMU: &str = "pid";
const FILE_SERVER: &str = "virtiofsd-pid";

impl Node<'_> {
    /// Adds the files that only a node under QEMU has.
    pub(super) fn equip_for_qemu(&self) -> Result {
        self.write_program(SERVE_COMMAND, include_str!("serve-command.sh"))?;
        let listen = format!("/usr/lib/lab/busybox nc -ll -p {} -e {SERVE_COMMAND}", remote::PORT);
        let context = if self.has_selinux() { selinux::COMMANDS_CONTEXT } else { "" };
        self.enable("lab-commands.service", &format!("[Service]\nExecStart={listen}\n{context}"))?;
        // Without this directory journald keeps its log in memory. journald maps its files, which
        // is slow through virtiofsd.
        files::remove_tree(&self.path("/var/log/journal"))?;
        if self.has_selinux() {
            return Ok(());
        }
        let mut mke2fs = Command::new("mke2fs");
        mke2fs.args(["-q", "-t", "ext4"]).arg(self.dir().join(STORES)).arg("4G").run()
    }

    pub(super) fn start_qemu(&self) -> Result {
        let link = self.link();
        self.lab.ip(&["tuntap", "add", &link, "mode", "tap"])?;
        self.lab.ip(&["link", "set", &link, "master", "br0", "up"])?;
        if self.has_selinux() {
            self.ensure_root_disk()?;
        } else {
            self.start_process(FILE_SERVER, self.file_server_line())?;
            let socket = self.dir().join("root.sock");
            eventually("virtiofsd", || fs::metadata(&socket).map(drop))?;
        }
        self.start_process(QEMU, self.qemu_line())?;
        eventually("QEMU", || self.init_pid().map(drop))
    }

    pub(super) fn stop_qemu(&self) -> Result {
        // The sync makes the disk keep all that was written, as on any node. A node that has
        // crashed cannot sync, so a failure is ignored.
        drop(self.run(&["sync"]));
        let processes: &[&str] = if self.has_selinux() { &[QEMU] } else { &[QEMU, FILE_SERVER] };
        for process in processes {
            let pid_file = self.dir().join(process);
            let pid = files::read_text(&pid_file)?;
            eventually(&format!("{} to stop", self.name()), || {
                let mut kill = self.lab.sandbox.inside(self.lab.cache.busybox());
                // The kill fails once the process is gone.
                if kill.args(["kill", "-KILL", &pid]).run().is_ok() { Err(&pid) } else { Ok(()) }
            })?;
            fs::remove_file(&pid_file).at("remove", pid_file)?;
        }
        // The socket is removed so that the next boot waits for a new one. virtiofsd may have
        // removed it already.
        drop(fs::remove_file(self.dir().join("root.sock")));
        self.lab.ip(&["link", "delete", &self.link()])
    }

    /// A command that runs its arguments on the node.
    pub(super) fn remote_command(&self) -> Result<Command> {
        let [program, request @ ..] = Helper::Relay { address: self.address() }.command_line()?;
        let mut command = self.lab.sandbox.on_network(program);
        command.args(request);
        Ok(command)
    }

    /// Starts a process in the node's directory, and writes the process's ID to `pid_file`.
    fn start_process(&self, pid_file: &str, line: Vec<OsString>) -> Result {
        // The node's timeouts run on the real clock, so its processes get priority on a busy
        // machine. A kernel with autogroups shares the processor between sessions, and heeds `nice`
        // only within a session.
        let script = r#"cd "$0"; printf $$ > "$1.new"; mv "$1.new" "$1"; shift
            if [ -e /proc/self/autogroup ]; then echo -10 > /proc/self/autogroup; fi
            exec nice -n -10 "$@""#;
        let start = ["sh".into(), "-ec".into(), script.into(), self.dir().into(), pid_file.into()];
        self.lab.sandbox.daemon(self.name(), &[&start[..], &line].concat())
    }

    fn file_server_line(&self) -> Vec<OsString> {
        let mut line = self.lab.cache.virtiofsd();
        // Only the node writes to its files while it runs, so the node may cache all that it has
        // read.
        let options = ["--shared-dir=root", "--socket-path=root.sock", "--cache=always", "--xattr"];
        line.extend(
            options
                .into_iter()
                .chain(["--sandbox=chroot", "--log-level=error"])
                .map(OsString::from),
        );
        line
    }

    fn qemu_line(&self) -> Vec<OsString> {
        let cache = &self.lab.cache;
        let (security, disk, initrd) = if self.has_selinux() {
            (selinux::KERNEL_OPTIONS, selinux::ROOT_DISK, cache.selinux("initrd"))
        } else {
            ("audit=0", STORES, cache.qemu_node("initrd"))
        };
        let address = self.address();
        let boot = format!("{KERNEL_OPTIONS} {security} address={address}/24 gateway={ADDRESS}");
        let drive = format!("file={disk},format=raw,if=virtio,cache=unsafe");
        let tap = format!("tap,id=lab,ifname={},script=no,downscript=no", self.link());
        let card = format!("virtio-net-pci,netdev=lab,romfile=,mac={}", self.hardware_address());
        let (accelerator, processor) =
            if has_kvm() { ("kvm", "host") } else { ("tcg,tb-size=1024", EMULATED_PROCESSOR) };
        let options = [
            ("-accel", accelerator),
            ("-cpu", processor),
            ("-m", MEMORY),
            // The node's memory is shared, because virtiofsd reads and writes it.
            ("-object", &format!("memory-backend-memfd,id=memory,size={MEMORY},share=on")),
            ("-machine", "pc,memory-backend=memory"),
            ("-drive", &drive),
            ("-netdev", &tap),
            ("-device", &card),
            ("-display", "none"),
            ("-serial", "stdio"),
            ("-append", &boot),
        ];
        let program = ["qemu-system-x86_64", "-nodefaults", "-no-reboot"];
        let words = program.into_iter().chain(options.into_iter().flat_map(<[&str; 2]>::from));
        let mut line: Vec<_> = words.map(OsString::from).collect();
        if !self.has_selinux() {
            line.extend(["-chardev", "socket,id=root,path=root.sock"].map(OsString::from));
            line.extend(["-device", "vhost-user-fs-pci,chardev=root,tag=root"].map(OsString::from));
        }
        line.extend(["-kernel".into(), cache.machine(QEMU_KERNEL.suite()).join("vmlinuz").into()]);
        line.extend(["-initrd".into(), initrd.into()]);
        line
    }
}

fn has_kvm() -> bool {
    let processors = files::read_text(Path::new("/proc/cpuinfo")).unwrap_or_default();
    has_hardware_virtualization(&processors)
        && fs::File::options().read(true).write(true).open("/dev/kvm").is_ok()
}

/// Whether the processor has VMX or SVM. A machine without them may still have `/dev/kvm`, from
/// PVM, which cannot boot Debian's kernel.
fn has_hardware_virtualization(cpuinfo: &str) -> bool {
    let flags = cpuinfo.lines().filter(|line| line.starts_with("flags"));
    flags.flat_map(str::split_whitespace).any(|flag| flag == "vmx" || flag == "svm")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn kvm_needs_the_processors_help() {
        assert!(has_hardware_virtualization("processor\t: 0\nflags\t\t: fpu svm sha_ni\n"));
        assert!(has_hardware_virtualization("flags\t\t: fpu vmx\n"));
        assert!(!has_hardware_virtualization("flags\t\t: fpu hypervisor svm_lock\n"));
    }
}
