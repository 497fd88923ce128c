//! Starts writing a file to disk while more is still coming, so that the flush at the end is short.

use std::fs::File;
use std::os::fd::AsRawFd;

use nix::libc::{SYNC_FILE_RANGE_WRITE, sync_file_range};

/// How much of a growing file is handed to the disk at a time.
pub(crate) const WRITE_BACK_EVERY: u64 = 16 << 20;

/// Has the kernel start writing what `file` holds. That makes nothing durable, so a failure is
/// ignored: the flush that must follow reports it. This call blocks while the disk's queue is full.
#[allow(unsafe_code)]
pub(crate) fn start_write_back(file: &File) {
    // SAFETY: The call takes no pointer, and `file` keeps its descriptor open.
    unsafe { sync_file_range(file.as_raw_fd(), 0, 0, SYNC_FILE_RANGE_WRITE) };
}
