//! Gets an artifact's bytes into a nameless file, and checks them.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use tokio::io::{AsyncReadExt, AsyncSeekExt, AsyncWriteExt};

use crate::digest::Hasher;
use crate::{Digest, Error, MAX_BYTES, Tree};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(15);
/// A download may take as long as it needs, while bytes keep coming.
const STALL_TIMEOUT: Duration = Duration::from_secs(60);

/// An artifact that has the digest that was asked for. Nothing else can be unpacked.
///
/// It is a private copy with no name, so it cannot change after the check or be left behind.
#[derive(Debug)]
pub struct Verified {
    pub(crate) file: std::fs::File,
    /// The last part of where it came from.
    pub(crate) name: Option<PathBuf>,
}

impl Verified {
    /// Copies a local file onto the file system of `tree`, and checks it.
    pub async fn copy(path: &Path, digest: &Digest, tree: &Tree) -> Result<Self, Error> {
        // A pipe or a device would never end.
        let metadata = tokio::fs::metadata(path).await.map_err(Error::Read)?;
        if !metadata.is_file() {
            return Err(Error::Read(io::Error::other("it is not a regular file")));
        }
        let mut source = tokio::fs::File::open(path).await.map_err(Error::Read)?;
        let mut spool = Spool::new(tree, digest, Some(metadata.len()))?;
        let mut buffer = vec![0; 256 << 10];
        while let count @ 1.. = source.read(&mut buffer).await.map_err(Error::Read)? {
            spool.write(&buffer[..count]).await?;
        }
        spool.finish(path).await
    }
}

/// An HTTP client that trusts the system's CA certificates and honours the proxy variables.
#[derive(Debug, Clone)]
pub struct Downloader(reqwest::Client);

impl Downloader {
    /// Loads the CA certificates. With none, only plain HTTP will work.
    pub fn new() -> Result<Self, Error> {
        let mut roots = rustls::RootCertStore::empty();
        roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
        #[allow(deprecated, reason = "kube uses this provider, and a binary needs only one")]
        let provider = Arc::new(rustls::crypto::ring::default_provider());
        let tls = rustls::ClientConfig::builder_with_provider(provider)
            .with_safe_default_protocol_versions()
            .map_err(|error| Error::Download(error.to_string()))?
            .with_root_certificates(roots)
            .with_no_client_auth();
        let client = reqwest::Client::builder()
            .tls_backend_preconfigured(tls)
            .user_agent(concat!("shimwright/", env!("CARGO_PKG_VERSION")))
            .connect_timeout(CONNECT_TIMEOUT)
            .read_timeout(STALL_TIMEOUT);
        client.build().map(Self).map_err(download_error)
    }

    /// Downloads `url` onto the file system of `tree`, and checks it.
    pub async fn fetch(
        &self,
        url: &url::Url,
        digest: &Digest,
        tree: &Tree,
    ) -> Result<Verified, Error> {
        let mut response = self.0.get(url.clone()).send().await.map_err(download_error)?;
        if !response.status().is_success() {
            return Err(Error::Download(format!("the server answered {}", response.status())));
        }
        let mut spool = Spool::new(tree, digest, response.content_length())?;
        while let Some(chunk) = response.chunk().await.map_err(download_error)? {
            spool.write(&chunk).await?;
        }
        spool.finish(url.path().as_ref()).await
    }
}

/// The outer layers of a client error only say that a request failed.
fn download_error(error: reqwest::Error) -> Error {
    let error = error.without_url();
    let causes = std::iter::successors(Some(&error as &dyn std::error::Error), |it| it.source());
    Error::Download(causes.last().map(ToString::to_string).unwrap_or_default())
}

struct Spool<'a> {
    file: tokio::fs::File,
    hasher: Hasher,
    expected: &'a Digest,
    length: u64,
}

fn spool_error(cause: io::Error) -> Error {
    Error::Write("a temporary copy".into(), cause)
}

impl<'a> Spool<'a> {
    fn new(tree: &Tree, expected: &'a Digest, announced: Option<u64>) -> Result<Self, Error> {
        if announced.is_some_and(|length| length > MAX_BYTES) {
            return Err(Error::TooLarge);
        }
        let file = cap_tempfile::TempFile::new_anonymous(&tree.directory).map_err(spool_error)?;
        Ok(Self {
            file: file.into_std().into(),
            hasher: Hasher::like(expected),
            expected,
            length: 0,
        })
    }

    async fn write(&mut self, bytes: &[u8]) -> Result<(), Error> {
        self.length += bytes.len() as u64;
        if self.length > MAX_BYTES {
            return Err(Error::TooLarge);
        }
        self.hasher.update(bytes);
        self.file.write_all(bytes).await.map_err(spool_error)
    }

    async fn finish(mut self, origin: &Path) -> Result<Verified, Error> {
        let found = self.hasher.finish();
        if found != *self.expected {
            return Err(Error::DigestMismatch { expected: self.expected.clone(), found });
        }
        self.file.flush().await.map_err(spool_error)?;
        self.file.rewind().await.map_err(spool_error)?;
        Ok(Verified {
            file: self.file.into_std().await,
            name: origin.file_name().map(PathBuf::from),
        })
    }
}
