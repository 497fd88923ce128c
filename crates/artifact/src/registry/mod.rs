//! The half of the OCI distribution protocol that pulls.

mod cosign;
mod endpoint;
mod location;
mod manifest;
mod source;

use std::path::PathBuf;

use self::endpoint::Endpoint;
pub(crate) use self::location::DOCKER_HUB;
pub use self::location::Location;
use self::manifest::{Manifest, Platform};
pub use self::source::Source;
use crate::fetch::{Blob, Content};
use crate::http::Route;
use crate::{Digest, Error, Keyring, Network, Store, Verified};

/// An index of indexes is rare, and a deeper one is a trap.
const MAX_DEPTH: usize = 3;
const TITLE: &str = "org.opencontainers.image.title";
/// What stands in for the layers of an artifact that has none.
const NO_LAYER: &str = "application/vnd.oci.empty.v1+json";

/// An image's repository. Each call tries its mirrors in order, and then the registry itself.
pub struct Repository {
    endpoints: Vec<Endpoint>,
    /// As it was named.
    image: String,
}

/// The ways to a registry.
pub(crate) struct Routes<'a> {
    pub(crate) network: &'a Network,
    pub(crate) own: Route,
    /// The container runtime's, and where that would look for the image.
    pub(crate) of_node: Option<(Route, &'a [Source])>,
}

/// Which image of a repository will do.
#[derive(Debug, Clone, Copy)]
pub enum Architecture<'a> {
    /// Only one that is for this architecture, under its OCI name.
    Only(&'a str),
    /// This architecture's of an index, or a lone image whatever that says of itself.
    Preferably(&'a str),
}

/// Gives what the first endpoint that `$serves` and succeeds at `$attempt` gives. An async closure
/// would do, but its future is not known to be `Send`.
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

/// What came of asking each place. One place may be tried by several routes.
#[derive(Default)]
struct Failures(Vec<(Source, Error)>);

impl Failures {
    fn has_answered(&self, place: &Source) -> bool {
        self.0.iter().any(|(asked, error)| asked.is_same_place(place) && !error.is_unanswered())
    }

    /// Of one place's failures, the first stands until one comes that has got further.
    fn add(&mut self, place: &Source, error: Error) {
        let progress = |error: &Error| match error {
            Error::NoTls => 0,
            Error::Download(_) => 1,
            _ if error.is_unanswered() => 2,
            _ => 3,
        };
        match self.0.iter_mut().find(|(asked, _)| asked.is_same_place(place)) {
            Some((_, earlier)) if progress(&error) > progress(earlier) => *earlier = error,
            Some(_) => {}
            None => self.0.push((place.clone(), error)),
        }
    }

    /// A verdict on the image says more than that some place could not be reached.
    fn most_telling(self, named: &Location) -> Error {
        let Self(mut failures) = self;
        failures.sort_by_key(|(place, _)| place.location == *named);
        // A mirror may have an image without its signatures.
        let is_unasked = failures.iter().any(|(_, error)| error.is_busy());
        let is_verdict = |error: &Error| {
            !(error.is_transient()
                || is_unasked && matches!(error, Error::Unsigned { others: 0, .. }))
        };
        match failures.iter().position(|(_, error)| failures.len() == 1 || is_verdict(error)) {
            Some(index) => failures.swap_remove(index).1,
            None => Error::Nowhere(
                failures.into_iter().map(|(place, error)| (place.location.host, error)).collect(),
            ),
        }
    }
}

impl Repository {
    /// Shimwright's own mirrors come first, and then the node's sources. The registry itself is
    /// also tried from here, where a cluster's names resolve: first, if a setting says how.
    pub(crate) fn new(routes: &Routes<'_>, image: &str, keyring: &Keyring) -> Self {
        let (named, network) = (Location::of(image), routes.network);
        let own = |location: Location| {
            let mut source = Source::new(location);
            source.is_plain_http = network.plain_http.contains(&source.location.host);
            Endpoint::new(source, &routes.own, &named, keyring)
        };
        let mut endpoints = Vec::from_iter(network.mirrors_of(&named).into_iter().map(own));
        let own_mirrors = endpoints.len();
        if let Some((route, sources)) = &routes.of_node {
            let open = |source: &Source| Endpoint::new(source.clone(), route, &named, keyring);
            endpoints.extend(sources.iter().map(open));
        }
        let is_set = network.proxy.is_some() || network.plain_http.contains(&named.host);
        endpoints.insert(if is_set { own_mirrors } else { endpoints.len() }, own(named.clone()));
        Self { endpoints, image: image.to_owned() }
    }

    /// The digest that the image's tag has now.
    pub async fn resolve(&mut self) -> Result<Digest, Error> {
        let tag = location::name_and_tag(&self.image).1;
        from_first!(self, serves_tags, |endpoint| async {
            endpoint.tagged(tag).await.map(|it| it.0)
        })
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
        from_first!(self, serves_tags, |endpoint| endpoint.ensure_tagged(tag, digest))
    }

    /// Checks that `cosign sign` signed this digest with the private half of `key`, a PEM text.
    pub async fn verify(
        &mut self,
        digest: &Digest,
        key: &str,
        store: &mut Store,
    ) -> Result<(), Error> {
        let key = cosign::Key::parse(key)?;
        from_first!(self, serves_digests, |endpoint| key.verify(endpoint, digest, store))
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
        from_first!(self, serves_digests, |endpoint| pull(endpoint, digest, architecture, store))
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
    let manifest = choose(endpoint, digest, architecture, store).await?;
    store.ensure_room_for(manifest.layers.iter().map(|layer| (&layer.digest, layer.size)))?;
    let mut layers = Vec::new();
    for layer in manifest.layers.into_iter().filter(|layer| layer.media_type != NO_LAYER) {
        let name = layer.annotations.get(TITLE).map(PathBuf::from);
        layers.push(Blob { file: endpoint.blob(&layer.digest, store).await?, name });
    }
    Ok(Verified(Content::Image(layers)))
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
