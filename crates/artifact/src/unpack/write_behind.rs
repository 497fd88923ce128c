//! Fills small files on a thread of its own, so that one core creates files while another writes them.

use std::fs::{File, Permissions};
use std::io::Write;
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;
use std::sync::mpsc::{self, SyncSender};
use std::thread::{self, JoinHandle};
use std::{io, mem};

use crate::error::Error;

/// The largest file whose content is held in memory.
pub(super) const SMALL_FILE_BYTES: u64 = 16 << 10;
/// How many files are handed over at a time. Each is open until it is written.
const BATCH: usize = 64;

/// An empty file that has its place in the tree, and what it is to hold.
pub(super) struct SmallFile {
    pub(super) file: File,
    pub(super) path: PathBuf,
    pub(super) content: Vec<u8>,
    pub(super) mode: u32,
}

impl SmallFile {
    fn fill(mut self) -> Result<(), Error> {
        let written = self.file.write_all(&self.content);
        written
            .and_then(|()| self.file.set_permissions(Permissions::from_mode(self.mode)))
            .map_err(|cause| Error::Write(self.path, cause))
    }
}

/// The files that wait for their content. It only writes to open files, so the order in which an
/// archive's entries replace each other is not its concern.
#[derive(Default)]
pub(super) struct WriteBehind {
    batch: Vec<SmallFile>,
    /// Starts with the first full batch.
    writer: Option<Writer>,
}

struct Writer {
    batches: SyncSender<Vec<SmallFile>>,
    thread: JoinHandle<Result<(), Error>>,
}

impl Writer {
    fn start() -> io::Result<Self> {
        let (batches, received) = mpsc::sync_channel::<Vec<SmallFile>>(1);
        let fill_all = move || received.into_iter().flatten().try_for_each(SmallFile::fill);
        let thread = thread::Builder::new().name("write".to_owned()).spawn(fill_all)?;
        Ok(Self { batches, thread })
    }
}

impl WriteBehind {
    /// Takes a file. An error may be that of an earlier one.
    pub(super) fn push(&mut self, file: SmallFile) -> Result<(), Error> {
        if self.batch.len() == BATCH {
            let writer = match &self.writer {
                Some(writer) => writer,
                None => {
                    let started = Writer::start();
                    self.writer
                        .insert(started.map_err(|cause| Error::Write(file.path.clone(), cause))?)
                }
            };
            // The thread stops at its first error.
            if writer.batches.send(mem::take(&mut self.batch)).is_err() {
                self.finish()?;
            }
        }
        self.batch.push(file);
        Ok(())
    }

    /// Returns once every file is written.
    pub(super) fn finish(&mut self) -> Result<(), Error> {
        if let Some(Writer { batches, thread }) = self.writer.take() {
            drop(batches);
            thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))?;
        }
        self.batch.drain(..).try_for_each(SmallFile::fill)
    }
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    #[test]
    fn every_file_is_written_or_else_the_first_that_failed_is_named() {
        let count = 5 * BATCH + 1;
        for unwritable in [None, Some(0), Some(5 * BATCH - 1), Some(5 * BATCH)] {
            let scratch = tempfile::tempdir().unwrap();
            let path_of = |number: usize| scratch.path().join(number.to_string());
            let mut behind = WriteBehind::default();
            let pushed = (0..count).try_for_each(|number| {
                let path = path_of(number);
                let mut file = File::create(&path).unwrap();
                if unwritable == Some(number) {
                    file = File::open(&path).unwrap();
                }
                let content = number.to_string().into();
                behind.push(SmallFile { file, path, content, mode: 0o750 })
            });
            match (pushed.and_then(|()| behind.finish()), unwritable) {
                (Err(Error::Write(path, _)), Some(number)) => assert_eq!(path, path_of(number)),
                (Ok(()), None) => {
                    for number in 0..count {
                        let path = path_of(number);
                        assert_eq!(fs::read_to_string(&path).unwrap(), number.to_string());
                        assert_eq!(path.metadata().unwrap().permissions().mode() & 0o777, 0o750);
                    }
                }
                other => panic!("{other:?}"),
            }
        }
    }
}
