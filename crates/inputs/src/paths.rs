//! Turns the paths of `-f` into a list of files, as kubectl does.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::{fmt, fs, io};

use clap::ValueHint;

use crate::error::Error;

const EXTENSIONS: [&str; 3] = ["json", "yaml", "yml"];
/// How many paths a message names. A shell's pattern may give hundreds.
const NAMED_PATHS: usize = 3;

/// The flags that name files.
#[derive(Debug, clap::Args)]
pub struct Files {
    /// YAML or JSON files, folders of them, or - for standard input
    #[arg(
        short = 'f',
        long = "filename",
        value_name = "PATH",
        value_hint = ValueHint::FilePath,
        num_args = 1..,
        required = true
    )]
    pub paths: Vec<PathBuf>,
    /// Also read the folders inside a folder
    #[arg(short = 'R', long)]
    pub recursive: bool,
}

impl Files {
    /// Whether the user has named just one file, or standard input. That one is never passed over.
    pub fn is_one_file(&self) -> bool {
        matches!(self.paths.as_slice(), [path] if !is_folder(path))
    }
}

/// The paths as a message names them.
impl fmt::Display for Files {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let named = self.paths.iter().take(NAMED_PATHS).map(|path| path.to_string_lossy());
        out.write_str(&Vec::from_iter(named).join(", "))?;
        match self.paths.len().saturating_sub(NAMED_PATHS) {
            0 => Ok(()),
            more => write!(out, " and {more} more"),
        }
    }
}

/// Whether a path stands for standard input.
pub fn is_stdin(path: &Path) -> bool {
    path == "-"
}

pub(crate) fn is_folder(path: &Path) -> bool {
    !is_stdin(path) && path.is_dir()
}

/// The files, in the order of `-f` and then of their names. A file that is named twice, or by way of
/// a link, is listed once.
pub(crate) fn list(files: &Files) -> Result<Vec<PathBuf>, Error> {
    if files.paths.iter().filter(|path| is_stdin(path)).count() > 1 {
        return Err(Error::StdinTwice);
    }
    let mut listed = Vec::new();
    for path in &files.paths {
        if is_folder(path) {
            add_folder(path, files, &mut listed)?;
        } else {
            listed.push(path.clone());
        }
    }
    let mut seen = BTreeSet::new();
    listed.retain(|path| seen.insert(path.canonicalize().unwrap_or_else(|_| path.clone())));
    Ok(listed)
}

fn add_folder(folder: &Path, files: &Files, listed: &mut Vec<PathBuf>) -> Result<(), Error> {
    let entries = fs::read_dir(folder).and_then(|entries| {
        entries.map(|entry| Ok(entry?.path())).collect::<io::Result<BTreeSet<PathBuf>>>()
    });
    for path in entries.map_err(|cause| Error::Read(folder.to_owned(), cause))? {
        if !path.is_dir() {
            let extension = path.extension().unwrap_or_default();
            if EXTENSIONS.iter().any(|known| extension.eq_ignore_ascii_case(known)) {
                listed.push(path);
            }
        } else if files.recursive && !path.is_symlink() {
            // A link to a folder is not followed, since it could lead in a circle.
            add_folder(&path, files, listed)?;
        }
    }
    Ok(())
}
