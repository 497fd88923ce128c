//! One repository on one server.

use std::fs::File;
use std::io::Read;

use serde::de::DeserializeOwned;
use url::Url;

use super::manifest::{MEDIA_TYPES, Manifest};
use super::{Location, Source};
use crate::digest::Hasher;
use crate::http::{Document, MAX_DOCUMENT_BYTES, Route, Session};
use crate::keyring::Credential;
use crate::spool::spool_error;
use crate::{Digest, Error, Keyring, Store};

/// A registry pages by hundreds at least.
const MAX_PAGES: usize = 20;

pub(super) struct Endpoint {
    pub(super) source: Source,
    route: Route,
    logins: Vec<Credential>,
    /// It is opened at the first request, since most endpoints get none.
    session: Option<Session>,
}

/// One that is too long is cut short, and so fails to parse.
fn small(file: File) -> Result<Vec<u8>, Error> {
    let mut bytes = Vec::new();
    file.take(MAX_DOCUMENT_BYTES).read_to_end(&mut bytes).map(|_| bytes).map_err(spool_error)
}

impl Endpoint {
    /// `named` is where the image says that it is.
    pub(super) fn new(source: Source, route: &Route, named: &Location, keyring: &Keyring) -> Self {
        let place = source.location.to_string();
        let is_named =
            (source.location.server(), &source.location.path) == (named.server(), &named.path);
        let logins = if is_named { keyring.for_named(&place) } else { keyring.for_mirror(&place) };
        Self { source, route: route.clone(), logins, session: None }
    }

    fn session(&mut self) -> Result<&mut Session, Error> {
        let session = match self.session.take() {
            Some(session) => session,
            None => Session::for_registry(
                self.route.client(&self.source.tls)?,
                &self.source.url("", "")?,
                self.source.header_map(),
                self.logins.clone(),
                &self.source.location.path,
            ),
        };
        Ok(self.session.insert(session))
    }

    async fn read(&mut self, url: &Url) -> Result<Document, Error> {
        self.session()?.read(url, MEDIA_TYPES).await
    }

    /// The digest is of the bytes that came, whatever the server claims.
    pub(super) async fn tagged(&mut self, tag: &str) -> Result<(Digest, Manifest), Error> {
        let bytes = self.read(&self.source.url("manifests", tag)?).await?.bytes;
        Ok((Digest::sha256(&bytes), Manifest::parse(&bytes)?))
    }

    /// The index of the manifests that are about `digest`.
    pub(super) async fn referrers(&mut self, digest: &Digest) -> Result<Manifest, Error> {
        match self.read(&self.source.url("referrers", &digest.to_string())?).await {
            Ok(first) => self.with_further_pages(first).await,
            // Registries without this call refuse it in many ways, and have a tag in its place.
            Err(first) => match self.tagged(&digest.to_string().replace(':', "-")).await {
                // One that is only busy has not said that there are none.
                Err(Error::NotFound) if first.is_busy() => Err(first),
                tagged => tagged.map(|(_, index)| index),
            },
        }
    }

    async fn with_further_pages(&mut self, mut page: Document) -> Result<Manifest, Error> {
        let mut index = Manifest::parse(&page.bytes)?;
        for _ in 1..MAX_PAGES {
            let Some(next) = page.next else { break };
            page = self.read(&next).await?;
            index.manifests.extend(Manifest::parse(&page.bytes)?.manifests);
        }
        Ok(index)
    }

    pub(super) async fn manifest(
        &mut self,
        digest: &Digest,
        store: &mut Store,
    ) -> Result<Manifest, Error> {
        let url = self.source.url("manifests", &digest.to_string())?;
        Manifest::parse(&small(self.session()?.save(&url, MEDIA_TYPES, digest, store).await?)?)
    }

    /// Gets a manifest from the server, whether `store` has it or not.
    pub(super) async fn download_manifest(
        &mut self,
        digest: &Digest,
        store: &mut Store,
    ) -> Result<File, Error> {
        let url = self.source.url("manifests", &digest.to_string())?;
        self.session()?.download(&url, MEDIA_TYPES, digest, store).await
    }

    /// Fails unless the tag leads to that digest, or to an index that lists it.
    pub(super) async fn ensure_tagged(&mut self, tag: &str, digest: &Digest) -> Result<(), Error> {
        let bytes = self.read(&self.source.url("manifests", tag)?).await?.bytes;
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
        let url = self.source.url("blobs", &digest.to_string())?;
        self.session()?.save(&url, "*/*", digest, store).await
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
