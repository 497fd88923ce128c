//! The drop-in that has the daemon's unit run another binary, or load another config.

use camino::{Utf8Path, Utf8PathBuf};
use serde::{Deserialize, Serialize};

use crate::daemon::Daemon;
use crate::journal::{Scratch, Swap};
use crate::record::Record;
use crate::{Error, Host, units};

/// How the daemon's unit starts it without us.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Command {
    unit: String,
    program: Utf8PathBuf,
    arguments: Vec<String>,
}

/// Of two such flags, the last one counts.
fn config_flag(arguments: &[String], config: &Utf8Path) -> String {
    let is_short = arguments.iter().any(|it| it == "-c" || it.starts_with("-c="));
    format!("{}={config}", if is_short { "-c" } else { "--config" })
}

impl Host {
    /// `copy` is the config that we keep beside a read-only one.
    pub(crate) fn override_command(
        &self,
        daemon: Option<&Daemon>,
        copy: Option<&Utf8Path>,
        next: &mut Record,
    ) -> Result<Option<Swap>, Error> {
        let loaded = copy.filter(|_| next.concerns_daemon());
        let is_needed = loaded.is_some() || next.replacement.is_some();
        let seen = daemon.filter(|_| is_needed).and_then(|daemon| {
            let running = daemon.running.as_ref()?;
            let mut arguments = running.process.arguments().0;
            let ours = copy.map(|it| config_flag(&arguments, it));
            arguments.retain(|it| Some(it) != ours.as_ref());
            Some(Command {
                unit: running.service.name.clone(),
                program: daemon.own.path.clone(),
                arguments,
            })
        });
        let Some(command) = seen.or(next.command.take()) else { return Ok(None) };
        let program = next.replacement.as_ref().map_or(&command.program, |it| &it.supplied.path);
        let mut arguments = command.arguments.clone();
        arguments.extend(loaded.map(|it| config_flag(&command.arguments, it)));
        let text = is_needed.then(|| units::command(program, &arguments));
        let swap = self.own_file(&units::command_override(&command.unit), text, Scratch::Beside)?;
        next.command = is_needed.then_some(command);
        Ok(Some(swap))
    }
}
