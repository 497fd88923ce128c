//! A request's body that is read from a file as it is sent.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::task::{Context, Poll};

use bytes::Bytes;
use http_body::{Body, Frame, SizeHint};

use crate::disk::spool::CHUNK_BYTES;

/// A file from its start. Each clone has a position of its own, so a request that was given up
/// cannot disturb the next try.
#[derive(Clone)]
pub(super) struct FileBody {
    file: Arc<File>,
    size: u64,
    position: u64,
    /// The position of the clone that was read last.
    sent: Arc<AtomicU64>,
}

impl FileBody {
    pub(super) fn new(file: File) -> io::Result<Self> {
        let size = file.metadata()?.len();
        Ok(Self { file: Arc::new(file), size, position: 0, sent: Arc::default() })
    }

    pub(super) fn size(&self) -> u64 {
        self.size
    }

    /// How many bytes the latest try has sent.
    pub(super) fn sent(&self) -> u64 {
        self.sent.load(Ordering::Relaxed)
    }

    fn next_chunk(&mut self) -> io::Result<Bytes> {
        let length = (self.size - self.position).min(CHUNK_BYTES as u64);
        let mut chunk = vec![0; length as usize];
        self.file.read_exact_at(&mut chunk, self.position)?;
        self.position += length;
        self.sent.store(self.position, Ordering::Relaxed);
        Ok(Bytes::from(chunk))
    }
}

impl Body for FileBody {
    type Data = Bytes;
    type Error = io::Error;

    // The read blocks, but only for one chunk of a local file that has just been written.
    fn poll_frame(
        self: Pin<&mut Self>,
        _: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, io::Error>>> {
        let body = self.get_mut();
        if body.position == body.size {
            return Poll::Ready(None);
        }
        Poll::Ready(Some(body.next_chunk().map(Frame::data)))
    }

    fn size_hint(&self) -> SizeHint {
        SizeHint::with_exact(self.size - self.position)
    }
}
