//! File operations that make parent directories, and name the file when they fail.

use std::fs::{self, File};
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use crate::error::{At, Result};

/// Where the lab keeps its downloads and its running clusters.
pub(crate) fn home() -> PathBuf {
    std::env::var_os("SHIMWRIGHT_LAB_DIR").map_or("/var/lib/shimwright-lab".into(), PathBuf::from)
}

pub(crate) fn make_dir(path: &Path) -> Result {
    fs::create_dir_all(path).at("create", path)
}

fn make_parent(path: &Path) -> Result {
    path.parent().map_or(Ok(()), make_dir)
}

pub(crate) fn create(path: &Path) -> Result<File> {
    make_parent(path)?;
    File::options().create(true).append(true).open(path).at("open", path)
}

pub(crate) fn write(path: &Path, content: impl AsRef<[u8]>) -> Result {
    make_parent(path)?;
    fs::write(path, content).at("write", path)
}

pub(crate) fn read(path: &Path) -> Result<Vec<u8>> {
    fs::read(path).at("read", path)
}

pub(crate) fn read_text(path: &Path) -> Result<String> {
    fs::read_to_string(path).at("read", path)
}

pub(crate) fn copy(from: &Path, to: &Path) -> Result {
    make_parent(to)?;
    fs::copy(from, to).map(drop).at("copy", from)
}

pub(crate) fn link(path: &Path, target: impl AsRef<Path>) -> Result {
    make_parent(path)?;
    std::os::unix::fs::symlink(target, path).at("link", path)
}

/// Removes a directory and everything in it, if the directory exists.
pub(crate) fn remove_tree(path: &Path) -> Result {
    match fs::remove_dir_all(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
        other => other.at("remove", path),
    }
}

/// The subdirectories of `path`, sorted. The list is empty if `path` does not exist.
pub(crate) fn subdirectories(path: &Path) -> Vec<PathBuf> {
    let entries = fs::read_dir(path).into_iter().flatten().flatten();
    let mut found: Vec<_> = entries
        .filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir()))
        .map(|entry| entry.path())
        .collect();
    found.sort();
    found
}
