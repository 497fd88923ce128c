//! Results, as text and as JSON.

use std::io::{self, Write};

use serde::Serialize;
use shimwright_api::{Name, Reason, Revision};
use shimwright_host::{Action, Change, Error, Outcome, Plan, RuntimeStatus};

use crate::args::Format;

pub(crate) trait Printable: Serialize {
    fn write_text(&self, out: &mut impl Write) -> io::Result<()>;
}

pub(crate) fn print(result: &impl Printable, format: Format) -> io::Result<()> {
    let mut out = io::stdout().lock();
    match format {
        Format::Text => result.write_text(&mut out),
        Format::Json => writeln!(out, "{}", serde_json::to_string_pretty(result)?),
    }
}

/// Everything but the diffs is a comment, so that the whole can be given to `patch`.
impl Printable for Plan {
    fn write_text(&self, out: &mut impl Write) -> io::Result<()> {
        self.warnings.iter().try_for_each(|warning| writeln!(out, "# warning: {warning}"))?;
        for runtime in &self.runtimes {
            let verb = match runtime.action {
                Action::Install => "install",
                Action::Upgrade => "upgrade to",
                _ => "keep",
            };
            let revision = runtime
                .revision
                .as_ref()
                .map_or("a new revision".to_owned(), |it| format!("revision {it}"));
            writeln!(out, "# {}: {verb} {revision}", runtime.name)?;
        }
        match &self.restart {
            Some(unit) => writeln!(out, "# restart {unit}")?,
            None if self.files.is_empty() => {
                writeln!(out, "# no change to the config, and no restart")?
            }
            None => {}
        }
        self.files.iter().try_for_each(|file| write!(out, "{}", file.diff))
    }
}

#[derive(Serialize)]
pub(crate) struct Status {
    pub(crate) runtimes: Vec<RuntimeStatus>,
    pub(crate) unconfirmed: bool,
}

impl Printable for Status {
    fn write_text(&self, out: &mut impl Write) -> io::Result<()> {
        if self.unconfirmed {
            writeln!(
                out,
                "A change is not confirmed. If its installer has died, `recover` undoes it."
            )?;
        }
        let Some(width) = self.runtimes.iter().map(|it| it.name.as_str().len().max(4)).max() else {
            return writeln!(out, "No runtimes are installed.");
        };
        writeln!(out, "{:width$}  {:16}  HANDLERS", "NAME", "REVISION")?;
        for runtime in &self.runtimes {
            let handlers = runtime.handlers.iter().map(|handler| match handler.loaded {
                Some(true) => format!("{} (loaded)", handler.name),
                Some(false) => format!("{} (not loaded)", handler.name),
                None => format!("{} (no daemon answers)", handler.name),
            });
            let handlers = handlers.collect::<Vec<_>>().join(", ");
            writeln!(out, "{:width$}  {}  {handlers}", runtime.name, runtime.revision)?;
        }
        Ok(())
    }
}

#[derive(Serialize)]
pub(crate) struct Recovered {
    pub(crate) undone: bool,
}

impl Printable for Recovered {
    fn write_text(&self, out: &mut impl Write) -> io::Result<()> {
        writeln!(
            out,
            "{}",
            if self.undone {
                "An unconfirmed change was undone."
            } else {
                "There is nothing to undo."
            }
        )
    }
}

#[derive(Serialize)]
pub(crate) struct Applied {
    runtimes: Vec<AppliedRuntime>,
}

#[derive(Serialize)]
struct AppliedRuntime {
    name: Name,
    revision: Option<Revision>,
    #[serde(flatten)]
    outcome: Option<Outcome>,
    #[serde(skip_serializing_if = "Option::is_none")]
    error: Option<Failure>,
}

#[derive(Serialize)]
struct Failure {
    reason: Reason,
    message: String,
}

impl Applied {
    pub(crate) fn new(changes: &[Change], results: Vec<Result<Outcome, Error>>) -> Self {
        let describe = |(change, result): (&Change, Result<Outcome, Error>)| AppliedRuntime {
            name: change.name().clone(),
            revision: match &result {
                Ok(outcome) => outcome.installed.as_ref().map(|it| it.revision.clone()),
                Err(_) => change
                    .payload()
                    .filter(|it| it.unpinned().next().is_none())
                    .map(|it| it.revision()),
            },
            outcome: result.as_ref().ok().cloned(),
            error: result.err().map(|it| Failure { reason: it.reason(), message: it.to_string() }),
        };
        Self { runtimes: changes.iter().zip(results).map(describe).collect() }
    }

    pub(crate) fn failures(&self) -> impl Iterator<Item = String> {
        self.runtimes
            .iter()
            .filter_map(|it| Some(format!("{}: {}", it.name, it.error.as_ref()?.message)))
    }
}

impl Printable for Applied {
    fn write_text(&self, out: &mut impl Write) -> io::Result<()> {
        if self.runtimes.is_empty() {
            writeln!(out, "No runtimes are installed.")?;
        }
        for runtime in &self.runtimes {
            let Some(outcome) = &runtime.outcome else { continue };
            let verb = match outcome.action {
                Action::Install => "installed",
                Action::Upgrade => "upgraded",
                Action::Keep => "already installed",
                Action::Remove => "removed",
                _ => "not installed",
            };
            write!(out, "{}: {verb}", runtime.name)?;
            if let Some(revision) = &runtime.revision {
                let proof = if outcome.proven {
                    "proven"
                } else {
                    "not proven, since nothing runs in this root"
                };
                write!(out, ", revision {revision}, {proof}")?;
            }
            writeln!(out, "{}", if outcome.restarted { "; the daemon was restarted" } else { "" })?;
            outcome
                .proof
                .iter()
                .try_for_each(|proof| writeln!(out, "{}: {proof}", runtime.name))?;
            outcome.left_out.iter().try_for_each(|it| writeln!(out, "{}: {it}", runtime.name))?;
        }
        Ok(())
    }
}
