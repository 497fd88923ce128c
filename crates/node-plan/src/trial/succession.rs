//! An OCI runtime that takes another's place, and the pods that would meet it.

use std::collections::BTreeMap;

use camino::{Utf8Path, Utf8PathBuf};
use shimwright_api::Handler;

use crate::blocker::HandoverWait;
use crate::proof::{Ability, is_only_listed};

/// An OCI runtime that can be called before the switch, whether it is live, staged or retired.
#[derive(Debug, Clone)]
pub struct FoundOciRuntime {
    /// A path that leads to `file` on the node as it is now.
    pub program: Utf8PathBuf,
    /// The program's file, with every link followed.
    pub file: Utf8PathBuf,
    /// The flags that come before each command.
    pub flags: Vec<String>,
    /// The flags of the command that creates a container.
    pub create_flags: Vec<String>,
}

impl FoundOciRuntime {
    /// Whether a container would meet the same program with the same flags in both.
    pub fn is_same_as(&self, other: &Self) -> bool {
        self.file == other.file && self.flags == other.flags
    }

    /// The path that a trial calls. `crun-wasm` is a link to a crun, which runs the trial's Linux
    /// program only under its own name.
    pub fn program_for_trial(&self) -> &Utf8Path {
        if self.ability() == Ability::Module { &self.file } else { &self.program }
    }

    fn ability(&self) -> Ability {
        Ability::of_oci_runtime(&self.program)
    }
}

/// One OCI runtime that takes another's place: the daemon makes the same call, and after the switch
/// another program answers it.
#[derive(Debug, Clone)]
pub struct Succession {
    /// Our classes that are run by this call.
    pub classes: Vec<Handler>,
    /// The runtime that answers after the switch.
    pub successor: FoundOciRuntime,
    /// The runtime that answers now, and then each older revision that pods may still run from. A new
    /// class has none.
    pub predecessors: Vec<Predecessor>,
}

/// An OCI runtime whose containers the successor would have to take over.
#[derive(Debug, Clone)]
pub struct Predecessor {
    /// The runtime.
    pub runtime: FoundOciRuntime,
    /// The name of each live pod or container that it may have started, by its id.
    pub users: BTreeMap<String, String>,
}

impl Succession {
    /// Whether it gets no trial, because each of its classes asks that nothing be run under it.
    pub fn is_exempt(&self, is_containerd: bool) -> bool {
        !self.classes.is_empty()
            && self.classes.iter().all(|class| is_only_listed(class, is_containerd))
    }

    /// Whether the successor must have an exec, whatever its predecessor has. A class that brings its
    /// own test says for itself what its containers must be able to do.
    pub(super) fn needs_exec(&self) -> bool {
        let has_own_test = self.classes.iter().any(|class| class.probe.image.is_some());
        !has_own_test && self.successor.ability() == Ability::Exec
    }

    /// The predecessors that live pods may have been started by.
    pub(super) fn in_use(&self) -> impl Iterator<Item = &Predecessor> {
        self.predecessors.iter().filter(|predecessor| !predecessor.users.is_empty())
    }

    /// A wait for `users`, during which the classes take no new pods.
    pub(super) fn wait_for(&self, users: BTreeMap<String, String>, why: String) -> HandoverWait {
        let handlers = self.classes.iter().map(|class| class.name.clone()).collect();
        HandoverWait { handlers, users, why }
    }
}
