//! Tells what an artifact is by its first bytes, since URLs often have no extension.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Cursor, Read, Seek};

use super::deb;
use super::read_ahead::ReadAhead;
use crate::error::Error;

pub(super) const TAR_BLOCK: u64 = 512;
const TAR_MAGIC_OFFSET: usize = 257;
/// The memory that xz may use: a dictionary of 128 MiB, which is zstd's own limit too, and the
/// decoder's state.
const XZ_MEMORY_KIB: u32 = 130 << 10;

pub(super) enum Format {
    Archive(Box<dyn Read>),
    Executable(Box<dyn Read>),
    /// The file holds no bytes once it is decompressed.
    Empty,
    Unknown,
}

/// The file from its start, without decompression.
pub(super) fn raw(file: &File) -> Result<File, Error> {
    let mut file = file.try_clone().map_err(Error::Damaged)?;
    file.rewind().map(|()| file).map_err(Error::Damaged)
}

/// Like [`open`], but a Debian package stands for the archive of its files.
pub(super) fn open_download(file: &File) -> Result<Format, Error> {
    let Some(data) = deb::data_member(raw(file)?).map_err(Error::Damaged)? else {
        return open(file);
    };
    match identify(data)? {
        archive @ Format::Archive(_) => Ok(archive),
        _ => Err(Error::UnknownPackageData),
    }
}

/// Decompresses the file if need be, and tells what it holds.
pub(super) fn open(file: &File) -> Result<Format, Error> {
    identify(raw(file)?)
}

fn identify(content: impl Read + Send + 'static) -> Result<Format, Error> {
    let open = move || decompress(BufReader::with_capacity(128 << 10, content));
    let mut decompressed = ReadAhead::start(open).map_err(Error::Read)?;
    let mut head = Vec::new();
    decompressed.by_ref().take(TAR_BLOCK).read_to_end(&mut head).map_err(Error::Damaged)?;
    // An archive with no entries is all zeros.
    let format = if is_tar(&head) || head == [0; TAR_BLOCK as usize] {
        Format::Archive
    } else if head.starts_with(b"\x7fELF") || head.starts_with(b"#!") {
        Format::Executable
    } else {
        return Ok(if head.is_empty() { Format::Empty } else { Format::Unknown });
    };
    Ok(format(Box::new(Cursor::new(head).chain(decompressed))))
}

/// Whether `head` starts a tar archive. The oldest form of tar has no magic, and is known by its
/// header's checksum.
fn is_tar(head: &[u8]) -> bool {
    let Some(block) = head.get(..TAR_BLOCK as usize) else { return false };
    let stated = tar::Header::from_byte_slice(block);
    let mut computed = stated.clone();
    computed.set_cksum();
    block[TAR_MAGIC_OFFSET..].starts_with(b"ustar")
        || stated.cksum().is_ok_and(|sum| Some(sum) == computed.cksum().ok())
}

/// Reads gzip, zstd, xz or bzip2, whichever the first bytes show. Anything else is read as it is.
///
/// # Errors
///
/// Fails if the first bytes cannot be read.
pub fn decompress(mut reader: BufReader<impl Read + 'static>) -> io::Result<Box<dyn Read>> {
    Ok(match reader.fill_buf()? {
        head if is_tar(head) => Box::new(reader),
        [0x1f, 0x8b, ..] => Box::new(flate2::bufread::MultiGzDecoder::new(reader)),
        // Parallel zstd starts with a skippable frame.
        [0x28, 0xb5, 0x2f, 0xfd, ..] | [0x50..=0x5f, 0x2a, 0x4d, 0x18, ..] => {
            Box::new(zstd::Decoder::with_buffer(reader)?)
        }
        [0xfd, b'7', b'z', b'X', b'Z', 0, ..] => {
            Box::new(lzma_rust2::XzReader::new_mem_limit(reader, true, XZ_MEMORY_KIB))
        }
        [b'B', b'Z', b'h', ..] => Box::new(bzip2::bufread::MultiBzDecoder::new(reader)),
        _ => Box::new(reader),
    })
}
