//! Labels for SELinux, whose policy knows runtimes only by their usual paths.

use camino::Utf8Path;

use crate::Error;
use crate::root::{Root, failed};

const ATTRIBUTE: &str = "security.selinux";
/// Where the policy's label for ordinary programs is found.
const PROGRAMS: &str = "/usr/bin";

/// Whether the kernel has SELinux on, enforcing or not.
pub(crate) fn is_enabled(root: &Root) -> bool {
    root.exists("/sys/fs/selinux/enforce")
}

fn label(root: &Root, path: &Utf8Path) -> Option<Vec<u8>> {
    root.local(path).and_then(|it| xattr::get(it, ATTRIBUTE)).ok()?
}

/// Gives `path` the label of `model`. Where SELinux is off, that has none.
pub(crate) fn label_as(root: &Root, model: &Utf8Path, path: &Utf8Path) -> Result<(), Error> {
    match label(root, model).filter(|wanted| label(root, path).as_ref() != Some(wanted)) {
        Some(wanted) => root
            .local(path)
            .and_then(|it| xattr::set(it, ATTRIBUTE, &wanted))
            .map_err(failed("label", path)),
        None => Ok(()),
    }
}

/// Labels a program that a runtime starts, such as a hypervisor.
pub(crate) fn label_as_program(root: &Root, path: &Utf8Path) -> Result<(), Error> {
    label_as(root, PROGRAMS.into(), path)
}

/// The policy lets the kernel load only what is labelled as the node's own modules are.
pub(crate) fn label_as_module(root: &Root, path: &Utf8Path) -> Result<(), Error> {
    label_as(root, "/lib/modules".into(), path)
}
