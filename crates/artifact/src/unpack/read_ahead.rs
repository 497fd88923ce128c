//! Reads on a thread of its own, so that one core decompresses while another writes files.

use std::io::{self, Cursor, Read};
use std::sync::mpsc::{self, Receiver, Sender, SyncSender};
use std::thread::{self, JoinHandle};

pub(super) const CHUNK_BYTES: usize = 256 << 10;
/// How many chunks may wait to be read.
const CHUNKS_AHEAD: usize = 4;

/// Gives the bytes of another reader, and then its error if it has one.
pub(super) struct ReadAhead {
    chunk: Cursor<Vec<u8>>,
    has_ended: bool,
    /// The chunks to come. The end is an empty chunk, so a thread that dies is not taken for it.
    filled: Receiver<io::Result<Vec<u8>>>,
    /// Gives chunks back to the thread, to be filled again.
    used: Sender<Vec<u8>>,
    /// Must come after `filled`, since dropping that is what stops the thread.
    _thread: JoinOnDrop,
}

/// Waits for the thread, whose reader may share its offset with the next reader of the same file.
struct JoinOnDrop(Option<JoinHandle<()>>);

impl Drop for JoinOnDrop {
    fn drop(&mut self) {
        if let Some(thread) = self.0.take() {
            drop(thread.join());
        }
    }
}

impl ReadAhead {
    /// Starts a thread that calls `open`, and reads what that gives.
    pub(super) fn start<R: Read + 'static>(
        open: impl FnOnce() -> io::Result<R> + Send + 'static,
    ) -> io::Result<Self> {
        let (sender, filled) = mpsc::sync_channel(CHUNKS_AHEAD);
        let (used, returned) = mpsc::channel();
        let thread = thread::Builder::new().name("decompress".to_owned()).spawn(move || {
            let outcome = open().and_then(|reader| send_chunks(reader, &sender, &returned));
            drop(sender.send(outcome.map(|()| Vec::new())));
        })?;
        Ok(Self {
            chunk: Cursor::default(),
            has_ended: false,
            filled,
            used,
            _thread: JoinOnDrop(Some(thread)),
        })
    }
}

/// Sends what `reader` gives, until that ends or fails, or nobody reads any more.
fn send_chunks(
    mut reader: impl Read,
    sender: &SyncSender<io::Result<Vec<u8>>>,
    returned: &Receiver<Vec<u8>>,
) -> io::Result<()> {
    loop {
        let mut chunk = returned.try_recv().unwrap_or_else(|_| Vec::with_capacity(CHUNK_BYTES));
        chunk.clear();
        let outcome = reader.by_ref().take(CHUNK_BYTES as u64).read_to_end(&mut chunk);
        // The bytes before an error are sent too. An archive may end before the fault is reached.
        let is_abandoned = !chunk.is_empty() && sender.send(Ok(chunk)).is_err();
        if is_abandoned || outcome? < CHUNK_BYTES {
            return Ok(());
        }
    }
}

impl Read for ReadAhead {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if !self.has_ended && self.chunk.position() == self.chunk.get_ref().len() as u64 {
            let next = self.filled.recv().map_err(io::Error::other)??;
            self.has_ended = next.is_empty();
            let used = std::mem::replace(&mut self.chunk, Cursor::new(next));
            drop(self.used.send(used.into_inner()));
        }
        self.chunk.read(buffer)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    struct Broken;

    impl Read for Broken {
        fn read(&mut self, _: &mut [u8]) -> io::Result<usize> {
            Err(io::Error::other("broken"))
        }
    }

    #[test]
    fn every_byte_arrives_in_order() {
        for length in [0, 1, CHUNK_BYTES, 8 * CHUNK_BYTES + 1] {
            let bytes: Vec<u8> = (0..length).map(|index| (index % 251) as u8).collect();
            let source = Cursor::new(bytes.clone());
            let mut read = Vec::new();
            ReadAhead::start(move || Ok(source)).unwrap().read_to_end(&mut read).unwrap();
            assert!(read == bytes, "{length}");
        }
    }

    #[test]
    fn an_error_comes_after_the_bytes_before_it_and_never_looks_like_the_end() {
        let mut reader = ReadAhead::start(|| Ok(Cursor::new("abc").chain(Broken))).unwrap();
        let mut read = Vec::new();
        assert_eq!(reader.read_to_end(&mut read).unwrap_err().to_string(), "broken");
        assert_eq!(read, b"abc");
        assert!(reader.read_to_end(&mut read).is_err());
    }

    #[test]
    fn dropping_the_reader_ends_a_thread_that_has_more_to_give() {
        let (held, released) = mpsc::channel::<()>();
        let reader = ReadAhead::start(move || Ok(Endless { _held: held })).unwrap();
        drop(reader);
        assert_eq!(released.try_recv(), Err(mpsc::TryRecvError::Disconnected));
    }

    struct Endless {
        _held: Sender<()>,
    }

    impl Read for Endless {
        fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
            Ok(buffer.len())
        }
    }
}
