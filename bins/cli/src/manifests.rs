//! The commands that read and write manifests: `init`, `pin` and `import`.

use std::fs::File;
use std::io::{self, Read, Write};
use std::path::Path;

use serde::Serialize;
use serde_json::{Value, json};
use shimwright_api::{
    MAX_MANIFEST_BYTES, Manifest, ManifestError, decode_manifest, parse_manifests,
};

use crate::args::Format;
use crate::digests::{DigestFinder, redacted, unpinned_source};
use crate::error::Error;
use crate::{catalog, output, pin};

fn read_text(path: &Path) -> Result<String, Error> {
    let read = || -> io::Result<Vec<u8>> {
        let source: Box<dyn Read> =
            if path == "-" { Box::new(io::stdin()) } else { Box::new(File::open(path)?) };
        let mut bytes = Vec::new();
        source.take(MAX_MANIFEST_BYTES as u64 + 1).read_to_end(&mut bytes)?;
        Ok(bytes)
    };
    let bytes = read().map_err(|cause| Error::Read(path.to_owned(), cause))?;
    decode_manifest(&bytes).map_err(|cause| Error::Manifest(path.to_owned(), cause))
}

fn documents(path: &Path, text: &str) -> Result<Value, Error> {
    pin::documents(text)
        .map_err(|cause| Error::Manifest(path.to_owned(), ManifestError::Syntax(cause)))
}

fn urls_without_digest(documents: &Value) -> Vec<String> {
    let artifacts =
        pin::artifacts(documents, "").into_iter().filter_map(|pointer| documents.pointer(&pointer));
    artifacts
        .filter(|artifact| artifact["url"].is_string())
        .filter_map(unpinned_source)
        .map(redacted)
        .collect()
}

/// Reads and validates a file. If a missing digest may be the cause of a refusal, the error
/// suggests `pin`.
pub(crate) fn read(path: &Path) -> Result<Vec<Manifest>, Error> {
    let text = read_text(path)?;
    parse_manifests(&text).map_err(|cause| {
        let lacks_digests = matches!(cause, ManifestError::Spec(..))
            && pin::documents(&text)
                .is_ok_and(|documents| !urls_without_digest(&documents).is_empty());
        if lacks_digests {
            Error::Unpinned(path.to_owned(), cause)
        } else {
            Error::Manifest(path.to_owned(), cause)
        }
    })
}

/// A manifest's text after its missing digests were filled in.
struct Pinned {
    text: String,
    added: Vec<AddedDigest>,
}

#[derive(Serialize)]
struct AddedDigest {
    source: String,
    digest: String,
}

/// Fills in the digests that `text` lacks, and validates the result.
async fn with_digests(
    path: &Path,
    mut text: String,
    finder: &mut DigestFinder<'_>,
) -> Result<Pinned, Error> {
    let all = documents(path, &text)?;
    let mut added = Vec::new();
    for pointer in pin::artifacts(&all, "") {
        let Some(artifact) = all.pointer(&pointer) else { continue };
        let Some(source) = unpinned_source(artifact).map(redacted) else { continue };
        if is_pinned_by_sibling(&all, &pointer, artifact) {
            continue;
        }
        let debug = pin::debug_of(&all, &pointer);
        let Some(digest) = finder.digest_for(artifact, debug).await? else { continue };
        text = pin::insert(&text, &pointer, &digest)
            .ok_or_else(|| Error::Unplaceable(source.clone(), digest.clone()))?;
        added.push(AddedDigest { source, digest });
    }
    parse_manifests(&text).map_err(|cause| Error::Manifest(path.to_owned(), cause))?;
    Ok(Pinned { text, added })
}

/// Whether another artifact of the same runtime gives a digest for this artifact's image. That
/// digest then holds for both.
fn is_pinned_by_sibling(documents: &Value, pointer: &str, artifact: &Value) -> bool {
    let Some((list, _index)) = pointer.rsplit_once('/') else { return false };
    let Some(Value::Array(siblings)) = documents.pointer(list) else { return false };
    artifact["image"].is_string()
        && siblings.iter().any(|sibling| {
            sibling["image"] == artifact["image"] && unpinned_source(sibling).is_none()
        })
}

fn warn_of_missing_digests(documents: &Value) {
    for url in urls_without_digest(documents) {
        output::note(format_args!(
            "{url} has no digest, and the cluster will refuse it until `shimwright pin -f FILE` adds one"
        ));
    }
}

/// The JSON of one document, or of a `List` of several, as kubectl prints them.
fn as_json(documents: &Value) -> io::Result<String> {
    match documents.as_array().map(Vec::as_slice) {
        Some([one]) => output::json(one),
        _ => output::json(&json!({"apiVersion": "v1", "kind": "List", "items": documents})),
    }
}

pub(crate) async fn init(
    name: &str,
    version: Option<&str>,
    finder: Option<DigestFinder<'_>>,
    format: Format,
) -> Result<(), Error> {
    let path = Path::new(name);
    let mut text = catalog::manifest(name, version)?;
    if let Some(mut finder) = finder {
        text = with_digests(path, text, &mut finder)
            .await
            .map_err(|error| Error::Online(error.into()))?
            .text;
    }
    let all = documents(path, &text)?;
    warn_of_missing_digests(&all);
    Ok(output::write(&if format == Format::Json { as_json(&all)? } else { text })?)
}

pub(crate) async fn pin(
    path: &Path,
    mut finder: DigestFinder<'_>,
    format: Format,
) -> Result<(), Error> {
    let Pinned { text, added } = with_digests(path, read_text(path)?, &mut finder).await?;
    if path == "-" {
        return Ok(output::write(&if format == Format::Json {
            as_json(&documents(path, &text)?)?
        } else {
            text
        })?);
    }
    if !added.is_empty() {
        replace(path, &text).map_err(|cause| Error::Write(path.to_owned(), cause))?;
    }
    let pinned = json!({"pinned": added});
    Ok(output::write(&match format {
        Format::Json => output::json(&pinned)?,
        Format::Yaml => output::yaml(&pinned)?,
        Format::Text if added.is_empty() => {
            format!("{} lacks no digest; to have one found anew, delete it\n", path.display())
        }
        Format::Text => added
            .iter()
            .map(|AddedDigest { source, digest }| format!("{source} is {digest}\n"))
            .collect(),
    })?)
}

/// Replaces a file by a rename, so that a full disk cannot leave half of it.
fn replace(path: &Path, text: &str) -> io::Result<()> {
    let path = path.canonicalize()?;
    let mut draft = tempfile::NamedTempFile::new_in(path.parent().unwrap_or(&path))?;
    draft.write_all(text.as_bytes())?;
    draft.as_file().set_permissions(path.metadata()?.permissions())?;
    draft.persist(&path).map(drop).map_err(|failure| failure.error)
}

pub(crate) async fn import(
    path: &Path,
    mut finder: Option<DigestFinder<'_>>,
    format: Format,
) -> Result<(), Error> {
    let imported = shimwright_import::import(&read_text(path)?)
        .map_err(|cause| Error::Import(path.to_owned(), cause))?;
    imported.notes.iter().for_each(output::note);
    let mut all = Value::from(imported.runtimes);
    for pointer in pin::artifacts(&all, "") {
        let debug = pin::debug_of(&all, &pointer);
        // Only URLs are looked up. A node resolves an image's tag, and may be the only one that can
        // reach its registry.
        if let Some(finder) = &mut finder
            && let Some(artifact) = all.pointer_mut(&pointer)
            && artifact["url"].is_string()
            && let Some(digest) = finder
                .digest_for(artifact, debug)
                .await
                .map_err(|error| Error::Online(error.into()))?
        {
            artifact["digest"] = digest.into();
        }
    }
    warn_of_missing_digests(&all);
    if format == Format::Json {
        return Ok(output::write(&as_json(&all)?)?);
    }
    let texts =
        all.as_array().into_iter().flatten().map(output::yaml).collect::<io::Result<Vec<_>>>()?;
    Ok(output::write(&texts.join("---\n"))?)
}
