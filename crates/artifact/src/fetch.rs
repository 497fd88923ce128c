//! Gets an artifact's bytes, and checks them.

use std::io;
use std::path::{Path, PathBuf};

use tokio::io::AsyncReadExt;

use crate::http::{Route, Session};
use crate::registry::{Repository, Routes};
use crate::spool::{CHUNK_BYTES, Spool, spool_error};
use crate::{Digest, Error, Keyring, MAX_BYTES, Network, NodeNetwork, Source, Store, Tls, Tree};

/// An artifact that has the digest that was asked for. Nothing else can be unpacked.
#[derive(Debug)]
pub struct Verified(pub(crate) Content);

#[derive(Debug)]
pub(crate) enum Content {
    File(Blob),
    /// Its layers, the lowest first.
    Image(Vec<Blob>),
}

/// A file that only we can write.
#[derive(Debug)]
pub(crate) struct Blob {
    pub(crate) file: std::fs::File,
    /// The last part of where it came from.
    pub(crate) name: Option<PathBuf>,
}

impl Verified {
    /// Copies a local file onto the file system of `tree`, and checks it. The copy has no name, so
    /// it cannot change after the check or be left behind.
    pub async fn copy(path: &Path, digest: &Digest, tree: &Tree) -> Result<Self, Error> {
        // A pipe or a device would never end.
        let metadata = tokio::fs::metadata(path).await.map_err(Error::Read)?;
        if !metadata.is_file() {
            return Err(Error::Read(io::Error::other("it is not a regular file")));
        }
        if metadata.len() > MAX_BYTES {
            return Err(Error::TooLarge);
        }
        let mut source = tokio::fs::File::open(path).await.map_err(Error::Read)?;
        let copy = cap_tempfile::TempFile::new_anonymous(&tree.directory).map_err(spool_error)?;
        let room = tree.room.try_clone().map_err(spool_error)?;
        let mut spool = Spool::open(copy.into_std(), digest, room).await?;
        spool.expect(metadata.len())?;
        let mut buffer = vec![0; CHUNK_BYTES];
        while let count @ 1.. = source.read(&mut buffer).await.map_err(Error::Read)? {
            spool.write(&buffer[..count]).await?;
        }
        Ok(Self::of(spool.finish().await?, path))
    }

    fn of(file: std::fs::File, origin: &Path) -> Self {
        Self(Content::File(Blob { file, name: origin.file_name().map(PathBuf::from) }))
    }
}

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
    /// Loads the CA certificates. With none, only plain HTTP will work.
    pub fn new(network: &Network) -> Result<Self, Error> {
        Ok(Self { route: Route::own(network)?, network: network.clone() })
    }

    /// One that reaches web servers as the node's container runtime would.
    #[must_use]
    pub fn by_way_of(&self, node: &NodeNetwork) -> Self {
        Self { route: self.route.trusting(node).by_way_of(node), network: self.network.clone() }
    }

    /// Downloads as much of `url` as `store` lacks, and checks it. That is all of it, if the
    /// store has the file from another source.
    pub async fn fetch(
        &self,
        url: &url::Url,
        digest: &Digest,
        keyring: &Keyring,
        store: &mut Store,
    ) -> Result<Verified, Error> {
        let mut session = self.session(url, keyring)?;
        let file = if store.knows_source(url.as_str(), digest)? {
            session.save(url, "*/*", digest, store).await?
        } else {
            session.download(url, "*/*", digest, store).await?
        };
        store.note_source(url.as_str(), digest)?;
        Ok(Verified::of(file, url.path().as_ref()))
    }

    /// The SHA-256 digest of what a URL leads to now. Nothing is kept.
    pub async fn digest_of(&self, url: &url::Url, keyring: &Keyring) -> Result<Digest, Error> {
        self.session(url, keyring)?.hash(url).await
    }

    fn session(&self, url: &url::Url, keyring: &Keyring) -> Result<Session, Error> {
        let logins = keyring.for_named(&url[url::Position::BeforeHost..url::Position::AfterPath]);
        Ok(Session::for_server(self.route.client(&Tls::default())?, url, logins.into_iter().next()))
    }

    /// The repository of an image such as `example.com/kata:1.2`, with its mirrors.
    pub fn repository(&self, image: &str, keyring: &Keyring) -> Repository {
        let routes = Routes { network: &self.network, own: self.route.clone(), of_node: None };
        Repository::new(&routes, image, keyring)
    }

    /// The same, which is also looked for at each of the `sources` that the node's own config has for it.
    pub fn repository_on(
        &self,
        node: &NodeNetwork,
        sources: &[Source],
        image: &str,
        keyring: &Keyring,
    ) -> Repository {
        let own = self.route.trusting(node);
        let of_node = Some((own.by_way_of(node), sources));
        Repository::new(&Routes { network: &self.network, own, of_node }, image, keyring)
    }
}
