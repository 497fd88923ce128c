//! Whether a payload needs the daemon, and whether it needs a directory.
//!
//! The features cannot answer this themselves. They use the runtime's placement, which depends on
//! the answer, so asking them would be an import circle.

use shimwright_api::{Handler, Payload, Revision};

use crate::record::{Record, salvaged};

struct Needs {
    /// A daemon whose config can be edited, and that can be restarted.
    daemon: bool,
    /// A directory under the install root.
    directory: bool,
}

/// Every field of the payload is named here, so that a new one does not compile until it is judged.
fn needs(payload: &Payload) -> Needs {
    let Payload {
        artifacts,
        files,
        kernel_modules,
        modules_from_node: _,
        blocked_modules: _,
        sysctls: _,
        host_files: _,
        handlers,
        snapshotters,
        // Services are not in the daemon's config. `Change::concerns_config` finds the daemon for them.
        services: _,
        checks: _,
        runtime_log_level,
        replace_containerd,
        containerd,
        crio,
        links: _,
        requires: _,
        debug: _,
        hooks: _,
        device_plugin: _,
        unselected: _,
        unmet: _,
        defaults_withdrawn: _,
    } = payload;
    Needs {
        // An `existing` class names a handler that the daemon has already.
        daemon: handlers.iter().any(Handler::is_installed)
            || !snapshotters.is_empty()
            || runtime_log_level.is_some()
            || replace_containerd.is_some()
            || !containerd.is_empty()
            || !crio.is_empty(),
        directory: !artifacts.is_empty()
            || !files.is_empty()
            || !kernel_modules.is_empty()
            || launched(payload).next().is_some(),
    }
}

/// Whether a payload puts anything in the daemon's config or its unit.
pub fn concerns_daemon(payload: &Payload) -> bool {
    needs(payload).daemon
}

/// Whether any runtime in a record [concerns the daemon](concerns_daemon).
pub fn any_concerns_daemon(record: &Record) -> bool {
    record.runtimes.values().any(concerns_daemon)
}

/// The revision that names a payload's directory. `None` if the payload has no files.
pub fn files_of(payload: &Payload) -> Option<Revision> {
    if salvaged::is_salvaged(payload) {
        return salvaged::revision_of(payload);
    }
    needs(payload).directory.then(|| payload.revision())
}

/// The handlers that have a launcher. Those that the node leaves out count too, since a revision's
/// files are the same whichever handlers the node has.
pub(crate) fn launched(payload: &Payload) -> impl Iterator<Item = &Handler> {
    let all = payload.handlers.iter().chain(&payload.unselected).chain(&payload.unmet);
    all.filter(|handler| handler.has_environment())
}
