//! Archives, and a tree to unpack them into.

use std::fs;
use std::path::PathBuf;

use sha2::{Digest as _, Sha256};
use shimwright_artifact::{Digest, Error, Selection, Tree, Verified};
use tar::EntryType::{self, Regular};

pub(crate) const SCRIPT: &[u8] = b"#!/bin/sh\n";

pub(crate) fn digest(bytes: &[u8]) -> Digest {
    format!("sha256:{}", hex::encode(Sha256::digest(bytes))).parse().unwrap()
}

/// A tar header. The paths are copied in by hand, because the `tar` crate refuses unsafe ones.
pub(crate) fn header(kind: EntryType, path: &str, target: &str, size: u64) -> tar::Header {
    let mut header = tar::Header::new_gnu();
    header.as_old_mut().name[..path.len()].copy_from_slice(path.as_bytes());
    header.as_old_mut().linkname[..target.len()].copy_from_slice(target.as_bytes());
    header.set_entry_type(kind);
    header.set_mode(0o6777);
    header.set_size(size);
    header.set_cksum();
    header
}

/// A tar archive. Each entry is a kind, a path, and a content or a link's target.
pub(crate) fn archive(entries: &[(EntryType, &str, &str)]) -> Vec<u8> {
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
pub(crate) struct Scratch {
    outer: tempfile::TempDir,
}

impl Scratch {
    pub(crate) fn new() -> Self {
        let scratch = Self { outer: tempfile::tempdir().unwrap() };
        fs::create_dir(scratch.path("")).unwrap();
        scratch
    }

    pub(crate) fn path(&self, inside: &str) -> PathBuf {
        self.outer.path().join("tree").join(inside)
    }

    /// Each file, with what it holds or leads to.
    pub(crate) fn files(&self) -> Vec<String> {
        let all = glob::glob(&format!("{}/**/*", self.path("").display())).unwrap().flatten();
        let show = |path: PathBuf| {
            Some(format!(
                "{}={}",
                path.strip_prefix(self.path("")).ok()?.display(),
                fs::read_to_string(&path).ok()?
            ))
        };
        all.filter_map(show).collect()
    }

    pub(crate) fn tree(&self) -> Tree {
        Tree::open(&self.path("")).unwrap()
    }

    pub(crate) async fn unpack(&self, bytes: &[u8], to: Option<&str>) -> Result<(), Error> {
        self.take(bytes, &[], "", to.unwrap_or_default()).await
    }

    pub(crate) async fn take(
        &self,
        bytes: &[u8],
        unpack: &[&str],
        from: &str,
        to: &str,
    ) -> Result<(), Error> {
        let mut selection = Selection::default();
        selection.unpack = unpack.iter().map(|pattern| (*pattern).to_owned()).collect();
        selection.from = from.into();
        selection.to = to.into();
        let source = self.outer.path().join("download");
        fs::write(&source, bytes).unwrap();
        let mut tree = self.tree();
        let verified = Verified::copy(&source, &digest(bytes), &tree).await?;
        let unpacked = tree.unpack(verified, &selection).and_then(|()| tree.finish());
        assert_eq!(fs::read_dir(self.outer.path()).unwrap().count(), 2, "something escaped");
        unpacked
    }
}
