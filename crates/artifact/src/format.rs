//! Tells what an artifact is by its first bytes, since URLs often have no extension.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Cursor, Read, Seek};

use crate::Error;

const TAR_BLOCK: u64 = 512;
const TAR_MAGIC_OFFSET: usize = 257;
/// A dictionary of 128 MiB, which is zstd's own limit too, and the decoder's state.
const XZ_MEMORY_KIB: u32 = 130 << 10;

pub(crate) enum Content {
    Archive(Box<dyn Read>),
    Executable(Box<dyn Read>),
}

pub(crate) fn open(file: &File) -> Result<Content, Error> {
    let mut file = file.try_clone().map_err(Error::Damaged)?;
    file.rewind().map_err(Error::Damaged)?;
    let mut plain =
        decompress(BufReader::with_capacity(128 << 10, file)).map_err(Error::Damaged)?;
    let mut head = Vec::new();
    plain.by_ref().take(TAR_BLOCK).read_to_end(&mut head).map_err(Error::Damaged)?;
    // An archive of nothing is all zeros.
    let content = if is_tar(&head) || head == [0; TAR_BLOCK as usize] {
        Content::Archive
    } else if head.starts_with(b"\x7fELF") || head.starts_with(b"#!") {
        Content::Executable
    } else {
        return Err(Error::UnknownFormat);
    };
    Ok(content(Box::new(Cursor::new(head).chain(plain))))
}

fn is_tar(head: &[u8]) -> bool {
    head.get(TAR_MAGIC_OFFSET..).is_some_and(|rest| rest.starts_with(b"ustar"))
}

fn decompress(mut reader: BufReader<File>) -> io::Result<Box<dyn Read>> {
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
