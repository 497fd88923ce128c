//! The drop-in that has containerd's unit run another binary, or load another config.

use camino::{Utf8Path, Utf8PathBuf};
use shimwright_api::Payload;
use shimwright_containerd_config::Generator;

use super::contract::{Demand, Feature, NeededFact};
use super::loss::Loss;
use crate::boot_files::BootFile;
use crate::builder::{Context, PlanBuilder};
use crate::change::Change;
use crate::facts::Daemon;
use crate::needs::any_concerns_daemon;
use crate::record::{DaemonCommand, DraftPlace, Engine, Record};
use crate::refusal::Refusal;
use crate::units;

pub(super) struct OverrideCommand;

impl Feature for OverrideCommand {
    fn plan(&self, cx: &Context<'_>, out: &mut PlanBuilder) -> Result<(), Refusal> {
        let Some(Engine::Containerd { generator, .. }) = &out.engine else { return Ok(()) };
        // Where the config is read-only, we keep an edited copy for the daemon to load.
        let copy = match generator {
            Some(Generator::Image(copy)) => Some(copy.as_path()),
            _ => None,
        };
        let next = &mut out.plan.next;
        let loaded_copy = if any_concerns_daemon(next) { copy } else { None };
        let is_needed = loaded_copy.is_some() || next.replacement.is_some();
        let mut own = next.command.take();
        if is_needed && let Some(daemon) = &cx.facts.daemon {
            own = own_command(daemon, copy).or(own);
        }
        let Some(own) = own else { return Ok(()) };
        let path = units::command_override(&own.unit);
        let mut text = None;
        if is_needed {
            let supplied = next.replacement.as_ref().map(|replacement| &replacement.supplied.path);
            let mut arguments = own.arguments.clone();
            arguments.extend(loaded_copy.map(|config| config_flag(&own.arguments, config)));
            text = Some(units::command(supplied.unwrap_or(&own.program), &arguments));
            next.command = Some(own);
        }
        out.add_config(cx.own_file(&path, text, DraftPlace::Beside)?);
        out.units.push(path);
        Ok(())
    }

    fn needed_facts<'a>(&self, _record: &'a Record, _change: &'a Change) -> Vec<NeededFact<'a>> {
        Vec::new()
    }

    fn demands(&self, _payload: &Payload) -> Vec<Demand> {
        Vec::new()
    }

    fn watch(&self, _cx: &Context<'_>, planned: &PlanBuilder) -> Result<Vec<Utf8PathBuf>, Refusal> {
        Ok(planned.units.clone())
    }

    fn boot_files(&self) -> &'static [BootFile] {
        &[]
    }

    /// With the record lost and this drop-in there, the host refuses a removal. Applying the manifest
    /// again records the daemon's own command anew.
    fn loss_with_record(&self) -> Option<Loss> {
        None
    }

    fn joins_a_withdrawal(&self) -> bool {
        true
    }
}

/// The running daemon's command, without what our drop-in has added to it.
fn own_command(daemon: &Daemon, copy: Option<&Utf8Path>) -> Option<DaemonCommand> {
    let running = daemon.running.as_ref()?;
    let mut arguments = running.arguments.clone();
    if let Some(copy) = copy {
        let ours = config_flag(&arguments, copy);
        arguments.retain(|argument| *argument != ours);
    }
    Some(DaemonCommand {
        unit: running.service.name.clone(),
        program: daemon.own.path.clone(),
        arguments,
    })
}

/// The flag for `config`, spelled as the command spells it. Of two such flags, the last one counts.
fn config_flag(arguments: &[String], config: &Utf8Path) -> String {
    let is_short = arguments.iter().any(|argument| argument == "-c" || argument.starts_with("-c="));
    format!("{}={config}", if is_short { "-c" } else { "--config" })
}
