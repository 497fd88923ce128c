//! The switch from one state of the node's files to another, written down before it is made.

use camino::Utf8PathBuf;
use serde::{Deserialize, Serialize};

use crate::root::Root;
use crate::{Error, record};

const JOURNAL: &str = "/var/lib/shimwright/journal.json";

/// While this is on disk, the change that it describes is not confirmed.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Journal {
    pub(crate) swaps: Vec<Swap>,
    /// The service that is restarted, on the way there and on the way back.
    pub(crate) restart: Option<crate::restart::Service>,
}

/// One file or link, before and after. `None` is its absence.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", tag = "kind")]
pub(crate) enum Swap {
    File { path: Utf8PathBuf, before: Option<String>, after: Option<String> },
    Link { path: Utf8PathBuf, before: Option<Utf8PathBuf>, after: Option<Utf8PathBuf> },
}

impl Journal {
    pub(crate) fn load(root: &Root) -> Result<Option<Self>, Error> {
        record::load(root, JOURNAL.into())
    }

    pub(crate) fn open(&self, root: &Root) -> Result<(), Error> {
        root.write(JOURNAL.into(), &record::text(JOURNAL.into(), self)?)
    }

    pub(crate) fn close(root: &Root) -> Result<(), Error> {
        root.remove(JOURNAL.into())
    }

    pub(crate) fn switch(&self, root: &Root) -> Result<(), Error> {
        self.swaps.iter().try_for_each(|swap| swap.make(root))
    }

    /// Undoes whichever swaps were made. What someone else has written since is left alone.
    pub(crate) fn switch_back(&self, root: &Root) -> Result<(), Error> {
        self.swaps.iter().rev().try_for_each(|swap| match swap.reversed().make(root) {
            Err(Error::ConcurrentEdit(_)) => Ok(()),
            other => other,
        })
    }
}

impl Swap {
    pub(crate) fn path(&self) -> &Utf8PathBuf {
        let (Self::File { path, .. } | Self::Link { path, .. }) = self;
        path
    }

    pub(crate) fn changes_anything(&self) -> bool {
        *self != self.reversed()
    }

    fn reversed(&self) -> Self {
        match self.clone() {
            Self::File { path, before, after } => Self::File { path, before: after, after: before },
            Self::Link { path, before, after } => Self::Link { path, before: after, after: before },
        }
    }

    pub(crate) fn make(&self, root: &Root) -> Result<(), Error> {
        match self {
            Self::File { path, before, .. } if root.text(path)? != *before => {
                Err(Error::ConcurrentEdit(path.clone()))
            }
            Self::File { path, after: Some(text), .. } => root.write(path, text),
            Self::Link { path, after: Some(target), .. } => root.set_link(path, target),
            Self::File { path, after: None, .. } | Self::Link { path, after: None, .. } => {
                root.remove(path)
            }
        }
    }
}
