//! containerd's tasks, as its state directory shows them. A starting containerd reads the same.

use std::fs;
use std::io::ErrorKind;

use camino::{Utf8Path, Utf8PathBuf};
use shimwright_cri::{ContainerdSettings, KUBERNETES_NAMESPACE, TaskId};

use super::root::{Root, draft, failed};
use crate::interface::error::Error;

const BUNDLES: &str = "io.containerd.runtime.v2.task";
/// The file in a bundle that holds the path of the task's shim.
const SHIM_PATH: &str = "shim-binary-path";

/// The directory of one task.
#[derive(Debug, Clone)]
pub(crate) struct Bundle {
    pub(crate) task: TaskId,
    path: Utf8PathBuf,
}

/// The pod that a task belongs to.
pub(crate) struct Owner {
    pub(crate) sandbox: String,
    /// As `namespace/name`.
    pub(crate) pod: String,
}

impl Bundle {
    pub(crate) fn of(daemon: &ContainerdSettings, task: TaskId) -> Self {
        let path = [&daemon.state, BUNDLES, &task.namespace, &task.container].iter().collect();
        Self { task, path }
    }

    /// The bundle of one of the kubelet's sandboxes or containers.
    pub(crate) fn in_kubernetes(daemon: &ContainerdSettings, id: &str) -> Self {
        let namespace = KUBERNETES_NAMESPACE.to_owned();
        Self::of(daemon, TaskId { namespace, container: id.to_owned() })
    }

    /// The bundles of every namespace, since Docker or `ctr` may share the daemon with the kubelet.
    pub(crate) fn all(root: &Root, daemon: &ContainerdSettings) -> Result<Vec<Self>, Error> {
        let top = Utf8Path::new(&daemon.state).join(BUNDLES);
        let mut bundles = Vec::new();
        for namespace in root.names(&top)? {
            for container in root.names(&top.join(&namespace))? {
                // containerd hides a bundle while it deletes it.
                if !container.starts_with('.') {
                    let task = TaskId { namespace: namespace.clone(), container };
                    bundles.push(Self::of(daemon, task));
                }
            }
        }
        Ok(bundles)
    }

    pub(crate) fn path(&self) -> &Utf8Path {
        &self.path
    }

    /// The shim that containerd started for the task. `None` for a container that has joined its
    /// sandbox's shim, until [`Self::note_shims_of_containers`] has run.
    pub(crate) fn shim(&self, root: &Root) -> Option<Utf8PathBuf> {
        let path = Utf8PathBuf::from(root.text(&self.path.join(SHIM_PATH)).ok()??);
        path.is_absolute().then_some(path)
    }

    /// Names another file as the task's shim, in one step. Unlike [`Root::write`] it makes no folder,
    /// so it cannot bring back the bundle of a task that has just ended.
    pub(crate) fn set_shim(&self, root: &Root, shim: &Utf8Path) -> Result<(), Error> {
        let path = self.path.join(SHIM_PATH);
        let written = root.local(&draft(&path)).and_then(|new| {
            fs::write(&new, shim.as_str())?;
            fs::rename(new, root.local(&path)?)
        });
        match written {
            Err(cause) if cause.kind() == ErrorKind::NotFound => Ok(()),
            other => other.map_err(failed("write", &path)),
        }
    }

    /// Notes its sandbox's shim in the bundle of each container that has no note of its own.
    ///
    /// containerd 2.0.0 to 2.0.5 write no note for any container of a pod. Later releases write none
    /// if the shim has version 3 of the task API. A starting containerd then looks the shim up by
    /// the `runtime_type` that the pod began with, ignores `runtime_path`, and forgets the container
    /// if it finds no file.
    pub(crate) fn note_shims_of_containers(
        root: &Root,
        daemon: &ContainerdSettings,
    ) -> Result<(), Error> {
        for bundle in Self::all(root, daemon)? {
            if bundle.shim(root).is_some() {
                continue;
            }
            let Some(owner) = bundle.owner(root) else { continue };
            let namespace = bundle.task.namespace.clone();
            let sandbox = Self::of(daemon, TaskId { namespace, container: owner.sandbox });
            if let Some(shim) = sandbox.shim(root) {
                bundle.set_shim(root, &shim)?;
            }
        }
        Ok(())
    }

    /// The shim, and the OCI runtime that it calls.
    pub(crate) fn programs(&self, root: &Root) -> Vec<Utf8PathBuf> {
        self.shim(root).into_iter().chain(self.oci_runtime(root)).collect()
    }

    /// The path or the name by which the runc shim calls its OCI runtime, each time anew.
    pub(crate) fn oci_runtime_as_called(&self, root: &Root) -> Option<Utf8PathBuf> {
        let noted = root.text(&self.path.join("runtime")).ok()??;
        Some(if noted.is_empty() { "runc".into() } else { noted.into() })
    }

    /// The OCI runtime that the task cannot do without. The runc shim notes a path, a name that it
    /// looks up at each call, or nothing for `runc`.
    fn oci_runtime(&self, root: &Root) -> Option<Utf8PathBuf> {
        let noted = root.text(&self.path.join("runtime")).ok()??;
        if noted.starts_with('/') {
            return Some(noted.into());
        }
        let name = if noted.is_empty() { "runc" } else { &noted };
        let mut found = root.programs_named(name);
        let first = found.next()?;
        // A container that asked for no runtime is as well off with the node's other runc.
        let has_fallback =
            noted.is_empty() && found.any(|other| root.real(&other).ok() != root.real(&first).ok());
        (!has_fallback).then_some(first)
    }

    /// The task's pod. `None` for a container that the kubelet did not start.
    pub(crate) fn owner(&self, root: &Root) -> Option<Owner> {
        let text = root.text(&self.path.join("config.json")).ok()??;
        let spec: serde_json::Value = serde_json::from_str(&text).ok()?;
        let annotation =
            |name: &str| spec["annotations"][format!("io.kubernetes.cri.sandbox-{name}")].as_str();
        Some(Owner {
            sandbox: annotation("id")?.to_owned(),
            pod: format!("{}/{}", annotation("namespace")?, annotation("name")?),
        })
    }

    /// What a person knows the task by: its pod, if it has one.
    pub(crate) fn name(&self, root: &Root) -> String {
        self.owner(root).map_or_else(|| self.task.to_string(), |owner| owner.pod)
    }
}
