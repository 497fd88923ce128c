//! Reads the files of `-f`, and passes over those that are about something else.

use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use shimwright_api::{decode_manifest, may_hold_runtime};

use crate::error::Error;
use crate::paths::{self, Files, is_folder, is_stdin};

/// How much of a file is read. That is more than a manifest may have, so that a large file of other
/// objects, such as a bundle of CRDs, can be told from a manifest that is too large.
const MAX_READ_BYTES: usize = 64 << 20;

/// A file, or standard input.
#[derive(Debug)]
#[non_exhaustive]
pub struct Input {
    /// The path, as the user would write it.
    pub path: PathBuf,
    /// The text, without a byte-order mark.
    pub text: String,
    /// The file as it was read.
    pub bytes: Vec<u8>,
}

impl Input {
    /// Text that is from no file. Messages call it `name`.
    pub fn named(name: &str, text: String) -> Self {
        Self { path: name.into(), bytes: text.clone().into_bytes(), text }
    }

    fn decode(path: PathBuf, bytes: Vec<u8>) -> Result<Self, Error> {
        match decode_manifest(&bytes) {
            Ok(text) => Ok(Self { path, text, bytes }),
            Err(cause) => Err(Error::Manifest(path, cause)),
        }
    }
}

/// Reads every file, whatever it holds.
///
/// # Errors
///
/// Fails if a file or a folder cannot be read, or if a file is too large or is not text.
pub fn read_any(files: &Files) -> Result<Vec<Input>, Error> {
    read(files, |_path| true)?.into_iter().collect()
}

/// Reads the files that are meant to hold a NodeRuntime.
///
/// # Errors
///
/// Fails as [`read_any`] does, and if there is no such file.
pub fn read_runtimes(files: &Files) -> Result<Vec<Input>, Error> {
    read_each(files)?.into_iter().collect()
}

/// Reads the files that `-f` names itself, and those of its folders that are meant to hold a
/// NodeRuntime.
///
/// # Errors
///
/// Fails as [`read_runtimes`] does.
pub fn read_named_and_runtimes(files: &Files) -> Result<Vec<Input>, Error> {
    let inputs = read(files, |path| files.paths.iter().any(|named| named == path))?;
    at_least_one(inputs, files)?.into_iter().collect()
}

/// [`read_runtimes`] for a caller that goes on past a file that cannot be read.
///
/// # Errors
///
/// Fails if a folder cannot be read, or if no file is meant to hold a NodeRuntime.
pub fn read_each(files: &Files) -> Result<Vec<Result<Input, Error>>, Error> {
    // Standard input is always kept, since a command that edits it must print it again.
    at_least_one(read(files, |path| files.is_one_file() || is_stdin(path))?, files)
}

/// Reads the files that are meant to hold a NodeRuntime, and those that are wanted anyway.
fn read(
    files: &Files,
    is_wanted: impl Fn(&Path) -> bool,
) -> Result<Vec<Result<Input, Error>>, Error> {
    let mut inputs = Vec::new();
    for path in paths::list(files)? {
        match read_bytes(&path) {
            // A file that was cut short may have a NodeRuntime in its rest.
            Ok(bytes)
                if is_wanted(&path)
                    || bytes.len() == MAX_READ_BYTES
                    || may_hold_runtime(&bytes) =>
            {
                inputs.push(Input::decode(path, bytes));
            }
            Ok(_) => {}
            Err(error) => inputs.push(Err(error)),
        }
    }
    Ok(inputs)
}

fn at_least_one<T>(inputs: Vec<T>, files: &Files) -> Result<Vec<T>, Error> {
    if !inputs.is_empty() {
        return Ok(inputs);
    }
    let may_be_deeper = !files.recursive && files.paths.iter().any(|path| is_folder(path));
    let advice = if may_be_deeper {
        "check the path, or give -R to read the folders in it too"
    } else {
        "check the path"
    };
    Err(Error::NoRuntime { places: files.to_string(), advice })
}

fn read_bytes(path: &Path) -> Result<Vec<u8>, Error> {
    let read = || -> io::Result<Vec<u8>> {
        let source: Box<dyn Read> =
            if is_stdin(path) { Box::new(io::stdin()) } else { Box::new(File::open(path)?) };
        let mut bytes = Vec::new();
        source.take(MAX_READ_BYTES as u64).read_to_end(&mut bytes)?;
        Ok(bytes)
    };
    read().map_err(|cause| Error::Read(path.to_owned(), cause))
}
