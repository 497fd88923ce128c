//! Bounds what a tar archive may say about one entry, since all of that is held in memory.

use std::cell::Cell;
use std::io::{self, Read};

const MAX_HEADER_BYTES: u64 = 1 << 20;

/// How much may still be read before the next entry's content starts.
#[derive(Default)]
pub(crate) struct Allowance {
    left: Cell<Option<u64>>,
    /// How much of the archive has been read.
    pub(crate) position: Cell<u64>,
}

pub(crate) struct Metered<'a, R> {
    reader: R,
    allowance: &'a Allowance,
}

impl Allowance {
    pub(crate) fn meter<R: Read>(&self, reader: R) -> Metered<'_, R> {
        Metered { reader, allowance: self }
    }

    /// Applies the limit while `read_headers` runs.
    pub(crate) fn limit<T>(&self, read_headers: impl FnOnce() -> T) -> T {
        self.left.set(Some(MAX_HEADER_BYTES));
        let result = read_headers();
        self.left.set(None);
        result
    }
}

impl<R: Read> Read for Metered<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.reader.read(buffer)?;
        self.allowance.position.update(|position| position + count as u64);
        if let Some(left) = self.allowance.left.get() {
            let too_long = || io::Error::other("an entry's headers are past the limit of 1 MiB");
            self.allowance.left.set(Some(left.checked_sub(count as u64).ok_or_else(too_long)?));
        }
        Ok(count)
    }
}
