//! Results, as text and as JSON.

use std::io::{self, Write};

use serde::Serialize;
use shimwright_api::{Name, Reason, Revision};
use shimwright_host::{Action, Change, Error, Host, Outcome, Plan, RuntimeStatus};

use crate::args::Format;

/// A command's result, which has a text form beside its JSON form.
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
        for warning in &self.warnings {
            writeln!(out, "# warning: {warning}")?;
        }
        for runtime in &self.runtimes {
            let verb = match runtime.action {
                Action::Install => "install",
                Action::Upgrade => "upgrade to",
                _ => "keep",
            };
            let revision = match &runtime.revision {
                Some(revision) => format!("revision {revision}"),
                None => "a new revision".to_owned(),
            };
            writeln!(out, "# {}: {verb} {revision}", runtime.name)?;
        }
        match &self.restart {
            Some(unit) => writeln!(out, "# restart {unit}")?,
            None if self.files.is_empty() => {
                writeln!(out, "# no change to the config, and no restart")?
            }
            None => {}
        }
        for file in &self.files {
            write!(out, "{}", file.diff)?;
        }
        Ok(())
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
        let widths =
            self.runtimes.iter().map(|runtime| runtime.name.as_str().len().max("NAME".len()));
        let Some(width) = widths.max() else {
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
        if self.undone {
            writeln!(out, "An unconfirmed change was undone.")
        } else {
            writeln!(out, "There is nothing to undo.")
        }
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
    /// `host` has recorded the changes.
    pub(crate) fn new(
        host: &Host,
        changes: &[Change],
        results: Vec<Result<Outcome, Error>>,
    ) -> Self {
        let describe = |(change, result): (&Change, Result<Outcome, Error>)| AppliedRuntime {
            name: change.name().clone(),
            revision: match &result {
                Ok(outcome) => outcome.installed.as_ref().map(|proven| proven.revision.clone()),
                // A payload's revision is final only once all of its images are pinned.
                Err(_) => change
                    .payload()
                    .filter(|payload| payload.unpinned().next().is_none())
                    .map(|payload| payload.revision()),
            },
            outcome: result.as_ref().ok().cloned(),
            error: result.err().map(|error| {
                let reason = error.reason();
                let message = host.effect_on(change.name()).explain(reason, &error.to_string());
                Failure { reason, message }
            }),
        };
        Self { runtimes: changes.iter().zip(results).map(describe).collect() }
    }

    pub(crate) fn failures(&self) -> impl Iterator<Item = String> {
        self.runtimes.iter().filter_map(|runtime| {
            let failure = runtime.error.as_ref()?;
            Some(format!("{}: {}", runtime.name, failure.message))
        })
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
            for proof in &outcome.proof {
                writeln!(out, "{}: {proof}", runtime.name)?;
            }
            for left_out in &outcome.left_out {
                writeln!(out, "{}: {left_out}", runtime.name)?;
            }
            for warning in &outcome.warnings {
                writeln!(out, "{}: warning: {warning}", runtime.name)?;
            }
        }
        Ok(())
    }
}
