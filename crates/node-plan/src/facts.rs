//! What the host has observed of a node, beyond its files.

use std::collections::{BTreeMap, BTreeSet};

use camino::Utf8PathBuf;
use shimwright_api::{Arch, Name};

use crate::record::{DaemonBinary, Engine, Module, ProcessId, Service};

/// All that a plan depends on, beside the record and the node's files.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Facts {
    /// What is true of the node whatever runs on it.
    pub machine: Machine,
    /// Whether the node's services run and may be asked. This is false at rest (an image that is
    /// being baked) and offline (the daemon is down).
    pub is_live: bool,
    /// The daemon, if the changes concern it and it was found.
    pub daemon: Option<Daemon>,
    /// The daemon whose config is to be edited. Offline it comes from the record, and a dry run may
    /// guess it. With `None`, the config is left alone.
    pub engine: Option<Engine>,
    /// The running kernel's modules. `None` at rest, or if the changes concern no module.
    pub modules: Option<KernelModules>,
    /// The value of each sysctl that the changes concern, if the kernel has it. `None` at rest.
    pub sysctls: Option<BTreeMap<String, String>>,
}

impl Facts {
    /// The facts of a root at rest in which no daemon was looked for.
    pub fn new(machine: Machine) -> Self {
        Self { machine, is_live: false, daemon: None, engine: None, modules: None, sysctls: None }
    }
}

/// What decides where a runtime's files go, and what its variables expand to.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Machine {
    /// The processor's architecture.
    pub arch: Arch,
    /// The kernel's release.
    pub kernel: String,
    /// The install root that the user has set, if any.
    pub install_root: Option<Utf8PathBuf>,
}

impl Machine {
    /// A machine whose install root is chosen for it.
    pub fn new(arch: Arch, kernel: impl Into<String>) -> Self {
        Self { arch, kernel: kernel.into(), install_root: None }
    }
}

/// The daemon whose config is edited: containerd or CRI-O.
#[derive(Debug, Clone)]
pub struct Daemon {
    /// The binary that runs, or would run.
    pub binary: DaemonBinary,
    /// The node's own binary, which differs while the node runs one that a runtime supplied.
    pub own: DaemonBinary,
    /// Which daemon it is, and where its config is.
    pub engine: Engine,
    /// `None` in a root at rest.
    pub running: Option<RunningDaemon>,
}

/// The daemon's process.
#[derive(Debug, Clone)]
pub struct RunningDaemon {
    /// Which process it is.
    pub process: ProcessId,
    /// Its command line, without the program.
    pub arguments: Vec<String>,
    /// The service that runs it.
    pub service: Service,
}

impl Daemon {
    /// The service that runs the daemon, if it runs.
    pub fn service(&self) -> Option<&Service> {
        self.running.as_ref().map(|running| &running.service)
    }
}

/// The modules that the running kernel has.
#[derive(Debug, Clone, Default)]
pub struct KernelModules {
    /// The kernel's release.
    pub release: String,
    /// The name of every module, whoever loaded it.
    pub loaded: BTreeSet<String>,
    /// The modules that each runtime has loaded since the boot, in order.
    pub ours: BTreeMap<Name, Vec<Module>>,
    /// The folder in which the kernel looks for firmware first. It is empty if none is set, and
    /// `None` if the kernel has no firmware loader.
    pub firmware_path: Option<String>,
}

impl KernelModules {
    /// The modules that one runtime has loaded, in order.
    pub fn of(&self, runtime: &Name) -> &[Module] {
        self.ours.get(runtime).map_or(&[], Vec::as_slice)
    }
}
