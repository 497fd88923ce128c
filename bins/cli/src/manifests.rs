//! The commands that read and write manifests: `init`, `pin` and `import`.

use std::fs::File;
use std::io::{self, Read, Write};
use std::path::Path;

use serde_json::{Value, json};
use shimwright_api::{MAX_MANIFEST_BYTES, Manifest, ManifestError, parse_manifests};

use crate::args::Format;
use crate::digests::{Finder, shown, unpinned};
use crate::error::Error;
use crate::{catalog, output, pin};

fn text_of(path: &Path) -> Result<String, Error> {
    let read = || {
        let source: Box<dyn Read> =
            if path == "-" { Box::new(io::stdin()) } else { Box::new(File::open(path)?) };
        io::read_to_string(source.take(MAX_MANIFEST_BYTES as u64 + 1))
    };
    match read().map_err(|cause| Error::Read(path.to_owned(), cause))? {
        text if text.len() > MAX_MANIFEST_BYTES => {
            Err(Error::Manifest(path.to_owned(), ManifestError::TooLarge))
        }
        text => Ok(text),
    }
}

fn documents(path: &Path, text: &str) -> Result<Value, Error> {
    pin::documents(text)
        .map_err(|cause| Error::Manifest(path.to_owned(), ManifestError::Syntax(cause)))
}

fn urls_without_digest(documents: &Value) -> Vec<String> {
    let artifacts =
        pin::artifacts(documents, "").into_iter().filter_map(|it| documents.pointer(&it));
    artifacts.filter(|it| it["url"].is_string()).filter_map(unpinned).map(shown).collect()
}

pub(crate) fn read(path: &Path) -> Result<Vec<Manifest>, Error> {
    let text = text_of(path)?;
    parse_manifests(&text).map_err(|cause| match pin::documents(&text) {
        Ok(all)
            if matches!(cause, ManifestError::Spec(..))
                && !urls_without_digest(&all).is_empty() =>
        {
            Error::Unpinned(path.to_owned(), cause)
        }
        _ => Error::Manifest(path.to_owned(), cause),
    })
}

/// Also gives each source that got a digest, with that digest.
async fn with_digests(
    path: &Path,
    mut text: String,
    finder: &mut Finder<'_>,
) -> Result<(String, Vec<(String, String)>), Error> {
    let (all, mut added) = (documents(path, &text)?, Vec::new());
    for pointer in pin::artifacts(&all, "") {
        let Some(artifact) = all.pointer(&pointer) else { continue };
        // A digest that is given holds for every artifact of its image.
        let mut siblings = pointer
            .rsplit_once('/')
            .and_then(|it| all.pointer(it.0)?.as_array())
            .into_iter()
            .flatten();
        let given = siblings.any(|it| {
            it["image"].is_string() && it["image"] == artifact["image"] && unpinned(it).is_none()
        });
        let (Some(source), false) = (unpinned(artifact).map(shown), given) else { continue };
        let Some(digest) = finder.digest_for(artifact).await? else { continue };
        text = pin::insert(&text, &pointer, &digest)
            .ok_or_else(|| Error::Unplaceable(source.clone(), digest.clone()))?;
        added.push((source, digest));
    }
    parse_manifests(&text).map_err(|cause| Error::Manifest(path.to_owned(), cause))?;
    Ok((text, added))
}

fn warn_of_missing_digests(documents: &Value) {
    for url in urls_without_digest(documents) {
        output::note(format_args!(
            "{url} has no digest, and the cluster will refuse it until `shimwright pin -f FILE` adds one"
        ));
    }
}

/// As kubectl prints several objects.
fn as_json(documents: &Value) -> io::Result<String> {
    match documents.as_array().map(Vec::as_slice) {
        Some([one]) => output::json(one),
        _ => output::json(&json!({"apiVersion": "v1", "kind": "List", "items": documents})),
    }
}

pub(crate) async fn init(
    name: &str,
    version: Option<&str>,
    finder: Option<Finder<'_>>,
    format: Format,
) -> Result<(), Error> {
    let (path, mut text) = (Path::new(name), catalog::manifest(name, version)?);
    if let Some(mut finder) = finder {
        text =
            with_digests(path, text, &mut finder).await.map_err(|it| Error::Online(it.into()))?.0;
    }
    let all = documents(path, &text)?;
    warn_of_missing_digests(&all);
    Ok(output::write(&if format == Format::Json { as_json(&all)? } else { text })?)
}

pub(crate) async fn pin(path: &Path, mut finder: Finder<'_>, format: Format) -> Result<(), Error> {
    let (text, added) = with_digests(path, text_of(path)?, &mut finder).await?;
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
    let pinned = json!({"pinned": Vec::from_iter(added.iter().map(|it| json!({"source": it.0, "digest": it.1})))});
    Ok(output::write(&match format {
        Format::Json => output::json(&pinned)?,
        Format::Yaml => output::yaml(&pinned)?,
        Format::Text if added.is_empty() => {
            format!("{} lacks no digest; to have one found anew, delete it\n", path.display())
        }
        Format::Text => {
            added.iter().map(|(source, digest)| format!("{source} is {digest}\n")).collect()
        }
    })?)
}

/// In one step, so that a full disk loses nothing.
fn replace(path: &Path, text: &str) -> io::Result<()> {
    let path = path.canonicalize()?;
    let mut draft = tempfile::NamedTempFile::new_in(path.parent().unwrap_or(&path))?;
    draft.write_all(text.as_bytes())?;
    draft.as_file().set_permissions(path.metadata()?.permissions())?;
    draft.persist(&path).map(drop).map_err(|it| it.error)
}

pub(crate) async fn import(
    path: &Path,
    mut finder: Option<Finder<'_>>,
    format: Format,
) -> Result<(), Error> {
    let imported = shimwright_import::import(&text_of(path)?)
        .map_err(|cause| Error::Import(path.to_owned(), cause))?;
    imported.notes.iter().for_each(output::note);
    let mut all = Value::from(imported.runtimes);
    for pointer in pin::artifacts(&all, "") {
        // An image's tag is resolved by a node, which may be the only one that can reach it.
        if let Some((artifact, finder)) =
            all.pointer_mut(&pointer).filter(|it| it["url"].is_string()).zip(finder.as_mut())
            && let Some(digest) =
                finder.digest_for(artifact).await.map_err(|it| Error::Online(it.into()))?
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
