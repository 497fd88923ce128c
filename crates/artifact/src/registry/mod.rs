//! The half of the OCI distribution protocol that pulls.

mod cosign;
mod endpoint;
mod location;
mod manifest;

use std::path::PathBuf;

use self::endpoint::Endpoint;
pub(crate) use self::location::{DOCKER_HUB, Location};
use self::manifest::{Manifest, Platform};
use crate::fetch::{Blob, Source};
use crate::session::Session;
use crate::{Digest, Error, Keyring, Network, Store, Verified};

/// An index of indexes is rare, and a deeper one is a trap.
const MAX_DEPTH: usize = 3;
const TITLE: &str = "org.opencontainers.image.title";

/// An image's repository. Each call tries its mirrors in order, and then the registry itself.
pub struct Repository {
    endpoints: Vec<Endpoint>,
    /// As it was named.
    image: String,
}

/// Which image of a repository will do.
#[derive(Debug, Clone, Copy)]
pub enum Architecture<'a> {
    /// Only one that is for this architecture, under its OCI name.
    Only(&'a str),
    /// This architecture's of an index, or a lone image whatever that says of itself.
    Preferably(&'a str),
}

/// Gives what the first endpoint to succeed at `$attempt` gives. An async closure would do, but
/// its future is not known to be `Send`.
macro_rules! from_first {
    ($repository:expr, |$endpoint:ident| $attempt:expr) => {{
        let mut failures = Vec::new();
        for $endpoint in &mut $repository.endpoints {
            match $attempt.await {
                Ok(found) => return Ok(found),
                Err(error) => failures.push(($endpoint.location.host.clone(), error)),
            }
        }
        Err(most_telling(failures))
    }};
}

/// A verdict on the image says more than that some place could not be reached.
fn most_telling(mut failures: Vec<(String, Error)>) -> Error {
    // A mirror may have an image without its signatures.
    let is_unasked = failures.iter().any(|it| matches!(it.1, Error::Download(_)));
    let is_verdict = |error: &Error| {
        !(error.may_pass() || is_unasked && matches!(error, Error::Unsigned { others: 0, .. }))
    };
    match failures.iter().position(|it| failures.len() == 1 || is_verdict(&it.1)) {
        Some(index) => failures.swap_remove(index).1,
        None => Error::Nowhere(failures),
    }
}

impl Repository {
    pub(crate) fn new(
        client: &reqwest::Client,
        network: &Network,
        image: &str,
        keyring: &Keyring,
    ) -> Self {
        let named = Location::of(image);
        let open = |location: Location| {
            let place = location.to_string();
            let credential = if location == named {
                keyring.for_named(&place)
            } else {
                keyring.for_mirror(&place)
            };
            Endpoint {
                session: Session::for_registry(client.clone(), credential, &location.path),
                scheme: if network.plain_http.contains(&location.host) { "http" } else { "https" },
                location,
            }
        };
        let endpoints = network.locations(&named).into_iter().map(open).collect();
        Self { endpoints, image: image.to_owned() }
    }

    /// The digest that the image's tag has now.
    pub async fn resolve(&mut self) -> Result<Digest, Error> {
        let tag = location::name_and_tag(&self.image).1;
        from_first!(self, |endpoint| async { endpoint.tagged(tag).await.map(|it| it.0) })
    }

    /// For a digest that the image `earlier` had too: fails if this image is named with another
    /// tag, and that leads elsewhere. The same tag may move, which is what a digest is there for.
    pub async fn ensure_new_tag_has(
        &mut self,
        digest: &Digest,
        earlier: &str,
    ) -> Result<(), Error> {
        let tag = location::written_tag(&self.image);
        let Some(tag) = tag.filter(|tag| Some(*tag) != location::written_tag(earlier)) else {
            return Ok(());
        };
        from_first!(self, |endpoint| endpoint.ensure_tagged(tag, digest))
    }

    /// Checks that `cosign sign` signed this digest with the private half of `key`, a PEM text.
    pub async fn verify(
        &mut self,
        digest: &Digest,
        key: &str,
        store: &mut Store,
    ) -> Result<(), Error> {
        let key = cosign::Key::parse(key)?;
        from_first!(self, |endpoint| key.verify(endpoint, digest, store))
    }

    /// Downloads as much of the image as `store` lacks, and checks it. If the store has it under
    /// another name, that is its manifest.
    pub async fn pull(
        &mut self,
        digest: &Digest,
        architecture: Architecture<'_>,
        store: &mut Store,
    ) -> Result<Verified, Error> {
        if !store.knows_source(&self.image, digest)? {
            self.download_manifest(digest, store).await?;
        }
        store.note_source(&self.image, digest)?;
        from_first!(self, |endpoint| pull(endpoint, digest, architecture, store))
    }

    async fn download_manifest(
        &mut self,
        digest: &Digest,
        store: &mut Store,
    ) -> Result<std::fs::File, Error> {
        from_first!(self, |endpoint| endpoint.download_manifest(digest, store))
    }
}

async fn pull(
    endpoint: &mut Endpoint,
    digest: &Digest,
    architecture: Architecture<'_>,
    store: &mut Store,
) -> Result<Verified, Error> {
    let manifest = choose(endpoint, digest, architecture, store).await?;
    store.ensure_room_for(manifest.layers.iter().map(|layer| (&layer.digest, layer.size)))?;
    let mut layers = Vec::new();
    for layer in manifest.layers {
        let name = layer.annotations.get(TITLE).map(PathBuf::from);
        layers.push(Blob { file: endpoint.blob(&layer.digest, store).await?, name });
    }
    Ok(Verified(Source::Image(layers)))
}

async fn choose(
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
