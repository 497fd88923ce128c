//! Reads, saves and prints the NodeRuntimes of the commands that take `-f`.

use std::fmt::Display;
use std::io;

use serde::Serialize;
use serde_json::{Value, json};
use shimwright_api::{Manifest, ManifestError, parse_manifests};
use shimwright_inputs::{Files, Input, is_stdin, parse_all, read_runtimes};

use crate::args::Format;
use crate::error::Error;
use crate::manifests::artifacts::{self, redacted};
use crate::manifests::edited::{Edited, write_all};
use crate::{output, yaml};

/// Reads and validates the NodeRuntimes of all files.
pub(crate) fn read(files: &Files) -> Result<Vec<Manifest>, Error> {
    parse(&read_runtimes(files)?)
}

/// Validates the NodeRuntimes of files that have been read.
pub(crate) fn parse(inputs: &[Input]) -> Result<Vec<Manifest>, Error> {
    let texts = inputs.iter().map(|input| (input.path.as_path(), input.text.as_str()));
    Ok(parse_all(texts, parse_manifests)?)
}

/// The documents of a file, as one list. They are not validated.
pub(crate) fn documents(input: &Input) -> Result<Value, Error> {
    yaml::documents(&input.text)
        .map_err(|cause| Error::Manifest(input.path.clone(), ManifestError::Syntax(cause.into())))
}

/// Writes edited files, if all of them are valid. Standard input goes to standard output.
pub(crate) fn save(files: &[Edited<'_>], format: Format) -> Result<(), Error> {
    let texts = files.iter().map(|file| (file.input.path.as_path(), file.text.as_str()));
    parse_all(texts, parse_manifests)?;
    write_all(files)?;
    match files.iter().find(|file| is_stdin(&file.input.path)) {
        Some(piped) => print(&Input::named("-", piped.text.clone()), format),
        None => Ok(()),
    }
}

/// Prints what an edit of `files` has done. If standard output has the edited standard input, the
/// report goes to standard error.
pub(crate) fn report(
    files: &Files,
    report: &(impl Serialize + Display),
    format: Format,
) -> io::Result<()> {
    if files.paths.iter().any(|path| is_stdin(path)) {
        eprint!("{report}");
        return Ok(());
    }
    output::print(report, format)
}

/// Prints a manifest as it is written or, for `-o json`, as JSON.
pub(crate) fn print(input: &Input, format: Format) -> Result<(), Error> {
    let text =
        if format == Format::Json { as_json(&documents(input)?)? } else { input.text.clone() };
    Ok(output::write(&text)?)
}

/// The JSON of one document, or of a `List` of several, as kubectl prints them.
pub(crate) fn as_json(documents: &Value) -> io::Result<String> {
    match documents.as_array().map(Vec::as_slice) {
        Some([one]) => output::json(one),
        _ => output::json(&json!({"apiVersion": "v1", "kind": "List", "items": documents})),
    }
}

pub(crate) fn warn_of_missing_digests(documents: &Value) {
    for artifact in artifacts::all(documents).iter().filter(|artifact| artifact.needs_digest()) {
        output::note(format_args!(
            "{} has no digest, and the cluster will refuse it until `shimwright pin -f FILE` adds one",
            redacted(&artifact.source)
        ));
    }
}
