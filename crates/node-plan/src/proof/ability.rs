//! What may be asked of a runtime in a proof or a trial.

use camino::Utf8Path;

/// What a probe can do under a handler.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Ability {
    /// Run a Linux program, and another beside it.
    Exec,
    /// Run a Linux program. The runtime has no exec by design.
    StartOnly,
    /// Run a WebAssembly module. No such runtime has an exec.
    Module,
}

impl Ability {
    /// The ability of an OCI runtime. crun takes its handler from the name that it is called by.
    pub fn of_oci_runtime(program: &Utf8Path) -> Self {
        match program.file_name() {
            Some("crun-wasm") => Self::Module,
            Some("krun") => Self::StartOnly,
            _ => Self::Exec,
        }
    }
}

/// Whether a command is run in a container to the side. Some runtimes cannot, by design.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Exec {
    /// A command is run, and must succeed.
    Try,
    /// No command is run.
    Skip,
}
