//! Tries an edit on the node's own containerd binary before anything live changes.

use std::time::Duration;

use shimwright_containerd_config::{Config, Dump, Edit, Footprint};
use shimwright_cri::Client;

use crate::Error;
use crate::daemon::Daemon;
use crate::journal::Swap;
use crate::replica::{Replica, Running, SCRATCH};
use crate::restart::ASK_EVERY;
use crate::root::Root;

/// An empty containerd answers in a fraction of a second, but the node may be busy.
const START_TIMEOUT: Duration = Duration::from_secs(30);

pub(crate) struct Rehearsal<'a> {
    pub(crate) root: &'a Root,
    pub(crate) daemon: &'a Daemon,
    pub(crate) before: &'a Config,
    pub(crate) ours: &'a Footprint,
    pub(crate) edit: &'a Edit,
    pub(crate) swaps: &'a [Swap],
}

/// A replica, and the config that it holds.
struct Stage<'a> {
    replica: Replica,
    config: &'a Config,
}

impl Rehearsal<'_> {
    pub(crate) async fn run(&self) -> Result<(), Error> {
        let files = self.before.files().map(|(path, _)| path);
        let replica = Replica::new(self.root, &self.daemon.binary).showing(files);
        let after = Stage { replica: replica.clone().after(self.swaps), config: &self.edit.config };
        let before = Stage { replica, config: self.before };
        let already_broken = |cause| Error::AlreadyBroken(self.daemon.config.clone(), cause);

        let (old, new, served) = tokio::try_join!(before.dump(), after.dump(), after.serve())?;
        let (old, new) = (old.map_err(already_broken)?, new.map_err(Error::Rehearsal)?);
        if let Err(cause) = served {
            before.serve().await?.map_err(already_broken)?;
            return Err(Error::Rehearsal(cause));
        }
        old.check(&new, self.ours, self.edit).map_err(|cause| Error::Rehearsal(cause.to_string()))
    }
}

impl Stage<'_> {
    /// With no file, containerd must not be told of one: a named file that is missing is fatal.
    fn config_flag(&self) -> Vec<&str> {
        self.config.files().take(1).flat_map(|(path, _)| ["--config", path.as_str()]).collect()
    }

    async fn dump(&self) -> Result<Result<Dump, String>, Error> {
        let printed =
            self.replica.output(&[self.config_flag(), vec!["config", "dump"]].concat()).await?;
        Ok(printed.and_then(|text| text.parse::<Dump>().map_err(|cause| cause.to_string())))
    }

    /// A dump passes many configs that stop CRI, so only a daemon can tell.
    async fn serve(&self) -> Result<Result<(), String>, Error> {
        let own = ["root", "state", "address"].map(|flag| format!("--{flag}={SCRATCH}/{flag}"));
        let arguments = [self.config_flag(), own.iter().map(String::as_str).collect()].concat();
        let mut running = self.replica.start(&arguments).await?;
        Ok(match tokio::time::timeout(START_TIMEOUT, answers(&mut running)).await {
            Ok(true) => Ok(()),
            Ok(false) => Err(running.complaint()),
            Err(_) => Err(format!("CRI did not answer in {} s", START_TIMEOUT.as_secs())),
        })
    }
}

async fn answers(running: &mut Running) -> bool {
    let socket = running.scratch("address");
    loop {
        match async { Client::connect(&socket).await?.status().await }.await {
            Ok(_) => return true,
            Err(shimwright_cri::Error::NotServed) => return false,
            Err(_) if tokio::time::timeout(ASK_EVERY, running.exit()).await.is_ok() => {
                return false;
            }
            Err(_) => {}
        }
    }
}
