//! The node's lock, which lets one installer at a time change it.

use std::fs::{File, Permissions, TryLockError};
use std::io::ErrorKind;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::time::Duration;

use camino::Utf8Path;
use shimwright_node_plan::paths::STATE_DIRECTORY;
use tokio::time::{Instant, sleep};

use super::root::{Root, failed};
use crate::interface::error::Error;

/// How long to wait for the lock: long enough for another installer to download a large runtime.
const PATIENCE: Duration = Duration::from_secs(600);
const RETRY_EVERY: Duration = Duration::from_millis(50);

/// A lock on the state directory itself, so that no lock file is left on a clean node.
pub(crate) struct Lock {
    root: Root,
    /// The state directory, and those above it that were made for it.
    made: Vec<&'static Utf8Path>,
    _directory: File,
}

impl Lock {
    pub(crate) async fn take(root: &Root) -> Result<Self, Error> {
        let deadline = Instant::now() + PATIENCE;
        while Instant::now() < deadline {
            match Self::try_take(root)? {
                Some(lock) => return Ok(lock),
                None => sleep(RETRY_EVERY).await,
            }
        }
        Err(Error::Busy(STATE_DIRECTORY.into()))
    }

    /// Acts under the lock of a holder that was killed, and that the kernel cannot end while it is
    /// blocked in a system call. That holder runs none of its code again, and keeps others out.
    pub(crate) fn of_killed_holder(root: &Root) -> Result<Self, Error> {
        let path = Utf8Path::new(STATE_DIRECTORY);
        let directory = root.local(path).and_then(File::open).map_err(failed("open", path))?;
        Ok(Self { root: root.clone(), made: vec![path], _directory: directory })
    }

    /// Takes the lock without waiting. `None` if someone else holds it.
    pub(crate) fn try_take(root: &Root) -> Result<Option<Self>, Error> {
        let path = Utf8Path::new(STATE_DIRECTORY);
        let made = path.ancestors().filter(|level| *level == path || !root.exists(level)).collect();
        root.create_directory(path)?;
        Self::try_lock(root, made)
    }

    /// Like [`Self::try_take`] for a guard, which must not make the directory anew once its
    /// installer has ended and left the node clean.
    pub(crate) fn try_take_over(root: &Root) -> Result<Option<Self>, Error> {
        Self::try_lock(root, vec![STATE_DIRECTORY.into()])
    }

    fn try_lock(root: &Root, made: Vec<&'static Utf8Path>) -> Result<Option<Self>, Error> {
        let path = Utf8Path::new(STATE_DIRECTORY);
        let directory = match root.local(path).and_then(File::open) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
            opened => opened.map_err(failed("open", path))?,
        };
        match directory.try_lock() {
            Err(TryLockError::WouldBlock) => Ok(None),
            Err(TryLockError::Error(cause)) => Err(failed("lock", path)(cause)),
            Ok(()) => {
                let locked = directory.metadata().map_err(failed("lock", path))?;
                // Shimwright 0.1 left the directory, and the record in it, open to all.
                if locked.mode() & 0o077 != 0 {
                    let private = Permissions::from_mode(0o700);
                    directory.set_permissions(private).map_err(failed("protect", path))?;
                }
                // The last holder may have removed the directory since we opened it.
                if root.metadata(path).is_none_or(|now| now.ino() != locked.ino()) {
                    return Ok(None);
                }
                Ok(Some(Self { root: root.clone(), made, _directory: directory }))
            }
        }
    }
}

impl Drop for Lock {
    fn drop(&mut self) {
        for directory in &self.made {
            self.root.remove_if_empty(directory);
        }
    }
}
