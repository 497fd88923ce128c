//! Gets a payload's artifacts, from wherever each is.

use camino::Utf8PathBuf;
use shimwright_api::{Artifact, Digest, ImageName, Name, Payload, Pin, Reason, Variables};
use shimwright_artifact::{Architecture, Keyring, Repository, Store, Tree, Verified};
use url::Url;

use crate::incoming::{Incoming, Purpose, Receipt};
use crate::inventory::Inventory;
use crate::placement::files_of;
use crate::record::{Record, concerns_daemon};
use crate::variables::can_vary;
use crate::{Error, Host, salvage};

/// What is known of an artifact before it is asked for.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum Supply<'a> {
    /// [`Host::download`] has got it already, and checked its signature.
    Downloaded,
    /// An installed revision has it from the same source, so a kept download stands in for that.
    Installed,
    /// The runtime's installed revision has its digest from this other image.
    Renamed(&'a ImageName),
    New,
}

/// Where an artifact is.
enum Place {
    Node(Utf8PathBuf),
    Web(Url),
    Registry,
}

impl Place {
    fn of(artifact: &Artifact, variables: &Variables) -> Result<Self, Error> {
        let Some(url) = &artifact.url else { return Ok(Self::Registry) };
        let unusable = |cause: String| Error::Url(shown(artifact).to_owned(), cause);
        let url = Url::parse(&variables.expand(url.as_str()))
            .map_err(|cause| unusable(cause.to_string()))?;
        match url.to_file_path() {
            Ok(path) if url.scheme() == "file" => Utf8PathBuf::try_from(path)
                .map(Self::Node)
                .map_err(|cause| unusable(cause.to_string())),
            _ => Ok(Self::Web(url)),
        }
    }
}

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

    pub(crate) fn supply_of(&self, name: &Name, artifact: &Artifact) -> Supply<'_> {
        let has_digest = |installed: &&Artifact| installed.digest == artifact.digest;
        let is_same = |installed: &Artifact| {
            (&installed.url, &installed.image) == (&artifact.url, &artifact.image)
        };
        let all = self.runtimes.values().flat_map(|payload| &payload.artifacts);
        let is_installed = all.filter(has_digest).any(is_same) && !can_vary(&artifact.url)
            || self
                .modules
                .values()
                .any(|loadout| Some(&loadout.image) == pin_of(artifact).as_ref());
        if is_installed {
            return Supply::Installed;
        }
        let own = self.runtimes.get(name).into_iter().flat_map(|payload| &payload.artifacts);
        let earlier = own.filter(has_digest).find_map(|installed| installed.image.as_ref());
        earlier.map_or(Supply::New, Supply::Renamed)
    }
}

impl Host {
    /// Gets all that `payload` needs from the network, and gives the digests of its images. A later
    /// [`Self::fetch`] or [`Self::apply`] of it asks no server.
    ///
    /// It takes no lock on the node, so repairs and other changes go on meanwhile. It does nothing
    /// if the revision is on the node and whole.
    ///
    /// # Errors
    ///
    /// An ineligible node fails before anything is downloaded. After a failure of the network, what
    /// was got stays for a retry, until [`Self::discard_download`]. Any other leaves nothing.
    ///
    /// # Cancellation
    ///
    /// It may be dropped at any time, and then leaves nothing.
    pub async fn download(&self, name: &Name, payload: &Payload) -> Result<Vec<Pin>, Error> {
        self.download_for(Purpose::Change, name, payload).await
    }

    /// Like [`Self::download`], for what [`Self::repair`] would need of the recorded payload. The
    /// two can run at the same time.
    pub async fn download_recorded(&self, name: &Name) -> Result<(), Error> {
        match self.record()?.runtimes.get(name) {
            Some(payload) => self.download_for(Purpose::Repair, name, payload).await.map(drop),
            None => Ok(()),
        }
    }

    async fn download_for(
        &self,
        purpose: Purpose,
        name: &Name,
        payload: &Payload,
    ) -> Result<Vec<Pin>, Error> {
        if files_of(payload).is_none() || salvage::is_salvaged(payload) {
            return Ok(Vec::new());
        }
        let mut record = self.record()?;
        let mut payload = record.pin(name, payload);
        self.note_cgroup_driver(&mut record, name, &payload, None).await?;
        let was_pinned = payload.unpinned().next().is_none();
        if was_pinned && self.is_staged(&record, name, &payload).await? {
            return Ok(payload.pins());
        }
        self.ensure_worth_downloading(&record, &payload).await?;
        payload = self.resolve(payload).await?;
        if !was_pinned && self.is_staged(&record, name, &payload).await? {
            return Ok(payload.pins());
        }
        let incoming = Incoming::take(&self.root, name, purpose).await?;
        let result = self.fill_incoming(&incoming, &record, name, &payload).await;
        let is_retried =
            |error: &Error| matches!(error.reason(), Reason::DownloadFailed | Reason::RateLimited);
        if result.as_ref().err().is_none_or(is_retried) {
            incoming.keep();
        }
        result.map(|()| payload.pins())
    }

    async fn is_staged(
        &self,
        record: &Record,
        name: &Name,
        payload: &Payload,
    ) -> Result<bool, Error> {
        let placement = self.place(record, name, payload)?;
        Inventory::ensure_understood(&self.root, &placement.directory)?;
        self.is_whole(&placement, payload).await
    }

    /// Fails only for a node that cannot have the runtime. Its daemon may be down for a repair.
    async fn ensure_worth_downloading(
        &self,
        record: &Record,
        payload: &Payload,
    ) -> Result<(), Error> {
        let check = async {
            let daemon = match concerns_daemon(payload) {
                true => Some(self.find_daemon(record).await?),
                false => None,
            };
            self.facts(payload, daemon.as_ref()).await?.narrow(payload.clone())
        };
        match check.await {
            Err(error)
                if matches!(error.reason(), Reason::RequirementUnmet | Reason::Unsupported) =>
            {
                Err(error)
            }
            _ => Ok(()),
        }
    }

    async fn fill_incoming(
        &self,
        incoming: &Incoming<'_>,
        record: &Record,
        name: &Name,
        payload: &Payload,
    ) -> Result<(), Error> {
        let placement = self.place(record, name, payload)?;
        let variables = placement.own_variables();
        let artifacts = placement.artifacts(payload)?;
        let known = record.modules.get(name).map(|loadout| &loadout.image);
        let modules = self.module_image(payload, &variables, known).await?;
        let modules = modules.map(|(artifact, _)| artifact);
        let receipt = Receipt {
            revision: payload.revision(),
            pins: payload.pins(),
            module_image: modules.as_ref().and_then(pin_of),
            is_complete: false,
        };
        incoming.dedicate(&receipt)?;
        let mut store = self.store_in(&incoming.folder)?;
        for artifact in artifacts.into_iter().chain(&modules) {
            let url = match Place::of(artifact, &variables)? {
                Place::Node(_) => continue,
                Place::Web(url) => Some(url),
                Place::Registry => None,
            };
            self.pull(artifact, url, &variables, record.supply_of(name, artifact), &mut store)
                .await?;
        }
        incoming.dedicate(&Receipt { is_complete: true, ..receipt })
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
        let mut opened = self.open_repository(artifact, image.as_str()).await?;
        let digest = opened.repository.resolve().await;
        let digest = digest.map_err(|cause| opened.explain(image.as_str(), cause))?;
        tracing::info!(%image, %digest, "resolved");
        digest.to_string().parse().map_err(|_| Error::Url(image.to_string(), digest.to_string()))
    }

    /// Gets an artifact ready to be unpacked into `tree`.
    pub(crate) async fn obtain(
        &self,
        artifact: &Artifact,
        variables: &Variables,
        supply: Supply<'_>,
        tree: &Tree,
        store: &mut Store,
    ) -> Result<Verified, Error> {
        let path = match Place::of(artifact, variables)? {
            Place::Node(path) => path,
            Place::Web(url) => {
                return self.pull(artifact, Some(url), variables, supply, store).await;
            }
            Place::Registry => return self.pull(artifact, None, variables, supply, store).await,
        };
        let copied = async {
            let local = self.root.local(&path).map_err(shimwright_artifact::Error::Read)?;
            Verified::copy(&local, &expected_digest(artifact)?, tree).await
        };
        copied.await.map_err(|cause| Error::Artifact(shown(artifact).to_owned(), cause))
    }

    /// Downloads what `store` lacks of an artifact: from `url`, or else from its registry.
    async fn pull(
        &self,
        artifact: &Artifact,
        url: Option<Url>,
        variables: &Variables,
        supply: Supply<'_>,
        store: &mut Store,
    ) -> Result<Verified, Error> {
        let name = shown(artifact);
        let failed = |cause: shimwright_artifact::Error| Error::Artifact(name.to_owned(), cause);
        let digest = expected_digest(artifact).map_err(failed)?;
        if matches!(supply, Supply::Downloaded | Supply::Installed) {
            store.note_source(url.as_ref().map_or(name, Url::as_str), &digest).map_err(failed)?;
        }
        let wanted = Wanted { artifact, digest, arch: variables.arch.to_string(), supply };
        if supply == Supply::Downloaded {
            let (downloader, none) = (self.downloader()?, Keyring::default());
            let kept = match &url {
                Some(url) => downloader.fetch(url, &wanted.digest, &none, store).await,
                None => wanted.pull(&mut downloader.repository(name, &none), store).await,
            };
            return kept.map_err(failed);
        }
        tracing::info!(artifact = name, "fetching");
        if let Some(url) = &url {
            let keyring = self.secret_of(artifact, name).await?;
            return self.fetch_file(url, &wanted.digest, &keyring, store).await.map_err(failed);
        }
        let mut opened = self.open_repository(artifact, name).await?;
        let pulled = wanted.pull(&mut opened.repository, store).await;
        pulled.map_err(|cause| opened.explain(name, cause))
    }

    /// From here, where a cluster's names resolve, or else as the node's daemon would reach it.
    async fn fetch_file(
        &self,
        url: &Url,
        digest: &shimwright_artifact::Digest,
        keyring: &Keyring,
        store: &mut Store,
    ) -> Result<Verified, shimwright_artifact::Error> {
        let downloader = shimwright_artifact::Downloader::new(&self.settings.network)?;
        let first = match downloader.fetch(url, digest, keyring, store).await {
            Err(error) if error.is_unanswered() => error,
            answered => return answered,
        };
        let Some(node) = self.node_network().await else { return Err(first) };
        let second = downloader.by_way_of(&node).fetch(url, digest, keyring, store).await;
        second.map_err(|error| if error.is_unanswered() { first } else { error })
    }
}

/// An image that is to be pulled.
struct Wanted<'a> {
    artifact: &'a Artifact,
    digest: shimwright_artifact::Digest,
    arch: String,
    supply: Supply<'a>,
}

impl Wanted<'_> {
    async fn pull(
        &self,
        repository: &mut Repository,
        store: &mut Store,
    ) -> Result<Verified, shimwright_artifact::Error> {
        let Self { artifact, digest, arch, supply } = self;
        if let Supply::Renamed(earlier) = supply {
            repository.ensure_new_tag_has(digest, earlier.as_str()).await?;
        }
        if *supply != Supply::Downloaded
            && let Some(signature) = &artifact.signature
        {
            repository.verify(digest, signature.cosign_key.as_str(), store).await?;
        }
        let choice =
            if artifact.arch.is_some() { Architecture::Preferably } else { Architecture::Only };
        repository.pull(digest, choice(arch), store).await
    }
}

fn expected_digest(
    artifact: &Artifact,
) -> Result<shimwright_artifact::Digest, shimwright_artifact::Error> {
    artifact.digest.as_ref().map_or("", Digest::as_str).parse()
}

pub(crate) fn pin_of(artifact: &Artifact) -> Option<Pin> {
    Some(Pin::new(artifact.image.clone()?, artifact.digest.clone()?))
}
