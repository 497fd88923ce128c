//! A node's first process: it mounts what a kernel would provide, and becomes systemd.

use std::fs;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;

use nix::mount::{MntFlags, MsFlags, mount, umount2};
use nix::sched::{CloneFlags, unshare};
use nix::sys::stat::{Mode, SFlag, makedev, mknod, umask};
use nix::unistd::{chdir, pivot_root};

use crate::cgroups::Cgroup;
use crate::error::{At, Result};
use crate::files;

/// A node that has this program runs it in place of systemd.
pub const OTHER_INIT: &str = "/usr/local/sbin/init";

/// The folder of a node that holds all that the node writes.
pub(super) const DISK: &str = "disk";

const DEVICES: [(&str, u64, u64); 6] = [
    ("null", 1, 3),
    ("zero", 1, 5),
    ("full", 1, 7),
    ("random", 1, 8),
    ("urandom", 1, 9),
    ("tty", 5, 0),
];

/// The kubelet would set these sysctls for the whole kernel. The node shows the kubelet stand-in
/// files that already hold these values, so that it sets nothing.
const KUBELET_SYSCTLS: [(&str, &str); 6] = [
    ("vm/overcommit_memory", "1"),
    ("vm/panic_on_oom", "0"),
    ("kernel/panic", "10"),
    ("kernel/panic_on_oops", "1"),
    ("kernel/keys/root_maxkeys", "1000000"),
    ("kernel/keys/root_maxbytes", "25000000"),
];

/// The options that make systemd use pure cgroup v1, because crun refuses the hybrid layout.
const LEGACY_CGROUPS: &str = "SYSTEMD_CGROUP_ENABLE_LEGACY_FORCE=1 \
    systemd.unified_cgroup_hierarchy=0 systemd.legacy_systemd_cgroup_controller=1";

pub(crate) fn init(dir: &Path, cgroup: &Cgroup) -> Result {
    // /proc is still the lab's, so this is the process's ID in the lab's PID namespace.
    let pid = fs::read_link("/proc/self").at("read", "/proc/self")?;
    cgroup.join()?;
    unshare(CloneFlags::CLONE_NEWCGROUP).at("enter the cgroup of", dir)?;
    let root = dir.join("root");
    bind(&root, &root)?;
    chdir(&root).at("enter", &root)?;
    make("tmpfs", "run", MsFlags::empty(), "mode=755")?;
    make("sysfs", "sys", MsFlags::MS_RDONLY, "")?;
    mount_proc()?;
    mount_cgroups(cgroup)?;
    mount_devices()?;
    // These stores are bound in from outside the node's overlay, because an overlay cannot be the
    // upper layer of another.
    for store in ["containerd", "kubelet"] {
        let target = Path::new("var/lib").join(store);
        files::make_dir(&target)?;
        bind(&dir.join(DISK).join(store), &target)?;
    }
    let pid_file = files::create(&dir.join("pid"))?;
    pivot_root(".", ".").at("change the root to", &root)?;
    umount2(".", MntFlags::MNT_DETACH).at("unmount", "the machine's root")?;
    chdir("/").at("enter", "/")?;
    change("/", MsFlags::MS_SHARED | MsFlags::MS_REC)?;
    // The pid is published only now, because a command that entered the node any earlier would see
    // the machine's own root.
    std::io::Write::write_all(&mut &pid_file, pid.as_os_str().as_encoded_bytes())
        .at("write", dir)?;
    let options = if let Cgroup::V1(_) = cgroup { LEGACY_CGROUPS } else { "" };
    let program = if Path::new(OTHER_INIT).exists() { OTHER_INIT } else { "/lib/systemd/systemd" };
    let mut init = Command::new(program);
    init.env_clear().env("container", "lab").env("SYSTEMD_PROC_CMDLINE", options);
    Err(init.exec()).at("run", program)
}

fn mount_proc() -> Result {
    make("proc", "proc", MsFlags::empty(), "")?;
    // Only the network sysctls are the node's own, so the rest of /proc/sys is read-only.
    let all = Path::new("proc/sys");
    let network = Path::new("proc/sys/net");
    bind(all, all)?;
    bind(network, network)?;
    change("proc/sys", MsFlags::MS_BIND | MsFlags::MS_REMOUNT | MsFlags::MS_RDONLY)?;
    // The node gets a boot ID of its own, because the kernel's would not change when the node
    // reboots.
    let boot_id = uuid::Uuid::new_v4().to_string();
    for (setting, value) in
        KUBELET_SYSCTLS.into_iter().chain([("kernel/random/boot_id", &*boot_id)])
    {
        let stand_in = Path::new("run/lab").join(setting);
        files::write(&stand_in, format!("{value}\n"))?;
        bind(&stand_in, &all.join(setting))?;
    }
    Ok(())
}

fn mount_cgroups(cgroup: &Cgroup) -> Result {
    let top = Path::new("sys/fs/cgroup");
    let Cgroup::V1(branches) = cgroup else { return make("cgroup2", top, MsFlags::empty(), "") };
    make("tmpfs", top, MsFlags::empty(), "mode=755")?;
    for controllers in branches.iter().map(|branch| branch.controllers.as_str()) {
        let (name, options) = match controllers.strip_prefix("name=") {
            Some(name) => (name, format!("none,{controllers}")),
            None => (controllers, controllers.to_owned()),
        };
        make("cgroup", top.join(name), MsFlags::empty(), &options)?;
        (name.split(',').filter(|controller| *controller != name))
            .try_for_each(|controller| files::link(&top.join(controller), name))?;
    }
    Ok(())
}

fn mount_devices() -> Result {
    let dev = Path::new("dev");
    make("tmpfs", dev, MsFlags::empty(), "mode=755")?;
    umask(Mode::empty());
    for (name, major, minor) in DEVICES {
        let mode = Mode::from_bits_truncate(0o666);
        mknod(&dev.join(name), SFlag::S_IFCHR, mode, makedev(major, minor)).at("create", name)?;
    }
    umask(Mode::from_bits_truncate(0o022));
    make("devpts", dev.join("pts"), MsFlags::empty(), "newinstance,ptmxmode=666")?;
    files::link(&dev.join("ptmx"), "pts/ptmx")?;
    // The kubelet must be able to open /dev/kmsg.
    files::link(&dev.join("kmsg"), "null")
}

fn make(kind: &str, target: impl AsRef<Path>, flags: MsFlags, options: &str) -> Result {
    let target = target.as_ref();
    files::make_dir(target)?;
    mount(Some(kind), target, Some(kind), flags, Some(options)).at("mount", target)
}

fn bind(source: &Path, target: &Path) -> Result {
    mount(Some(source), target, None::<&str>, MsFlags::MS_BIND, None::<&str>).at("mount", target)
}

fn change(target: &str, flags: MsFlags) -> Result {
    mount(None::<&str>, target, None::<&str>, flags, None::<&str>).at("change the mount", target)
}
