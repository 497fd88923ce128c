//! How this node pulls images, so that a download gets whatever a pod here could.
//!
//! All of it is read anew for each download, and what cannot be read is left out with a warning: it
//! must not keep us from a server that needs none of it.

mod certificates;
mod containerd;
mod crio;
mod logins;
mod network;
mod providers;

use shimwright_api::Artifact;
use shimwright_artifact::{Downloader, Keyring, Location, NodeNetwork, Repository, Source};
use shimwright_containerd_config::Config;

use crate::daemon::Engine;
use crate::{Error, Host};

/// What the daemon's config says of one image.
struct Pulls {
    sources: Vec<Source>,
    logins: Keyring,
}

/// An image's repository, by every way that the node has to it.
pub(crate) struct Opened {
    pub(crate) repository: Repository,
    /// Why a login could not be had, which matters only if the pull fails.
    missing_login: Option<String>,
}

impl Opened {
    /// `shown` names the artifact.
    pub(crate) fn explain(&self, shown: &str, cause: shimwright_artifact::Error) -> Error {
        let may_lack_login =
            cause.is_transient() && !cause.is_not_found() && cause.retry_after().is_none();
        match self.missing_login.clone().filter(|_| may_lack_login) {
            Some(why) => Error::PulledWithoutLogin { image: shown.to_owned(), cause, why },
            None => Error::Artifact(shown.to_owned(), cause),
        }
    }
}

impl Host {
    pub(crate) fn downloader(&self) -> Result<Downloader, Error> {
        Downloader::new(&self.settings.network).map_err(Error::Network)
    }

    /// `None` in a root that is not running.
    pub(crate) async fn node_network(&self) -> Option<NodeNetwork> {
        Some(network::of_daemon(&self.root, self.socket.as_ref()?).await)
    }

    /// The artifact's own Secret is tried first, and then the node's logins in the kubelet's order.
    pub(crate) async fn open_repository(
        &self,
        artifact: &Artifact,
        image: &str,
    ) -> Result<Opened, Error> {
        let (downloader, mut keyring) =
            (self.downloader()?, self.secret_of(artifact, image).await?);
        let Some(node) = self.node_network().await else {
            return Ok(Opened {
                repository: downloader.repository(image, &keyring),
                missing_login: None,
            });
        };
        let named = Location::of(image);
        let of_daemon = self.daemons_pulls(&named).await.unwrap_or_else(|error| {
            tracing::warn!(%error, "cannot read the node's mirrors");
            Pulls { sources: vec![Source::new(named.clone())], logins: Keyring::default() }
        });
        let mut places = self.settings.network.mirrors_of(&named);
        places.extend(of_daemon.sources.iter().map(|source| source.location.clone()));
        places.push(named);
        let (provided, missing_login) = self.ask_providers(&places).await;
        for logins in [logins::of_kubelet(&self.root), provided, of_daemon.logins] {
            keyring.append(logins);
        }
        let repository = downloader.repository_on(&node, &of_daemon.sources, image, &keyring);
        Ok(Opened { repository, missing_login })
    }

    async fn daemons_pulls(&self, named: &Location) -> Result<Pulls, Error> {
        let record = self.record()?;
        let engine = match self.find_daemon(&record).await {
            Ok(daemon) => daemon.engine,
            // It may be down, and waiting for this very download to be repaired.
            Err(error) => record.engine.ok_or(error)?,
        };
        match engine {
            Engine::Containerd { release, config, .. } => {
                let registry = Config::load(&config, release, &self.root)?.registry();
                Ok(containerd::pulls(&self.root, &registry, named))
            }
            Engine::Crio { .. } => {
                let loaded = match &self.socket {
                    Some(socket) => socket.crio_config(&self.root).await.unwrap_or_default(),
                    None => toml::Table::new(),
                };
                crio::pulls(&self.root, &loaded, named)
            }
        }
    }
}

#[cfg(test)]
mod tests;
