//! Finds the digest of an artifact.

use std::collections::BTreeMap;
use std::path::PathBuf;

use k8s_openapi::ByteString;
use k8s_openapi::api::core::v1::Secret;
use kube::Api;
use serde_json::Value;
use shimwright_api::{Arch, ArtifactUrl, Variables};
use shimwright_artifact::{Digest, Downloader, Keyring, Network};

use crate::args::{ClusterFlags, DownloadFlags};
use crate::cluster::Cluster;
use crate::error::{Cause, Error};
use crate::manifests::artifacts::{Artifact, SourceKind, redacted, split_tag};
use crate::output::progress::Progress;

/// Why a digest cannot be looked up, besides a failed download.
#[derive(Debug, thiserror::Error)]
enum LookupError {
    #[error("it needs the Secret {0}: {1}")]
    SecretUnreadable(String, #[source] Error),
    #[error("Shimwright's namespace has no Secret {0}; create it there")]
    SecretMissing(String),
    #[error("it differs from node to node; write an artifact for each `arch`")]
    UrlDependsOnNode,
    #[error("only a node has it; run sha256sum there, and write the digest by hand")]
    FileOnNode,
    #[error("it has no tag, so nothing but its digest names it")]
    NoTag,
}

pub(crate) struct DigestFinder<'a> {
    pub(crate) downloader: Downloader,
    cluster: &'a ClusterFlags,
    /// The digests found so far, so that no source is read twice and two artifacts of one image get
    /// one digest. The key is the source, and the part of the old digest that affects the answer.
    found: BTreeMap<(String, String), String>,
}

/// Why an artifact's digest cannot be compared with its source from any one place, if it cannot.
pub(crate) fn why_uncheckable(artifact: &Artifact) -> Option<String> {
    artifact.digest.as_ref()?;
    match artifact.kind {
        SourceKind::Url => {
            url_of(artifact).err()?.downcast_ref::<LookupError>().map(ToString::to_string)
        }
        SourceKind::Image if split_tag(&artifact.source).1.is_none() => {
            Some(LookupError::NoTag.to_string())
        }
        SourceKind::Image => None,
    }
}

fn url_of(artifact: &Artifact) -> Result<url::Url, Cause> {
    expanded(&artifact.source, artifact.arch(), artifact.debug)
}

impl<'a> DigestFinder<'a> {
    pub(crate) fn new(flags: &DownloadFlags, cluster: &'a ClusterFlags) -> Result<Self, Error> {
        let mut network = Network::default();
        network.plain_http.clone_from(&flags.plain_http_registry);
        network.mirrors = flags
            .registry_mirror
            .iter()
            .map(|mirror| mirror.parse())
            .collect::<Result<_, _>>()
            .map_err(Error::Network)?;
        if let Some(path) = &flags.ca_bundle {
            network.certificates =
                std::fs::read(path).map_err(|cause| Error::Read(path.clone(), cause))?;
        }
        Ok(Self {
            downloader: Downloader::new(&network).map_err(Error::Network)?,
            cluster,
            found: BTreeMap::new(),
        })
    }

    /// The digest that the artifact's source has now.
    ///
    /// A URL is hashed with the algorithm of the artifact's own digest. An image keeps its own
    /// digest if its tag leads to an index that lists that digest.
    pub(crate) async fn digest_of(&mut self, artifact: &Artifact) -> Result<String, Error> {
        let found = self.look_up(artifact).await;
        found.map_err(|cause| Error::Digest(redacted(&artifact.source), cause))
    }

    async fn look_up(&mut self, artifact: &Artifact) -> Result<String, Cause> {
        let old = artifact.digest.as_deref().and_then(|digest| digest.parse::<Digest>().ok());
        let old_text = old.as_ref().map(ToString::to_string).unwrap_or_default();
        let (url, key) = match artifact.kind {
            SourceKind::Url => {
                let url = url_of(artifact)?;
                let algorithm = old_text.split_once(':').map_or("sha256", |(name, _hex)| name);
                let key = (url.to_string(), algorithm.to_owned());
                (Some(url), key)
            }
            SourceKind::Image => (None, (artifact.source.clone(), old_text)),
        };
        if let Some(digest) = self.found.get(&key) {
            return Ok(digest.clone());
        }
        let keyring = self.keyring(&artifact.json).await?;
        let progress = Progress::start(format!("Reading {}", redacted(&key.0)));
        let digest = match &url {
            Some(url) => {
                let on_progress = |done, total| progress.set(done, total);
                self.downloader.digest_with(url, &keyring, old.as_ref(), on_progress).await?
            }
            None => self.digest_of_tag(&artifact.source, old, &keyring).await?,
        };
        self.found.insert(key, digest.to_string());
        Ok(digest.to_string())
    }

    async fn digest_of_tag(
        &self,
        image: &str,
        old: Option<Digest>,
        keyring: &Keyring,
    ) -> Result<Digest, Cause> {
        let mut repository = self.downloader.repository(image, keyring);
        if let Some(old) = old {
            // With no earlier name, any tag counts as new, and so is checked.
            match repository.ensure_new_tag_has(&old, "").await {
                Ok(()) => return Ok(old),
                Err(shimwright_artifact::Error::DigestMismatch { .. }) => {}
                Err(other) => return Err(other.into()),
            }
        }
        Ok(repository.resolve().await?)
    }

    /// The credentials in the artifact's Secret. With no Secret, an image gets those that
    /// `docker login` has stored.
    async fn keyring(&self, artifact: &Value) -> Result<Keyring, Cause> {
        let Some(name) = artifact["secretRef"].as_str() else {
            let stored = if artifact["url"].is_null() { docker_credentials() } else { None };
            return Ok(stored.unwrap_or_default());
        };
        self.keyring_of(name).await
    }

    /// The credentials in a Secret of Shimwright's namespace.
    pub(crate) async fn keyring_of(&self, name: &str) -> Result<Keyring, Cause> {
        let secret = self
            .secret(name)
            .await
            .map_err(|cause| LookupError::SecretUnreadable(name.to_owned(), cause))?
            .ok_or_else(|| LookupError::SecretMissing(name.to_owned()))?;
        let data = secret.data.unwrap_or_default();
        Ok(Keyring::from_secret(
            &data.into_iter().map(|(key, ByteString(bytes))| (key, bytes)).collect(),
        )?)
    }

    async fn secret(&self, name: &str) -> Result<Option<Secret>, Error> {
        let cluster = Cluster::connect(self.cluster).await?;
        let secrets =
            Api::<Secret>::namespaced(cluster.client.clone(), &cluster.namespace().await?);
        secrets.get_opt(name).await.map_err(|error| cluster.error(error))
    }
}

/// The registry credentials in Docker's config file, if there is one that can be read.
pub(crate) fn docker_credentials() -> Option<Keyring> {
    let folder = match std::env::var_os("DOCKER_CONFIG") {
        Some(folder) => PathBuf::from(folder),
        None => std::env::home_dir()?.join(".docker"),
    };
    let config = std::fs::read(folder.join("config.json")).ok()?;
    Keyring::from_secret(&[(".dockerconfigjson".to_owned(), config)].into()).ok()
}

/// The one URL that every node which takes the artifact would get.
pub(crate) fn expanded(url: &str, arch: Option<&str>, debug: bool) -> Result<url::Url, Cause> {
    url.parse::<ArtifactUrl>()?;
    let arch = arch.map(str::parse::<Arch>).transpose()?;
    // Two made-up nodes, as different as the artifact allows, show whether the URL depends on the
    // node.
    let mut one =
        Variables::new("a".to_owned(), arch.unwrap_or(Arch::Amd64), "a".to_owned(), false);
    let mut other =
        Variables::new("b".to_owned(), arch.unwrap_or(Arch::Arm64), "b".to_owned(), true);
    other.kubelet_root = Some("b".to_owned());
    one.debug = debug;
    other.debug = debug;
    if one.expand(url) != other.expand(url) {
        return Err(LookupError::UrlDependsOnNode.into());
    }
    let url = url::Url::parse(&one.expand(url))?;
    match url.scheme() {
        "http" | "https" => Ok(url),
        _ => Err(LookupError::FileOnNode.into()),
    }
}
