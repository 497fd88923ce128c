//! What a node needs for SELinux: a layer with Debian's policy and its tools, and an initrd.

use std::fs;
use std::path::Path;
use std::process::Command;

use shimwright_image::sha256;

use super::debian::{Archive, NODE_SUITE};
use crate::error::{At, Result};
use crate::files;
use crate::process::Run;

/// The lab's own module of the policy.
const MODULE: &str = include_str!("lab.cil");
/// The packages that a node gets.
const TOOLS: [&str; 3] = ["libsepol2", "policycoreutils", "selinux-utils"];
/// The packages that only the build of the policy needs.
const SOURCES: [&str; 3] = ["libsemanage-common", "libsemanage2", "selinux-policy-default"];
const MODULES: &str = "/usr/share/selinux/default";
const CONFIG: &str = "SELINUX=enforcing\nSELINUXTYPE=default\n";
/// The newest format that kernel 6.1 reads. systemd would convert a newer one at each boot.
const POLICY_VERSION: &str = "policy-version = 33\n";

/// The name of the cache's part. It has a hash of the module, so that an edit leads to a new build.
pub(super) fn part_name() -> String {
    format!("selinux-{}", sha256(MODULE.as_bytes()).replace(':', "-"))
}

/// Writes `to/layer`. The policy is built in a copy of the nodes' `rootfs`, and is never loaded on
/// this machine.
pub(super) fn build_layer(apt: &Archive, rootfs: &Path, to: &Path) -> Result {
    let root = to.join("root");
    let layer = to.join("layer");
    Command::new("cp").arg("-a").arg(rootfs).arg(&root).run()?;
    apt.unpack(NODE_SUITE, &[TOOLS, SOURCES].concat(), &root)?;
    apt.unpack(NODE_SUITE, &TOOLS, &layer)?;

    let settings = root.join("etc/selinux");
    files::write(&settings.join("config"), CONFIG)?;
    let of_build = settings.join("semanage.conf");
    files::write(&of_build, files::read_text(&of_build)? + POLICY_VERSION)?;
    files::write(&root.join("lab.cil"), MODULE)?;
    let debians = files::read_text(&root.join(MODULES.trim_start_matches('/')).join(".modules"))?;
    Command::new("chroot")
        .arg(&root)
        .args(["/usr/sbin/semodule", "--noreload", "--store=default", "--install=/lab.cil"])
        .args(debians.lines().map(|module| format!("--install={MODULES}/{module}.pp.bz2")))
        .run()?;
    fs::rename(&settings, layer.join("etc/selinux")).at("move", &settings)?;
    files::remove_tree(&root)
}
