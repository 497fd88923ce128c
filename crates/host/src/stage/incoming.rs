//! The folder that [`Host::download`](crate::Host::download) fills, beside a runtime's own
//! downloads.
//!
//! The folder has a lock of its own, so a download does not need the node's lock, and a repair or a
//! sweep leaves the folder alone. Staging takes the finished files from it by hard links.

use std::fmt::Debug;
use std::fs;
use std::fs::{File, TryLockError};
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::time::Duration;

use camino::{Utf8Path, Utf8PathBuf};
use serde::{Deserialize, Serialize};
use shimwright_api::{Name, Payload, Pin, Revision};
use shimwright_node_plan::record::{format, stored};

use super::cache::{DOWNLOADS, downloaders};
use crate::interface::error::Error;
use crate::node::context::Node;
use crate::sys::root::{Root, failed};

const RECEIPT: &str = "receipt.json";
/// How long the files of a failed download are kept for a retry.
const KEPT_FOR_A_RETRY: Duration = Duration::from_secs(15 * 60);
const TRY_LOCK_EVERY: Duration = Duration::from_millis(200);

/// What a download is for. A runtime has one folder for each purpose, so that a repair never waits
/// for the next revision's download.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum Purpose {
    Change,
    Repair,
}

impl Purpose {
    pub(crate) const ALL: [Self; 2] = [Self::Change, Self::Repair];

    /// The runtime's folder for this purpose. No runtime has a dot in its name, so this is never
    /// another runtime's folder.
    fn folder(self, name: &Name) -> Utf8PathBuf {
        let suffix = match self {
            Self::Change => "incoming",
            Self::Repair => "repair",
        };
        Utf8Path::new(DOWNLOADS).join(format!("{name}.{suffix}"))
    }
}

/// Says which revision an incoming folder is for, and which digests its tags resolved to.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Receipt {
    /// The payload's revision, with `pins` applied.
    pub(crate) revision: Revision,
    #[serde(with = "stored")]
    pub(crate) pins: Vec<Pin>,
    #[serde(default, with = "stored")]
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
    format::load(root, &folder.join(RECEIPT)).ok().flatten()
}

impl<'a> Incoming<'a> {
    /// Creates the folder if need be, and waits for any other download of the runtime.
    pub(crate) async fn take(root: &'a Root, name: &Name, purpose: Purpose) -> Result<Self, Error> {
        let folder = purpose.folder(name);
        let local = root.local(&folder).map_err(failed("create", &folder))?;
        loop {
            // Only root may read the folder, since a download may have needed credentials.
            let create = || fs::DirBuilder::new().recursive(true).mode(0o700).create(&local);
            // A sweep may remove the folder above, while that is still empty.
            create().or_else(|_| create()).map_err(failed("create", &folder))?;
            match Self::try_take(root, name, purpose)? {
                Some(incoming) => return Ok(incoming),
                None => tokio::time::sleep(TRY_LOCK_EVERY).await,
            }
        }
    }

    /// Locks the folder without waiting. `None` if it is not there, or a download is filling it.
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
        // The lock's last holder may have deleted the folder since we opened it.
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
        self.root.write(&path, &format::text(&path, receipt)?)
    }

    /// Unlocks the folder, and leaves its files in place.
    pub(crate) fn keep(mut self) {
        self.is_kept = true;
    }

    /// Whether a change will come for the finished download, or a retry may still come for a failed
    /// one.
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

/// Deletes the incoming folder, unless a download is filling it.
pub(crate) fn discard_incoming(node: &Node, name: &Name, purpose: Purpose) {
    drop(Incoming::try_take(&node.root, name, purpose));
}

/// Deletes what failed downloads have got, if no retry has come for it.
pub(crate) fn expire_downloads(node: &Node) {
    for name in downloaders(node) {
        for purpose in Purpose::ALL {
            if let Ok(Some(incoming)) = Incoming::try_take(&node.root, &name, purpose)
                && incoming.is_awaited()
            {
                incoming.keep();
            }
        }
    }
}

/// The receipt of a complete download of `payload`, whether that has its digests yet or not.
pub(crate) fn receipt_for(node: &Node, name: &Name, payload: &Payload) -> Option<Receipt> {
    let folders = Purpose::ALL.into_iter().map(|purpose| purpose.folder(name));
    folders.filter_map(|folder| receipt_in(&node.root, &folder)).find(|receipt| {
        receipt.is_complete && payload.clone().pinned(&receipt.pins).revision() == receipt.revision
    })
}
