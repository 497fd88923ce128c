//! `import`: converts other installers' manifests.

use serde_json::Value;
use shimwright_inputs::{Files, Origins, read_any};

use crate::args::Format;
use crate::error::Error;
use crate::manifests::digests::DigestFinder;
use crate::manifests::{self, artifacts};
use crate::output;

pub(crate) async fn run(
    files: &Files,
    finder: Option<DigestFinder<'_>>,
    format: Format,
) -> Result<(), Error> {
    let mut all = Value::Array(convert(files)?);
    if let Some(mut finder) = finder {
        // Only URLs are looked up. A node resolves an image's tag, and may be the only one that can
        // reach its registry.
        for artifact in artifacts::all(&all).into_iter().filter(|artifact| artifact.needs_digest())
        {
            let digest = finder.digest_of(&artifact).await;
            let digest = digest.map_err(|error| Error::Online(error.into()))?;
            if let Some(json) = all.pointer_mut(&artifact.pointer) {
                json["digest"] = digest.into();
            }
        }
    }
    manifests::warn_of_missing_digests(&all);
    if format == Format::Json {
        return Ok(output::write(&manifests::as_json(&all)?)?);
    }
    Ok(output::write(&output::yaml_stream(all.as_array().into_iter().flatten())?)?)
}

/// The NodeRuntimes that the files make, each file by itself. Prints the importer's notes.
fn convert(files: &Files) -> Result<Vec<Value>, Error> {
    let is_one_file = files.is_one_file();
    let mut origins = Origins::default();
    let mut runtimes = Vec::new();
    for input in read_any(files)? {
        let imported = match shimwright_import::import(&input.text) {
            Ok(imported) => imported,
            Err(shimwright_import::Error::Empty) => continue,
            Err(cause) => return Err(Error::Import(input.path, cause)),
        };
        for note in &imported.notes {
            if is_one_file {
                output::note(note);
            } else {
                output::note(format_args!("{}: {note}", input.path.display()));
            }
        }
        for runtime in imported.runtimes {
            origins.add(runtime["metadata"]["name"].as_str().unwrap_or_default(), &input.path)?;
            runtimes.push(runtime);
        }
    }
    if runtimes.is_empty() {
        return Err(Error::Import(files.to_string().into(), shimwright_import::Error::Empty));
    }
    Ok(runtimes)
}
