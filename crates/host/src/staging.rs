//! A runtime's files, put beside the live ones before a switch.

use std::collections::BTreeSet;
use std::os::unix::fs::PermissionsExt;

use camino::{Utf8Path, Utf8PathBuf};
use shimwright_api::{Artifact, File, Name, Payload, Pin, Variables};
use shimwright_artifact::{Selection, Store, Tree};

use crate::checksums::Checksums;
use crate::daemon::{Daemon, Engine};
use crate::download::{Supply, pin_of, shown};
use crate::incoming::Purpose;
use crate::inventory::{Inventory, Origin};
use crate::modules::{self, Kernel};
use crate::placement::{CURRENT, Placement, files_of};
use crate::record::{Directory, Record};
use crate::root::failed;
use crate::variables::{Noted, expansions};
use crate::{Error, Host, salvage, selinux};

/// A revision gets its name only when it is whole.
const UNFINISHED: &str = "unfinished";
const PROGRAM: u32 = 0o100;
const DATA: u32 = 0o400;

/// What is known of where a revision's artifacts come from.
struct Sources<'a> {
    record: &'a Record,
    name: &'a Name,
    /// All of them are in the store, with their signatures checked.
    is_downloaded: bool,
    known_modules: Option<Pin>,
}

impl Host {
    /// Makes sure that all the files of `payload` are on the node. Nothing live changes.
    pub(crate) async fn stage(
        &self,
        record: &mut Record,
        name: &Name,
        payload: &Payload,
        daemon: Option<&Daemon>,
    ) -> Result<(), Error> {
        // What it was made from is not known, so it stays as it is until its manifest is applied.
        if salvage::is_salvaged(payload) {
            return Ok(());
        }
        if self.note_cgroup_driver(record, name, payload, daemon).await? == Noted::Changed {
            record.save(&self.root)?;
        }
        let placement = self.place(record, name, payload)?;
        placement.artifacts(payload)?;
        if files_of(payload).is_some() {
            Inventory::ensure_understood(&self.root, &placement.directory)?;
            self.claim(record, name, &placement.directory)?;
            self.ensure_checksums(record, name, &placement, payload).await;
            if !self.is_whole(&placement, payload).await? {
                let mut store = self.open_store(record, name)?;
                let built = self.build(record, name, &placement, payload, daemon, &mut store).await;
                let mut kept = self.needed_downloads(record, name);
                if built.is_ok() {
                    kept.extend(store.used().iter().cloned());
                }
                self.keep_downloads(name, &kept);
                self.discard_incoming(name, Purpose::Repair);
                built?;
            }
        }
        self.check_files(&placement, payload, daemon)
    }

    /// Whether the revision's directory has all that staging would put there now.
    pub(crate) async fn is_whole(
        &self,
        placement: &Placement,
        payload: &Payload,
    ) -> Result<bool, Error> {
        let directory = placement.own_directory();
        let Some(inventory) = Inventory::load(&self.root, &directory) else { return Ok(false) };
        Ok(inventory.origin.texts == self.texts(placement, payload)?
            && self.damage(&directory, &inventory).await?.is_none())
    }

    /// Gives checksums to a revision that has none, and touches none of its files. If the disk has
    /// no room for them, the runtime still works, so that is no failure.
    pub(crate) async fn ensure_checksums(
        &self,
        record: &Record,
        name: &Name,
        placement: &Placement,
        payload: &Payload,
    ) {
        let directory = placement.own_directory();
        if Checksums::load(&self.root, &directory).is_some() {
            return;
        }
        let Some(inventory) = Inventory::load(&self.root, &directory) else { return };
        let take = async {
            let mut checksums = self.checksums_of(&directory, &inventory).await?;
            // The files may be damaged already, so the downloads have the last word.
            match self.checksums_of_downloads(record, name, placement, payload, &inventory).await {
                Ok(original) => checksums.entries.extend(original.entries),
                Err(error) => tracing::warn!(%error, "taking {directory} for whole as it is"),
            }
            checksums.save(&self.root, &directory)
        };
        if let Err(error) = take.await {
            tracing::warn!(%error, "could not keep the checksums of {directory}");
        }
    }

    /// Stages a revision once more, to the side and from the downloads that the node has kept. It
    /// gives no checksum for what would not come out as it did the first time.
    async fn checksums_of_downloads(
        &self,
        record: &Record,
        name: &Name,
        placement: &Placement,
        payload: &Payload,
        inventory: &Inventory,
    ) -> Result<Checksums, Error> {
        let origin = &inventory.origin;
        // A hook may have changed the files on purpose.
        if payload.hooks.pre_install.is_some()
            || salvage::is_salvaged(payload)
            || origin.texts != self.texts(placement, payload)?
        {
            return Ok(Checksums::default());
        }
        let Some(mut store) = self.store_with(name, &origin.downloads) else {
            return Ok(Checksums::default());
        };
        let known_modules = origin.modules.as_ref().map(|loadout| loadout.image.clone());
        let sources = Sources { record, name, is_downloaded: true, known_modules };
        let copy = placement.directory.join(UNFINISHED);
        let stage = async {
            self.fill(&copy, placement, payload, &sources, &mut store).await?;
            self.checksums_of(&copy, inventory).await
        };
        let staged = stage.await;
        self.root.remove(&copy)?;
        let mut checksums = staged?;
        // A file of the node's is copied once for each revision, and may have changed since.
        for file in payload.files.iter().filter(|file| file.copy_from.is_some()) {
            let copied = placement.staged(&placement.inside(file.path.as_str()));
            checksums
                .entries
                .retain(|path, _| copied != Some(placement.own_directory().join(path)));
        }
        Ok(checksums)
    }

    fn texts(&self, placement: &Placement, payload: &Payload) -> Result<Vec<String>, Error> {
        let mut texts = expansions(payload, &placement.variables);
        if !payload.kernel_modules.is_empty() {
            texts.extend(Kernel::of(&self.root)?.map(|kernel| kernel.release));
        }
        Ok(texts)
    }

    /// Makes the revision's directory anew.
    async fn build(
        &self,
        record: &Record,
        name: &Name,
        placement: &Placement,
        payload: &Payload,
        daemon: Option<&Daemon>,
        store: &mut Store,
    ) -> Result<(), Error> {
        let unfinished = placement.directory.join(UNFINISHED);
        let receipt = self.receipt_for(name, payload);
        let is_downloaded = receipt.is_some();
        let known_modules = (receipt.and_then(|receipt| receipt.module_image))
            .or_else(|| record.modules.get(name).map(|loadout| loadout.image.clone()));
        let sources = Sources { record, name, is_downloaded, known_modules };
        let module_image = self.fill(&unfinished, placement, payload, &sources, store).await?;
        let origin = Origin {
            texts: self.texts(placement, payload)?,
            downloads: store.used().clone(),
            containerd: self.examine_supplied(&unfinished, placement, payload, daemon).await,
            modules: self.examine_modules(&unfinished, placement, payload, module_image).await?,
        };
        self.seal(&unfinished, origin).await?;
        self.root.replace_directory(&unfinished, &placement.own_directory())
    }

    /// The downloads that the installed revision was made from, and one that waits for its turn.
    pub(crate) fn needed_downloads(&self, record: &Record, name: &Name) -> BTreeSet<String> {
        let Some(directory) = record.directories.get(name) else { return BTreeSet::new() };
        let live = record.runtimes.get(name).and_then(files_of);
        (live.iter().chain(&directory.staged))
            .filter_map(|revision| {
                Inventory::load(&self.root, &directory.path.join(revision.as_str()))
            })
            .flat_map(|inventory| inventory.origin.downloads)
            .collect()
    }

    /// Removal deletes the whole directory, so it must never be someone else's.
    fn claim(&self, record: &mut Record, name: &Name, path: &Utf8Path) -> Result<(), Error> {
        if !record.directories.contains_key(name) {
            // Ours, from before the record was lost.
            let is_ours = Inventory::load(&self.root, &path.join(CURRENT)).is_some();
            if !is_ours && !self.root.names(path)?.is_empty() {
                return Err(Error::Occupied(path.to_owned()));
            }
            let directory = Directory { path: path.to_owned(), ..Directory::default() };
            record.directories.insert(name.clone(), directory);
        }
        record.create_directories(&self.root, &[path.to_owned()])
    }

    /// Gives the module image that it took, if any.
    async fn fill(
        &self,
        path: &Utf8Path,
        placement: &Placement,
        payload: &Payload,
        sources: &Sources<'_>,
        store: &mut Store,
    ) -> Result<Option<Pin>, Error> {
        self.root.remove(path)?;
        self.root.create_directory(path)?;
        let local = self.root.local(path).map_err(failed("open", path))?;
        let of_tree = |cause| Error::Artifact(format!("in {path}"), cause);
        let mut tree =
            Tree::open_keeping(&local, self.reserve_for(&placement.directory)).map_err(of_tree)?;
        let variables = &placement.own_variables();
        let known_modules = sources.known_modules.as_ref();
        let modules = self.module_image(payload, variables, known_modules).await?;
        let pin = modules.as_ref().and_then(|(artifact, _)| pin_of(artifact));
        // A new kernel since the download has another image, whose signature is still unchecked.
        let is_downloaded =
            sources.is_downloaded && (pin.is_none() || pin.as_ref() == known_modules);
        let artifacts = placement.artifacts(payload)?.into_iter();
        let parts: Vec<_> =
            artifacts.map(|it| (it.clone(), selection(it, variables))).chain(modules).collect();
        for (artifact, selection) in parts {
            let supply = if is_downloaded {
                Supply::Downloaded
            } else {
                sources.record.supply_of(sources.name, &artifact)
            };
            let verified = self.obtain(&artifact, variables, supply, &tree, store).await?;
            let unpack = move || tree.unpack(verified, &selection).map(|()| tree);
            tree = blocking(path, unpack)
                .await?
                .map_err(|cause| Error::Artifact(shown(&artifact).to_owned(), cause))?;
        }
        for file in &payload.files {
            self.write_file(&mut tree, file, variables)?;
        }
        tree.finish().map(|()| pin).map_err(of_tree)
    }

    fn write_file(&self, tree: &mut Tree, file: &File, variables: &Variables) -> Result<(), Error> {
        let refuse = |cause: String| Error::Files(file.path.to_string(), cause);
        let inner = |path: &str| {
            let path = Utf8PathBuf::from(variables.expand(path));
            path.strip_prefix(&variables.root).map(Utf8Path::to_owned).unwrap_or(path.clone())
        };
        let path = inner(file.path.as_str());
        let with_execute =
            |mode: u32| if file.executable { mode | (mode & 0o444) >> 2 } else { mode };
        let written = match (&file.content, &file.copy_from) {
            (_, Some(source)) => {
                let source = inner(source.as_str());
                let open = || {
                    // A pipe would never open, and a device never end.
                    let opened = match source.is_absolute() {
                        true if self.root.metadata(&source).is_some_and(|it| !it.is_file()) => {
                            return Err(std::io::Error::other("it is not a file"));
                        }
                        true => std::fs::File::open(self.root.local(&source)?)?,
                        false => tree.open_file(source.as_ref())?,
                    };
                    opened.metadata().map(|it| (opened, it.permissions().mode()))
                };
                let (opened, mode) = match open() {
                    Err(cause) if file.optional && cause.kind() == std::io::ErrorKind::NotFound => {
                        return Ok(());
                    }
                    other => other.map_err(|cause| {
                        refuse(format!("cannot read its copyFrom, {source}: {cause}"))
                    })?,
                };
                // It may be a key, which no more users may read than before.
                tree.write(path.as_ref(), opened, with_execute(mode))
            }
            (content, None) => {
                let text = variables.expand(content.as_ref().map_or("", |it| it.as_str()));
                tree.write(path.as_ref(), text.as_bytes(), with_execute(0o644))
            }
        };
        written.map_err(|cause| match cause {
            shimwright_artifact::Error::Write(_, cause) => failed("write", &path)(cause),
            cause => refuse(cause.to_string()),
        })
    }

    async fn seal(&self, path: &Utf8Path, origin: Origin) -> Result<(), Error> {
        let inventory = Inventory::take(&self.root, path, origin)?;
        for program in inventory.programs() {
            selinux::label_as_program(&self.root, &path.join(program))?;
        }
        for module in inventory.paths().filter(|it| it.starts_with(modules::IN_REVISION)) {
            selinux::label_as_module(&self.root, &path.join(module))?;
        }
        self.checksums_of(path, &inventory).await?.save(&self.root, path)?;
        let local = self.root.local(path).map_err(failed("open", path))?;
        let flush = move || Ok(nix::unistd::syncfs(std::fs::File::open(local)?)?);
        blocking(path, flush).await?.map_err(failed("write", path))
    }

    /// containerd would load a handler with missing files, and fail only when a pod starts.
    fn check_files(
        &self,
        placement: &Placement,
        payload: &Payload,
        daemon: Option<&Daemon>,
    ) -> Result<(), Error> {
        // A file of the node's may be one that preInstall is yet to put there.
        let check = |user: &str, path: &Utf8Path, mode| match placement.staged(path) {
            None if payload.hooks.pre_install.is_some() => Ok(()),
            _ => self.check_file(placement, user, path, mode),
        };
        for handler in &payload.handlers {
            let user = format!("handler {}", handler.name);
            if let Some(binary) = placement.binary(handler) {
                check(&user, &binary, PROGRAM)?;
                if let Some((daemon, staged)) = daemon.zip(placement.staged(&binary)) {
                    selinux::label_as(&self.root, &daemon.own.path, &staged)?;
                }
            }
            handler
                .config_file
                .iter()
                .try_for_each(|it| check(&user, &placement.resolve(it), DATA))?;
        }
        for link in &payload.links {
            let target = placement.inside(link.target.as_str());
            if !placement.staged(&target).is_some_and(|it| self.root.exists(it)) {
                return Err(Error::MissingFile {
                    user: format!("link {}", link.path),
                    path: target,
                    problem: "is not there",
                });
            }
        }
        payload.device_plugin.iter().try_for_each(|it| self.offer(placement, it).map(drop))?;
        let runs_snapshotters =
            daemon.is_some_and(|it| matches!(it.engine, Engine::Containerd { .. }));
        let services = payload
            .snapshotters
            .iter()
            .filter(|_| runs_snapshotters)
            .map(|it| ("a snapshotter", &it.command));
        let hooks =
            [&payload.hooks.pre_install, &payload.hooks.post_uninstall].into_iter().flatten();
        for (user, command) in services.chain(hooks.map(|it| ("a hook", &it.command))) {
            command
                .first()
                .into_iter()
                .try_for_each(|it| check(user, &placement.inside(it.as_str()), PROGRAM))?;
        }
        Ok(())
    }

    fn check_file(
        &self,
        placement: &Placement,
        user: &str,
        path: &Utf8Path,
        mode: u32,
    ) -> Result<(), Error> {
        let problem = match self.root.metadata(placement.staged(path).as_deref().unwrap_or(path)) {
            None => "is not there",
            Some(found) if !found.is_file() => "is not a file",
            Some(found) if found.permissions().mode() & mode == 0 => "lacks permission to be used",
            Some(_) => return Ok(()),
        };
        Err(Error::MissingFile { user: user.to_owned(), path: path.to_owned(), problem })
    }
}

fn selection(artifact: &Artifact, variables: &Variables) -> Selection {
    let expand = |path: &shimwright_api::InnerPath| variables.expand(path.as_str());
    let mut selection = Selection::default();
    selection.unpack = artifact.unpack.iter().map(expand).collect();
    [selection.from, selection.to] =
        [&artifact.from, &artifact.to].map(|it| it.as_ref().map(expand).unwrap_or_default().into());
    selection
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
