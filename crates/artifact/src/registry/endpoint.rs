//! One repository on one server.

use std::fs::File;
use std::io::Read;

use serde::de::DeserializeOwned;
use url::Url;

use super::manifest::{MEDIA_TYPES, Manifest};
use super::source::Source;
use crate::access::keyring::{Credential, Keyring};
use crate::access::location::Location;
use crate::digest::{Digest, Hasher};
use crate::disk::spool::spool_error;
use crate::disk::store::Store;
use crate::error::Error;
use crate::http::response::MAX_DOCUMENT_BYTES;
use crate::http::route::Route;
use crate::http::session::{Document, Session};

/// The most pages of referrers that are read. A registry puts hundreds on each page.
const MAX_PAGES: usize = 20;

pub(super) struct Endpoint {
    pub(super) source: Source,
    route: Route,
    credentials: Vec<Credential>,
    /// The session is opened at the first request, since most endpoints get none.
    session: Option<Session>,
}

/// The manifest that a tag leads to.
pub(super) struct Tagged {
    /// The manifest's digest, computed from the bytes that arrived, whatever the server claims.
    pub(super) digest: Digest,
    pub(super) manifest: Manifest,
}

/// Reads a document into memory. One that is too long is cut short, and so fails to parse.
fn read_document(file: File) -> Result<Vec<u8>, Error> {
    let mut bytes = Vec::new();
    file.take(MAX_DOCUMENT_BYTES).read_to_end(&mut bytes).map(|_| bytes).map_err(spool_error)
}

impl Endpoint {
    /// The endpoint for `source`. `named` is the location in the image's own name. A Secret's bare
    /// password or token goes only to that location, and not to a mirror.
    pub(super) fn new(source: Source, route: &Route, named: &Location, keyring: &Keyring) -> Self {
        let place = source.location.to_string();
        let is_named =
            (source.location.server(), &source.location.path) == (named.server(), &named.path);
        let credentials =
            if is_named { keyring.for_named(&place) } else { keyring.for_mirror(&place) };
        Self { source, route: route.clone(), credentials, session: None }
    }

    pub(super) fn session(&mut self) -> Result<&mut Session, Error> {
        let session = match self.session.take() {
            Some(session) => session,
            None => Session::for_registry(
                self.route.client(&self.source.tls)?,
                &self.source.url("", "")?,
                self.source.header_map(),
                self.credentials.clone(),
                &self.source.location.path,
            ),
        };
        Ok(self.session.insert(session))
    }

    pub(super) async fn read(&mut self, url: &Url) -> Result<Document, Error> {
        self.session()?.read(url, MEDIA_TYPES).await
    }

    /// The bytes of the manifest that a tag or a digest names. They are not checked.
    pub(super) async fn read_manifest(&mut self, reference: &str) -> Result<Vec<u8>, Error> {
        let url = self.source.url("manifests", reference)?;
        Ok(self.read(&url).await?.bytes)
    }

    pub(super) async fn tagged(&mut self, tag: &str) -> Result<Tagged, Error> {
        let bytes = self.read_manifest(tag).await?;
        Ok(Tagged { digest: Digest::sha256(&bytes), manifest: Manifest::parse(&bytes)? })
    }

    /// The index of the referrers of `digest`: the manifests, such as signatures, that name it as
    /// their subject.
    pub(super) async fn referrers(&mut self, digest: &Digest) -> Result<Manifest, Error> {
        match self.read(&self.source.url("referrers", &digest.to_string())?).await {
            Ok(first) => self.with_further_pages(first).await,
            // A registry without the referrers API refuses it in one of many ways, and has the
            // index under a tag.
            Err(first) => match self.tagged(&digest.with_dash()).await {
                // A registry that was only busy has not said that there are no referrers.
                Err(Error::NotFound) if first.is_busy() => Err(first),
                answer => answer.map(|tagged| tagged.manifest),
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
        Manifest::parse(&read_document(
            self.session()?.save(&url, MEDIA_TYPES, digest, store).await?,
        )?)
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
        let bytes = self.read_manifest(tag).await?;
        let mut hasher = Hasher::for_digest(digest);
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
        read_document(self.blob(digest, store).await?)
    }

    pub(super) async fn document<T: DeserializeOwned>(
        &mut self,
        digest: &Digest,
        store: &mut Store,
    ) -> Result<T, Error> {
        serde_json::from_slice(&self.small_blob(digest, store).await?)
            .map_err(|cause| Error::BadBlob(digest.clone(), cause))
    }
}
