//! One runtime's place on a node: its directory, and what its variables expand to.

use std::collections::BTreeMap;

use camino::{Utf8Path, Utf8PathBuf};
use shimwright_api::{
    Artifact, Binary, Handler, Name, NodePath, Payload, Revision, VariableName, Variables, Word,
};

use crate::distribution::{OTHER_INSTALL_ROOTS, USUAL_INSTALL_ROOT, USUAL_KUBELET_ROOT};
use crate::facts::Machine;
use crate::files::NodeFiles;
use crate::needs::files_of;
use crate::paths::{CURRENT, LAUNCHERS};
use crate::program::Program;
use crate::record::Record;
use crate::refusal::Refusal;

/// Where one payload of one runtime is, or will be.
#[derive(Debug, Clone)]
pub struct Placement {
    /// The runtime's directory, which has a folder for each revision.
    pub directory: Utf8PathBuf,
    /// The variables as the daemon's config has them, with `$(root)` leading through `current`.
    pub variables: Variables,
    revision: Option<Revision>,
}

/// The install root, which holds one directory for each runtime. It is the one that the user has
/// `set`, or else the first usual one that can hold programs.
///
/// # Errors
///
/// If the one that is set cannot be used, or none of the usual ones can.
pub fn install_root(set: Option<&Utf8Path>, files: &dyn NodeFiles) -> Result<Utf8PathBuf, Refusal> {
    let refuse = |why: String| Err(Refusal::Unsupported(why));
    if let Some(path) = set {
        // systemd runs no program from such a path.
        if path.as_str().contains(|letter: char| letter.is_control() || "\"'\\".contains(letter)) {
            return refuse(format!(
                "the install root {path:?} holds a quote, a backslash or a control character"
            ));
        }
        if !files.can_hold_programs(path) {
            return refuse(format!(
                "the install root {path} is read-only or noexec; set another in installer.installRoot (--install-root)"
            ));
        }
        return Ok(Utf8Path::new("/").join(path));
    }
    let has_parent = |path: &&Utf8Path| path.parent().is_some_and(|parent| files.has(parent));
    let others = OTHER_INSTALL_ROOTS.into_iter().map(Utf8Path::new).filter(has_parent);
    let mut candidates = std::iter::once(Utf8Path::new(USUAL_INSTALL_ROOT)).chain(others);
    match candidates.find(|path| files.can_hold_programs(path)) {
        Some(path) => Ok(path.to_owned()),
        None => refuse(format!(
            "{USUAL_INSTALL_ROOT} and the other usual places are read-only or noexec; set installer.installRoot (--install-root)"
        )),
    }
}

impl Placement {
    /// Places `payload` on the node. A runtime stays where it was first put, even if the install
    /// root has changed since.
    ///
    /// # Errors
    ///
    /// If the runtime needs a directory, and the node has no [`install_root`].
    pub fn new(
        machine: &Machine,
        files: &dyn NodeFiles,
        record: &Record,
        name: &Name,
        payload: &Payload,
    ) -> Result<Self, Refusal> {
        let revision = files_of(payload);
        let directory = match record.directories.get(name) {
            Some(recorded) => recorded.path.clone(),
            None if revision.is_some() => {
                install_root(machine.install_root.as_deref(), files)?.join(name.as_str())
            }
            None => Utf8PathBuf::from("/nonexistent"),
        };
        let root = directory.join(CURRENT).into_string();
        let systemd_cgroup = record.systemd_cgroup.contains(name);
        let mut variables =
            Variables::new(root, machine.arch, machine.kernel.clone(), systemd_cgroup);
        variables.debug = payload.debug;
        let kubelet_root = record.kubelet_roots.get(name).map(|path| path.as_str());
        variables.kubelet_root = Some(kubelet_root.unwrap_or(USUAL_KUBELET_ROOT).to_owned());
        Ok(Self { directory, variables, revision })
    }

    /// A path as the daemon's config has it.
    pub fn resolve(&self, path: &NodePath) -> Utf8PathBuf {
        self.inside(path.as_str())
    }

    /// A path with its variables expanded. Unless it is absolute, it is in the live revision.
    pub fn inside(&self, path: &str) -> Utf8PathBuf {
        self.directory.join(CURRENT).join(self.variables.expand(path)).components().collect()
    }

    /// For a path in the live revision, the same path in this revision's own directory.
    pub fn staged(&self, path: &Utf8Path) -> Option<Utf8PathBuf> {
        Some(self.own_directory().join(path.strip_prefix(self.directory.join(CURRENT)).ok()?))
    }

    /// This revision's directory, whether the revision is live or not.
    pub fn own_directory(&self) -> Utf8PathBuf {
        self.directory.join(self.revision.as_ref().map_or(CURRENT, Revision::as_str))
    }

    /// The variables with `$(root)` as this revision's own directory.
    pub fn own_variables(&self) -> Variables {
        let mut variables = self.variables.clone();
        variables.root = self.own_directory().into_string();
        variables
    }

    /// A command that runs from this revision's own directory.
    pub fn program(&self, command: &[Word], env: &BTreeMap<VariableName, Word>) -> Program {
        let variables = self.own_variables();
        let mut words = command.iter().map(|word| variables.expand(word.as_str()));
        let path = self.own_directory().join(words.next().unwrap_or_default());
        let mut program = Program::new(path, words.collect());
        for (name, value) in env {
            program.environment.insert(name.to_string(), variables.expand(value.as_str()));
        }
        program
    }

    /// The program that the daemon's config names for a handler: its [launcher](crate::launcher) if
    /// it has one, and otherwise its shim or OCI runtime. `None` for an `existing` class.
    pub fn binary(&self, handler: &Handler) -> Option<Utf8PathBuf> {
        let named = self.named_binary(handler)?;
        if !handler.has_environment() {
            return Some(named);
        }
        // The launcher has the binary's file name, since CRI-O accepts a shim by that name, and
        // Shimwright recognizes a runtime by it.
        let folder = self.directory.join(CURRENT).join(LAUNCHERS).join(handler.name.as_str());
        Some(folder.join(named.file_name().unwrap_or(handler.name.as_str())))
    }

    /// The shim or the OCI runtime that a handler's class names. `None` for an `existing` class.
    pub fn named_binary(&self, handler: &Handler) -> Option<Utf8PathBuf> {
        match &handler.binary {
            Binary::Shim(shim) => Some(self.resolve(&shim.path)),
            Binary::OciRuntime(runtime) => Some(self.resolve(&runtime.path)),
            Binary::Existing(_) => None,
        }
    }

    /// The binaries of all of a payload's handlers, and their launchers.
    pub fn binaries(&self, payload: &Payload) -> Vec<Utf8PathBuf> {
        let mut binaries = Vec::new();
        for handler in &payload.handlers {
            binaries.extend(self.binary(handler));
            if handler.has_environment() {
                binaries.extend(self.named_binary(handler));
            }
        }
        binaries
    }

    /// As [`Self::binaries`], but also for the handlers that the node leaves out, since it has
    /// their files too.
    pub(crate) fn binaries_with_left_out(&self, payload: &Payload) -> Vec<Utf8PathBuf> {
        let all = payload.handlers.iter().chain(&payload.unselected).chain(&payload.unmet);
        let both = all.flat_map(|handler| [self.binary(handler), self.named_binary(handler)]);
        both.flatten().collect()
    }

    /// The program that a payload gives the pods of no class, if it is one of the runtime's own.
    pub(crate) fn default_program(&self, payload: &Payload) -> Option<Utf8PathBuf> {
        let program = self.binary(payload.default_handler()?)?;
        program.starts_with(&self.directory).then_some(program)
    }

    /// Where each of a payload's links is.
    pub fn links(&self, payload: &Payload) -> Vec<Utf8PathBuf> {
        payload.links.iter().map(|link| self.inside(link.path.as_str())).collect()
    }

    /// The devices that a payload's device plugin gives to pods.
    pub fn devices(&self, payload: &Payload) -> Vec<Utf8PathBuf> {
        let devices = payload.device_plugin.iter().flat_map(|plugin| &plugin.devices);
        devices.map(|device| self.inside(device.as_str())).collect()
    }

    /// The artifacts that are for this node's architecture.
    ///
    /// # Errors
    ///
    /// If the payload has artifacts, and all are for other architectures.
    pub fn artifacts<'a>(&self, payload: &'a Payload) -> Result<Vec<&'a Artifact>, Refusal> {
        let arch = self.variables.arch;
        payload.artifacts_for(arch).ok_or_else(|| {
            Refusal::Unsupported(format!(
                "no artifact is for {arch}; add one, or leave this node out of nodeSelector"
            ))
        })
    }
}
