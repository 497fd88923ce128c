//! What `doctor` has found, and how that is shown.

use std::fmt;

use console::style;
use serde::Serialize;

use crate::error::Error;
use crate::output::sanitize;

#[derive(Default, Serialize)]
pub(super) struct Findings {
    findings: Vec<Finding>,
}

#[derive(Serialize)]
struct Finding {
    subject: &'static str,
    level: Level,
    message: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    advice: Option<String>,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum Level {
    Ok,
    Warning,
    Problem,
}

/// The findings about one subject.
pub(super) struct Check<'a> {
    subject: &'static str,
    findings: &'a mut Vec<Finding>,
}

impl Findings {
    /// Starts the findings about one subject.
    pub(super) fn check(&mut self, subject: &'static str) -> Check<'_> {
        Check { subject, findings: &mut self.findings }
    }

    pub(super) fn has_problem(&self) -> bool {
        self.findings.iter().any(|finding| finding.level == Level::Problem)
    }
}

impl Check<'_> {
    pub(super) fn add(
        &mut self,
        level: Level,
        message: impl fmt::Display,
        advice: impl fmt::Display,
    ) {
        self.findings.push(Finding {
            subject: self.subject,
            level,
            message: message.to_string(),
            advice: Some(advice.to_string()),
        });
    }

    /// Ends the check. `result` holds a summary, which is shown only if nothing was found. Missing
    /// rights are a warning, and a missing chart is left to the checks of its own parts.
    pub(super) fn end(mut self, result: Result<String, Error>) -> Result<(), Error> {
        match result {
            Ok(_) if self.findings.iter().any(|finding| finding.subject == self.subject) => {}
            Ok(message) => self.findings.push(Finding {
                subject: self.subject,
                level: Level::Ok,
                message,
                advice: None,
            }),
            Err(Error::Refused(status)) => self.add(
                Level::Warning,
                format_args!("not checked: {}", status.message),
                "run this as a user who may read that",
            ),
            Err(Error::NotInstalled) => {}
            Err(error) => return Err(error),
        }
        Ok(())
    }
}

impl fmt::Display for Findings {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        for Finding { subject, level, message, advice } in &self.findings {
            let level = match level {
                Level::Ok => style("ok").green(),
                Level::Warning => style("warning").yellow(),
                Level::Problem => style("problem").red(),
            };
            writeln!(out, "{level:9}{subject:12}{}", sanitize(message, 21))?;
            if let Some(advice) = advice {
                writeln!(out, "{:21}{}", "", style(format_args!("-> {advice}")).dim())?;
            }
        }
        Ok(())
    }
}
