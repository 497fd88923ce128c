//! The switch from one state of the node's files to another, written down before it is made.

use camino::{Utf8Path, Utf8PathBuf};
use serde::{Deserialize, Serialize};

use crate::modules::Shift;
use crate::root::Root;
use crate::service::systemd::Systemd;
use crate::service::{Direction, Service};
use crate::snapshotters::Supervised;
use crate::socket::Socket;
use crate::unedit::unedit;
use crate::{Error, probes, record, reload};

pub(crate) const JOURNAL: &str = "/var/lib/shimwright/journal.json";

/// While this is on disk, the change that it describes is not confirmed.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Journal {
    pub(crate) swaps: Vec<Swap>,
    /// The service that is restarted, on the way there and on the way back.
    pub(crate) restart: Option<Service>,
    #[serde(default)]
    pub(crate) snapshotters: Vec<Supervised>,
    #[serde(default)]
    pub(crate) modules: Vec<Shift>,
}

/// One file or link, before and after. `None` is its absence.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", tag = "kind")]
pub(crate) enum Swap {
    File {
        path: Utf8PathBuf,
        before: Option<String>,
        after: Option<String>,
        scratch: Scratch,
    },
    Link {
        path: Utf8PathBuf,
        before: Option<Utf8PathBuf>,
        after: Option<Utf8PathBuf>,
    },
    /// Someone else's file or folder makes way for a link.
    Aside {
        path: Utf8PathBuf,
        to: Utf8PathBuf,
    },
}

/// Where a file's temporary copies go.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) enum Scratch {
    Beside,
    /// Its own folder is one whose every file is read, or watched.
    Above,
}

impl Journal {
    pub(crate) fn load(root: &Root) -> Result<Option<Self>, Error> {
        record::load(root, JOURNAL.into())
    }

    /// Writes it down, and keeps each old file, so that the way back needs no free space.
    pub(crate) fn open(&self, root: &Root) -> Result<(), Error> {
        root.write(JOURNAL.into(), &record::text(JOURNAL.into(), self)?)?;
        self.swaps.iter().try_for_each(|swap| match swap {
            Swap::File { path, before: Some(_), .. } => root.hard_link(path, &swap.spare(root)),
            _ => Ok(()),
        })
    }

    pub(crate) fn close(&self, root: &Root) -> Result<(), Error> {
        for swap in &self.swaps {
            root.remove(&swap.spare(root))?;
            root.remove(&swap.draft(root))?;
        }
        root.remove(JOURNAL.into())
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.swaps.is_empty()
            && self.restart.is_none()
            && self.snapshotters.is_empty()
            && self.modules.is_empty()
    }

    /// Undoes whichever swaps were made. What someone else has written since stays.
    pub(crate) async fn undo(&self, root: &Root, socket: Option<&Socket>) -> Result<(), Error> {
        if let Some(socket) = socket {
            probes::clear(root, socket).await;
        }
        // The daemon must be put back whatever else cannot be.
        let mut undone = Vec::new();
        // While systemd still has their units, and before one that hangs can hold the daemon up.
        for new in self.snapshotters.iter().filter(|it| !it.before && Systemd::is_running(root)) {
            undone.push(new.stop(root).await);
        }
        undone.extend(self.swaps.iter().rev().map(|swap| swap.unmake(root)));
        undone.push(reload::if_needed(root, &self.swaps, Direction::Back).await.map(drop));
        let mut modules = Ok(());
        for shift in self.modules.iter().rev() {
            modules = modules.and(shift.unmake(root).await);
        }
        // At boot they start after us. One that was down before the change need not come up.
        let mut snapshotters = Ok(());
        for old in self.snapshotters.iter().filter(|old| old.before && socket.is_some()) {
            if let Err(error) = old.restart(root).await {
                tracing::warn!(%error, "cannot put a snapshotter back");
                if old.was_up {
                    snapshotters = Err(error);
                }
            }
        }
        let mut dependents = Ok(());
        if let Some(service) = &self.restart {
            service.restart(root, Direction::Back).await?;
            dependents = service.revive_dependents(root).await;
        }
        // The kubelet may have started a probe Pod again meanwhile, from files that go next.
        if let Some(socket) = socket {
            probes::clear(root, socket).await;
        }
        undone.into_iter().collect::<Result<(), _>>()?;
        // These are reported, but the journal goes: playing it again would only restart the daemon
        // again, and hold up every other change.
        self.close(root).and(modules).and(snapshotters).and(dependents)
    }
}

impl Swap {
    pub(crate) fn path(&self) -> &Utf8PathBuf {
        let (Self::File { path, .. } | Self::Link { path, .. } | Self::Aside { path, .. }) = self;
        path
    }

    pub(crate) fn changes_anything(&self) -> bool {
        match self {
            Self::File { before, after, .. } => before != after,
            Self::Link { before, after, .. } => before != after,
            Self::Aside { .. } => true,
        }
    }

    pub(crate) fn make(&self, root: &Root) -> Result<(), Error> {
        match self {
            Self::File { path, before, .. } if root.text(path)? != *before => {
                Err(Error::ConcurrentEdit(path.clone()))
            }
            Self::File { path, after, .. } => self.write(root, path, after.as_deref()),
            Self::Link { path, after, .. } => point(root, path, after.as_deref()),
            Self::Aside { path, to } => root.rename(path, to),
        }
    }

    fn unmake(&self, root: &Root) -> Result<(), Error> {
        let spare = self.spare(root);
        match self {
            Self::File { path, before, after, .. } if root.text(path)? != *after => self
                .unmake_beneath_edit(root, before.as_deref(), after.as_deref().unwrap_or_default()),
            Self::File { path, before, .. }
                if before.is_some() && root.text(&spare)? == *before =>
            {
                root.rename(&spare, &root.real(path).unwrap_or(path.clone()))
            }
            Self::File { path, before, .. } => self.write(root, path, before.as_deref()),
            // It was never made, and what is there may be what it was to adopt.
            Self::Link { path, after, .. } if root.link(path) != *after => Ok(()),
            Self::Link { path, before, .. } => point(root, path, before.as_deref()),
            Self::Aside { path, to } if root.has_entry(to) && !root.has_entry(path) => {
                root.rename(to, path)
            }
            Self::Aside { .. } => Ok(()),
        }
    }

    /// The swap was never made, or someone has written the file since.
    fn unmake_beneath_edit(
        &self,
        root: &Root,
        before: Option<&str>,
        after: &str,
    ) -> Result<(), Error> {
        let path = self.path();
        let Some(now) = root.text(path)?.filter(|now| Some(now.as_str()) != before) else {
            return Ok(());
        };
        match unedit(before.unwrap_or_default(), after, &now) {
            Some(theirs) if theirs == now => Ok(()),
            Some(theirs) => self.write(root, path, Some(&theirs)),
            // The node's life comes before their edit, which is kept beside it.
            None => {
                let aside = self.draft(root).with_extension("shimwright-conflict");
                tracing::warn!(%path, %aside, "someone rewrote the file during the change; setting theirs aside");
                root.write(&aside, &now)?;
                self.write(root, path, before)
            }
        }
    }

    fn write(&self, root: &Root, path: &Utf8Path, text: Option<&str>) -> Result<(), Error> {
        match text {
            Some(text) => root.write_by_way_of(&self.draft(root), path, text.as_bytes(), None),
            // A link to it is someone else's.
            None => root.remove(&root.real(path).unwrap_or(path.to_owned())),
        }
    }

    fn spare(&self, root: &Root) -> Utf8PathBuf {
        self.draft(root).with_extension("shimwright-old")
    }

    fn draft(&self, root: &Root) -> Utf8PathBuf {
        let Self::File { path, scratch, .. } = self else { return crate::root::draft(self.path()) };
        let draft = crate::root::draft(&root.real(path).unwrap_or(path.clone()));
        match (scratch, draft.ancestors().nth(2), draft.file_name()) {
            (Scratch::Above, Some(above), Some(name)) => above.join(name),
            _ => draft,
        }
    }
}

fn point(root: &Root, link: &Utf8Path, target: Option<&Utf8Path>) -> Result<(), Error> {
    target.map_or_else(|| root.remove(link), |target| root.set_link(link, target))
}
