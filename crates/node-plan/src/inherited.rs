//! Chooses a shim of ours for a task that another installer's shim has started.
//!
//! containerd notes the path of a task's shim. At its next start, every release forgets the task if
//! nothing is at that path, and the kubelet ends a pod whose sandbox is forgotten. containerd runs
//! that file only to clean up after a shim that has died. The other installer deletes the path as it
//! is uninstalled, so the task is given a path of ours.

use std::collections::BTreeMap;

use camino::{Utf8Path, Utf8PathBuf};
use shimwright_api::{Binary, Payload};

use crate::paths::CURRENT;
use crate::placement::Placement;

/// A runtime that has taken another installer's place.
#[derive(Debug, Clone)]
pub struct Heir {
    /// The runtime's live revision, by the path that outlasts an upgrade.
    pub current: Utf8PathBuf,
    /// The shim of each handler with `adopt`, if that shim is one of the runtime's own files.
    pub shims: BTreeMap<String, Utf8PathBuf>,
}

/// A task whose shim is named by a path outside all of our directories.
#[derive(Debug, Clone, Copy)]
pub struct ForeignTask<'a> {
    /// Where the path of its shim leads now.
    pub real_shim: &'a Utf8Path,
    /// The handler that its pod asked for.
    pub handler: Option<&'a str>,
}

impl Heir {
    /// The heir that `payload` makes its runtime. `None` if no handler with `adopt` has a shim
    /// among the runtime's own files.
    pub fn of(placement: &Placement, payload: &Payload) -> Option<Self> {
        let current = placement.directory.join(CURRENT);
        let mut shims = BTreeMap::new();
        for handler in payload.handlers.iter().filter(|handler| handler.adopt) {
            if let Binary::Shim(shim) = &handler.binary {
                shims.insert(handler.name.to_string(), placement.resolve(&shim.path));
            }
        }
        shims.retain(|_, shim| shim.starts_with(&current));
        if shims.is_empty() { None } else { Some(Self { current, shims }) }
    }

    /// The path of our shim that containerd is to note for the task. `None` if the task is not this
    /// runtime's to take over. `real_current` is where [`Heir::current`] leads.
    pub fn shim_for(&self, task: ForeignTask<'_>, real_current: &Utf8Path) -> Option<Utf8PathBuf> {
        // The old path leads to our file already, through a link that the other installer may delete.
        if let Ok(inside) = task.real_shim.strip_prefix(real_current) {
            return Some(self.current.join(inside));
        }
        // A shim of another name is another program, which could not clean up after this task.
        let ours = self.shims.get(task.handler?)?;
        (ours.file_name() == task.real_shim.file_name()).then(|| ours.clone())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const OURS: &str = "/opt/shimwright/kata/current/bin/shim-kata";

    fn shim_for(real_shim: &str, handler: Option<&str>) -> Option<Utf8PathBuf> {
        let heir = Heir {
            current: "/opt/shimwright/kata/current".into(),
            shims: BTreeMap::from([("kata-qemu".to_owned(), OURS.into())]),
        };
        let task = ForeignTask { real_shim: Utf8Path::new(real_shim), handler };
        heir.shim_for(task, Utf8Path::new("/var/opt/shimwright/kata/1a2b"))
    }

    #[test]
    fn a_path_that_leads_through_our_link_is_replaced_whatever_the_handler() {
        let linked = "/var/opt/shimwright/kata/1a2b/bin/shim-kata";
        assert_eq!(shim_for(linked, Some("kata-qemu-debug")), Some(OURS.into()));
        assert_eq!(shim_for(linked, None), Some(OURS.into()));
    }

    #[test]
    fn any_other_path_is_replaced_only_for_an_adopted_handler_and_the_same_program() {
        assert_eq!(shim_for("/prefix/bin/shim-kata", Some("kata-qemu")), Some(OURS.into()));
        assert_eq!(shim_for("/prefix/bin/shim-kata", Some("kata-other")), None);
        assert_eq!(shim_for("/prefix/bin/shim-kata", None), None);
        assert_eq!(shim_for("/usr/bin/shim-runc", Some("kata-qemu")), None);
    }
}
