//! One repository on one server.

use std::fs::File;
use std::io::Read;

use serde::de::DeserializeOwned;
use url::Url;

use super::Location;
use super::manifest::{MEDIA_TYPES, Manifest};
use crate::digest::Hasher;
use crate::session::{MAX_DOCUMENT_BYTES, Session};
use crate::spool::spool_error;
use crate::{Digest, Error, Store};

pub(super) struct Endpoint {
    pub(super) location: Location,
    pub(super) scheme: &'static str,
    pub(super) session: Session,
}

/// One that is too long is cut short, and so fails to parse.
fn small(file: File) -> Result<Vec<u8>, Error> {
    let mut bytes = Vec::new();
    file.take(MAX_DOCUMENT_BYTES).read_to_end(&mut bytes).map(|_| bytes).map_err(spool_error)
}

impl Endpoint {
    fn url(&self, kind: &str, name: &str) -> Result<Url, Error> {
        let text = format!(
            "{}://{}/v2/{}/{kind}/{name}",
            self.scheme,
            self.location.server(),
            self.location.path
        );
        Url::parse(&text).map_err(|cause| Error::BadImage(format!("its name: {cause}")))
    }

    /// The digest is of the bytes that came, whatever the server claims.
    pub(super) async fn tagged(&mut self, tag: &str) -> Result<(Digest, Manifest), Error> {
        let bytes = self.session.read(&self.url("manifests", tag)?, MEDIA_TYPES).await?;
        Ok((Digest::sha256(&bytes), Manifest::parse(&bytes)?))
    }

    /// The index of the manifests that are about `digest`.
    pub(super) async fn referrers(&mut self, digest: &Digest) -> Result<Manifest, Error> {
        match self.session.read(&self.url("referrers", &digest.to_string())?, MEDIA_TYPES).await {
            Ok(bytes) => Manifest::parse(&bytes),
            // Registries without this call refuse it in many ways, and have a tag in its place.
            Err(first) => match self.tagged(&digest.to_string().replace(':', "-")).await {
                // One that is only busy has not said that there are none.
                Err(Error::NotFound) if matches!(first, Error::Download(_)) => Err(first),
                tagged => tagged.map(|it| it.1),
            },
        }
    }

    pub(super) async fn manifest(
        &mut self,
        digest: &Digest,
        store: &mut Store,
    ) -> Result<Manifest, Error> {
        let url = self.url("manifests", &digest.to_string())?;
        Manifest::parse(&small(self.session.save(&url, MEDIA_TYPES, digest, store).await?)?)
    }

    /// Gets a manifest from the server, whether `store` has it or not.
    pub(super) async fn download_manifest(
        &mut self,
        digest: &Digest,
        store: &mut Store,
    ) -> Result<File, Error> {
        let url = self.url("manifests", &digest.to_string())?;
        self.session.download(&url, MEDIA_TYPES, digest, store).await
    }

    /// Fails unless the tag leads to that digest, or to an index that lists it.
    pub(super) async fn ensure_tagged(&mut self, tag: &str, digest: &Digest) -> Result<(), Error> {
        let bytes = self.session.read(&self.url("manifests", tag)?, MEDIA_TYPES).await?;
        let mut hasher = Hasher::like(digest);
        hasher.update(&bytes);
        let found = hasher.finish();
        let is_listed =
            |index: Manifest| index.manifests.iter().any(|entry| entry.digest == *digest);
        if found == *digest || is_listed(Manifest::parse(&bytes)?) {
            return Ok(());
        }
        Err(Error::DigestMismatch { expected: digest.clone(), found })
    }

    pub(super) async fn blob(&mut self, digest: &Digest, store: &mut Store) -> Result<File, Error> {
        self.session.save(&self.url("blobs", &digest.to_string())?, "*/*", digest, store).await
    }

    pub(super) async fn small_blob(
        &mut self,
        digest: &Digest,
        store: &mut Store,
    ) -> Result<Vec<u8>, Error> {
        small(self.blob(digest, store).await?)
    }

    pub(super) async fn document<T: DeserializeOwned>(
        &mut self,
        digest: &Digest,
        store: &mut Store,
    ) -> Result<T, Error> {
        serde_json::from_slice(&self.small_blob(digest, store).await?)
            .map_err(|cause| Error::BadImage(format!("its blob {digest}: {cause}")))
    }
}
