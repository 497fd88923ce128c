//! Finds the files of a Debian package, which is an `ar` archive with a tar archive in it.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom, Take};

/// The magic of `ar`, and the name that deb(5) gives the first member.
const MAGIC: &[u8] = b"!<arch>\ndebian-binary";
const FIRST_HEADER: u64 = 8;
const HEADER_BYTES: usize = 60;
/// The most members that are searched. A package has three, and perhaps a few signatures.
const MAX_MEMBERS: usize = 32;

/// The member `data.tar`, still compressed. `None` if `file`, which is at its start, is no package.
pub(super) fn data_member(mut file: File) -> io::Result<Option<Take<File>>> {
    let mut head = Vec::new();
    (&file).take(MAGIC.len() as u64).read_to_end(&mut head)?;
    if head != MAGIC {
        return Ok(None);
    }
    let length = file.metadata()?.len();
    let mut position = FIRST_HEADER;
    for _ in 0..MAX_MEMBERS {
        if position >= length {
            break;
        }
        let mut header = [0; HEADER_BYTES];
        file.seek(SeekFrom::Start(position))?;
        file.read_exact(&mut header)?;
        let size = stated_size(&header)
            .ok_or_else(|| io::Error::other("a member of the package has a malformed header"))?;
        let end = position + HEADER_BYTES as u64 + size;
        if end > length {
            return Err(io::Error::other("the package is cut short"));
        }
        if header.starts_with(b"data.tar") {
            return Ok(Some(file.take(size)));
        }
        position = end.next_multiple_of(2);
    }
    Err(io::Error::other("the package has no member data.tar"))
}

/// The member's size. A header ends with that size, as up to ten decimal digits, and then two fixed
/// bytes.
fn stated_size(header: &[u8; HEADER_BYTES]) -> Option<u64> {
    let digits = header[48..].strip_suffix(b"`\n")?;
    std::str::from_utf8(digits).ok()?.trim().parse().ok()
}
