//! Reads an image that is to be copied, from the first of its mirrors, or its registry, that has it.

use std::fs::File;
use std::path::Path;

use serde::Deserialize;

use super::raw_manifest::RawManifest;
use crate::access::location::Location;
use crate::digest::Digest;
use crate::error::Error;
use crate::registry::cosign::{BUNDLE, or_empty, signature_tag};
use crate::registry::endpoint::Endpoint;
use crate::registry::failures::Failures;
use crate::registry::repository::{Repository, from_first};

/// The most pages of tags that are read. A registry puts at least fifty on each page.
const MAX_PAGES: usize = 1000;

/// The signatures of one digest, in both of cosign's layouts.
pub(super) struct Signatures {
    /// The manifest under the `.sig` tag, which has a layer for each signature.
    pub(super) tagged: Option<RawManifest>,
    /// The referrers that hold a Sigstore bundle.
    pub(super) bundles: Vec<RawManifest>,
}

#[derive(Deserialize)]
struct TagPage {
    tags: Option<Vec<String>>,
}

impl Repository {
    /// Every tag of the repository.
    ///
    /// # Errors
    ///
    /// Fails if no place gives the whole list.
    ///
    /// # Cancellation
    ///
    /// Dropping the future leaves nothing behind.
    pub async fn tags(&mut self) -> Result<Vec<String>, Error> {
        from_first!(self, serves_tags, |endpoint| tags_at(endpoint))
    }

    pub(super) async fn raw_manifest(&mut self, digest: &Digest) -> Result<RawManifest, Error> {
        from_first!(self, serves_digests, |endpoint| RawManifest::with_digest(endpoint, digest))
    }

    /// Downloads a blob to a file with no name in `folder`.
    pub(super) async fn unnamed_blob(
        &mut self,
        digest: &Digest,
        folder: &Path,
        report: &dyn Fn(u64),
    ) -> Result<File, Error> {
        from_first!(self, serves_digests, |endpoint| blob_at(endpoint, digest, folder, report))
    }

    pub(super) async fn signatures(&mut self, digest: &Digest) -> Result<Signatures, Error> {
        from_first!(self, serves_digests, |endpoint| signatures_at(endpoint, digest))
    }
}

/// Turns an answer of 404 into `None`.
pub(super) fn if_found<T>(answer: Result<T, Error>) -> Result<Option<T>, Error> {
    match answer {
        Err(Error::NotFound) => Ok(None),
        other => other.map(Some),
    }
}

async fn tags_at(endpoint: &mut Endpoint) -> Result<Vec<String>, Error> {
    let mut tags = Vec::new();
    let mut url = endpoint.source.url("tags", "list")?;
    for _ in 0..MAX_PAGES {
        let document = endpoint.read(&url).await?;
        let page: TagPage = serde_json::from_slice(&document.bytes).map_err(Error::BadTagList)?;
        tags.extend(page.tags.unwrap_or_default());
        match document.next {
            Some(next) => url = next,
            None => return Ok(tags),
        }
    }
    Err(Error::BadImage(format!("its list of tags is past the limit of {MAX_PAGES} pages")))
}

async fn blob_at(
    endpoint: &mut Endpoint,
    digest: &Digest,
    folder: &Path,
    report: &dyn Fn(u64),
) -> Result<File, Error> {
    let url = endpoint.source.url("blobs", &digest.to_string())?;
    endpoint.session()?.download_unnamed(&url, digest, folder, report).await
}

/// Fails if the place has no signature at all, so that the next place is asked.
async fn signatures_at(endpoint: &mut Endpoint, digest: &Digest) -> Result<Signatures, Error> {
    let tagged = if_found(RawManifest::tagged(endpoint, &signature_tag(digest)).await)?;
    let mut bundles = Vec::new();
    for entry in or_empty(endpoint.referrers(digest).await)?.manifests {
        if let Some(referrer) = if_found(RawManifest::with_digest(endpoint, &entry.digest).await)?
            && referrer.fields.layers.iter().any(|layer| layer.media_type.starts_with(BUNDLE))
        {
            bundles.push(referrer);
        }
    }
    if tagged.is_none() && bundles.is_empty() {
        return Err(Error::Unsigned { digest: digest.clone(), others: 0 });
    }
    Ok(Signatures { tagged, bundles })
}
