//! Debian packages.

use shimwright_artifact::Error;
use tar::EntryType::{Char, Link, Regular};

use crate::fixtures::{Scratch, archive};

/// A package whose last member is `name`. The member before it has an odd size, and so is padded.
pub(crate) fn package(name: &str, data: &[u8]) -> Vec<u8> {
    let mut bytes = b"!<arch>\n".to_vec();
    let members: [(&str, &[u8]); 3] =
        [("debian-binary", b"2.0\n"), ("control.tar.gz", b"odd"), (name, data)];
    for (name, content) in members {
        let size = content.len();
        bytes.extend(format!("{name:<16}{:<12}{:<6}{:<6}{:<8}{size:<10}`\n", 0, 0, 0, 644).bytes());
        bytes.extend(content);
        bytes.resize(bytes.len().next_multiple_of(2), b'\n');
    }
    bytes
}

#[tokio::test]
async fn a_package_stands_for_its_files() {
    // The hard link's file is not selected, so the package is read twice.
    let plain = archive(&[(Regular, "./opt/a", "binary"), (Link, "./usr/bin/a", "./opt/a")]);
    let compressed = zstd::encode_all(&plain[..], 1).unwrap();
    for bytes in [package("data.tar/", &plain), package("data.tar.zst", &compressed)] {
        let scratch = Scratch::new();
        scratch.take(&bytes, &[], "usr/bin", "bin").await.unwrap();
        assert_eq!(scratch.files(), ["bin/a=binary"]);
    }
}

#[tokio::test]
async fn a_package_that_is_unsafe_or_damaged_is_refused() {
    let refusal = async |bytes: &[u8]| Scratch::new().unpack(bytes, None).await.unwrap_err();
    let climbing = package("data.tar", &archive(&[(Regular, "../a", "")]));
    assert!(matches!(refusal(&climbing).await, Error::Escapes(_)));
    let with_device = package("data.tar", &archive(&[(Char, "a", "")]));
    assert!(matches!(refusal(&with_device).await, Error::SpecialFile(_)));
    assert!(matches!(refusal(&package("data.tar", b"#!")).await, Error::UnknownPackageData));
    assert!(matches!(refusal(&package("other", b"")).await, Error::Damaged(_)));
    let whole = package("data.tar", &archive(&[(Regular, "a", "")]));
    for length in [30, 100, whole.len() - 1] {
        assert!(matches!(refusal(&whole[..length]).await, Error::Damaged(_)), "{length}");
    }
}
