//! Limits the size of the headers of one tar entry, since the tar reader holds them all in memory.

use std::cell::Cell;
use std::io::{self, Read};

const MAX_HEADER_BYTES: u64 = 1 << 20;

/// How much may still be read before the next entry's content starts.
#[derive(Default)]
pub(super) struct HeaderLimit {
    /// The bytes that are left for headers. `None` while an entry's content is being read, which
    /// has no limit here.
    left: Cell<Option<u64>>,
    /// How much of the archive has been read.
    pub(super) position: Cell<u64>,
}

/// A reader that counts its bytes against a [`HeaderLimit`].
pub(super) struct Metered<'a, R> {
    reader: R,
    limit: &'a HeaderLimit,
}

impl HeaderLimit {
    pub(super) fn meter<R: Read>(&self, reader: R) -> Metered<'_, R> {
        Metered { reader, limit: self }
    }

    /// Applies the limit while `read_headers` runs.
    pub(super) fn apply<T>(&self, read_headers: impl FnOnce() -> T) -> T {
        self.left.set(Some(MAX_HEADER_BYTES));
        let result = read_headers();
        self.left.set(None);
        result
    }
}

impl<R: Read> Read for Metered<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.reader.read(buffer)?;
        self.limit.position.update(|position| position + count as u64);
        if let Some(left) = self.limit.left.get() {
            let too_long = || io::Error::other("an entry's headers are past the limit of 1 MiB");
            self.limit.left.set(Some(left.checked_sub(count as u64).ok_or_else(too_long)?));
        }
        Ok(count)
    }
}
