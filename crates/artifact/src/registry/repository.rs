//! Pulls an image from the first of its mirrors, or its registry, that has it.

use std::path::PathBuf;

use super::cosign;
use super::endpoint::Endpoint;
use super::failures::Failures;
use super::manifest::{DOWNLOAD, EMPTY, Manifest, Platform, TITLE};
use super::source::Source;
use crate::access::keyring::Keyring;
use crate::access::location::{ImageName, Location};
use crate::access::network::Network;
use crate::digest::Digest;
use crate::disk::store::Store;
use crate::disk::verified::{Blob, Verified};
use crate::error::Error;
use crate::http::route::Route;

/// How many manifests are followed to reach an image. An index of indexes is rare, and a deeper one
/// is taken to be hostile.
const MAX_DEPTH: usize = 3;

/// An image's repository. Each call tries the mirrors in order, and then the registry itself.
///
/// If every place fails, the error is the one that says most about the image, or else
/// [`Error::Nowhere`] with the failure of each place.
pub struct Repository {
    pub(super) endpoints: Vec<Endpoint>,
    /// The image's name, as the caller wrote it.
    pub(super) image: String,
}

/// The ways to a registry.
pub(crate) struct Routes<'a> {
    pub(crate) network: &'a Network,
    pub(crate) own: Route,
    pub(crate) of_node: Option<NodeRoute<'a>>,
}

/// The route of the node's daemon, and the places where the daemon would look for the image.
pub(crate) struct NodeRoute<'a> {
    pub(crate) route: Route,
    pub(crate) sources: &'a [Source],
}

/// Which image of a repository will do.
#[derive(Debug, Clone, Copy)]
pub enum Architecture<'a> {
    /// Only an image for this architecture, which is given by its OCI name.
    Only(&'a str),
    /// This architecture's image from an index, or a lone image whatever architecture it claims.
    Preferably(&'a str),
}

/// Runs `$attempt` on each endpoint whose source has `$serves` set, and returns the first success
/// from the calling function. An async closure would do, but its future is not known to be `Send`.
macro_rules! from_first {
    ($repository:expr, $serves:ident, |$endpoint:ident| $attempt:expr) => {{
        let mut failures = Failures::default();
        for $endpoint in &mut $repository.endpoints {
            if $endpoint.source.$serves && !failures.has_answered(&$endpoint.source) {
                match $attempt.await {
                    Ok(found) => return Ok(found),
                    Err(error) => failures.add(&$endpoint.source, error),
                }
            }
        }
        Err(failures.most_telling(&Location::of(&$repository.image)))
    }};
}
pub(super) use from_first;

impl Repository {
    /// Orders the endpoints: Shimwright's own mirrors, and then the node's sources. The registry
    /// itself is also tried from this process's network, where a cluster's names resolve. That try
    /// comes last, or before the node's sources if `network` says how to reach the registry.
    pub(crate) fn new(routes: &Routes<'_>, image: &str, keyring: &Keyring) -> Self {
        let named = Location::of(image);
        let network = routes.network;
        let own = |location: Location| {
            let mut source = Source::new(location);
            source.is_plain_http = network.plain_http.contains(&source.location.host);
            Endpoint::new(source, &routes.own, &named, keyring)
        };
        let mut endpoints = Vec::from_iter(network.mirrors_of(&named).into_iter().map(own));
        let own_mirrors = endpoints.len();
        if let Some(NodeRoute { route, sources }) = &routes.of_node {
            let open = |source: &Source| Endpoint::new(source.clone(), route, &named, keyring);
            endpoints.extend(sources.iter().map(open));
        }
        let is_configured = network.proxy.is_some() || network.plain_http.contains(&named.host);
        endpoints
            .insert(if is_configured { own_mirrors } else { endpoints.len() }, own(named.clone()));
        Self { endpoints, image: image.to_owned() }
    }

    /// The digest that the image's tag has now.
    ///
    /// # Errors
    ///
    /// Fails if no place gives a usable manifest for the tag.
    ///
    /// # Cancellation
    ///
    /// Dropping the future leaves nothing behind.
    pub async fn resolve(&mut self) -> Result<Digest, Error> {
        let tag = ImageName::parse(&self.image).tag_or_latest();
        from_first!(self, serves_tags, |endpoint| async {
            endpoint.tagged(tag).await.map(|tagged| tagged.digest)
        })
    }

    /// Checks that a new tag leads to `digest`, when the image's name has changed from `earlier`
    /// and its digest has not. That catches an edit of the tag that forgot the digest. An unchanged
    /// tag is not checked: it may have moved, and pinning a digest is meant to survive that.
    ///
    /// # Errors
    ///
    /// [`Error::DigestMismatch`] if the new tag leads elsewhere. Also fails if no place resolves
    /// the tag.
    ///
    /// # Cancellation
    ///
    /// Dropping the future leaves nothing behind.
    pub async fn ensure_new_tag_has(
        &mut self,
        digest: &Digest,
        earlier: &str,
    ) -> Result<(), Error> {
        let Some(tag) = ImageName::parse(&self.image).tag else { return Ok(()) };
        if ImageName::parse(earlier).tag == Some(tag) {
            return Ok(());
        }
        from_first!(self, serves_tags, |endpoint| endpoint.ensure_tagged(tag, digest))
    }

    /// Checks that `cosign sign` signed this digest with the private half of `key`, a PEM text.
    ///
    /// # Errors
    ///
    /// [`Error::Unsigned`] if the key made no signature of the digest, and [`Error::BadKey`] or
    /// [`Error::UncheckableKey`] if the key cannot be used. Also fails if the signatures cannot be
    /// fetched.
    ///
    /// # Cancellation
    ///
    /// The bytes that have arrived stay in `store`, and the next call resumes from there.
    pub async fn verify(
        &mut self,
        digest: &Digest,
        key: &str,
        store: &mut Store,
    ) -> Result<(), Error> {
        let key = cosign::Key::parse(key)?;
        from_first!(self, serves_digests, |endpoint| key.verify(endpoint, digest, store))
    }

    /// Downloads as much of the image as `store` lacks, and checks every digest. If the store has
    /// the image under another name, only the manifest is downloaded again, to show that this name
    /// gives it too.
    ///
    /// # Errors
    ///
    /// Fails if no place gives the image, it has nothing for `architecture`, a digest is wrong, or
    /// it does not fit in the store.
    ///
    /// # Cancellation
    ///
    /// The bytes that have arrived stay in `store`, and the next call resumes from there.
    pub async fn pull(
        &mut self,
        digest: &Digest,
        architecture: Architecture<'_>,
        store: &mut Store,
    ) -> Result<Verified, Error> {
        if !store.has_noted_source(&self.image, digest)? {
            self.download_manifest(digest, store).await?;
        }
        store.note_source(&self.image, digest)?;
        from_first!(self, serves_digests, |endpoint| pull(endpoint, digest, architecture, store))
    }

    /// Downloads one layer or config, unless `store` has it, and checks its digest.
    ///
    /// # Errors
    ///
    /// Fails if no place gives the blob, its digest is wrong, or it does not fit in the store.
    ///
    /// # Cancellation
    ///
    /// The bytes that have arrived stay in `store`, and the next call resumes from there.
    pub async fn blob(
        &mut self,
        digest: &Digest,
        store: &mut Store,
    ) -> Result<std::fs::File, Error> {
        from_first!(self, serves_digests, |endpoint| endpoint.blob(digest, store))
    }

    async fn download_manifest(
        &mut self,
        digest: &Digest,
        store: &mut Store,
    ) -> Result<std::fs::File, Error> {
        from_first!(self, serves_digests, |endpoint| endpoint.download_manifest(digest, store))
    }
}

async fn pull(
    endpoint: &mut Endpoint,
    digest: &Digest,
    architecture: Architecture<'_>,
    store: &mut Store,
) -> Result<Verified, Error> {
    let manifest = choose_manifest(endpoint, digest, architecture, store).await?;
    store.ensure_space_for(manifest.layers.iter().map(|layer| (&layer.digest, layer.size)))?;
    if let [layer] = manifest.layers.as_slice()
        && layer.media_type == DOWNLOAD
    {
        let file = endpoint.blob(&layer.digest, store).await?;
        let name = layer.annotations.get(TITLE).map_or("", String::as_str);
        return Ok(Verified::of_file(file, name.as_ref()));
    }
    let mut layers = Vec::new();
    for layer in manifest.layers.into_iter().filter(|layer| layer.media_type != EMPTY) {
        let name = layer.annotations.get(TITLE).map(PathBuf::from);
        layers.push(Blob { file: endpoint.blob(&layer.digest, store).await?, name });
    }
    Ok(Verified::of_image(layers))
}

/// Follows indexes from `digest` down to the manifest of one image.
async fn choose_manifest(
    endpoint: &mut Endpoint,
    digest: &Digest,
    architecture: Architecture<'_>,
    store: &mut Store,
) -> Result<Manifest, Error> {
    let (Architecture::Only(wanted) | Architecture::Preferably(wanted)) = architecture;
    let missing = || Error::NoPlatform(wanted.to_owned());
    let mut digest = digest.clone();
    for _ in 0..MAX_DEPTH {
        let manifest = endpoint.manifest(&digest, store).await?;
        if !manifest.manifests.is_empty() {
            digest = manifest.entry_for(wanted).ok_or_else(missing)?.digest.clone();
            continue;
        }
        if let (Architecture::Only(_), Some(config)) = (architecture, manifest.image_config()) {
            let platform: Platform = endpoint.document(&config.digest, store).await?;
            if !platform.architecture.is_empty() && !platform.suits(wanted) {
                return Err(missing());
            }
        }
        return Ok(manifest);
    }
    Err(Error::BadImage(format!("its indexes go more than {MAX_DEPTH} deep")))
}
