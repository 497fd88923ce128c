//! Artifacts, good and hostile, from a file and from a server.
#![cfg(test)]

use std::fs;
use std::io::Write;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use sha2::{Digest as _, Sha256, Sha512};
use shimwright_artifact::{Digest, Downloader, Error, MAX_BYTES, MAX_ENTRIES, Tree, Verified};
use tar::EntryType::{self, Char, Directory, Link, Regular, Symlink};

const SCRIPT: &[u8] = b"#!/bin/sh\n";

fn digest(bytes: &[u8]) -> Digest {
    format!("sha256:{}", hex::encode(Sha256::digest(bytes))).parse().unwrap()
}

/// Fills the fields by hand, because the library refuses to write hostile ones.
fn header(kind: EntryType, path: &str, target: &str, size: u64) -> tar::Header {
    let mut header = tar::Header::new_gnu();
    header.as_old_mut().name[..path.len()].copy_from_slice(path.as_bytes());
    header.as_old_mut().linkname[..target.len()].copy_from_slice(target.as_bytes());
    header.set_entry_type(kind);
    header.set_mode(0o6777);
    header.set_size(size);
    header.set_cksum();
    header
}

/// Each entry is a kind, a path, and a content or a link's target.
fn archive(entries: &[(EntryType, &str, &str)]) -> Vec<u8> {
    let mut builder = tar::Builder::new(Vec::new());
    for &(kind, path, rest) in entries {
        let (content, target) = if kind == Regular { (rest, "") } else { ("", rest) };
        builder
            .append(&header(kind, path, target, content.len() as u64), content.as_bytes())
            .unwrap();
    }
    builder.into_inner().unwrap()
}

/// A tree, with a folder around it that nothing may reach.
struct Scratch(tempfile::TempDir);

impl Scratch {
    fn new() -> Self {
        let scratch = Self(tempfile::tempdir().unwrap());
        fs::create_dir(scratch.path("")).unwrap();
        scratch
    }

    fn path(&self, inside: &str) -> PathBuf {
        self.0.path().join("tree").join(inside)
    }

    fn tree(&self) -> Tree {
        Tree::open(&self.path("")).unwrap()
    }

    async fn unpack(&self, bytes: &[u8], to: Option<&str>) -> Result<(), Error> {
        let source = self.0.path().join("download");
        fs::write(&source, bytes).unwrap();
        let mut tree = self.tree();
        let verified = Verified::copy(&source, &digest(bytes), &tree).await?;
        let unpacked = tree.unpack(verified, to.map(Path::new)).and_then(|()| tree.finish());
        assert_eq!(fs::read_dir(self.0.path()).unwrap().count(), 2, "something escaped");
        unpacked
    }
}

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
        &[(Symlink, "etc", "/etc")],
        &[(Symlink, "chained", "here/.."), (Symlink, "here", ".")],
        &[(Link, "stolen", "../download")],
    ] {
        let result = Scratch::new().unpack(&archive(entries), None).await;
        assert!(matches!(result, Err(Error::Escapes(_))), "{entries:?}: {result:?}");
    }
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
async fn a_download_is_checked_and_leaves_nothing_behind() {
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = listener.local_addr().unwrap();
    let server = axum::Router::new().route("/tool", axum::routing::get(async || SCRIPT));
    tokio::spawn(axum::serve(listener, server).into_future());
    let scratch = Scratch::new();
    let fetch = async |path: &str, digest: Digest| {
        let url = format!("http://{address}/{path}?signature=secret").parse().unwrap();
        Downloader::new().unwrap().fetch(&url, &digest, &scratch.tree()).await
    };

    assert!(matches!(fetch("tool", digest(b"")).await, Err(Error::DigestMismatch { .. })));
    let missing = fetch("gone", digest(SCRIPT)).await.unwrap_err().to_string();
    assert!(missing.contains("404") && !missing.contains("secret"), "{missing}");
    assert_eq!(fs::read_dir(scratch.path("")).unwrap().count(), 0);

    let sha512 = format!("sha512:{}", hex::encode_upper(Sha512::digest(SCRIPT))).parse().unwrap();
    scratch.tree().unpack(fetch("tool", sha512).await.unwrap(), None).unwrap();
    assert_eq!(fs::read(scratch.path("tool")).unwrap(), SCRIPT);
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
