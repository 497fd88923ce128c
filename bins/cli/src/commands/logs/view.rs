//! The result of `shimwright logs`, and its text.

use std::fmt;

use console::style;
use serde::Serialize;
use shimwright_api::Name;

use crate::commands::logs::failures::Group;
use crate::output::{nodes, sanitize, some_of, versioned};

/// How many groups the text shows. Each may fill a screen.
const SHOWN_GROUPS: usize = 5;

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct View {
    pub(super) name: Name,
    /// The one node that was asked about.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) node: Option<String>,
    pub(super) failures: Vec<Group>,
    /// The command that prints the installer's live log.
    pub(super) live_log: String,
}

impl fmt::Display for View {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let name = &self.name;
        if self.failures.is_empty() {
            match &self.node {
                Some(node) => writeln!(out, "{name} has not failed on {node}.")?,
                None => writeln!(out, "{name} has not failed on any node.")?,
            }
        }
        for group in self.failures.iter().take(SHOWN_GROUPS) {
            write_group(group, out)?;
        }
        let hidden: usize =
            self.failures.iter().skip(SHOWN_GROUPS).map(|group| group.nodes.len()).sum();
        if hidden > 0 {
            writeln!(
                out,
                "Other failures, on {}, are not shown; `-o json` has them all.",
                nodes(hidden)
            )?;
        }
        if self.failures.iter().any(|group| group.nodes.len() > 1) {
            writeln!(out, "For another node's logs: shimwright logs {name} --node NODE")?;
        }
        writeln!(out, "For the installer's live log: {}", self.live_log)
    }
}

fn write_group(group: &Group, out: &mut fmt::Formatter<'_>) -> fmt::Result {
    let names = some_of(&group.nodes, group.nodes.len());
    write!(out, "{}: {}", style(names).bold(), style(group.phase).red())?;
    if let Some(reason) = group.reason {
        write!(out, " ({reason})")?;
    }
    if let Some(revision) = &group.revision {
        write!(out, " at {}", versioned(revision, group.version.as_ref()))?;
    }
    writeln!(out, "\n  {}\n", sanitize(&group.message, 2))?;
    let (Some(logs), Some(node)) = (&group.logs, group.nodes.first()) else {
        return writeln!(out, "  The node has kept no logs of this failure.\n");
    };
    writeln!(out, "  Printed on {node}, up to {}", logs.time.0)?;
    for (source, text) in [
        ("The installer", &logs.installer),
        ("The daemon (containerd or CRI-O)", &logs.daemon),
        ("The runtime", &logs.runtime),
    ] {
        match text {
            Some(text) => {
                writeln!(out, "  {}:\n    {}", style(source).bold(), sanitize(text.as_str(), 4))?;
            }
            None => writeln!(out, "  {}: nothing that bears on it", style(source).bold())?,
        }
    }
    writeln!(out)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::commands::logs::failures::Failures;

    fn text_of(failures: Failures) -> String {
        let view = View {
            name: "kata".parse().unwrap(),
            node: None,
            failures: failures.into_groups(),
            live_log: "kubectl logs".to_owned(),
        };
        console::strip_ansi_codes(&view.to_string()).into_owned()
    }

    #[test]
    fn a_group_shows_one_nodes_logs_with_no_control_character() {
        let report = json!({
            "name": "kata",
            "phase": "FailedToInstall",
            "revision": "0123456789abcdef",
            "reason": "ProofFailed",
            "message": "no container starts",
            "logs": {"time": "2026-01-01T10:00:00Z", "installer": "trying\nfailed", "runtime": "no\u{7}KVM"},
        });
        let report = serde_json::from_value(report).unwrap();
        let mut failures = Failures::default();
        for node in ["n1", "n2"] {
            failures.add_report(node, &report);
        }
        let status = json!({"revision": "0123456789abcdef", "version": "4.1"});
        failures.add_versions(&serde_json::from_value(status).unwrap());
        insta::assert_snapshot!(text_of(failures), @r"
        n1, n2: FailedToInstall (ProofFailed) at 4.1 (0123456789abcdef)
          no container starts

          Printed on n1, up to 2026-01-01T10:00:00Z
          The installer:
            trying
            failed
          The daemon (containerd or CRI-O): nothing that bears on it
          The runtime:
            no KVM

        For another node's logs: shimwright logs kata --node NODE
        For the installer's live log: kubectl logs
        ");
    }

    #[test]
    fn with_no_failure_it_says_so_and_where_the_live_log_is() {
        assert_eq!(
            text_of(Failures::default()),
            "kata has not failed on any node.\nFor the installer's live log: kubectl logs\n"
        );
    }
}
