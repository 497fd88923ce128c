//! Labels for SELinux, whose policy knows runtimes only by their usual paths.

use camino::Utf8Path;

use super::root::Root;
use crate::interface::error::Error;

/// Where the policy's label for ordinary programs is found.
const PROGRAMS: &str = "/usr/bin";

/// Whether the kernel has SELinux on, enforcing or not.
pub(crate) fn is_enabled(root: &Root) -> bool {
    root.exists("/sys/fs/selinux/enforce")
}

/// Labels a program that a runtime starts, such as a hypervisor.
pub(crate) fn label_as_program(root: &Root, path: &Utf8Path) -> Result<(), Error> {
    root.copy_label(PROGRAMS.into(), path)
}

/// Labels a kernel module. The policy lets the kernel load only what is labelled as the node's own
/// modules are.
pub(crate) fn label_as_module(root: &Root, path: &Utf8Path) -> Result<(), Error> {
    root.copy_label("/lib/modules".into(), path)
}
