//! The folder that [`Host::download`] fills, beside a runtime's own downloads.
//!
//! It has a lock of its own, so it needs none on the node, and a repair or a sweep leaves it alone.
//! Staging takes its whole files by hard links.

use std::fs::{self, File, TryLockError};
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::time::Duration;

use camino::{Utf8Path, Utf8PathBuf};
use serde::{Deserialize, Serialize};
use shimwright_api::{Name, Payload, Pin, Revision};

use crate::cache::DOWNLOADS;
use crate::root::{Root, failed};
use crate::{Error, Host, record};

const RECEIPT: &str = "receipt.json";
/// What a failed download has got is deleted if no retry has come for it by then.
const KEPT_FOR_A_RETRY: Duration = Duration::from_secs(15 * 60);
const ASK_EVERY: Duration = Duration::from_millis(200);

/// A runtime has a folder for each, so that a repair never waits for the next revision's download.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum Purpose {
    Change,
    Repair,
}

impl Purpose {
    pub(crate) const ALL: [Self; 2] = [Self::Change, Self::Repair];

    /// No runtime has a dot in its name.
    fn folder(self, name: &Name) -> Utf8PathBuf {
        let suffix = match self {
            Self::Change => "incoming",
            Self::Repair => "repair",
        };
        Utf8Path::new(DOWNLOADS).join(format!("{name}.{suffix}"))
    }
}

/// What the folder is for, and what the registries said of it.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Receipt {
    /// With `pins` applied.
    pub(crate) revision: Revision,
    pub(crate) pins: Vec<Pin>,
    pub(crate) module_image: Option<Pin>,
    /// Every file is there, and every signature was checked.
    pub(crate) is_complete: bool,
}

/// The locked folder. Dropping it deletes the folder, unless [`Self::keep`] is called.
pub(crate) struct Incoming<'a> {
    root: &'a Root,
    pub(crate) folder: Utf8PathBuf,
    is_kept: bool,
    _lock: File,
}

fn receipt_in(root: &Root, folder: &Utf8Path) -> Option<Receipt> {
    record::load(root, &folder.join(RECEIPT)).ok().flatten()
}

impl<'a> Incoming<'a> {
    /// Creates the folder if need be, and waits for any other download of the runtime.
    pub(crate) async fn take(root: &'a Root, name: &Name, purpose: Purpose) -> Result<Self, Error> {
        let folder = purpose.folder(name);
        let local = root.local(&folder).map_err(failed("create", &folder))?;
        loop {
            // What is behind a login is not for the node's other users.
            let created = fs::DirBuilder::new().recursive(true).mode(0o700).create(&local);
            created.map_err(failed("create", &folder))?;
            match Self::try_take(root, name, purpose)? {
                Some(incoming) => return Ok(incoming),
                None => tokio::time::sleep(ASK_EVERY).await,
            }
        }
    }

    /// `None` if the folder is not there, or a download is filling it.
    fn try_take(root: &'a Root, name: &Name, purpose: Purpose) -> Result<Option<Self>, Error> {
        let folder = purpose.folder(name);
        let lock = match root.local(&folder).and_then(File::open) {
            Err(cause) if cause.kind() == std::io::ErrorKind::NotFound => return Ok(None),
            opened => opened.map_err(failed("open", &folder))?,
        };
        match lock.try_lock() {
            Ok(()) => {}
            Err(TryLockError::WouldBlock) => return Ok(None),
            Err(TryLockError::Error(cause)) => return Err(failed("lock", &folder)(cause)),
        }
        // The last holder may have deleted it since we opened it.
        let locked = lock.metadata().map_err(failed("lock", &folder))?;
        if root.metadata(&folder).is_none_or(|now| now.ino() != locked.ino()) {
            return Ok(None);
        }
        Ok(Some(Self { root, folder, is_kept: false, _lock: lock }))
    }

    /// Writes the receipt, having first deleted whatever was got for another revision.
    pub(crate) fn dedicate(&self, receipt: &Receipt) -> Result<(), Error> {
        let earlier = receipt_in(self.root, &self.folder);
        let is_same = earlier.is_some_and(|earlier| {
            earlier.revision == receipt.revision && earlier.module_image == receipt.module_image
        });
        if !is_same {
            for entry in self.root.names(&self.folder)? {
                self.root.remove(&self.folder.join(entry))?;
            }
        }
        let path = self.folder.join(RECEIPT);
        self.root.write(&path, &record::text(&path, receipt)?)
    }

    pub(crate) fn keep(mut self) {
        self.is_kept = true;
    }

    fn is_awaited(&self) -> bool {
        let Some(receipt) = receipt_in(self.root, &self.folder) else { return false };
        let written = self.root.metadata(&self.folder.join(RECEIPT));
        let age = written.and_then(|written| written.modified().ok()?.elapsed().ok());
        receipt.is_complete || age.is_some_and(|age| age < KEPT_FOR_A_RETRY)
    }
}

impl Drop for Incoming<'_> {
    fn drop(&mut self) {
        if self.is_kept {
            return;
        }
        if let Err(error) = self.root.remove(&self.folder) {
            tracing::warn!(%error, "cannot delete a download");
        }
        self.root.remove_if_empty(DOWNLOADS.into());
    }
}

impl Host {
    /// Deletes what [`Self::download`] has got for a runtime, unless it is still at work. Call it
    /// when neither a retry nor a change will come for that.
    pub fn discard_download(&self, name: &Name) {
        self.discard_incoming(name, Purpose::Change);
    }

    pub(crate) fn discard_incoming(&self, name: &Name, purpose: Purpose) {
        drop(Incoming::try_take(&self.root, name, purpose));
    }

    /// Deletes what failed downloads have got, if no retry has come for it.
    pub fn expire_downloads(&self) {
        for name in self.downloaders() {
            for purpose in Purpose::ALL {
                if let Ok(Some(incoming)) = Incoming::try_take(&self.root, &name, purpose)
                    && incoming.is_awaited()
                {
                    incoming.keep();
                }
            }
        }
    }

    /// The receipt of a complete download of `payload`, whether that has its digests yet or not.
    pub(crate) fn receipt_for(&self, name: &Name, payload: &Payload) -> Option<Receipt> {
        let folders = Purpose::ALL.into_iter().map(|purpose| purpose.folder(name));
        folders.filter_map(|folder| receipt_in(&self.root, &folder)).find(|receipt| {
            receipt.is_complete
                && payload.clone().pinned(&receipt.pins).revision() == receipt.revision
        })
    }
}
