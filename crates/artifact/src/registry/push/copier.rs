//! Copies into a registry. Whatever is there already is skipped, so a copy that was cut short goes
//! on with the next layer.

use std::fs::File;
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};

use url::Url;

use super::error::CopyError;
use super::prefix::{Prefix, keeping_tag, tag_for_file};
use super::progress::{Direction, Meter, Transfer};
use super::raw_manifest::{EMPTY_CONFIG, RawManifest};
use super::target::Target;
use crate::access::keyring::Keyring;
use crate::access::location::{ImageName, Location};
use crate::digest::{Digest, Hasher};
use crate::disk::spool::{CHUNK_BYTES, unnamed_file};
use crate::error::Error;
use crate::http::route::Route;
use crate::http::session::Session;
use crate::http::tls::Tls;
use crate::registry::cosign::signature_tag;
use crate::registry::repository::Repository;
use crate::registry::source::Source;

/// How many indexes may stand above an image. A deeper one is taken to be hostile.
const MAX_DEPTH: usize = 4;

/// Where a [`Copier`] copies to, and what it may use on the way.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct CopySettings {
    /// Where the copies go.
    pub prefix: Prefix,
    /// The credentials for that registry.
    pub keyring: Keyring,
    /// A folder with room for the largest layer or file. Each is checked there before it is pushed.
    pub scratch: PathBuf,
    /// Is called as each transfer begins. By default, progress is ignored.
    pub watch: fn(&Transfer) -> Meter,
}

impl CopySettings {
    /// Settings that report no progress.
    pub fn new(prefix: Prefix, keyring: Keyring, scratch: PathBuf) -> Self {
        Self { prefix, keyring, scratch, watch: ignore_progress }
    }
}

fn ignore_progress(_: &Transfer) -> Meter {
    Box::new(|_| ())
}

/// What becomes of an image's tag if the registry has it already, for another digest.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum ExistingTag {
    /// The tag moves to the copy. That is right where the digest has just come from the tag.
    Move,
    /// The tag stays. That is right for a pinned digest, which the original's tag may have left.
    Keep,
}

/// The artifact that holds the file of a URL. Pulling it gives what the URL's download gives.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct CopiedFile {
    /// The artifact's name, with its tag.
    pub image: String,
    /// The digest of the artifact's manifest.
    pub digest: Digest,
}

/// Copies images and files into one registry. [`Downloader::copier`](crate::Downloader::copier)
/// makes one.
///
/// Dropping the future of any call leaves nothing on this machine, and the next call resumes.
pub struct Copier {
    route: Route,
    plain_http: Vec<String>,
    settings: CopySettings,
}

impl Copier {
    pub(crate) fn new(route: Route, plain_http: Vec<String>, settings: CopySettings) -> Self {
        Self { route, plain_http, settings }
    }

    /// Copies the image with this digest, for every architecture and byte for byte, to where
    /// [`Prefix::name_for`] says. The copy gets the original's tag, and one that never moves.
    ///
    /// # Errors
    ///
    /// Fails if a part of the original cannot be read or has the wrong digest, or the registry does
    /// not take it.
    pub async fn copy_image(
        &self,
        original: &mut Repository,
        digest: &Digest,
        existing_tag: ExistingTag,
    ) -> Result<(), CopyError> {
        let name = self.settings.prefix.name_for(&original.image);
        let mut target = self.open(&name)?;
        let manifest = self.copy_manifest(original, &mut target, digest, 0).await?;
        target.tag(&keeping_tag(digest), &manifest).await?;
        let parts = ImageName::parse(&name);
        if parts.tag.is_none() && name.contains('@') {
            return Ok(());
        }
        let tag = parts.tag_or_latest();
        if existing_tag == ExistingTag::Keep && target.tagged(tag).await?.is_some() {
            return Ok(());
        }
        target.tag(tag, &manifest).await
    }

    /// Copies cosign's signatures of `digest`, in each layout that [`Repository::verify`] reads.
    /// The signatures that the copy has already are kept.
    ///
    /// # Errors
    ///
    /// Fails as [`Self::copy_image`] does, and if the original has no signature.
    pub async fn copy_signatures(
        &self,
        original: &mut Repository,
        digest: &Digest,
    ) -> Result<(), CopyError> {
        let mut target = self.open(&self.settings.prefix.name_for(&original.image))?;
        let signatures = original.signatures(digest).await.map_err(CopyError::Read)?;
        if let Some(signed) = &signatures.tagged {
            self.copy_blobs(original, &mut target, signed).await?;
            add_to_signature_tag(&mut target, digest, signed).await?;
        }
        for bundle in &signatures.bundles {
            self.copy_manifest(original, &mut target, &bundle.digest, 0).await?;
        }
        list_as_referrers(&mut target, digest, &signatures.bundles).await
    }

    /// Stores the file of a URL as the one layer of a tagged artifact. `keyring` has the
    /// credentials for the URL's server.
    ///
    /// # Errors
    ///
    /// Fails if the file cannot be downloaded or has another digest, or the registry does not take
    /// it.
    pub async fn copy_file(
        &self,
        url: &Url,
        digest: &Digest,
        keyring: &Keyring,
    ) -> Result<CopiedFile, CopyError> {
        let repository = self.settings.prefix.repository_for_files(url);
        let mut target = self.open(&repository)?;
        // The config goes first, so that a login which may not push fails before a long download.
        let config = Digest::sha256(EMPTY_CONFIG);
        if target.blob_size(&config).await?.is_none() {
            let file = file_with(EMPTY_CONFIG, &self.settings.scratch)
                .map_err(|cause| self.scratch_failed(cause))?;
            self.upload(&mut target, &config, EMPTY_CONFIG.len() as u64, file).await?;
        }
        let layer = self.copy_download(url, digest, keyring, &mut target).await?;
        let name = Path::new(url.path()).file_name().and_then(|name| name.to_str());
        let manifest =
            RawManifest::for_download(name, &layer.digest, layer.size).map_err(CopyError::Read)?;
        let tag = tag_for_file(name.unwrap_or_default(), &manifest.digest);
        target.tag(&tag, &manifest).await?;
        Ok(CopiedFile { image: format!("{repository}:{tag}"), digest: manifest.digest })
    }

    /// Sees that `target` has the file of a URL as a blob. Registries know blobs by SHA-256, so a
    /// file with another kind of digest has to be downloaded to tell whether it is there.
    async fn copy_download(
        &self,
        url: &Url,
        digest: &Digest,
        keyring: &Keyring,
        target: &mut Target,
    ) -> Result<Layer, CopyError> {
        if digest.is_sha256()
            && let Some(size) = target.blob_size(digest).await?
        {
            return Ok(Layer { digest: digest.clone(), size });
        }
        let client = self.route.client(&Tls::default()).map_err(CopyError::Read)?;
        let mut session = Session::for_server(client, url, keyring.for_url(url));
        let meter = self.begin(Direction::Download, digest, None);
        let file = session.download_unnamed(url, digest, &self.settings.scratch, &*meter).await;
        drop(meter);
        let file = file.map_err(CopyError::Read)?;
        let layer = Layer::of(&file, digest).map_err(|cause| self.scratch_failed(cause))?;
        if target.blob_size(&layer.digest).await?.is_none() {
            self.upload(target, &layer.digest, layer.size, file).await?;
        }
        Ok(layer)
    }

    /// Copies a manifest after all that it names. One that is there already is still gone through,
    /// since a registry may have lost a layer, or have been given only some architectures.
    async fn copy_manifest(
        &self,
        original: &mut Repository,
        target: &mut Target,
        digest: &Digest,
        depth: usize,
    ) -> Result<RawManifest, CopyError> {
        if depth > MAX_DEPTH {
            let why = format!("its indexes go more than {MAX_DEPTH} deep");
            return Err(CopyError::Read(Error::BadImage(why)));
        }
        let present = target.manifest(digest).await?;
        let is_missing = present.is_none();
        let manifest = match present {
            Some(manifest) => manifest,
            None => original.raw_manifest(digest).await.map_err(CopyError::Read)?,
        };
        for entry in &manifest.fields.manifests {
            Box::pin(self.copy_manifest(original, target, &entry.digest, depth + 1)).await?;
        }
        self.copy_blobs(original, target, &manifest).await?;
        if is_missing {
            target.put(&digest.to_string(), &manifest).await?;
        }
        Ok(manifest)
    }

    async fn copy_blobs(
        &self,
        original: &mut Repository,
        target: &mut Target,
        manifest: &RawManifest,
    ) -> Result<(), CopyError> {
        for blob in manifest.blobs() {
            if target.blob_size(&blob.digest).await?.is_some() {
                continue;
            }
            let meter = self.begin(Direction::Download, &blob.digest, Some(blob.size));
            let file = original.unnamed_blob(&blob.digest, &self.settings.scratch, &*meter).await;
            drop(meter);
            self.upload(target, &blob.digest, blob.size, file.map_err(CopyError::Read)?).await?;
        }
        Ok(())
    }

    async fn upload(
        &self,
        target: &mut Target,
        digest: &Digest,
        size: u64,
        file: File,
    ) -> Result<(), CopyError> {
        let meter = self.begin(Direction::Upload, digest, Some(size));
        target.upload(digest, file, &*meter).await
    }

    fn open(&self, name: &str) -> Result<Target, CopyError> {
        let mut source = Source::new(Location::of(name));
        source.is_plain_http = self.plain_http.contains(&source.location.host);
        Target::open(source, &self.route, &self.settings.keyring)
    }

    fn begin(&self, direction: Direction, digest: &Digest, size: Option<u64>) -> Meter {
        (self.settings.watch)(&Transfer { direction, digest: digest.clone(), size })
    }

    fn scratch_failed(&self, cause: io::Error) -> CopyError {
        CopyError::Read(Error::Write(self.settings.scratch.clone(), cause))
    }
}

/// A file as a registry knows it.
struct Layer {
    /// The file's SHA-256.
    digest: Digest,
    size: u64,
}

impl Layer {
    /// `file` is at its start, and has the digest `checked`.
    fn of(mut file: &File, checked: &Digest) -> io::Result<Self> {
        let size = file.metadata()?.len();
        if checked.is_sha256() {
            return Ok(Self { digest: checked.clone(), size });
        }
        let mut hasher = Hasher::sha256();
        let mut buffer = vec![0; CHUNK_BYTES];
        while let count @ 1.. = file.read(&mut buffer)? {
            hasher.update(&buffer[..count]);
        }
        Ok(Self { digest: hasher.finish(), size })
    }
}

/// A file with no name in `folder`, which holds `content`.
fn file_with(content: &[u8], folder: &Path) -> io::Result<File> {
    let mut file = unnamed_file(folder)?;
    file.write_all(content)?;
    Ok(file)
}

/// Puts the signatures of `signed` under the `.sig` tag, beside any that were made at the target.
async fn add_to_signature_tag(
    target: &mut Target,
    digest: &Digest,
    signed: &RawManifest,
) -> Result<(), CopyError> {
    let tag = signature_tag(digest);
    match target.tagged(&tag).await? {
        Some(present) if present.has_layers_of(signed) => Ok(()),
        Some(present) if !signed.has_layers_of(&present) => {
            let both = signed.with_layers_of(&present).map_err(CopyError::Read)?;
            target.put(&tag, &both).await
        }
        _ => target.put(&tag, signed).await,
    }
}

/// Sees that `bundles` are found as referrers of `digest`. A registry with the referrers API has
/// listed them by itself. For any other, the client keeps the list under a tag.
async fn list_as_referrers(
    target: &mut Target,
    digest: &Digest,
    bundles: &[RawManifest],
) -> Result<(), CopyError> {
    let listed = target.referrers(digest).await?;
    let unlisted = Vec::from_iter(bundles.iter().filter(|bundle| !listed.contains(&bundle.digest)));
    if unlisted.is_empty() {
        return Ok(());
    }
    let tag = digest.with_dash();
    let existing = target.tagged(&tag).await?;
    let index = RawManifest::of_referrers(existing.as_ref(), &unlisted).map_err(CopyError::Read)?;
    target.put(&tag, &index).await
}
