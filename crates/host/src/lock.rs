//! One installer at a time.

use std::fs::{File, TryLockError};
use std::io::ErrorKind;
use std::os::unix::fs::MetadataExt;
use std::time::Duration;

use tokio::time::{Instant, sleep};

use crate::Error;
use crate::record::STATE_DIRECTORY;
use crate::root::{Root, failed};

/// Long enough for another installer to download a large runtime.
const PATIENCE: Duration = Duration::from_secs(600);
const RETRY_EVERY: Duration = Duration::from_millis(50);

/// A lock on the state directory itself, so that no lock file is left on a clean node.
pub(crate) struct Lock {
    root: Root,
    _directory: File,
}

impl Lock {
    pub(crate) async fn take(root: &Root) -> Result<Self, Error> {
        let path = STATE_DIRECTORY.into();
        let deadline = Instant::now() + PATIENCE;
        while Instant::now() < deadline {
            root.create_directory(path)?;
            let directory = match root.local(path).and_then(File::open) {
                Err(error) if error.kind() == ErrorKind::NotFound => continue,
                opened => opened.map_err(failed("open", path))?,
            };
            match directory.try_lock() {
                Err(TryLockError::WouldBlock) => sleep(RETRY_EVERY).await,
                Err(TryLockError::Error(cause)) => return Err(failed("lock", path)(cause)),
                Ok(()) => {
                    // The last holder may have removed the directory since we opened it.
                    let locked = directory.metadata().map_err(failed("lock", path))?;
                    if root.metadata(path).is_some_and(|now| now.ino() == locked.ino()) {
                        return Ok(Self { root: root.clone(), _directory: directory });
                    }
                }
            }
        }
        Err(Error::Busy(path.to_owned()))
    }
}

impl Drop for Lock {
    fn drop(&mut self) {
        self.root.remove_if_empty(STATE_DIRECTORY.into());
    }
}
