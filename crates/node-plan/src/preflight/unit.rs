//! What the daemon's systemd unit would do at a restart.

use camino::Utf8Path;

use super::command::{CONFIG_FLAGS, UnitEnvironment, in_arguments};
use super::unloaded_edit::UnloadedEdit;
use crate::record::Service;

/// How much of the unit's command must be as the running daemon's is.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum UnitCheck {
    /// The program, and all of its flags.
    Whole,
    /// All but the config's flags and the program, which we have just changed ourselves.
    ButForConfig,
}

/// The command that the daemon's unit would run, beside the one that runs.
pub struct UnitCommand<'a> {
    program: &'a str,
    arguments: &'a [String],
    running_program: &'a str,
    running_arguments: &'a [String],
}

impl<'a> UnitCommand<'a> {
    /// Pairs the command `in_unit` with the one that is `running`. `None` if the two cannot be
    /// compared, because a script or a distribution gives the daemon its flags in its own way.
    pub fn new(
        service: &Service,
        in_unit: &'a [String],
        running: &'a [String],
        is_script: impl Fn(&Utf8Path) -> bool,
    ) -> Option<Self> {
        let (program, arguments) = in_unit.split_first()?;
        let (running_program, running_arguments) = running.split_first()?;
        let path = Utf8Path::new(program);
        let is_the_daemon = matches!(path.file_name(), Some("containerd" | "crio"));
        if !service.is_its_own || !is_the_daemon || is_script(path) {
            return None;
        }
        Some(Self { program, arguments, running_program, running_arguments })
    }

    /// Compares the programs. `is_running` says whether a path leads to the file that the daemon runs.
    ///
    /// # Errors
    ///
    /// If the unit would run another program.
    pub fn in_program(
        &self,
        check: UnitCheck,
        is_running: impl Fn(&Utf8Path) -> bool,
    ) -> Result<(), UnloadedEdit> {
        let is_same =
            self.program == self.running_program || is_running(Utf8Path::new(self.program));
        if check == UnitCheck::Whole && !is_same {
            let setting = "the program in its unit";
            return Err(UnloadedEdit::new(setting, self.running_program, self.program));
        }
        Ok(())
    }

    /// Compares the flags.
    ///
    /// # Errors
    ///
    /// If the unit would give the daemon other flags, apart from its log level.
    pub fn in_flags(
        &self,
        check: UnitCheck,
        environment: &UnitEnvironment,
    ) -> Result<(), UnloadedEdit> {
        let next = Vec::from_iter(self.arguments.iter().map(|word| environment.expand(word)));
        let ignored: &[&str] = if check == UnitCheck::Whole { &[] } else { &CONFIG_FLAGS };
        in_arguments(self.running_arguments, &next, ignored)
    }
}

/// Checks the `KillMode` of containerd's unit once systemd has read the unit again.
///
/// # Errors
///
/// If stopping the unit would now kill every process that the daemon has started.
pub fn in_kill_mode(service: &Service, kills_its_cgroup: bool) -> Result<(), UnloadedEdit> {
    if kills_its_cgroup {
        let setting = format!("KillMode of {}", service.name);
        return Err(UnloadedEdit::new(&setting, "process", "one that kills pods"));
    }
    Ok(())
}

/// How a restart would delete containerd's `state`, without which it cannot find its pods again.
/// `deleted` are the folders under `/run` that systemd deletes when the service stops.
pub fn loss_of_state(service: &Service, state: &Utf8Path, deleted: &[String]) -> Option<String> {
    let folder =
        deleted.iter().find(|folder| state.starts_with(Utf8Path::new("/run").join(folder)))?;
    Some(format!(
        "{} has RuntimeDirectory={folder}, so a restart would make containerd lose its pods; set RuntimeDirectoryPreserve=yes",
        service.name
    ))
}
