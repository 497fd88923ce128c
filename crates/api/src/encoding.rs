//! Decodes the bytes of a manifest file to text.

use crate::manifest::{MAX_MANIFEST_BYTES, ManifestError};

/// Decodes a file as kubectl does: by its byte-order mark, which is dropped, or else as UTF-8.
/// PowerShell's `>` writes UTF-16 with such a mark.
///
/// # Errors
///
/// Fails if the file is longer than [`MAX_MANIFEST_BYTES`], or is not valid in its encoding.
pub fn decode_manifest(bytes: &[u8]) -> Result<String, ManifestError> {
    if bytes.len() > MAX_MANIFEST_BYTES {
        return Err(ManifestError::TooLarge);
    }
    let (text, _, is_malformed) = encoding_rs::UTF_8.decode(bytes);
    if is_malformed { Err(ManifestError::Encoding) } else { Ok(text.into_owned()) }
}

#[cfg(test)]
mod tests {
    use super::*;

    const TEXT: &str = "# Größe 🦀\r\nkind: NodeRuntime\r\n";

    fn utf16(bytes_of: fn(u16) -> [u8; 2]) -> Vec<u8> {
        format!("\u{feff}{TEXT}").encode_utf16().flat_map(bytes_of).collect()
    }

    #[test]
    fn each_encoding_gives_the_same_text() {
        let marked = format!("\u{feff}{TEXT}").into_bytes();
        for bytes in
            [TEXT.as_bytes().to_vec(), marked, utf16(u16::to_le_bytes), utf16(u16::to_be_bytes)]
        {
            assert_eq!(decode_manifest(&bytes).unwrap(), TEXT);
        }
    }

    #[test]
    fn a_damaged_file_is_refused() {
        for bytes in [vec![b'a', 0xe4], vec![0xff, 0xfe, b'a'], vec![0xff, 0xfe, 0x00, 0xd8]] {
            assert!(matches!(decode_manifest(&bytes), Err(ManifestError::Encoding)));
        }
    }
}
