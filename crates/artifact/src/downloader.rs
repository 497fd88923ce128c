//! Downloads files, and opens the repositories of images.

use crate::access::keyring::Keyring;
use crate::access::network::{Network, NodeNetwork};
use crate::digest::{Digest, Hasher};
use crate::disk::store::Store;
use crate::disk::verified::Verified;
use crate::error::Error;
use crate::http::route::Route;
use crate::http::session::Session;
use crate::http::tls::Tls;
use crate::registry::push::copier::{Copier, CopySettings};
use crate::registry::repository::{NodeRoute, Repository, Routes};
use crate::registry::source::Source;

/// A client for web servers and OCI registries.
#[derive(Clone)]
pub struct Downloader {
    route: Route,
    network: Network,
}

impl std::fmt::Debug for Downloader {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.debug_struct("Downloader").field("network", &self.network).finish_non_exhaustive()
    }
}

impl Downloader {
    /// Loads the system's CA certificates and those of `network`. With none, only plain HTTP works.
    ///
    /// # Errors
    ///
    /// Fails as [`Network::check`] does.
    pub fn new(network: &Network) -> Result<Self, Error> {
        Ok(Self { route: Route::own(network)?, network: network.clone() })
    }

    /// A downloader that reaches web servers as the node's daemon would.
    #[must_use]
    pub fn by_way_of(&self, node: &NodeNetwork) -> Self {
        Self { route: self.route.trusting(node).by_way_of(node), network: self.network.clone() }
    }

    /// Downloads as much of `url` as `store` lacks, and checks its digest. A file that the store
    /// got from another source is downloaded again, to show that this URL gives it too.
    ///
    /// # Errors
    ///
    /// Fails if the server cannot be reached or refuses, the file has another digest or is too
    /// large, or the store cannot be written.
    ///
    /// # Cancellation
    ///
    /// The bytes that have arrived stay in `store`, and the next call resumes from there.
    pub async fn fetch(
        &self,
        url: &url::Url,
        digest: &Digest,
        keyring: &Keyring,
        store: &mut Store,
    ) -> Result<Verified, Error> {
        let mut session = self.session(url, keyring)?;
        let file = if store.has_noted_source(url.as_str(), digest)? {
            session.save(url, "*/*", digest, store).await?
        } else {
            session.download(url, "*/*", digest, store).await?
        };
        store.note_source(url.as_str(), digest)?;
        Ok(Verified::of_file(file, url.path().as_ref()))
    }

    /// The SHA-256 digest of what a URL leads to now. Nothing is kept.
    ///
    /// # Errors
    ///
    /// Fails if the server cannot be reached or refuses, or the file is too large.
    ///
    /// # Cancellation
    ///
    /// Dropping the future ends the download.
    pub async fn digest_of(&self, url: &url::Url, keyring: &Keyring) -> Result<Digest, Error> {
        self.digest_with(url, keyring, None, |_, _| {}).await
    }

    /// [`Self::digest_of`] for a caller that compares the digest or shows progress. The digest has
    /// the algorithm of `like`, if that is given. `on_progress` gets the bytes so far, and the
    /// file's size if the server tells it.
    ///
    /// # Errors
    ///
    /// Fails as [`Self::digest_of`] does.
    ///
    /// # Cancellation
    ///
    /// Dropping the future ends the download.
    pub async fn digest_with(
        &self,
        url: &url::Url,
        keyring: &Keyring,
        like: Option<&Digest>,
        on_progress: impl FnMut(u64, Option<u64>),
    ) -> Result<Digest, Error> {
        let hasher = like.map_or_else(Hasher::sha256, Hasher::for_digest);
        self.session(url, keyring)?.hash(url, hasher, on_progress).await
    }

    fn session(&self, url: &url::Url, keyring: &Keyring) -> Result<Session, Error> {
        Ok(Session::for_server(self.route.client(&Tls::default())?, url, keyring.for_url(url)))
    }

    /// The repository of an image such as `example.com/kata:1.2`, with its mirrors.
    pub fn repository(&self, image: &str, keyring: &Keyring) -> Repository {
        let routes = Routes { network: &self.network, own: self.route.clone(), of_node: None };
        Repository::new(&routes, image, keyring)
    }

    /// A copier that reaches servers as this downloader does. It pushes to no mirror.
    pub fn copier(&self, settings: CopySettings) -> Copier {
        Copier::new(self.route.clone(), self.network.plain_http.clone(), settings)
    }

    /// Like [`Self::repository`], but the image is also looked for at `sources`, which come from
    /// the node's own registry config and are reached as the node would reach them.
    pub fn repository_on(
        &self,
        node: &NodeNetwork,
        sources: &[Source],
        image: &str,
        keyring: &Keyring,
    ) -> Repository {
        let own = self.route.trusting(node);
        let of_node = Some(NodeRoute { route: own.by_way_of(node), sources });
        Repository::new(&Routes { network: &self.network, own, of_node }, image, keyring)
    }
}
