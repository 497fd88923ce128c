//! Finds the digest of an artifact.

use std::collections::BTreeMap;
use std::path::PathBuf;

use k8s_openapi::api::core::v1::Secret;
use kube::Api;
use serde_json::Value;
use shimwright_api::{Arch, ArtifactUrl, Variables};
use shimwright_artifact::{Downloader, Keyring, Network};

use crate::args::{ClusterFlags, DownloadFlags};
use crate::cluster::Cluster;
use crate::error::Error;

pub(crate) struct Finder<'a> {
    downloader: Downloader,
    cluster: &'a ClusterFlags,
    /// So that two artifacts of one image get one digest.
    found: BTreeMap<String, String>,
}

/// The URL or the image of an artifact that has no digest.
pub(crate) fn unpinned(artifact: &Value) -> Option<&str> {
    let source =
        artifact["url"].as_str().or(artifact["image"].as_str().filter(|it| !it.contains('@')));
    source.filter(|_| artifact["digest"].as_str().is_none_or(str::is_empty))
}

/// Without a password, or a query that may hold a signature.
pub(crate) fn shown(source: &str) -> String {
    let source = source.split('?').next().unwrap_or_default();
    match source
        .split_once("://")
        .and_then(|(scheme, rest)| Some((scheme, rest.split_once('@')?.1)))
    {
        Some((scheme, rest)) if source.parse::<ArtifactUrl>().is_err() => {
            format!("{scheme}://{rest}")
        }
        _ => source.to_owned(),
    }
}

impl<'a> Finder<'a> {
    pub(crate) fn new(flags: &DownloadFlags, cluster: &'a ClusterFlags) -> Result<Self, Error> {
        let mut network = Network::default();
        network.plain_http.clone_from(&flags.plain_http_registry);
        network.mirrors = flags
            .registry_mirror
            .iter()
            .map(|it| it.parse())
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

    /// `None` if it has one.
    pub(crate) async fn digest_for(&mut self, artifact: &Value) -> Result<Option<String>, Error> {
        let Some(source) = unpinned(artifact) else { return Ok(None) };
        let refuse = |cause: String| Error::Digest(shown(source), cause);
        let url = artifact["url"]
            .is_string()
            .then(|| expanded(source, artifact["arch"].as_str()))
            .transpose()
            .map_err(refuse)?;
        let key = url.as_ref().map_or(source, url::Url::as_str).to_owned();
        if !self.found.contains_key(&key) {
            if console::user_attended_stderr() {
                eprintln!(
                    "{} {}",
                    console::style("Reading").for_stderr().green().bold(),
                    shown(&key)
                );
            }
            let keyring = self.keyring(artifact).await.map_err(refuse)?;
            let digest = match &url {
                Some(url) => self.downloader.digest_of(url, &keyring).await,
                None => self.downloader.repository(source, &keyring).resolve().await,
            };
            self.found
                .insert(key.clone(), digest.map_err(|it| refuse(it.to_string()))?.to_string());
        }
        Ok(self.found.get(&key).cloned())
    }

    /// The Secret that nodes would use or, for an image, what `docker login` has stored in its file.
    async fn keyring(&self, artifact: &Value) -> Result<Keyring, String> {
        let Some(name) = artifact["secretRef"].as_str() else {
            let folder = std::env::var_os("DOCKER_CONFIG")
                .map(PathBuf::from)
                .or(std::env::home_dir().map(|it| it.join(".docker")));
            let file = folder
                .filter(|_| artifact["url"].is_null())
                .and_then(|it| std::fs::read(it.join("config.json")).ok());
            return Ok(file
                .and_then(|it| {
                    Keyring::from_secret(&[(".dockerconfigjson".to_owned(), it)].into()).ok()
                })
                .unwrap_or_default());
        };
        let read = async {
            let cluster = Cluster::connect(self.cluster).await?;
            let secrets =
                Api::<Secret>::namespaced(cluster.client.clone(), &cluster.namespace().await?);
            secrets.get_opt(name).await.map_err(|it| cluster.error(it))
        };
        let secret = read.await.map_err(|it| format!("it needs the Secret {name}: {it}"))?;
        let secret = secret
            .ok_or(format!("Shimwright's namespace has no Secret {name}; create it there"))?;
        Keyring::from_secret(
            &secret.data.into_iter().flatten().map(|(key, it)| (key, it.0)).collect(),
        )
        .map_err(|it| it.to_string())
    }
}

/// The one URL that every node which takes the artifact would get.
fn expanded(url: &str, arch: Option<&str>) -> Result<url::Url, String> {
    url.parse::<ArtifactUrl>().map_err(|it| it.to_string())?;
    let arch = arch.map(str::parse::<Arch>).transpose().map_err(|it| it.to_string())?;
    let one = Variables::new("a".to_owned(), arch.unwrap_or(Arch::Amd64), "a".to_owned(), false);
    let other = Variables::new("b".to_owned(), arch.unwrap_or(Arch::Arm64), "b".to_owned(), true);
    if one.expand(url) != other.expand(url) {
        return Err("it differs from node to node; write an artifact for each `arch`".to_owned());
    }
    let url = url::Url::parse(&one.expand(url)).map_err(|it| it.to_string())?;
    match url.scheme() {
        "http" | "https" => Ok(url),
        _ => {
            Err("only a node has it; run sha256sum there, and write the digest by hand".to_owned())
        }
    }
}
