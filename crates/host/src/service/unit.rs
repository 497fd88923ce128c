//! What the daemon's systemd unit would do at a restart, and the units that hang on it.

use std::collections::BTreeSet;

use camino::Utf8Path;

use super::systemd::Systemd;
use super::{Manager, Service};
use crate::Error;
use crate::preflight::UnloadedEdit;
use crate::preflight::unloaded::{self, PLACE_FLAGS};
use crate::process::{Arguments, Process};
use crate::root::Root;

/// How much of the unit's command must be as the running daemon's is.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum UnitCheck {
    Whole,
    /// We have just changed which config it names.
    ButForConfig,
}

impl Service {
    /// Fails if someone has edited the unit so that the daemon would come back without its pods.
    pub(crate) async fn check_unit(
        &self,
        root: &Root,
        daemon: Process,
        check: UnitCheck,
    ) -> Result<(), Error> {
        if self.manager != Manager::Systemd {
            return Ok(());
        }
        let command = Systemd::connect(root).await?.command_of(&self.name).await?;
        let Some((program, arguments)) = command.split_first() else { return Ok(()) };
        // A script or a distribution gives the daemon its flags in its own way.
        let name = program.rsplit('/').next();
        if !self.is_its_own || !matches!(name, Some("containerd" | "crio")) {
            return Ok(());
        }
        let (running, unit) = (daemon.arguments(), Arguments(arguments.to_vec()));
        unloaded::in_unit(&running, &unit, &PLACE_FLAGS)?;
        if check == UnitCheck::Whole {
            unloaded::in_unit(&running, &unit, &[&["config", "c"], &["config-dir", "d"]])?;
        }
        Ok(())
    }

    /// Whether stopping it kills every process that the daemon has started.
    pub(crate) async fn kills_its_cgroup(&self, root: &Root) -> Result<bool, Error> {
        if self.manager != Manager::Systemd {
            return Ok(false);
        }
        Ok(Systemd::connect(root).await?.service(&self.name).await?.kills_its_cgroup())
    }

    /// Fails if systemd would delete containerd's `state`, without which it cannot find its pods again.
    pub(crate) async fn ensure_it_keeps(&self, root: &Root, state: &Utf8Path) -> Result<(), Error> {
        if self.manager != Manager::Systemd {
            return Ok(());
        }
        let deleted = Systemd::connect(root).await?.folders_deleted_with(&self.name).await?;
        let state = root.real(state).unwrap_or_else(|_| state.to_owned());
        match deleted.iter().find(|folder| state.starts_with(Utf8Path::new("/run").join(folder))) {
            Some(folder) => Err(Error::Unsupported(format!(
                "{} has RuntimeDirectory={folder}, so a restart would make containerd lose its pods; set RuntimeDirectoryPreserve=yes",
                self.name
            ))),
            None => Ok(()),
        }
    }

    /// A reload also loads what other people have left in the unit's files.
    pub(crate) async fn check_reloaded_unit(
        &self,
        root: &Root,
        daemon: Process,
    ) -> Result<(), Error> {
        if self.kills_its_cgroup(root).await? {
            let setting = format!("KillMode of {}", self.name);
            return Err(UnloadedEdit::new(&setting, "process", "one that kills pods").into());
        }
        self.check_unit(root, daemon, UnitCheck::ButForConfig).await
    }

    /// Notes the running units that systemd may stop along with the daemon. Our own request spares
    /// them, but systemd's restart of a daemon that has failed does not.
    pub(crate) async fn with_dependents(mut self, root: &Root) -> Result<Self, Error> {
        if self.manager != Manager::Systemd {
            return Ok(self);
        }
        let mut systemd = Systemd::connect(root).await?;
        let mut seen = BTreeSet::from([self.name.clone()]);
        let mut pending = vec![self.name.clone()];
        while let Some(unit) = pending.pop() {
            for dependent in systemd.units_that_stop_with(&unit).await? {
                if seen.insert(dependent.clone()) && systemd.is_up(&dependent).await? {
                    self.dependents.push(dependent.clone());
                    pending.push(dependent);
                }
            }
        }
        Ok(self)
    }

    /// Starts each of the dependents that no longer runs. One that fails holds up no other.
    pub(crate) async fn revive_dependents(&self, root: &Root) -> Result<(), Error> {
        let mut outcome = Ok(());
        for unit in &self.dependents {
            let revived = async {
                let mut systemd = Systemd::connect(root).await?;
                if systemd.is_up(unit).await? {
                    return Ok(());
                }
                tracing::info!(unit, "starting a unit that went down with the daemon");
                let job = systemd.start(unit).await?;
                match systemd.outcome_of(&job).await? {
                    Some(result) => Err(Error::DependentDown { unit: unit.clone(), result }),
                    None => Ok(()),
                }
            };
            outcome = outcome.and(revived.await);
        }
        outcome
    }
}
