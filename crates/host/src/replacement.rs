//! Decides which containerd the node runs: its own, or one that a runtime supplies.
//!
//! The node's own runc shim stays on the daemon's `PATH`, and so goes on running pods. An old
//! containerd could not take over those of a newer shim, and there would be no way back.

use camino::{Utf8Path, Utf8PathBuf};
use serde::{Deserialize, Serialize};
use shimwright_api::{Name, Payload};

use crate::daemon::{Binary, Daemon, Engine, Version};
use crate::inventory::Inventory;
use crate::placement::Placement;
use crate::record::Record;
use crate::service::Manager;
use crate::{Change, Error, Host, selinux};

/// For a plan, which has not seen the supplied one.
const LIKELY: [[u32; 3]; 5] = [[1, 7, 99], [2, 0, 99], [2, 1, 99], [2, 2, 99], [2, 3, 99]];

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Replacement {
    /// The runtime that supplies it.
    pub(crate) by: Name,
    pub(crate) supplied: Binary,
    pub(crate) own: Binary,
}

fn outdoes(payload: &Payload, own: &Binary) -> bool {
    payload.replace_containerd.is_some() && !payload.requires.admits_containerd(own.version.0)
}

impl Daemon {
    /// Whether the payload's own containerd is needed here.
    pub(crate) fn is_outdone_by(&self, payload: &Payload) -> bool {
        matches!(self.engine, Engine::Containerd { .. }) && outdoes(payload, &self.own)
    }
}

impl Placement {
    fn supplied(&self, directory: &Utf8Path, payload: &Payload) -> Option<Utf8PathBuf> {
        let folder = self.variables.expand(payload.replace_containerd.as_ref()?.path.as_str());
        Some(directory.join(folder).join("containerd").components().collect())
    }
}

impl Host {
    pub(crate) fn ensure_replaceable(&self, daemon: &Daemon) -> Result<(), Error> {
        if daemon.service().is_some_and(|it| it.manager == Manager::Systemd && it.is_its_own) {
            return Ok(());
        }
        Err(Error::Unmet(format!(
            "containerd {} fails requires.containerd, and can be replaced only where it runs as a systemd service of its own",
            daemon.own.version
        )))
    }

    /// Asks the containerd that is staged in `directory` for its version.
    pub(crate) async fn examine_supplied(
        &self,
        directory: &Utf8Path,
        placement: &Placement,
        payload: &Payload,
        daemon: Option<&Daemon>,
    ) -> Option<Result<Version, String>> {
        let (path, daemon) = placement.supplied(directory, payload).zip(daemon)?;
        if !self.root.exists(&path) {
            return Some(Err("it is not there; check replaceContainerd.path".to_owned()));
        }
        let version = Version::of(&daemon.replica(self, &path)).await.map_err(|it| it.to_string());
        Some(version.and_then(|it| it.map_err(|cause| format!("its --version {cause}"))))
    }

    /// Notes in `next` who supplies containerd, and gives the binary that is then to run.
    pub(crate) fn choose_containerd(
        &self,
        daemon: Option<&Daemon>,
        record: &Record,
        next: &mut Record,
        changes: &[&Change],
    ) -> Result<Option<Binary>, Error> {
        let own = match daemon {
            Some(daemon) => {
                matches!(daemon.engine, Engine::Containerd { .. }).then_some(&daemon.own)
            }
            None => record.replacement.as_ref().map(|it| &it.own),
        };
        let Some(own) = own else { return Ok(None) };
        let incumbent = record.replacement.as_ref().map(|it| &it.by);
        let suppliers = next.runtimes.iter().filter(|(_, payload)| outdoes(payload, own));
        let replacement = match suppliers.min_by_key(|(name, _)| Some(*name) != incumbent) {
            Some((name, payload)) => {
                let supplied = self.supplied(next, name, payload, own)?;
                Some(Replacement { by: name.clone(), supplied, own: own.clone() })
            }
            None => None,
        };
        let chosen = replacement.as_ref().map_or(own, |it| &it.supplied).clone();
        // A rescue must get through, and a runtime that nothing changes for is not our business.
        let is_switch = replacement.as_ref().map(|it| &it.supplied)
            != record.replacement.as_ref().map(|it| &it.supplied);
        let is_concerned = |name: &Name| {
            daemon.is_some() && (is_switch || changes.iter().any(|it| it.name() == name))
        };
        for (name, payload) in next.runtimes.iter().filter(|it| is_concerned(it.0)) {
            let mut all = payload.handlers.iter().map(|it| &it.requires).chain([&payload.requires]);
            if let Some(range) = all
                .find(|it| !it.admits_containerd(chosen.version.0))
                .and_then(|it| it.containerd.as_ref())
            {
                let why = format!(
                    "the node would run containerd {}, and {name} requires {range}",
                    chosen.version
                );
                return Err(if replacement.is_some_and(|it| it.by == *name) {
                    Error::Replacement(why)
                } else {
                    Error::Unmet(why)
                });
            }
        }
        next.replacement = replacement;
        Ok(Some(chosen))
    }

    /// It is named by its revision, so that the unit never leads through a link that is to move.
    fn supplied(
        &self,
        record: &Record,
        name: &Name,
        payload: &Payload,
        own: &Binary,
    ) -> Result<Binary, Error> {
        let placement = self.place(record, name, payload)?;
        let directory = placement.own_directory();
        let path = placement.supplied(&directory, payload).unwrap_or_default();
        let version =
            match Inventory::load(&self.root, &directory).and_then(|it| it.origin.containerd) {
                Some(examined) => {
                    examined.map_err(|cause| Error::Replacement(format!("{path}: {cause}")))?
                }
                None => Version(
                    LIKELY
                        .into_iter()
                        .find(|it| payload.requires.admits_containerd(*it))
                        .unwrap_or(own.version.0),
                ),
            };
        Ok(Binary { path, version })
    }

    /// The policy lets only a program with the daemon's label do the daemon's work.
    pub(crate) fn label_supplied(&self, next: &Record) -> Result<(), Error> {
        next.replacement
            .iter()
            .try_for_each(|it| selinux::label_as(&self.root, &it.own.path, &it.supplied.path))
    }
}
