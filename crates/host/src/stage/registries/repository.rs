//! Opens an image's repository as the node would, so that a download gets whatever a pod here
//! could.
//!
//! The node's settings are read anew for each download. A setting that cannot be read is left out
//! with a warning, so that it does not keep us from a server that does not need it.

use shimwright_api::Artifact;
use shimwright_artifact::{Downloader, Keyring, Location, NodeNetwork, Repository, Source};
use shimwright_containerd_config::Config;
use shimwright_node_plan::record::Engine;

use super::providers::ask_providers;
use super::pulls::PullConfig;
use super::{containerd, crio, logins, network};
use crate::interface::cause::SharedCause;
use crate::interface::error::Error;
use crate::node::context::Node;
use crate::observe::daemon::find::find_daemon;
use crate::stage::secret::secret_of;
use crate::store::record::read_record;

/// An image's repository, with all the mirrors and credentials that the node has for it.
pub(crate) struct OpenedRepository {
    pub(crate) repository: Repository,
    /// Why a credential provider gave no login, which matters only if the pull fails.
    missing_login: Option<SharedCause>,
}

impl OpenedRepository {
    /// The error for a failed request. It mentions a missing login if that may be the cause.
    /// `shown` names the artifact.
    pub(crate) fn explain(&self, shown: &str, cause: shimwright_artifact::Error) -> Error {
        let may_lack_login =
            cause.is_transient() && !cause.is_not_found() && cause.retry_after().is_none();
        if may_lack_login && let Some(why) = self.missing_login.clone() {
            return Error::PulledWithoutLogin { image: shown.to_owned(), cause, why };
        }
        Error::Artifact(shown.to_owned(), cause)
    }
}

pub(crate) fn new_downloader(node: &Node) -> Result<Downloader, Error> {
    Downloader::new(&node.settings.network).map_err(Error::Network)
}

/// The network as the daemon has it. `None` unless the node is live.
pub(crate) async fn node_network(node: &Node) -> Option<NodeNetwork> {
    Some(network::of_daemon(&node.root, node.socket()?).await)
}

/// Opens the repository of `image`. The artifact's own Secret is tried first, and then the node's
/// logins in the kubelet's order.
pub(crate) async fn open_repository(
    node: &Node,
    artifact: &Artifact,
    image: &str,
) -> Result<OpenedRepository, Error> {
    open_with(node, secret_of(node, artifact, image).await?, image).await
}

/// Opens the repository of `image`. The logins of `keyring` are tried before the node's.
pub(crate) async fn open_with(
    node: &Node,
    mut keyring: Keyring,
    image: &str,
) -> Result<OpenedRepository, Error> {
    let downloader = new_downloader(node)?;
    let Some(network) = node_network(node).await else {
        return Ok(OpenedRepository {
            repository: downloader.repository(image, &keyring),
            missing_login: None,
        });
    };
    let named = Location::of(image);
    let of_daemon = pull_config_of_daemon(node, &named).await.unwrap_or_else(|error| {
        tracing::warn!(%error, "cannot read the node's mirrors");
        PullConfig { sources: vec![Source::new(named.clone())], logins: Keyring::default() }
    });
    let mut places = node.settings.network.mirrors_of(&named);
    places.extend(of_daemon.sources.iter().map(|source| source.location.clone()));
    places.push(named);
    let provided = ask_providers(node, &places).await;
    for logins in [logins::of_kubelet(&node.root), provided.keyring, of_daemon.logins] {
        keyring.append(logins);
    }
    let repository = downloader.repository_on(&network, &of_daemon.sources, image, &keyring);
    Ok(OpenedRepository { repository, missing_login: provided.first_failure })
}

async fn pull_config_of_daemon(node: &Node, named: &Location) -> Result<PullConfig, Error> {
    let record = read_record(node)?;
    let engine = match find_daemon(node, &record).await {
        Ok(daemon) => daemon.engine,
        // The daemon may be down until this very download has repaired it, so the record is used.
        Err(error) => record.engine.ok_or(error)?,
    };
    match engine {
        Engine::Containerd { release, config, .. } => {
            let registry = Config::load(&config, release, &node.root)?.registry();
            Ok(containerd::pulls(&node.root, &registry, named))
        }
        Engine::Crio { .. } => {
            let loaded = match node.socket() {
                Some(socket) => socket.crio_config(&node.root).await.unwrap_or_default(),
                None => toml::Table::new(),
            };
            crio::pulls(&node.root, &loaded, named)
        }
    }
}
