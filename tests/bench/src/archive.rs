//! Makes a large `.tar.zst` as a stream, so that neither it nor its files are ever held whole.

use std::io::{BufWriter, Write};
use std::path::Path;
use std::process::{Command, Stdio};

use shimwright_lab::Run;
use tar::{EntryType, Header};

use crate::error::Result;

const FILES_IN_A_FOLDER: usize = 100;
/// Files are cut from this many random bytes. zstd's window is far smaller, so it finds no repeat.
const POOL_BYTES: usize = 64 << 20;
const BLOCK_BYTES: usize = 512;

/// An archive's files, which all have one size. Four fifths of each are random, and the rest zeros.
#[derive(Clone, Copy)]
pub(crate) struct Archive {
    pub(crate) files: usize,
    /// The random bytes of each file, which are what it takes in the archive.
    pub(crate) random_bytes: usize,
}

impl Archive {
    /// About how large the archive is.
    pub(crate) fn packed_bytes(self) -> usize {
        self.files * self.random_bytes
    }

    /// How large its files are together.
    pub(crate) fn unpacked_bytes(self) -> usize {
        self.files * self.file_bytes()
    }

    fn file_bytes(self) -> usize {
        self.random_bytes + self.random_bytes / 4
    }

    /// Writes the archive, and returns its digest.
    pub(crate) fn write(self, path: &Path) -> Result<String> {
        let script = r#"zstd -1 -T0 | tee "$0" | openssl dgst -sha256 -r"#;
        let mut pipeline = Command::new("bash");
        pipeline.args(["-o", "pipefail", "-c", script]).arg(path);
        let mut child = pipeline.stdin(Stdio::piped()).stdout(Stdio::piped()).start()?;
        let input = child.stdin.take().ok_or("zstd has no input")?;
        let written = self.write_tar(BufWriter::with_capacity(1 << 20, input));
        let output = child.wait_with_output()?;
        if !output.status.success() {
            return Err(format!("making the archive ended with {}", output.status).into());
        }
        written?;
        let printed = String::from_utf8(output.stdout)?;
        Ok(format!("sha256:{}", printed.split(' ').next().unwrap_or_default()))
    }

    /// Writes each file's bytes in two calls. `tar::Builder` would copy them in small pieces, which
    /// is slow in an unoptimized build.
    fn write_tar(self, mut tar: impl Write) -> Result {
        let mut pool = vec![0; POOL_BYTES + self.random_bytes];
        fastrand::Rng::with_seed(0).fill(&mut pool);
        let zeros = vec![0; self.file_bytes().next_multiple_of(BLOCK_BYTES) - self.random_bytes];
        for number in 0..self.files {
            let folder = number / FILES_IN_A_FOLDER;
            if number.is_multiple_of(FILES_IN_A_FOLDER) {
                tar.write_all(header(&format!("{folder}/"), EntryType::Directory, 0)?.as_bytes())?;
            }
            let path = format!("{folder}/{number}");
            tar.write_all(header(&path, EntryType::Regular, self.file_bytes())?.as_bytes())?;
            // With an odd modulus, no two files start at the same place in the pool.
            let start = number * self.random_bytes % (POOL_BYTES - 1);
            tar.write_all(&pool[start..start + self.random_bytes])?;
            tar.write_all(&zeros)?;
        }
        tar.write_all(&[0; 2 * BLOCK_BYTES])?;
        Ok(tar.flush()?)
    }
}

fn header(path: &str, kind: EntryType, bytes: usize) -> Result<Header> {
    let mut header = Header::new_gnu();
    header.set_entry_type(kind);
    header.set_path(path)?;
    header.set_size(bytes as u64);
    header.set_mode(if kind.is_dir() { 0o755 } else { 0o644 });
    header.set_uid(0);
    header.set_gid(0);
    header.set_mtime(1);
    header.set_cksum();
    Ok(header)
}
