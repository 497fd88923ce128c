//! Gets a payload's artifacts, from wherever each is.

use camino::Utf8PathBuf;
use shimwright_api::{Artifact, Digest, ImageName, Name, Payload, Pin, Variables};
use shimwright_artifact::{Architecture, Downloader, Store, Tree, Verified};

use crate::record::Record;
use crate::{Error, Host};

/// An artifact's name in messages. A query may hold a signature.
pub(crate) fn shown(artifact: &Artifact) -> &str {
    let url = artifact.url.as_ref().and_then(|it| it.as_str().split(['?', '#']).next());
    url.or(artifact.image.as_ref().map(|it| it.as_str())).unwrap_or_default()
}

impl Record {
    /// A tag is resolved again only when its string changes.
    pub(crate) fn pin(&self, name: &Name, payload: &Payload) -> Payload {
        payload.clone().pinned(&self.runtimes.get(name).map(Payload::pins).unwrap_or_default())
    }
}

impl Host {
    fn downloader(&self) -> Result<Downloader, Error> {
        Downloader::new(&self.settings.network).map_err(Error::Network)
    }

    /// Asks the registries about each image that has no digest yet.
    pub(crate) async fn resolve(&self, mut payload: Payload) -> Result<Payload, Error> {
        while let Some((image, artifact)) = payload
            .artifacts
            .iter()
            .find_map(|it| it.image.as_ref().filter(|_| it.digest.is_none()).zip(Some(it)))
        {
            let pin = Pin::new(image.clone(), self.digest_of(artifact, image).await?);
            payload = payload.pinned(&[pin]);
        }
        Ok(payload)
    }

    pub(crate) async fn digest_of(
        &self,
        artifact: &Artifact,
        image: &ImageName,
    ) -> Result<Digest, Error> {
        let keyring = self.keyring(artifact, image.as_str()).await?;
        let digest = self.downloader()?.repository(image.as_str(), &keyring).resolve().await;
        let digest = digest.map_err(|cause| Error::Artifact(image.to_string(), cause))?;
        tracing::info!(%image, %digest, "resolved");
        digest.to_string().parse().map_err(|_| Error::Url(image.to_string(), digest.to_string()))
    }

    pub(crate) async fn download(
        &self,
        artifact: &Artifact,
        variables: &Variables,
        tree: &Tree,
        store: &mut Store,
    ) -> Result<Verified, Error> {
        let name = shown(artifact);
        tracing::info!(artifact = name, "fetching");
        let (keyring, downloader) = (self.keyring(artifact, name).await?, self.downloader()?);
        let unusable = |cause: String| Error::Url(name.to_owned(), cause);
        let url = artifact.url.as_ref().map(|it| url::Url::parse(&variables.expand(it.as_str())));
        let url = url.transpose().map_err(|cause| unusable(cause.to_string()))?;
        let on_node =
            url.as_ref().filter(|it| it.scheme() == "file").and_then(|it| it.to_file_path().ok());
        let on_node = on_node
            .map(Utf8PathBuf::try_from)
            .transpose()
            .map_err(|it| unusable(it.to_string()))?;
        let fetched = async {
            let digest = artifact.digest.as_ref().map_or("", |it| it.as_str()).parse()?;
            if let Some(path) = on_node {
                let local = self.root.local(&path).map_err(shimwright_artifact::Error::Read)?;
                return Verified::copy(&local, &digest, tree).await;
            }
            if let Some(url) = url {
                return downloader.fetch(&url, &digest, &keyring, store).await;
            }
            let mut repository = downloader.repository(name, &keyring);
            if let Some(signature) = &artifact.signature {
                repository.verify(&digest, signature.cosign_key.as_str(), store).await?;
            }
            let arch = variables.arch.to_string();
            let wanted =
                if artifact.arch.is_some() { Architecture::Preferably } else { Architecture::Only };
            repository.pull(&digest, wanted(&arch), store).await
        };
        fetched.await.map_err(|cause| Error::Artifact(name.to_owned(), cause))
    }
}
