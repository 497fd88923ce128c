//! Makes the copies, each once, and shows their progress.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;

use console::style;
use serde_json::Value;
use shimwright_api::Signature;
use shimwright_artifact::{
    CopiedFile, Copier, CopyError, CopySettings, Digest, Direction, ExistingTag, Keyring, Meter,
    Prefix, Store, Transfer,
};
use url::Url;

use crate::error::{Cause, Error};
use crate::manifests::artifacts::redacted;
use crate::manifests::digests::{DigestFinder, docker_credentials};
use crate::output;
use crate::output::progress::Progress;

/// Where a layer waits between its download and its upload, unless `TMPDIR` is set. Many systems
/// keep `/tmp` in memory.
const SCRATCH: &str = "/var/tmp";
/// A smaller transfer is over before its progress could be read.
const WORTH_SHOWING: u64 = 1 << 20;

/// Why a copy failed, where its cause alone would not say what to do.
#[derive(Debug, thiserror::Error)]
enum Failure {
    #[error(
        "{0}. The login is the one that `docker login` writes to ~/.docker/config.json; no credential helper is asked"
    )]
    Login(#[source] CopyError),
    #[error("its copy fails the check of the signature: {0}")]
    CopyUnsigned(#[source] Cause),
}

/// An image as a manifest asks for it.
pub(super) struct WantedImage<'a> {
    pub(super) name: &'a str,
    /// The digest that the manifest gives beside the name.
    pub(super) digest: Option<&'a str>,
    pub(super) signature: Option<&'a Signature>,
}

impl<'a> WantedImage<'a> {
    /// An image of which only the name is given.
    pub(super) fn named(name: &'a str) -> Self {
        Self { name, digest: None, signature: None }
    }
}

pub(super) struct Copies<'a> {
    pub(super) prefix: Prefix,
    /// The credentials that `docker login` has stored.
    pub(super) logins: Keyring,
    finder: DigestFinder<'a>,
    copier: Copier,
    /// The digest of each tag, so that two uses of an image get one release.
    resolved: BTreeMap<String, Digest>,
    /// The images that have been copied, as `name@digest`.
    copied: BTreeSet<String>,
}

impl<'a> Copies<'a> {
    pub(super) fn new(finder: DigestFinder<'a>, prefix: Prefix) -> Self {
        let logins = docker_credentials().unwrap_or_default();
        let scratch = std::env::var_os("TMPDIR").filter(|folder| !folder.is_empty());
        let scratch = scratch.map_or_else(|| PathBuf::from(SCRATCH), PathBuf::from);
        let mut settings = CopySettings::new(prefix.clone(), logins.clone(), scratch);
        settings.watch = show_progress;
        let copier = finder.downloader.copier(settings);
        Self { prefix, logins, finder, copier, resolved: BTreeMap::new(), copied: BTreeSet::new() }
    }

    /// The credentials for the source of an artifact or a mapping. Its Secret is done without if it
    /// cannot be read, since a machine outside the air gap often has no cluster.
    pub(super) async fn keyring(&self, source: &Value) -> Keyring {
        if let Some(secret) = source["secretRef"].as_str() {
            match self.finder.keyring_of(secret).await {
                Ok(keyring) => return keyring,
                Err(cause) => {
                    output::note(format_args!("trying a source without its secretRef: {cause}"));
                }
            }
        }
        if source["url"].is_string() { Keyring::default() } else { self.logins.clone() }
    }

    pub(super) async fn tags(
        &self,
        repository: &str,
        keyring: &Keyring,
    ) -> Result<Vec<String>, shimwright_artifact::Error> {
        self.finder.downloader.repository(repository, keyring).tags().await
    }

    /// The digest that an image's tag had when it was first asked for.
    pub(super) async fn resolve(
        &mut self,
        image: &str,
        keyring: &Keyring,
    ) -> Result<Digest, shimwright_artifact::Error> {
        if let Some(digest) = self.resolved.get(image) {
            return Ok(digest.clone());
        }
        let digest = self.finder.downloader.repository(image, keyring).resolve().await?;
        self.resolved.insert(image.to_owned(), digest.clone());
        Ok(digest)
    }

    /// Copies an image, and returns the digest that was copied.
    pub(super) async fn image(
        &mut self,
        image: &WantedImage<'_>,
        keyring: &Keyring,
    ) -> Result<Digest, Error> {
        let copied = self.copy_image(image, keyring).await;
        copied.map_err(|cause| Error::Copy(image.name.to_owned(), cause))
    }

    async fn copy_image(
        &mut self,
        image: &WantedImage<'_>,
        keyring: &Keyring,
    ) -> Result<Digest, Cause> {
        let in_name = image.name.split_once('@').map(|(_name, digest)| digest);
        let (digest, existing_tag) = match image.digest.or(in_name) {
            Some(pinned) => (pinned.parse::<Digest>()?, ExistingTag::Keep),
            None => (self.resolve(image.name, keyring).await?, ExistingTag::Move),
        };
        // An image that no node would accept is refused before its layers are downloaded.
        if let Some(signature) = image.signature {
            self.verify(image.name, &digest, signature, keyring).await?;
        }
        let mut original = self.finder.downloader.repository(image.name, keyring);
        if self.copied.insert(format!("{}@{digest}", image.name)) {
            announce(image.name);
            let copied = self.copier.copy_image(&mut original, &digest, existing_tag).await;
            copied.map_err(explained)?;
        }
        if let Some(signature) = image.signature {
            self.copier.copy_signatures(&mut original, &digest).await.map_err(explained)?;
            let copy = self.prefix.name_for(image.name);
            let verified = self.verify(&copy, &digest, signature, &self.logins).await;
            verified.map_err(Failure::CopyUnsigned)?;
        }
        Ok(digest)
    }

    /// Checks a signature as a node would. The store is new, so that this registry has to give
    /// every part.
    async fn verify(
        &self,
        image: &str,
        digest: &Digest,
        signature: &Signature,
        keyring: &Keyring,
    ) -> Result<(), Cause> {
        let folder = tempfile::tempdir()?;
        let mut store = Store::new(&folder.path().join("signatures"));
        let mut repository = self.finder.downloader.repository(image, keyring);
        Ok(repository.verify(digest, signature.cosign_key.as_str(), &mut store).await?)
    }

    /// Copies the file of a URL, which must have this digest.
    pub(super) async fn file(
        &self,
        url: &Url,
        digest: &str,
        keyring: &Keyring,
    ) -> Result<CopiedFile, Error> {
        let shown = redacted(url.as_str());
        let failed = |cause: Cause| Error::Copy(shown.clone(), cause);
        let digest = digest.parse::<Digest>().map_err(|cause| failed(cause.into()))?;
        announce(&shown);
        self.copier.copy_file(url, &digest, keyring).await.map_err(explained).map_err(failed)
    }
}

fn explained(error: CopyError) -> Cause {
    if matches!(error, CopyError::Push(_, shimwright_artifact::Error::Refused(_))) {
        return Failure::Login(error).into();
    }
    error.into()
}

fn announce(source: &str) {
    eprintln!("{} {source}", style("Copying").for_stderr().green().bold());
}

fn show_progress(transfer: &Transfer) -> Meter {
    let size = transfer.size;
    if size.is_some_and(|size| size < WORTH_SHOWING) {
        return Box::new(|_| ());
    }
    let verb = match transfer.direction {
        Direction::Download => "Downloading",
        Direction::Upload => "Uploading",
    };
    // The algorithm and twelve digits, as registries' own clients shorten a digest.
    let short = String::from_iter(transfer.digest.to_string().chars().take(19));
    let progress = Progress::start(format!("{verb} {short}"));
    Box::new(move |done| progress.set(done, size))
}
