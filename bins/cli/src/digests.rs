//! Finds the digest of an artifact.

use std::collections::BTreeMap;
use std::path::PathBuf;

use k8s_openapi::ByteString;
use k8s_openapi::api::core::v1::Secret;
use kube::Api;
use serde_json::Value;
use shimwright_api::{Arch, ArtifactUrl, Variables};
use shimwright_artifact::{Downloader, Keyring, Network};

use crate::args::{ClusterFlags, DownloadFlags};
use crate::cluster::Cluster;
use crate::error::{Cause, Error};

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
}

pub(crate) struct DigestFinder<'a> {
    downloader: Downloader,
    cluster: &'a ClusterFlags,
    /// The digests found so far, by source, so that two artifacts of one image get one digest.
    found: BTreeMap<String, String>,
}

/// The URL or the image of an artifact that has no digest.
pub(crate) fn unpinned_source(artifact: &Value) -> Option<&str> {
    if artifact["digest"].as_str().is_some_and(|digest| !digest.is_empty()) {
        return None;
    }
    artifact["url"].as_str().or(artifact["image"].as_str().filter(|image| !image.contains('@')))
}

/// A source that is safe to print: with no password, and no query, which may hold a signature.
pub(crate) fn redacted(source: &str) -> String {
    let source = source.split('?').next().unwrap_or_default();
    // A valid URL holds no password, so an `@` in one is part of its path.
    if let Some((scheme, rest)) = source.split_once("://")
        && let Some((_credentials, location)) = rest.split_once('@')
        && source.parse::<ArtifactUrl>().is_err()
    {
        return format!("{scheme}://{location}");
    }
    source.to_owned()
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

    /// Looks up an artifact's digest. Returns `None` if the artifact already has one. `debug` is
    /// the value of `$(debug)` in the artifact's runtime.
    pub(crate) async fn digest_for(
        &mut self,
        artifact: &Value,
        debug: bool,
    ) -> Result<Option<String>, Error> {
        let Some(source) = unpinned_source(artifact) else { return Ok(None) };
        match self.look_up(source, artifact, debug).await {
            Ok(digest) => Ok(Some(digest)),
            Err(cause) => Err(Error::Digest(redacted(source), cause)),
        }
    }

    async fn look_up(
        &mut self,
        source: &str,
        artifact: &Value,
        debug: bool,
    ) -> Result<String, Cause> {
        let url = if artifact["url"].is_string() {
            Some(expanded(source, artifact["arch"].as_str(), debug)?)
        } else {
            None
        };
        let key = url.as_ref().map_or(source, url::Url::as_str);
        if let Some(digest) = self.found.get(key) {
            return Ok(digest.clone());
        }
        if console::user_attended_stderr() {
            eprintln!(
                "{} {}",
                console::style("Reading").for_stderr().green().bold(),
                redacted(key)
            );
        }
        let keyring = self.keyring(artifact).await?;
        let digest = match &url {
            Some(url) => self.downloader.digest_of(url, &keyring).await?,
            None => self.downloader.repository(source, &keyring).resolve().await?,
        };
        self.found.insert(key.to_owned(), digest.to_string());
        Ok(digest.to_string())
    }

    /// The credentials in the artifact's Secret. With no Secret, an image gets those that
    /// `docker login` has stored.
    async fn keyring(&self, artifact: &Value) -> Result<Keyring, Cause> {
        let Some(name) = artifact["secretRef"].as_str() else {
            let stored = if artifact["url"].is_null() { docker_credentials() } else { None };
            return Ok(stored.unwrap_or_default());
        };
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
fn docker_credentials() -> Option<Keyring> {
    let folder = match std::env::var_os("DOCKER_CONFIG") {
        Some(folder) => PathBuf::from(folder),
        None => std::env::home_dir()?.join(".docker"),
    };
    let config = std::fs::read(folder.join("config.json")).ok()?;
    Keyring::from_secret(&[(".dockerconfigjson".to_owned(), config)].into()).ok()
}

/// The one URL that every node which takes the artifact would get.
fn expanded(url: &str, arch: Option<&str>, debug: bool) -> Result<url::Url, Cause> {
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
