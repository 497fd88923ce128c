//! `doctor`: what is wrong, from the cluster down to the nodes, and what to do about it.

mod chart;
mod fleet;

use std::fmt;

use console::style;
use serde::Serialize;

use crate::args::Format;
use crate::cluster::Cluster;
use crate::error::{Error, Exit};
use crate::output::{self, tame};

#[derive(Default, Serialize)]
struct Findings {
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

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
enum Level {
    Ok,
    Warning,
    Problem,
}

/// The findings about one subject.
struct Check<'a> {
    subject: &'static str,
    all: &'a mut Vec<Finding>,
}

impl Check<'_> {
    fn add(&mut self, level: Level, message: impl fmt::Display, advice: impl fmt::Display) {
        self.all.push(Finding {
            subject: self.subject,
            level,
            message: message.to_string(),
            advice: Some(advice.to_string()),
        });
    }

    /// `result` says how things are, which is shown if nothing is wrong.
    fn end(mut self, result: Result<String, Error>) -> Result<(), Error> {
        match result {
            Ok(_) if self.all.iter().any(|it| it.subject == self.subject) => {}
            Ok(message) => self.all.push(Finding {
                subject: self.subject,
                level: Level::Ok,
                message,
                advice: None,
            }),
            Err(Error::Refused(why)) => self.add(
                Level::Warning,
                format_args!("not checked: {why}"),
                "run this with more rights",
            ),
            Err(Error::NotInstalled) => {}
            Err(error) => return Err(error),
        }
        Ok(())
    }
}

pub(crate) async fn run(cluster: &Cluster, format: Format) -> Result<Exit, Error> {
    let mut report = Findings::default();
    macro_rules! examine {
        ($($subject:literal: $examine:path,)+) => {$(
            let mut check = Check { subject: $subject, all: &mut report.findings };
            let result = $examine(cluster, &mut check).await;
            check.end(result)?;
        )+};
    }
    examine! {
        "cluster": chart::cluster,
        "CRDs": chart::crds,
        "operator": chart::operator,
        "installers": chart::installers,
        "nodes": fleet::nodes,
        "runtimes": fleet::runtimes,
    }
    output::print(&report, format)?;
    Ok(if report.findings.iter().any(|it| it.level == Level::Problem) {
        Exit::Stalled
    } else {
        Exit::Success
    })
}

impl fmt::Display for Findings {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        for Finding { subject, level, message, advice } in &self.findings {
            let level = match level {
                Level::Ok => style("ok").green(),
                Level::Warning => style("warning").yellow(),
                Level::Problem => style("problem").red(),
            };
            writeln!(out, "{level:9}{subject:12}{}", tame(message, 21))?;
            advice.iter().try_for_each(|it| {
                writeln!(out, "{:21}{}", "", style(format_args!("-> {it}")).dim())
            })?;
        }
        Ok(())
    }
}
