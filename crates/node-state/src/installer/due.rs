//! Work that the installer has put off.

use std::time::Instant;

/// Work that is to be done at a certain time.
#[derive(Debug, Clone, Copy)]
pub(super) struct Due<T> {
    pub(super) work: T,
    pub(super) at: Instant,
}
