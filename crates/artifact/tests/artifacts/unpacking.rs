//! What is taken from an archive, and what is refused.

use std::fs;
use std::io::Write;
use std::os::unix::fs::PermissionsExt;

use shimwright_artifact::{Error, MAX_BYTES, MAX_ENTRIES};
use tar::EntryType::{self, Char, Directory, Link, Regular, Symlink};

use crate::fixtures::{SCRIPT, Scratch, archive, header};

#[tokio::test]
async fn every_compression_unpacks_alike() {
    let plain = archive(&[
        (Directory, "./", ""),
        (Regular, "./bin/shim", "binary"),
        (Symlink, "lib/link", "../bin/shim"),
        (Link, "hard", "bin/shim"),
    ]);
    let mut gzip = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    let mut bzip2 = bzip2::write::BzEncoder::new(Vec::new(), bzip2::Compression::fast());
    let mut xz =
        lzma_rust2::XzWriter::new(Vec::new(), lzma_rust2::XzOptions::with_preset(0)).unwrap();
    for encoder in [&mut gzip as &mut dyn Write, &mut bzip2, &mut xz] {
        encoder.write_all(&plain).unwrap();
    }
    let zstd = zstd::encode_all(&plain[..], 1);
    for bytes in [gzip.finish(), bzip2.finish(), xz.finish(), zstd, Ok(plain)] {
        let scratch = Scratch::new();
        scratch.unpack(&bytes.unwrap(), Some("sub")).await.unwrap();
        for path in ["sub/bin/shim", "sub/lib/link", "sub/hard"] {
            assert_eq!(fs::read(scratch.path(path)).unwrap(), b"binary");
        }
    }
}

#[tokio::test]
async fn an_executable_takes_the_name_given_or_keeps_its_own() {
    for (to, path) in [
        (Some("a/b"), "a/b"),
        (Some("a/"), "a/download"),
        (Some("."), "download"),
        (None, "download"),
    ] {
        let scratch = Scratch::new();
        scratch.unpack(SCRIPT, to).await.unwrap();
        assert_eq!(fs::metadata(scratch.path(path)).unwrap().permissions().mode() & 0o7777, 0o755);
    }
}

#[tokio::test]
async fn setuid_and_write_bits_are_dropped() {
    let scratch = Scratch::new();
    scratch.unpack(&archive(&[(Regular, "su", "x")]), None).await.unwrap();
    assert_eq!(fs::metadata(scratch.path("su")).unwrap().permissions().mode() & 0o7777, 0o755);
}

#[tokio::test]
async fn nothing_leaves_the_directory() {
    for entries in [
        &[(Regular, "../out", "x")][..],
        &[(Regular, "/out", "x")],
        &[(Symlink, "up", ".."), (Regular, "up/out", "x")],
        &[(Symlink, "up", "..")],
        &[
            (Symlink, "up", "."),
            (Regular, "up/in", "x"),
            (Symlink, "up", ".."),
            (Regular, "up/out", "x"),
        ],
        &[(Symlink, "etc", "/etc")],
        &[(Symlink, "chained", "here/.."), (Symlink, "here", ".")],
        &[(Link, "stolen", "../download")],
    ] {
        let result = Scratch::new().unpack(&archive(entries), None).await;
        assert!(matches!(result, Err(Error::Escapes(_))), "{entries:?}: {result:?}");
    }
}

#[tokio::test]
async fn a_file_replaces_an_earlier_entry_and_follows_its_folders_link_as_that_is_now() {
    let scratch = Scratch::new();
    let bytes = archive(&[
        (Regular, "a/kept", "kept"),
        (Symlink, "a/link", "kept"),
        (Regular, "a/twice", "first"),
        (Regular, "a/twice", "second"),
        (Regular, "a/link", "file"),
        (Directory, "b", ""),
        (Symlink, "via", "a"),
        (Regular, "via/one", "1"),
        (Symlink, "via", "b"),
        (Regular, "via/two", "2"),
    ]);
    scratch.unpack(&bytes, None).await.unwrap();
    let mut files = scratch.files();
    files.retain(|file| !file.starts_with("via/"));
    files.sort();
    assert_eq!(files, ["a/kept=kept", "a/link=file", "a/one=1", "a/twice=second", "b/two=2"]);
}

#[tokio::test]
async fn what_is_not_a_sound_artifact_is_refused() {
    let unpack = async |bytes: &[u8]| Scratch::new().unpack(bytes, None).await;
    let huge = header(Regular, "huge", "", MAX_BYTES + 1);
    assert!(matches!(unpack(huge.as_bytes()).await, Err(Error::TooLarge)));
    assert!(matches!(unpack(&archive(&[(Char, "mem", "")])).await, Err(Error::SpecialFile(_))));
    assert!(matches!(
        unpack(&archive(&[(Regular, "a", "abc")])[..513]).await,
        Err(Error::Damaged(_))
    ));
    assert!(matches!(unpack(b"<html>Not found</html>").await, Err(Error::UnknownFormat)));
    assert!(matches!(unpack(b"").await, Err(Error::UnknownFormat)));
}

#[tokio::test]
async fn an_archive_cannot_make_us_hold_much_in_memory() {
    let name = vec![b'a'; 2 << 20];
    let long_name = header(EntryType::GNULongName, "././@LongLink", "", name.len() as u64);
    let refusal = Scratch::new().unpack(&[long_name.as_bytes(), &name[..]].concat(), None).await;
    assert!(refusal.unwrap_err().to_string().contains("limit of 1 MiB"));

    let mut zstd = zstd::Encoder::new(Vec::new(), 1).unwrap();
    zstd.window_log(28).unwrap();
    zstd.write_all(SCRIPT).unwrap();
    let mut options = lzma_rust2::XzOptions::with_preset(0);
    options.lzma_options.dict_size = 192 << 20;
    let mut xz = lzma_rust2::XzWriter::new(Vec::new(), options).unwrap();
    xz.write_all(SCRIPT).unwrap();
    for bytes in [zstd.finish(), xz.finish()] {
        let refusal = Scratch::new().unpack(&bytes.unwrap(), None).await.unwrap_err().to_string();
        assert!(refusal.contains("memory"), "{refusal}");
    }
}

#[tokio::test]
async fn an_archive_of_too_many_entries_is_refused() {
    let one = zstd::encode_all(&header(Directory, ".", "", 0).as_bytes().repeat(1000)[..], 1);
    let many = one.unwrap().repeat(MAX_ENTRIES as usize / 1000 + 1);
    assert!(matches!(Scratch::new().unpack(&many, None).await, Err(Error::TooManyEntries)));
}

#[tokio::test]
async fn from_takes_one_folder_with_its_links_or_one_file() {
    let large = "x".repeat(2 << 20);
    let bytes = archive(&[
        (Regular, "./large", &large),
        (Regular, "./outside", "shared"),
        (Char, "./dev/null", ""),
        (Regular, "./opt/kata/bin/shim", "shim"),
        (Regular, "./opt/katana", "other"),
        (Link, "./opt/kata/hard", "./outside"),
        (Symlink, "./opt/kata/lib/absolute", "/opt/kata/bin/shim"),
    ]);
    for (from, to, expected) in [
        ("opt/kata/", "k", &["k/bin/shim=shim", "k/hard=shared", "k/lib/absolute=shim"][..]),
        ("./opt/katana", "bin/", &["bin/katana=other"]),
        ("opt/katana", "renamed", &["renamed=other"]),
    ] {
        let scratch = Scratch::new();
        scratch.take(&bytes, &[], from, to).await.unwrap();
        assert_eq!(scratch.files(), expected);
    }
    let refusal = Scratch::new().take(&bytes, &[], "opt/kat", "").await.unwrap_err();
    assert_eq!(refusal.to_string(), "from \"./opt/kat\" matches nothing in it");
}

#[tokio::test]
async fn nested_archives_are_unpacked_in_the_order_of_their_patterns() {
    let nested = |name: &str| {
        let bytes =
            archive(&[(Regular, &format!("opt/{name}"), name), (Regular, "opt/last", name)]);
        String::from_utf8(bytes).unwrap()
    };
    let [a, b, c] = ["a", "b", "c"].map(nested);
    let bytes = archive(&[
        (Regular, "t/a.tar", &a),
        (Regular, "t/b.tar", &b),
        (Regular, "t/deep/c.tar", &c),
        (Regular, "notes", ""),
    ]);
    let scratch = Scratch::new();
    scratch.take(&bytes, &["t/b.tar", "t/*.tar"], "opt", "").await.unwrap();
    assert_eq!(scratch.files(), ["a=a", "b=b", "last=a"]);
    for (pattern, words) in
        [("t/z*", "\"t/z*\" matches nothing"), ("notes", "\"notes\" in it"), ("[", "not a pattern")]
    {
        let refusal = Scratch::new().take(&bytes, &["t/a.tar", pattern], "", "").await.unwrap_err();
        assert!(refusal.to_string().contains(words), "{refusal}");
    }
}
