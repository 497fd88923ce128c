//! What the daemon's systemd unit would do at a restart, and the units that hang on it.

use std::collections::BTreeSet;
use std::fs::File;
use std::io::Read;

use camino::{Utf8Path, Utf8PathBuf};

use super::systemd::Systemd;
use super::{Manager, Service};
use crate::Error;
use crate::preflight::UnloadedEdit;
use crate::preflight::command::{self, CONFIG_FLAGS, Environment, EnvironmentFile};
use crate::process::Process;
use crate::root::Root;

/// How much of the unit's command must be as the running daemon's is.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum UnitCheck {
    Whole,
    /// We have just changed which config or which program it names.
    ButForConfig,
}

fn is_script(root: &Root, program: &Utf8Path) -> bool {
    let mut start = [0; 2];
    let read = root.local(program).and_then(|path| File::open(path)?.read_exact(&mut start));
    read.is_ok() && start == *b"#!"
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
        let mut systemd = Systemd::connect(root).await?;
        let command = systemd.command_of(&self.name).await?;
        let running = daemon.command_line();
        let (Some((program, arguments)), Some((running_program, running_arguments))) =
            (command.split_first(), running.split_first())
        else {
            return Ok(());
        };
        // A script or a distribution gives the daemon its flags in its own way.
        let is_the_daemon =
            matches!(Utf8Path::new(program).file_name(), Some("containerd" | "crio"));
        if !self.is_its_own || !is_the_daemon || is_script(root, program.as_ref()) {
            return Ok(());
        }
        let is_same_program = program == running_program
            || root.real(program.as_ref()).ok() == daemon.executable().ok();
        if check == UnitCheck::Whole && !is_same_program {
            return Err(
                UnloadedEdit::new("the program in its unit", running_program, program).into()
            );
        }
        let environment = self.environment(&mut systemd, root, daemon).await?;
        let next = Vec::from_iter(arguments.iter().map(|word| environment.expand(word)));
        let ignored: &[&str] = if check == UnitCheck::Whole { &[] } else { &CONFIG_FLAGS };
        Ok(command::in_arguments(running_arguments, &next, ignored)?)
    }

    async fn environment(
        &self,
        systemd: &mut Systemd,
        root: &Root,
        daemon: Process,
    ) -> Result<Environment, Error> {
        let (in_unit, paths) = systemd.environment_of(&self.name).await?;
        let read = |path: &Utf8PathBuf| EnvironmentFile {
            text: root.text(path).ok().flatten().unwrap_or_default(),
            is_edited: !root.exists(path) || root.has_changed_since(path, daemon.start_time()),
        };
        Ok(Environment {
            loaded: daemon.environment(),
            in_unit,
            files: paths.iter().map(read).collect(),
        })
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
