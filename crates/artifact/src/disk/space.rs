//! Keeps downloads and unpacked files from filling a disk.

use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};

use nix::sys::statvfs::fstatvfs;

use crate::error::Error;

/// Other programs write to the disk too, so free space is measured again after this many bytes or
/// inodes.
const MEASURE_EVERY: Space = Space { bytes: 1 << 20, inodes: 64 };

/// An amount of space on a file system.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Space {
    /// Bytes.
    pub bytes: u64,
    /// Files, folders and links.
    pub inodes: u64,
}

/// What must stay free on the file system that a [`Store`](crate::Store) or a
/// [`Tree`](crate::Tree) writes to. By default, nothing.
#[derive(Debug, Clone, Default)]
pub struct Reserve {
    /// The folder, as messages name it.
    pub folder: PathBuf,
    /// How much must stay free.
    pub space: Space,
}

/// A write that would leave less free than a [`Reserve`] asks. An [`Error::Write`] holds the
/// shortage inside its I/O error.
#[derive(Debug, PartialEq, thiserror::Error)]
enum Shortage {
    #[error(
        "No space for it in {}: it needs at least {} more, and there is room for {} ({} is free, and {} must stay free to avoid disk pressure); free some space there",
        folder.display(), size(*needed), size(free.saturating_sub(*reserved)), size(*free), size(*reserved)
    )]
    Bytes { folder: PathBuf, needed: u64, free: u64, reserved: u64 },
    #[error(
        "No space for it in {}: it needs at least {needed} more inodes ({free} are free, and {reserved} must stay free to avoid disk pressure); delete some files there",
        folder.display()
    )]
    Inodes { folder: PathBuf, needed: u64, free: u64, reserved: u64 },
}

/// How much more space a refused write would have needed, and where.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Shortfall {
    /// The folder of the [`Reserve`] that refused the write.
    pub folder: PathBuf,
    /// The least that must be freed. A write of unknown size may need more.
    pub missing: Space,
}

impl Shortfall {
    /// The shortfall, if `error` or one of its sources is a write that a [`Reserve`] has refused.
    pub fn behind(error: &(dyn std::error::Error + 'static)) -> Option<Self> {
        let mut causes = std::iter::successors(Some(error), |&cause| cause.source());
        let shortage = causes.find_map(|cause| {
            cause.downcast_ref::<io::Error>()?.get_ref()?.downcast_ref::<Shortage>()
        })?;
        let (Shortage::Bytes { folder, needed, free, reserved }
        | Shortage::Inodes { folder, needed, free, reserved }) = shortage;
        let amount = needed.saturating_add(*reserved).saturating_sub(*free);
        let missing = match shortage {
            Shortage::Bytes { .. } => Space::of_bytes(amount),
            Shortage::Inodes { .. } => Space { bytes: 0, inodes: amount },
        };
        Some(Self { folder: folder.clone(), missing })
    }
}

fn size(bytes: u64) -> String {
    match bytes {
        ..0x400 => format!("{bytes} B"),
        0x400..0x10_0000 => format!("{:.1} KiB", bytes as f64 / f64::from(1 << 10)),
        0x10_0000..0x4000_0000 => format!("{:.1} MiB", bytes as f64 / f64::from(1 << 20)),
        _ => format!("{:.1} GiB", bytes as f64 / f64::from(1 << 30)),
    }
}

impl Reserve {
    /// What may still be used once `needed` is taken out of `free`.
    fn spare_after(&self, needed: Space, free: Space) -> Result<Space, Shortage> {
        let spare = |needed: u64, free: u64, reserved: u64| {
            free.saturating_sub(reserved).checked_sub(needed)
        };
        let Some(bytes) = spare(needed.bytes, free.bytes, self.space.bytes) else {
            return Err(Shortage::Bytes {
                folder: self.folder.clone(),
                needed: needed.bytes,
                free: free.bytes,
                reserved: self.space.bytes,
            });
        };
        let Some(inodes) = spare(needed.inodes, free.inodes, self.space.inodes) else {
            return Err(Shortage::Inodes {
                folder: self.folder.clone(),
                needed: needed.inodes,
                free: free.inodes,
                reserved: self.space.inodes,
            });
        };
        Ok(Space { bytes, inodes })
    }
}

/// Counts writes against a [`Reserve`].
#[derive(Debug)]
pub(crate) struct SpaceTracker {
    /// Any open file or folder on the file system, through which free space is measured.
    handle: File,
    reserve: Reserve,
    /// What may be written before the next measurement.
    unmeasured: Space,
}

impl SpaceTracker {
    pub(crate) fn new(handle: File, reserve: Reserve) -> Self {
        Self { handle, reserve, unmeasured: Space::default() }
    }

    /// A separate tracker for the same file system and reserve.
    pub(crate) fn try_clone(&self) -> io::Result<Self> {
        Ok(Self::new(self.handle.try_clone()?, self.reserve.clone()))
    }

    /// Fails unless all of `needed` would fit now, and returns what would be left to spare. `what`
    /// names the file in the error.
    pub(crate) fn ensure(&self, needed: Space, what: &Path) -> Result<Space, Error> {
        let failed = |cause: io::Error| Error::Write(what.to_owned(), cause);
        let found = fstatvfs(&self.handle).map_err(|errno| failed(errno.into()))?;
        // A file system with no fixed size, or no fixed number of inodes, reports a total of zero.
        let free = Space {
            bytes: match found.blocks() {
                0 => u64::MAX,
                _ => found.blocks_available().saturating_mul(found.fragment_size()),
            },
            inodes: if found.files() == 0 { u64::MAX } else { found.files_free() },
        };
        self.reserve
            .spare_after(needed, free)
            .map_err(|shortage| failed(io::Error::new(io::ErrorKind::StorageFull, shortage)))
    }

    /// Counts a write that is about to be made, or fails if it does not fit.
    pub(crate) fn take(&mut self, needed: Space, what: &Path) -> Result<(), Error> {
        let bytes = self.unmeasured.bytes.checked_sub(needed.bytes);
        let inodes = self.unmeasured.inodes.checked_sub(needed.inodes);
        self.unmeasured = match bytes.zip(inodes) {
            Some((bytes, inodes)) => Space { bytes, inodes },
            None => {
                let spare = self.ensure(needed, what)?;
                Space {
                    bytes: spare.bytes.min(MEASURE_EVERY.bytes),
                    inodes: spare.inodes.min(MEASURE_EVERY.inodes),
                }
            }
        };
        Ok(())
    }
}

impl Space {
    /// One more file, folder or link, with the block that it starts with.
    pub(crate) const ENTRY: Self = Self { bytes: 4096, inodes: 1 };

    pub(crate) fn of_bytes(bytes: u64) -> Self {
        Self { bytes, inodes: 0 }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MIB: u64 = 1 << 20;

    fn reserve() -> Reserve {
        Reserve { folder: "/var/cache".into(), space: Space { bytes: 10 * MIB, inodes: 100 } }
    }

    #[test]
    fn a_write_may_reach_the_reserve_and_not_pass_it() {
        let free = Space { bytes: 32 * MIB, inodes: 101 };
        let exact = Space { bytes: 22 * MIB, inodes: 1 };
        assert_eq!(reserve().spare_after(exact, free), Ok(Space::default()));
        let one_inode_more = reserve().spare_after(Space { inodes: 2, ..exact }, free);
        assert!(matches!(one_inode_more, Err(Shortage::Inodes { needed: 2, .. })));
        assert_eq!(
            reserve().spare_after(Space::of_bytes(50 * MIB), free).unwrap_err().to_string(),
            "No space for it in /var/cache: it needs at least 50.0 MiB more, and there is room for 22.0 MiB \
             (32.0 MiB is free, and 10.0 MiB must stay free to avoid disk pressure); free some space there"
        );
    }

    #[test]
    fn a_refused_write_says_how_much_is_missing_through_the_errors_around_it() {
        let free = Space { bytes: 8 * MIB, inodes: 101 };
        let shortage = reserve().spare_after(Space::of_bytes(5 * MIB), free).unwrap_err();
        let refusal =
            Error::Write("a".into(), io::Error::new(io::ErrorKind::StorageFull, shortage));
        assert_eq!(
            Shortfall::behind(&Error::Nested("a.tar".into(), refusal.into())),
            Some(Shortfall { folder: "/var/cache".into(), missing: Space::of_bytes(7 * MIB) })
        );
        assert_eq!(Shortfall::behind(&Error::NotFound), None);
    }

    #[test]
    fn what_is_there_already_can_be_used_on_a_full_disk() {
        assert!(reserve().spare_after(Space::default(), Space::default()).is_ok());
    }
}
