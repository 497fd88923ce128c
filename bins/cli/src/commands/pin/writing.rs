//! `pin` and `pin --update`: write digests into files.

use std::fmt;

use serde::Serialize;
use shimwright_inputs::{Files, Input, is_stdin, read_runtimes};

use crate::args::Format;
use crate::error::Error;
use crate::manifests::artifacts::{self, redacted};
use crate::manifests::digests::{DigestFinder, why_uncheckable};
use crate::manifests::edited::Edited;
use crate::{manifests, output};

/// Which digests are looked up.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Scope {
    Missing,
    All,
}

#[derive(Serialize)]
struct Report {
    pinned: Vec<Pinned>,
    /// The files, in words.
    #[serde(skip)]
    places: String,
    #[serde(skip)]
    scope: Scope,
}

#[derive(Serialize)]
struct Pinned {
    /// Absent if `-f` names just one file.
    #[serde(skip_serializing_if = "Option::is_none")]
    file: Option<String>,
    source: String,
    digest: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    previous: Option<String>,
}

/// Edits all of the files, or none.
pub(crate) async fn write(
    files: &Files,
    scope: Scope,
    mut finder: DigestFinder<'_>,
    format: Format,
) -> Result<(), Error> {
    let inputs = read_runtimes(files)?;
    let is_one_file = files.is_one_file();
    let mut edited = Vec::new();
    let mut pinned = Vec::new();
    for input in &inputs {
        let (edit, digests) = pin(input, scope, &mut finder).await?;
        let file = if is_one_file { None } else { Some(input.path.display().to_string()) };
        pinned.extend(digests.into_iter().map(|digest| Pinned { file: file.clone(), ..digest }));
        edited.push(edit);
    }
    manifests::save(&edited, format)?;

    let is_plain_filter =
        scope == Scope::Missing && inputs.iter().all(|input| is_stdin(&input.path));
    if is_plain_filter {
        return Ok(());
    }
    let places = output::some_of(inputs.iter().map(|input| input.path.display()), inputs.len());
    Ok(manifests::report(files, &Report { pinned, places, scope }, format)?)
}

/// The text of `input`, with the digests that it lacks.
pub(crate) async fn with_digests(
    input: &Input,
    finder: &mut DigestFinder<'_>,
) -> Result<String, Error> {
    Ok(pin(input, Scope::Missing, finder).await?.0.text)
}

async fn pin<'a>(
    input: &'a Input,
    scope: Scope,
    finder: &mut DigestFinder<'_>,
) -> Result<(Edited<'a>, Vec<Pinned>), Error> {
    let mut edits = Vec::new();
    let mut pinned = Vec::new();
    for artifact in artifacts::all(&manifests::documents(input)?) {
        if artifact.is_pinned_by_sibling || (artifact.digest.is_some() && scope == Scope::Missing) {
            continue;
        }
        let source = redacted(&artifact.source);
        if let Some(why) = why_uncheckable(&artifact) {
            output::note(format_args!("{source} keeps its digest: {why}"));
            continue;
        }
        let digest = finder.digest_of(&artifact).await?;
        if !artifact.has_digest(&digest) {
            edits.push(artifact.digest_edit(&digest));
            pinned.push(Pinned { file: None, source, digest, previous: artifact.digest });
        }
    }
    Ok((Edited::new(input, &edits)?, pinned))
}

impl fmt::Display for Report {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.pinned.is_empty() {
            let outcome = match self.scope {
                Scope::Missing => {
                    "no digest is missing; --check compares them with their sources, and --update renews them"
                }
                Scope::All => "no digest has changed",
            };
            return writeln!(out, "{}: {outcome}", self.places);
        }
        for Pinned { file, source, digest, previous } in &self.pinned {
            if let Some(file) = file {
                write!(out, "{file}: ")?;
            }
            write!(out, "{source} is {digest}")?;
            if let Some(previous) = previous {
                write!(out, ", and was {}", output::sanitize(previous, 0))?;
            }
            writeln!(out)?;
        }
        Ok(())
    }
}
