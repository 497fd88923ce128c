//! A runtime's files, put beside the live ones before a switch.

use std::os::unix::fs::PermissionsExt;

use camino::{Utf8Path, Utf8PathBuf};
use shimwright_api::{Artifact, Handler, Name, Payload};
use shimwright_artifact::{Downloader, Tree, Verified};

use crate::daemon::Daemon;
use crate::inventory::Inventory;
use crate::placement::{CURRENT, Placement};
use crate::record::{Directory, Record};
use crate::root::failed;
use crate::{Error, Host, selinux};

/// A revision gets its name only when it is whole.
const UNFINISHED: &str = "unfinished";

impl Host {
    /// Makes sure that all the files of `payload` are on the node. Nothing live changes.
    pub(crate) async fn stage(
        &self,
        record: &mut Record,
        name: &Name,
        payload: &Payload,
        daemon: Option<&Daemon>,
    ) -> Result<(), Error> {
        let placement = self.place(record, name, payload)?;
        let artifacts = placement.artifacts(payload)?;
        let revision = payload.revision();
        let finished = placement.directory.join(revision.as_str());
        if !artifacts.is_empty() {
            self.claim(record, name, &placement.directory)?;
            if Inventory::damage(&self.root, &finished).is_some() {
                let unfinished = placement.directory.join(UNFINISHED);
                self.fill(&unfinished, &placement, &artifacts).await?;
                self.root.replace_directory(&unfinished, &finished)?;
            }
        }
        for handler in &payload.handlers {
            self.check_files(&placement, revision.as_str(), handler)?;
            let staged =
                placement.binary(handler).and_then(|it| placement.within(revision.as_str(), &it));
            if let Some((daemon, binary)) = daemon.zip(staged) {
                selinux::label_as(&self.root, &daemon.binary, &binary)?;
            }
        }
        Ok(())
    }

    /// Removal deletes the whole directory, so it must never be someone else's.
    fn claim(&self, record: &mut Record, name: &Name, path: &Utf8Path) -> Result<(), Error> {
        if !record.directories.contains_key(name) {
            // Ours, from before the record was lost.
            let is_ours = Inventory::load(&self.root, &path.join(CURRENT)).is_some();
            if !is_ours && !self.root.names(path)?.is_empty() {
                return Err(Error::Occupied(path.to_owned()));
            }
            let directory = Directory { path: path.to_owned(), retired: Default::default() };
            record.directories.insert(name.clone(), directory);
        }
        record.create_directories(&self.root, &[path.to_owned()])
    }

    async fn fill(
        &self,
        path: &Utf8Path,
        placement: &Placement,
        artifacts: &[&Artifact],
    ) -> Result<(), Error> {
        self.root.remove(path)?;
        self.root.create_directory(path)?;
        let local = self.root.local(path).map_err(failed("open", path))?;
        let of_tree = |cause| Error::Artifact(format!("in {path}"), cause);
        let mut tree = Tree::open(&local).map_err(of_tree)?;
        for artifact in artifacts {
            let url = placement.variables.expand(artifact.url.as_str());
            // A query may hold a signature.
            let shown = url.split(['?', '#']).next().unwrap_or_default().to_owned();
            tracing::info!(url = shown, "fetching");
            let verified = self.fetch(&url, &shown, artifact, &tree).await?;
            let to = artifact.to.as_ref().map(|to| placement.variables.expand(to.as_str()));
            let unpack =
                move || tree.unpack(verified, to.as_deref().map(AsRef::as_ref)).map(|()| tree);
            tree = blocking(path, unpack).await?.map_err(|cause| Error::Artifact(shown, cause))?;
        }
        tree.finish().map_err(of_tree)?;
        for program in Inventory::take(&self.root, path)?.programs() {
            selinux::label_as_program(&self.root, &path.join(program))?;
        }
        let flush = move || Ok(nix::unistd::syncfs(std::fs::File::open(local)?)?);
        blocking(path, flush).await?.map_err(failed("write", path))
    }

    async fn fetch(
        &self,
        url: &str,
        shown: &str,
        artifact: &Artifact,
        tree: &Tree,
    ) -> Result<Verified, Error> {
        let unusable = |cause: String| Error::Url(shown.to_owned(), cause);
        let url = url::Url::parse(url).map_err(|cause| unusable(cause.to_string()))?;
        let on_node = url.to_file_path().ok().filter(|_| url.scheme() == "file");
        let on_node = on_node
            .map(Utf8PathBuf::try_from)
            .transpose()
            .map_err(|it| unusable(it.to_string()))?;
        let fetched = async {
            let digest = artifact.digest.as_str().parse()?;
            match on_node {
                Some(path) => {
                    let local = self.root.local(&path).map_err(shimwright_artifact::Error::Read)?;
                    Verified::copy(&local, &digest, tree).await
                }
                None => Downloader::new()?.fetch(&url, &digest, tree).await,
            }
        };
        fetched.await.map_err(|cause| Error::Artifact(shown.to_owned(), cause))
    }

    /// containerd would load a handler with missing files, and fail only when a pod starts.
    fn check_files(
        &self,
        placement: &Placement,
        revision: &str,
        handler: &Handler,
    ) -> Result<(), Error> {
        let binary = placement.binary(handler).map(|path| (path, 0o100));
        let config = handler.config_file.as_ref().map(|path| (placement.resolve(path), 0o400));
        for (path, needed_mode) in binary.into_iter().chain(config) {
            let staged = placement.within(revision, &path);
            let problem = match self.root.metadata(staged.as_ref().unwrap_or(&path)) {
                None => "is not there",
                Some(found) if !found.is_file() => "is not a file",
                Some(found) if found.permissions().mode() & needed_mode == 0 => {
                    "lacks permission to be used"
                }
                Some(_) => continue,
            };
            return Err(Error::MissingFile { handler: handler.name.clone(), path, problem });
        }
        Ok(())
    }
}

impl Placement {
    pub(crate) fn artifacts<'a>(&self, payload: &'a Payload) -> Result<Vec<&'a Artifact>, Error> {
        let arch = self.variables.arch;
        payload.artifacts_for(arch).ok_or_else(|| {
            Error::Unsupported(format!(
                "no artifact is for {arch}; add one, or leave this node out of nodeSelector"
            ))
        })
    }
}

async fn blocking<T: Send + 'static>(
    path: &Utf8Path,
    work: impl FnOnce() -> T + Send + 'static,
) -> Result<T, Error> {
    tokio::task::spawn_blocking(work).await.map_err(|cause| failed("write", path)(cause.into()))
}
