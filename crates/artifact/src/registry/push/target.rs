//! One repository that is pushed to.

use std::fs::File;

use reqwest::Client;

use super::error::CopyError;
use super::original::if_found;
use super::prefix::is_repository;
use super::raw_manifest::RawManifest;
use crate::access::keyring::Keyring;
use crate::digest::Digest;
use crate::error::Error;
use crate::http::route::Route;
use crate::http::transfer::Upload;
use crate::registry::cosign::or_empty;
use crate::registry::endpoint::Endpoint;
use crate::registry::source::Source;

pub(super) struct Target {
    endpoint: Endpoint,
    upload_client: Client,
}

impl Target {
    pub(super) fn open(
        source: Source,
        route: &Route,
        keyring: &Keyring,
    ) -> Result<Self, CopyError> {
        let location = source.location.clone();
        if !is_repository(&location.to_string()) {
            return Err(CopyError::BadName(location.to_string()));
        }
        let failed = |cause: Error| CopyError::Push(location.to_string(), cause);
        let upload_client = route.client_for_uploads(&source.tls).map_err(failed)?;
        let mut endpoint = Endpoint::new(source, route, &location, keyring);
        endpoint.session().map_err(failed)?.ask_to_push();
        Ok(Self { endpoint, upload_client })
    }

    fn failed(&self, cause: Error) -> CopyError {
        CopyError::Push(self.endpoint.source.location.to_string(), cause)
    }

    /// The manifest that a tag leads to, if the repository has the tag.
    pub(super) async fn tagged(&mut self, tag: &str) -> Result<Option<RawManifest>, CopyError> {
        let answer = RawManifest::tagged(&mut self.endpoint, tag).await;
        if_found(answer).map_err(|cause| self.failed(cause))
    }

    /// The manifest with this digest, if the repository has it.
    pub(super) async fn manifest(
        &mut self,
        digest: &Digest,
    ) -> Result<Option<RawManifest>, CopyError> {
        let answer = RawManifest::with_digest(&mut self.endpoint, digest).await;
        if_found(answer).map_err(|cause| self.failed(cause))
    }

    /// The digests of the referrers of `digest`, as a node would find them.
    pub(super) async fn referrers(&mut self, digest: &Digest) -> Result<Vec<Digest>, CopyError> {
        let answer = self.endpoint.referrers(digest).await;
        let index = or_empty(answer).map_err(|cause| self.failed(cause))?;
        Ok(index.manifests.into_iter().map(|entry| entry.digest).collect())
    }

    /// The size of a blob, if the repository has it.
    pub(super) async fn blob_size(&mut self, digest: &Digest) -> Result<Option<u64>, CopyError> {
        let attempt = async {
            let url = self.endpoint.source.url("blobs", &digest.to_string())?;
            self.endpoint.session()?.size_of(&url).await
        };
        let answer = attempt.await;
        answer.map_err(|cause| self.failed(cause))
    }

    pub(super) async fn upload(
        &mut self,
        digest: &Digest,
        file: File,
        report: &dyn Fn(u64),
    ) -> Result<(), CopyError> {
        let attempt = async {
            let start = self.endpoint.source.url("blobs", "uploads/")?;
            let upload = Upload { client: &self.upload_client, start: &start, digest, report };
            self.endpoint.session()?.upload(&upload, file).await
        };
        let answer = attempt.await;
        answer.map_err(|cause| self.failed(cause))
    }

    /// Stores a manifest under a tag, or under its digest. All that it names must be there.
    pub(super) async fn put(
        &mut self,
        reference: &str,
        manifest: &RawManifest,
    ) -> Result<(), CopyError> {
        let attempt = async {
            let url = self.endpoint.source.url("manifests", reference)?;
            self.endpoint.session()?.put(&url, manifest.media_type(), &manifest.bytes).await
        };
        let answer = attempt.await;
        answer.map_err(|cause| self.failed(cause))
    }

    /// Has a tag lead to `manifest`. Nothing is written if it does already, since a registry may
    /// allow each tag to be written only once.
    pub(super) async fn tag(&mut self, tag: &str, manifest: &RawManifest) -> Result<(), CopyError> {
        if self.tagged(tag).await?.is_some_and(|present| present.bytes == manifest.bytes) {
            return Ok(());
        }
        self.put(tag, manifest).await
    }
}
