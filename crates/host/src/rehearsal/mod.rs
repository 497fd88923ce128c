//! Tries an edit on the node's own binary before anything live changes.

mod portable;

use std::time::SystemTime;

use camino::Utf8PathBuf;
use shimwright_containerd_config::{Config, Dump, Edit, Footprint};
use shimwright_cri::{Client, Status};
use shimwright_crio_config as crio;
use toml::Table;

use self::portable::Snapshotter;
use crate::config::{ConfigEdit, Script, swap};
use crate::daemon::{Binary, Daemon};
use crate::journal::{Scratch, Swap};
use crate::preflight::unloaded;
use crate::replica::{PATIENCE, Replica, Running, SCRATCH};
use crate::service::ASK_EVERY;
use crate::{Error, Host};

pub(crate) struct Rehearsal<'a> {
    pub(crate) host: &'a Host,
    pub(crate) daemon: &'a Daemon,
    pub(crate) links: &'a [Swap],
    pub(crate) edit: &'a ConfigEdit,
    pub(crate) restarts: bool,
    /// The containerd that is to take over, if any.
    pub(crate) successor: Option<&'a Binary>,
}

/// What a rehearsal has shown of the config that a restart would load.
pub(crate) enum NextConfig {
    Containerd(Box<NextContainerd>),
    /// What `crio config` prints.
    Crio(Table),
}

pub(crate) struct NextContainerd {
    /// What `containerd config dump` prints.
    pub(crate) dump: Table,
    pub(crate) snapshotter: Option<String>,
    pub(crate) sandbox_image: Option<String>,
    /// `None` if the node's config runs only on the real node.
    pub(crate) status: Option<Status>,
}

impl NextContainerd {
    fn new(dumped: Dumped, status: Option<Status>) -> Self {
        Self {
            snapshotter: dumped.dump.snapshotter().map(str::to_owned),
            sandbox_image: dumped.dump.sandbox_image().map(str::to_owned),
            dump: dumped.table,
            status,
        }
    }
}

/// A replica, and the config that it holds.
struct Stage<'a> {
    replica: Replica,
    config: &'a Config,
    snapshotter: Snapshotter,
}

/// What `containerd config dump` printed, for checking our edit and for reading the rest.
struct Dumped {
    dump: Dump,
    table: Table,
}

impl Rehearsal<'_> {
    pub(crate) async fn run(&self) -> Result<Option<NextConfig>, Error> {
        match &self.edit.script {
            Some(Script::Containerd { before, ours, edit }) => {
                let next = self.containerd(before, ours, edit).await?;
                Ok(Some(NextConfig::Containerd(next.into())))
            }
            Some(Script::Crio { flags, replaced, wanted }) => {
                Ok(self.crio(flags, replaced, wanted).await?.map(NextConfig::Crio))
            }
            None => Ok(None),
        }
    }

    /// The node as it is, and as it would be after `swaps`.
    fn replicas(&self, swaps: &[Swap]) -> (Replica, Replica) {
        let replica = |binary: &Binary| {
            self.daemon
                .replica(self.host, &binary.path)
                .showing(self.edit.sources.iter().map(AsRef::as_ref))
        };
        let then = replica(self.successor.unwrap_or(&self.daemon.binary));
        // An overlay cannot rename a folder, so what is adopted stays as it is.
        let is_adopted = |swap: &Swap| {
            let mut links = self.links.iter();
            links.any(|link| matches!(link, Swap::Aside { path, .. } if path == swap.path()))
        };
        let links = self.links.iter().filter(|link| !is_adopted(link));
        (replica(&self.daemon.binary), then.after(&Vec::from_iter(links.chain(swaps).cloned())))
    }

    /// When the running daemon read its config. A script may write that and then become the daemon,
    /// as on MicroK8s, so the birth of its socket counts if that is later than its start.
    fn loaded_at(&self) -> Option<SystemTime> {
        let running = self.daemon.running.as_ref()?;
        let socket = self.host.root.metadata(&running.service.socket.0);
        let listening = socket.and_then(|socket| socket.modified().ok());
        listening.max(Some(running.process.start_time()))
    }

    /// The paths that the config's files name.
    fn named_paths(&self) -> Vec<Utf8PathBuf> {
        let texts = self.edit.sources.iter().filter_map(|path| self.host.root.text(path).ok()?);
        texts.flat_map(|text| portable::named_paths(&text)).collect()
    }

    /// A file of the config, or a folder of its drop-ins, that the running daemon has not read as it is.
    fn edited_file(&self) -> Option<Utf8PathBuf> {
        let loaded_at = self.loaded_at()?;
        let patterns = self.named_paths().into_iter().filter(|path| path.as_str().contains('*'));
        let folders = patterns.filter_map(|pattern| pattern.parent().map(ToOwned::to_owned));
        let mut read = self.edit.sources.iter().cloned().chain(folders);
        read.find(|path| self.host.root.has_changed_since(path, loaded_at))
    }

    /// Anything that a failed rehearsal went by, and that was otherwise when the daemon started.
    fn changed_input(&self, complaint: &str) -> Option<Utf8PathBuf> {
        let (root, loaded_at) = (&self.host.root, self.loaded_at()?);
        let binary = &self.daemon.binary.path;
        let is_changed = |path: &Utf8PathBuf| match root.metadata(path) {
            Some(found) => found.is_file() && root.has_changed_since(path, loaded_at),
            None => true,
        };
        let blamed =
            self.named_paths().into_iter().filter(|path| complaint.contains(path.as_str()));
        self.edited_file().or_else(|| blamed.chain([binary.clone()]).find(is_changed))
    }

    /// The node's own config fails in the rehearsal. If the live daemon runs on that very config,
    /// then it is the rehearsal that lacks something, and the change goes on with the undo as its net.
    fn excuse(&self, complaint: String) -> Result<(), Error> {
        if self.daemon.running.is_none() {
            let config = self.edit.sources.first().cloned().unwrap_or_default();
            return Err(Error::AlreadyBroken(config, complaint));
        }
        if self.restarts
            && let Some(file) = self.changed_input(&complaint)
        {
            return Err(Error::EditedAndFailing { file, complaint });
        }
        tracing::warn!(complaint, "the node's own config does not run in a rehearsal; going on");
        Ok(())
    }

    async fn containerd(
        &self,
        config: &Config,
        ours: &Footprint,
        edit: &Edit,
    ) -> Result<NextContainerd, Error> {
        let preview: Vec<Swap> =
            edit.preview.iter().map(|change| swap(change, Scratch::Beside)).collect();
        let (now, then) = self.replicas(&preview);
        let snapshotter = match self.edited_file() {
            Some(_) => Snapshotter::AsConfigured,
            None => Snapshotter::Portable,
        };
        let before = Stage { replica: now, config, snapshotter };
        let after = Stage { replica: then, config: &edit.config, snapshotter };
        if let Some(successor) = self.successor {
            return self.succession(successor, &before, &after, ours, edit).await;
        }
        let (old, new, served) = tokio::try_join!(before.dump(), after.dump(), after.serve())?;
        // A dump needs nothing of the node, so a config that fails it is broken anywhere.
        let old = old.map_err(|complaint| {
            let file = self.edited_file().or(self.edit.sources.first().cloned());
            Error::AlreadyBroken(file.unwrap_or_default(), complaint)
        })?;
        let new = new.map_err(Error::Rehearsal)?;
        let status = match served {
            Ok(status) => Some(status),
            Err(complaint) => match before.serve().await? {
                Ok(_) => return Err(Error::Rehearsal(complaint)),
                Err(complaint) => self.excuse(complaint).map(|()| None)?,
            },
        };
        let checked = old.dump.check(&new.dump, ours, edit);
        checked.map_err(|cause| Error::Rehearsal(cause.to_string()))?;
        Ok(NextContainerd::new(new, status))
    }

    /// The dumps of two releases differ all over, so only what every pod needs is compared.
    async fn succession(
        &self,
        successor: &Binary,
        before: &Stage<'_>,
        after: &Stage<'_>,
        ours: &Footprint,
        edit: &Edit,
    ) -> Result<NextContainerd, Error> {
        let refuse = |cause: String| {
            Error::Rehearsal(format!("under containerd {}, {cause}", successor.version))
        };
        if self.daemon.binary.version.major() < 2
            && successor.version.major() >= 2
            && before.config.files().next().is_some()
            && before.config.version() < 2
        {
            return Err(refuse(
                "a config of version 1 loses its settings; move it to `version = 2` first"
                    .to_owned(),
            ));
        }
        // The one that runs may have lost its files, which is why it is being replaced.
        let old = before.dump().await.ok().and_then(Result::ok);
        let (new, served) = tokio::try_join!(after.dump(), after.serve())?;
        let (new, status) = (new.map_err(refuse)?, served.map_err(refuse)?);
        new.dump.check(&new.dump, ours, edit).map_err(|cause| refuse(cause.to_string()))?;
        if old.is_some_and(|old| old.dump.snapshotter() != new.dump.snapshotter()) {
            return Err(refuse("the default snapshotter would change".to_owned()));
        }
        Ok(NextContainerd::new(new, Some(status)))
    }

    async fn crio(
        &self,
        flags: &[String],
        replaced: &[crio::Handler],
        wanted: &[crio::Handler],
    ) -> Result<Option<Table>, Error> {
        let root = &self.host.root;
        let texts = self.edit.sources.iter().filter_map(|path| root.text(path).ok()?);
        let mut devices: Vec<Utf8PathBuf> =
            texts.flat_map(|text| portable::crio_devices(&text)).map(Into::into).collect();
        devices.retain(|device| {
            device.starts_with("/dev") && !device.as_str().contains("..") && root.exists(device)
        });
        let arguments: Vec<&str> = flags.iter().map(String::as_str).chain(["config"]).collect();
        let print = async |replica: Replica| {
            let printed = replica.with_devices(&devices).output(&arguments).await?;
            let read = |text: String| -> Result<(crio::Config, Table), String> {
                let mut config = crio::Config::default();
                config.add("`crio config`".into(), &text).map_err(|cause| cause.to_string())?;
                Ok((config, unloaded::crio_settings(&text)))
            };
            Ok::<_, Error>(printed.and_then(read))
        };
        let (now, then) = self.replicas(&self.edit.swaps);
        let (old, new, table) = match tokio::try_join!(print(now), print(then))? {
            (Err(complaint), Err(_)) => return self.excuse(complaint).map(|()| None),
            (Ok(_), Err(complaint)) => return Err(Error::Rehearsal(complaint)),
            (Ok((old, _)), Ok((new, table))) => (old, new, table),
            // Before a repair, it may be our own drop-in that is broken.
            (Err(_), Ok((new, table))) => (new.clone(), new, table),
        };
        old.check(&new, replaced, wanted).map_err(|cause| Error::Rehearsal(cause.to_string()))?;
        Ok(Some(table))
    }
}

impl Stage<'_> {
    /// An empty file stands for none, since containerd refuses a missing one.
    fn config_flag(&self) -> Vec<&str> {
        vec!["--config", self.config.files().next().map_or("/dev/null", |(path, _)| path.as_str())]
    }

    async fn dump(&self) -> Result<Result<Dumped, String>, Error> {
        let printed =
            self.replica.output(&[self.config_flag(), vec!["config", "dump"]].concat()).await?;
        Ok(printed.and_then(|text| {
            let dump = text.parse::<Dump>().map_err(|cause| cause.to_string())?;
            Ok(Dumped { dump, table: text.parse().unwrap_or_default() })
        }))
    }

    /// A dump passes many configs that stop CRI, so only a daemon can tell.
    async fn serve(&self) -> Result<Result<Status, String>, Error> {
        let own = ["root", "state", "address"].map(|flag| format!("--{flag}={SCRATCH}/{flag}"));
        let arguments = [self.config_flag(), own.iter().map(String::as_str).collect()].concat();
        let portable = self.config.files().filter_map(|(path, text)| {
            Some((path.to_owned(), portable::containerd_config(text, self.snapshotter)?))
        });
        let named = self.config.files().flat_map(|(_, text)| portable::named_paths(text));
        let named = named.filter(|path| !portable::is_the_kernels(path));
        let replica = self.replica.clone().with_files(portable.collect()).with_copies_of(named);
        let mut running = replica.start(&arguments).await?;
        match tokio::time::timeout(PATIENCE, answers(&mut running)).await {
            Ok(Some(status)) => Ok(Ok(status)),
            Ok(None) => Ok(Err(running.complaint())),
            Err(_) => Err(replica.too_slow(&running)),
        }
    }
}

async fn answers(running: &mut Running) -> Option<Status> {
    let socket = running.scratch("address");
    loop {
        match async { Client::connect(&socket).await?.status().await }.await {
            Ok(status) => return Some(status),
            Err(shimwright_cri::Error::NotServed) => return None,
            Err(_) if tokio::time::timeout(ASK_EVERY, running.exit()).await.is_ok() => {
                return None;
            }
            Err(_) => {}
        }
    }
}
