//! The files that the checks read: this repository's, or a few that a test has written.

use std::fs;
use std::path::{Path, PathBuf};

use tempfile::TempDir;

/// A tree of files. The paths that its methods take and return are relative to its top.
pub(crate) struct Repository {
    top: PathBuf,
    /// Keeps a test's files until the repository is dropped.
    _scratch: Option<TempDir>,
}

impl Repository {
    /// The checkout that Cargo is testing.
    pub(crate) fn this() -> Self {
        let package = std::env::var_os("CARGO_MANIFEST_DIR").expect("Cargo runs this test");
        Self { top: Path::new(&package).join("../.."), _scratch: None }
    }

    /// A temporary repository with these paths and texts.
    pub(crate) fn with(files: &[(&str, &str)]) -> Self {
        let scratch = tempfile::tempdir().unwrap();
        for (path, text) in files {
            let path = scratch.path().join(path);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, text).unwrap();
        }
        Self { top: scratch.path().to_owned(), _scratch: Some(scratch) }
    }

    /// Every file with this extension, sorted. Hidden directories and Cargo's output are left out.
    pub(crate) fn files(&self, extension: &str) -> Vec<PathBuf> {
        let mut found = Vec::new();
        let mut pending = vec![PathBuf::new()];
        while let Some(directory) = pending.pop() {
            for entry in self.top.join(&directory).read_dir().unwrap() {
                let entry = entry.unwrap();
                let name = entry.file_name();
                let path = directory.join(&name);
                if name == "target" || name.to_string_lossy().starts_with('.') {
                    continue;
                }
                if entry.file_type().unwrap().is_dir() {
                    pending.push(path);
                } else if path.extension().is_some_and(|actual| actual == extension) {
                    found.push(path);
                }
            }
        }
        found.sort();
        found
    }

    pub(crate) fn has(&self, path: &Path) -> bool {
        self.top.join(path).exists()
    }

    pub(crate) fn read(&self, path: &Path) -> String {
        fs::read_to_string(self.top.join(path))
            .unwrap_or_else(|error| panic!("cannot read {}: {error}", path.display()))
    }
}
