//! What runs inside the container of a proof.

use std::io::{self, Write};
use std::num::NonZeroUsize;

use nix::sys::mman::{MapFlags, MmapAdvise, ProtFlags, madvise, mmap_anonymous};
use shimwright_api::Probe;

/// The smallest page that any architecture has.
const PAGE: usize = 4096;
/// How much is filled at a time: a multiple of the largest page that any architecture has.
const CHUNK: usize = 1 << 20;

#[derive(Clone, Copy, clap::Subcommand)]
pub(crate) enum Action {
    /// Do nothing until SIGTERM
    Wait,
    /// Print one line
    Greet,
    /// Succeed only if the kernel keeps this container within a memory limit
    Memory {
        /// The memory limit, in bytes
        bytes: usize,
    },
}

#[derive(Debug, thiserror::Error)]
pub(crate) enum Error {
    #[error(transparent)]
    Signals(#[from] shimwright_process::StartError),
    #[error("cannot print: {0}")]
    Print(#[from] io::Error),
    #[error("the kernel does not let a limit be tried: {0}")]
    Mapping(#[from] nix::Error),
    #[error("it kept {} MiB under a limit of {} MiB", .kept >> 20, .limit >> 20)]
    NotLimited { kept: usize, limit: usize },
}

pub(crate) async fn run(action: Action) -> Result<(), Error> {
    match action {
        Action::Wait => shimwright_process::termination()?.await,
        Action::Greet => writeln!(io::stdout(), "{}", Probe::GREETING)?,
        Action::Memory { bytes: limit } => {
            let kept = memory_kept_of(limit.saturating_add(limit / 2))?;
            // Keeping nothing proves no limit either: that kernel drops the pages even when memory
            // is free.
            if kept == 0 || kept > limit {
                return Err(Error::NotLimited { kept, limit });
            }
        }
    }
    Ok(())
}

/// Fills `wanted` bytes, and says how many of them still hold their content afterwards.
///
/// Each chunk is marked as one that the kernel may drop. At a limit the kernel drops those, so
/// nothing is killed, and the node logs no OOM event.
#[allow(unsafe_code)]
fn memory_kept_of(wanted: usize) -> nix::Result<usize> {
    let chunks = wanted.div_ceil(CHUNK);
    let length = chunks.checked_mul(CHUNK).and_then(NonZeroUsize::new).ok_or(nix::Error::EINVAL)?;
    let access = ProtFlags::PROT_READ | ProtFlags::PROT_WRITE;
    let flags = MapFlags::MAP_PRIVATE;
    // SAFETY: the mapping is new, so nothing else refers to it, and every offset is inside it.
    // Its pages are touched only by volatile accesses, since the kernel may zero them at any time.
    unsafe {
        let start = mmap_anonymous(None, length, access, flags)?;
        let page = |offset: usize| start.cast::<u8>().add(offset);
        for chunk in (0..length.get()).step_by(CHUNK) {
            for offset in (chunk..chunk + CHUNK).step_by(PAGE) {
                page(offset).write_volatile(1);
            }
            madvise(page(chunk).cast(), CHUNK, MmapAdvise::MADV_FREE)?;
        }
        let offsets = (0..length.get()).step_by(PAGE);
        Ok(offsets.filter(|offset| page(*offset).read_volatile() == 1).count() * PAGE)
    }
}
