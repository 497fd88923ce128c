//! Tries an edit on the node's own binary before anything live changes.

use std::time::Duration;

use shimwright_containerd_config::{Config, Dump, Edit, Footprint};
use shimwright_cri::{Client, Status};
use shimwright_crio_config as crio;

use crate::config::{ConfigEdit, Script, swap};
use crate::daemon::{Binary, Daemon};
use crate::journal::{Scratch, Swap};
use crate::replica::{Replica, Running, SCRATCH};
use crate::service::ASK_EVERY;
use crate::{Error, Host};

/// An empty containerd answers in a fraction of a second, but the node may be busy.
const START_TIMEOUT: Duration = Duration::from_secs(30);

pub(crate) struct Rehearsal<'a> {
    pub(crate) host: &'a Host,
    pub(crate) daemon: &'a Daemon,
    pub(crate) links: &'a [Swap],
    pub(crate) edit: &'a ConfigEdit,
    pub(crate) restarts: bool,
    /// The containerd that is to take over, if any.
    pub(crate) successor: Option<&'a Binary>,
}

/// A replica, and the config that it holds.
struct Stage<'a> {
    replica: Replica,
    config: &'a Config,
}

impl Rehearsal<'_> {
    pub(crate) async fn run(&self) -> Result<(), Error> {
        match &self.edit.script {
            Some(Script::Containerd { before, ours, edit }) => {
                self.containerd(before, ours, edit).await
            }
            Some(Script::Crio { flags, replaced, wanted }) => {
                self.crio(flags, replaced, wanted).await
            }
            None => Ok(()),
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
            self.links
                .iter()
                .any(|it| matches!(it, Swap::Aside { path, .. } if path == swap.path()))
        };
        let links = self.links.iter().filter(|it| !is_adopted(it));
        (replica(&self.daemon.binary), then.after(&Vec::from_iter(links.chain(swaps).cloned())))
    }

    fn already_broken(&self, cause: String) -> Error {
        Error::AlreadyBroken(self.edit.sources.first().cloned().unwrap_or_default(), cause)
    }

    async fn containerd(
        &self,
        config: &Config,
        ours: &Footprint,
        edit: &Edit,
    ) -> Result<(), Error> {
        let preview: Vec<_> = edit.preview.iter().map(|it| swap(it, Scratch::Beside)).collect();
        let (now, then) = self.replicas(&preview);
        let (before, after) =
            (Stage { replica: now, config }, Stage { replica: then, config: &edit.config });

        if let Some(successor) = self.successor {
            return self.succession(successor, &before, &after, ours, edit).await;
        }
        let (old, new, served) = tokio::try_join!(before.dump(), after.dump(), after.serve())?;
        let (old, new) =
            (old.map_err(|it| self.already_broken(it))?, new.map_err(Error::Rehearsal)?);
        let status = match served {
            Ok(status) => status,
            Err(cause) => {
                before.serve().await?.map_err(|it| self.already_broken(it))?;
                return Err(Error::Rehearsal(cause));
            }
        };
        old.check(&new, ours, edit).map_err(|cause| Error::Rehearsal(cause.to_string()))?;
        self.ensure_restart_is_harmless(&status, new.sandbox_image()).await
    }

    /// The dumps of two releases differ all over, so only what every pod needs is compared.
    async fn succession(
        &self,
        successor: &Binary,
        before: &Stage<'_>,
        after: &Stage<'_>,
        ours: &Footprint,
        edit: &Edit,
    ) -> Result<(), Error> {
        let refuse = |cause: String| {
            Error::Rehearsal(format!("under containerd {}, {cause}", successor.version))
        };
        let (from, to) = (self.daemon.binary.version.0[0], successor.version.0[0]);
        if from < 2
            && to >= 2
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
        new.check(&new, ours, edit).map_err(|cause| refuse(cause.to_string()))?;
        if old.is_some_and(|it| it.snapshotter() != new.snapshotter()) {
            return Err(refuse("the default snapshotter would change".to_owned()));
        }
        self.ensure_restart_is_harmless(&status, new.sandbox_image()).await
    }

    /// A restart also loads what others have left in the file, and no undo takes that back.
    async fn ensure_restart_is_harmless(
        &self,
        next: &Status,
        sandbox_image: Option<&str>,
    ) -> Result<(), Error> {
        let Some(socket) = self.host.socket.as_ref().filter(|_| self.restarts) else {
            return Ok(());
        };
        let root = &self.host.root;
        if let Some(setting) = socket.status(root).await?.vital_difference(next) {
            return Err(Error::UnloadedEdit(format!("it would change {setting}")));
        }
        // On a node with no pods yet, the image says nothing about the config.
        let has_pods = !socket.sandboxes(root).await?.is_empty();
        let Some(image) = sandbox_image.filter(|_| has_pods) else { return Ok(()) };
        let unusable =
            |cause| Error::UnloadedEdit(format!("its pause image {image} cannot be had: {cause}"));
        socket.connect(root).await?.ensure_image(image).await.map_err(unusable)
    }

    async fn crio(
        &self,
        flags: &[String],
        replaced: &[crio::Handler],
        wanted: &[crio::Handler],
    ) -> Result<(), Error> {
        let arguments: Vec<_> = flags.iter().map(String::as_str).chain(["config"]).collect();
        let print = async |replica: Replica| {
            let mut config = crio::Config::default();
            let printed = replica.output(&arguments).await?;
            let read = |text: String| {
                config.add("`crio config`".into(), &text).map_err(|it| it.to_string())
            };
            Ok::<_, Error>(printed.and_then(read).map(|()| config))
        };
        let (now, then) = self.replicas(&self.edit.swaps);
        let (old, new) = tokio::try_join!(print(now), print(then))?;
        // Before a repair, it may be our own drop-in that is broken.
        let (old, new) = match (old, new) {
            (Err(cause), Err(_)) => return Err(self.already_broken(cause)),
            (Ok(_), Err(cause)) => return Err(Error::Rehearsal(cause)),
            (old, Ok(new)) => (old.unwrap_or(new.clone()), new),
        };
        old.check(&new, replaced, wanted).map_err(|cause| Error::Rehearsal(cause.to_string()))
    }
}

impl Stage<'_> {
    /// An empty file stands for none, since containerd refuses a missing one.
    fn config_flag(&self) -> Vec<&str> {
        vec!["--config", self.config.files().next().map_or("/dev/null", |(path, _)| path.as_str())]
    }

    async fn dump(&self) -> Result<Result<Dump, String>, Error> {
        let printed =
            self.replica.output(&[self.config_flag(), vec!["config", "dump"]].concat()).await?;
        Ok(printed.and_then(|text| text.parse::<Dump>().map_err(|cause| cause.to_string())))
    }

    /// A dump passes many configs that stop CRI, so only a daemon can tell.
    async fn serve(&self) -> Result<Result<Status, String>, Error> {
        let own = ["root", "state", "address"].map(|flag| format!("--{flag}={SCRATCH}/{flag}"));
        let arguments = [self.config_flag(), own.iter().map(String::as_str).collect()].concat();
        let mut running = self.replica.start(&arguments).await?;
        Ok(match tokio::time::timeout(START_TIMEOUT, answers(&mut running)).await {
            Ok(Some(status)) => Ok(status),
            Ok(None) => Err(running.complaint()),
            Err(_) => Err(format!("CRI did not answer in {} s", START_TIMEOUT.as_secs())),
        })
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
