//! Reads a node's SELinux labels, and has its policy label new files.

use std::time::Duration;

use camino::{Utf8Path, Utf8PathBuf};
use shimwright_node_plan::program::Program;
use shimwright_node_plan::selinux::{
    KERNEL_MODULES, LIBRARIES, NodeLabels, PROGRAMS, SHARED_FILES,
};

use super::on_node::run_on_node;
use super::root::Root;
use crate::interface::error::Error;

/// How long `restorecon` may take. It reads the policy's list of paths, and labels a few files.
const RESTORECON_TIMEOUT: Duration = Duration::from_secs(60);

/// Whether the kernel has SELinux on, enforcing or not.
pub(crate) fn is_enabled(root: &Root) -> bool {
    root.exists("/sys/fs/selinux/enforce")
}

/// The labels that decide those of the files in a runtime's `directory`. `daemon` is the daemon's
/// own binary.
pub(crate) fn node_labels(
    root: &Root,
    directory: &Utf8Path,
    daemon: Option<&Utf8Path>,
) -> NodeLabels {
    let label_of = |path: &Utf8Path| root.label_of_target(path);
    NodeLabels {
        programs: label_of(PROGRAMS.into()),
        libraries: label_of(LIBRARIES.into()),
        shared_files: label_of(SHARED_FILES.into()),
        kernel_modules: label_of(KERNEL_MODULES.into()),
        daemon: daemon.and_then(label_of),
        inherited: directory.ancestors().take(2).filter_map(label_of).collect(),
    }
}

/// Labels a copy of the installer, so that systemd runs it unconfined. With the daemon's label it
/// would be confined as the daemon is, and could undo nothing.
pub(crate) fn label_as_program(root: &Root, path: &Utf8Path) -> Result<(), Error> {
    root.copy_label(PROGRAMS.into(), path)
}

/// Gives new files or folders the labels that the policy has for their paths. After a failure they
/// keep the labels that they inherited, which are mostly the same, so it is only logged.
pub(crate) async fn label_by_policy(root: &Root, paths: &[Utf8PathBuf]) {
    if paths.is_empty() || root.is_at_rest() || !is_enabled(root) {
        return;
    }
    let Some(restorecon) = root.programs_named("restorecon").next() else { return };
    let program = Program::new(restorecon, paths.iter().map(Utf8PathBuf::to_string).collect());
    if let Err(failure) = run_on_node(&program, root, &[], RESTORECON_TIMEOUT).await {
        let error = failure.of_command("restorecon");
        tracing::warn!(%error, ?paths, "new files keep the SELinux label of their folder");
    }
}
