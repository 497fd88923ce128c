//! Gets a payload's artifacts: from a file on the node, from a web server, or from a registry.

use camino::Utf8PathBuf;
use shimwright_api::{Artifact, Digest, ImageName, Payload, Pin, Variables};
use shimwright_artifact::{Architecture, Keyring, Repository, Selection, Store, Tree, Verified};
use shimwright_node_plan::artifact_history::ArtifactHistory;
use url::Url;

use super::registries::repository::{new_downloader, node_network, open_repository};
use super::secret::secret_of;
use crate::interface::cause::Cause;
use crate::interface::error::Error;
use crate::node::context::Node;

/// An artifact, and the part of it to unpack.
pub(crate) struct SelectedArtifact {
    pub(crate) artifact: Artifact,
    pub(crate) selection: Selection,
    /// For a module image: the field of the mapping that needs this part. A mapping has no `from`.
    pub(crate) module_field: Option<&'static str>,
}

/// Where an artifact is fetched from.
pub(super) enum ArtifactAddress {
    Node(Utf8PathBuf),
    Web(Url),
    Registry,
}

impl ArtifactAddress {
    pub(super) fn of(artifact: &Artifact, variables: &Variables) -> Result<Self, Error> {
        let Some(url) = &artifact.url else { return Ok(Self::Registry) };
        let unusable = |cause: Cause| Error::Url(shown(artifact).to_owned(), cause);
        let url =
            Url::parse(&variables.expand(url.as_str())).map_err(|cause| unusable(cause.into()))?;
        match url.to_file_path() {
            Ok(path) if url.scheme() == "file" => {
                Utf8PathBuf::try_from(path).map(Self::Node).map_err(|cause| unusable(cause.into()))
            }
            _ => Ok(Self::Web(url)),
        }
    }
}

/// An artifact's name in messages. A URL's query is left out, since it may hold a signature.
pub(crate) fn shown(artifact: &Artifact) -> &str {
    let url = artifact.url.as_ref().and_then(|url| url.as_str().split(['?', '#']).next());
    url.or(artifact.image.as_ref().map(|image| image.as_str())).unwrap_or_default()
}

/// Asks the registries about each image that has no digest yet.
pub(crate) async fn resolve_tags(node: &Node, mut payload: Payload) -> Result<Payload, Error> {
    let has_only_a_tag =
        |artifact: &&Artifact| artifact.image.is_some() && artifact.digest.is_none();
    while let Some(artifact) = payload.artifacts.iter().find(has_only_a_tag)
        && let Some(image) = &artifact.image
    {
        let pin = Pin::new(image.clone(), digest_of(node, artifact, image).await?);
        payload = payload.pinned(&[pin]);
    }
    Ok(payload)
}

/// Asks the registry which digest the tag of `image` stands for now.
pub(crate) async fn digest_of(
    node: &Node,
    artifact: &Artifact,
    image: &ImageName,
) -> Result<Digest, Error> {
    let mut opened = open_repository(node, artifact, image.as_str()).await?;
    let digest = opened.repository.resolve().await;
    let digest = digest.map_err(|cause| opened.explain(image.as_str(), cause))?;
    tracing::info!(%image, %digest, "resolved");
    digest
        .to_string()
        .parse::<Digest>()
        .map_err(|cause| Error::Url(image.to_string(), cause.into()))
}

/// Gets an artifact ready to be unpacked into `tree`.
pub(crate) async fn obtain(
    node: &Node,
    artifact: &Artifact,
    variables: &Variables,
    history: ArtifactHistory<'_>,
    tree: &Tree,
    store: &mut Store,
) -> Result<Verified, Error> {
    let path = match ArtifactAddress::of(artifact, variables)? {
        ArtifactAddress::Node(path) => path,
        ArtifactAddress::Web(url) => {
            return pull_artifact(node, artifact, Some(url), variables, history, store).await;
        }
        ArtifactAddress::Registry => {
            return pull_artifact(node, artifact, None, variables, history, store).await;
        }
    };
    let copied = async {
        let local = node.root.local(&path).map_err(shimwright_artifact::Error::Read)?;
        Verified::copy(&local, &expected_digest(artifact)?, tree).await
    };
    copied.await.map_err(|cause| Error::Artifact(shown(artifact).to_owned(), cause))
}

/// Downloads what `store` lacks of an artifact: from `url`, or else from its registry.
pub(super) async fn pull_artifact(
    node: &Node,
    artifact: &Artifact,
    url: Option<Url>,
    variables: &Variables,
    history: ArtifactHistory<'_>,
    store: &mut Store,
) -> Result<Verified, Error> {
    let name = shown(artifact);
    let failed = |cause: shimwright_artifact::Error| Error::Artifact(name.to_owned(), cause);
    let digest = expected_digest(artifact).map_err(failed)?;
    if matches!(history, ArtifactHistory::Downloaded | ArtifactHistory::Installed) {
        store.note_source(url.as_ref().map_or(name, Url::as_str), &digest).map_err(failed)?;
    }
    let wanted = ImagePull { artifact, digest, arch: variables.arch.to_string(), history };
    if history == ArtifactHistory::Downloaded {
        // The earlier download has put all of it in the store, so no credentials are needed.
        let downloader = new_downloader(node)?;
        let no_logins = Keyring::default();
        let kept = match &url {
            Some(url) => downloader.fetch(url, &wanted.digest, &no_logins, store).await,
            None => wanted.pull(&mut downloader.repository(name, &no_logins), store).await,
        };
        return kept.map_err(failed);
    }
    tracing::info!(artifact = name, "fetching");
    if let Some(url) = &url {
        let keyring = secret_of(node, artifact, name).await?;
        return fetch_file(node, url, &wanted.digest, &keyring, store).await.map_err(failed);
    }
    let mut opened = open_repository(node, artifact, name).await?;
    let pulled = wanted.pull(&mut opened.repository, store).await;
    pulled.map_err(|cause| opened.explain(name, cause))
}

/// Downloads a URL over this process's network, where a cluster's names resolve. If nothing answers
/// there, it tries the network of the node's daemon.
async fn fetch_file(
    node: &Node,
    url: &Url,
    digest: &shimwright_artifact::Digest,
    keyring: &Keyring,
    store: &mut Store,
) -> Result<Verified, shimwright_artifact::Error> {
    let downloader = shimwright_artifact::Downloader::new(&node.settings.network)?;
    let first_error = match downloader.fetch(url, digest, keyring, store).await {
        Err(error) if error.is_unanswered() => error,
        answered => return answered,
    };
    let Some(network) = node_network(node).await else { return Err(first_error) };
    let second = downloader.by_way_of(&network).fetch(url, digest, keyring, store).await;
    second.map_err(|error| if error.is_unanswered() { first_error } else { error })
}

/// An image that is to be pulled.
struct ImagePull<'a> {
    artifact: &'a Artifact,
    digest: shimwright_artifact::Digest,
    arch: String,
    history: ArtifactHistory<'a>,
}

impl ImagePull<'_> {
    async fn pull(
        &self,
        repository: &mut Repository,
        store: &mut Store,
    ) -> Result<Verified, shimwright_artifact::Error> {
        let Self { artifact, digest, arch, history } = self;
        if let ArtifactHistory::Renamed(earlier) = history {
            repository.ensure_new_tag_has(digest, earlier.as_str()).await?;
        }
        if *history != ArtifactHistory::Downloaded
            && let Some(signature) = &artifact.signature
        {
            repository.verify(digest, signature.cosign_key.as_str(), store).await?;
        }
        let architecture =
            if artifact.arch.is_some() { Architecture::Preferably } else { Architecture::Only };
        repository.pull(digest, architecture(arch), store).await
    }
}

fn expected_digest(
    artifact: &Artifact,
) -> Result<shimwright_artifact::Digest, shimwright_artifact::Error> {
    artifact.digest.as_ref().map_or("", Digest::as_str).parse()
}
