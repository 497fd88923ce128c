//! A runtime's status for people, which takes the same room at 3 nodes as at 5,000. No I/O.

use std::collections::BTreeMap;
use std::fmt;

use console::{Style, style};
use kube::ResourceExt;
use serde::Serialize;
use shimwright_api::{Message, NodeCounts, Phase, PhaseSummary, Revision, Text, VersionCount};

use crate::cluster::objects::Runtime;
use crate::error::Exit;
use crate::output::{sanitize, some_of, versioned};

const BAR_WIDTH: usize = 30;
const SHOWN_REASONS: usize = 10;

/// Each failing node's name, and why it has failed.
pub(crate) type ReasonsByNode = BTreeMap<String, String>;

#[derive(Default, Serialize)]
pub(crate) struct Report {
    pub(crate) runtimes: Vec<View>,
}

#[derive(Serialize)]
pub(crate) struct View {
    pub(crate) name: String,
    pub(crate) state: State,
    pub(crate) message: String,
    /// `message` without the part that is shown under a phase, if it has such a part.
    #[serde(skip)]
    headline: Option<Message>,
    /// Which nodes are stuck behind a startup taint, and why.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) stuck: Option<String>,
    /// Whether an earlier revision than the spec's was proven, so that there is one to go back to.
    #[serde(skip)]
    can_go_back: bool,
    revision: Option<Revision>,
    #[serde(skip_serializing_if = "Option::is_none")]
    version: Option<Text>,
    /// The revisions that nodes serve.
    versions: Vec<VersionCount>,
    nodes: NodeCounts,
    phases: Vec<PhaseSummary>,
    /// By phase, each failing node and its reason.
    failures: BTreeMap<Phase, ReasonsByNode>,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize)]
pub(crate) enum State {
    Ready,
    Progressing,
    /// The rollout is paused, waits for a window, an approval or pods, or has no node to install on.
    Idle,
    Stalled,
}

impl Report {
    pub(crate) fn exit(&self) -> Exit {
        let exit = |view: &View| match view.state {
            State::Ready => Exit::Success,
            State::Progressing | State::Idle => Exit::NotReady,
            State::Stalled => Exit::Stalled,
        };
        self.runtimes.iter().map(exit).max().unwrap_or(Exit::Success)
    }
}

impl View {
    pub(crate) fn new(runtime: &Runtime, mut failures: BTreeMap<Phase, ReasonsByNode>) -> Self {
        let status = runtime.status.clone().unwrap_or_default();
        let holds = |kind: &str| {
            status
                .conditions
                .iter()
                .any(|condition| condition.type_ == kind && condition.status == "True")
        };
        let is_current = status.observed_generation == runtime.metadata.generation;
        let state = if !is_current || holds("Reconciling") {
            State::Progressing
        } else if holds("Stalled") {
            State::Stalled
        } else if holds("Ready") {
            State::Ready
        } else {
            State::Idle
        };
        // The operator knows of timeouts and builds, which no node reports, so its reason wins.
        for summary in &status.phases {
            if let Some(reasons) = failures.get_mut(&summary.phase)
                && let Some(cause) = &summary.cause
            {
                reasons.insert(cause.node.to_string(), cause.explanation().to_string());
            }
        }
        let message = match status.conditions.iter().find(|condition| condition.type_ == "Ready") {
            Some(ready) if is_current => ready.message.clone(),
            _ => "waiting for the operator; if that lasts, run `shimwright doctor`".to_owned(),
        };
        let stuck = status.conditions.iter().find(|condition| condition.type_ == "NodesStuck");
        Self {
            can_go_back: status.proven_revision.is_some()
                && status.proven_revision != status.revision,
            stuck: stuck.map(|condition| condition.message.clone()),
            name: runtime.name_any(),
            state,
            message,
            headline: if is_current { status.headline } else { None },
            revision: status.revision,
            version: status.version,
            versions: status.versions,
            nodes: status.nodes.unwrap_or_default(),
            phases: status.phases,
            failures,
        }
    }

    pub(crate) fn line(&self) -> String {
        format!("{}: {}\n", self.name, sanitize(&self.message, 2))
    }

    fn count(&self, phases: &[Phase]) -> usize {
        self.phases
            .iter()
            .filter(|summary| phases.contains(&summary.phase))
            .map(|summary| summary.count.unsigned_abs() as usize)
            .sum()
    }

    fn write_bar(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let total = (self.nodes.total.unsigned_abs() as usize)
            .saturating_sub(self.count(&[Phase::Ineligible]));
        if total == 0 {
            return Ok(());
        }
        let done = self.count(&[Phase::Installed]);
        // Rounding up keeps one node among thousands visible.
        let cells = |phases: &[Phase]| (self.count(phases) * BAR_WIDTH).div_ceil(total);
        let failed = cells(&[Phase::FailedToInstall, Phase::FailedToUninstall]).min(BAR_WIDTH);
        let working = cells(&[Phase::Installing, Phase::Uninstalling]).min(BAR_WIDTH - failed);
        let full = (done * BAR_WIDTH / total).min(BAR_WIDTH - failed - working);
        let parts = [
            style("#".repeat(full)).green(),
            style("!".repeat(failed)).red(),
            style(">".repeat(working)).cyan(),
            style(".".repeat(BAR_WIDTH - full - failed - working)).dim(),
        ];
        let revision = match &self.revision {
            Some(revision) => format!(" at {}", versioned(revision, self.version.as_ref())),
            None => String::new(),
        };
        let bar = String::from_iter(parts.iter().map(ToString::to_string));
        writeln!(out, "  [{bar}] {done}/{total}{revision}, {} taking pods", self.nodes.ready)
    }

    /// Lists what the nodes serve, unless that is only the spec's revision.
    fn write_versions(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.versions.iter().all(|served| self.revision.as_ref() == Some(&served.revision)) {
            return Ok(());
        }
        self.versions.iter().try_for_each(|served| {
            let what = versioned(&served.revision, served.version.as_ref());
            writeln!(out, "  {:19}{:>5}  {what}", "Serving", served.nodes)
        })
    }

    fn write_phase(&self, summary: &PhaseSummary, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let reasons = self.failures.get(&summary.phase);
        let name = if reasons.is_some() { Style::new().red() } else { Style::new() }
            .apply_to(summary.phase.to_string());
        writeln!(
            out,
            "  {name:19}{:>5}  {}",
            summary.count,
            some_of(&summary.nodes, summary.count.unsigned_abs() as usize)
        )?;
        // With no reason from any node, the phase's message is shown.
        let Some(reasons) = reasons.filter(|reasons| !reasons.is_empty()) else {
            if let Some(message) = &summary.message {
                writeln!(out, "    {}", style(sanitize(message.as_str(), 6)).dim())?;
            }
            return Ok(());
        };
        let mut groups = BTreeMap::<_, Vec<_>>::new();
        for (node, why) in reasons {
            groups.entry(why).or_default().push(node);
        }
        let mut groups = Vec::from_iter(groups);
        groups.sort_by_key(|(_, nodes)| (std::cmp::Reverse(nodes.len()), nodes[0]));
        for (why, nodes) in groups.iter().take(SHOWN_REASONS) {
            writeln!(out, "    {}: {}", some_of(nodes, nodes.len()), sanitize(why, 6))?;
        }
        match groups.len().saturating_sub(SHOWN_REASONS) {
            0 => Ok(()),
            more => writeln!(out, "    and {more} other reasons; `-o json` has them all"),
        }
    }
}

impl fmt::Display for View {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let state = match self.state {
            State::Ready => style("Ready").green(),
            State::Progressing => style("Progressing").cyan(),
            State::Idle => style("Idle").yellow(),
            State::Stalled => style("Stalled").red(),
        };
        let headline = self.headline.as_ref().map_or(self.message.as_str(), Message::as_str);
        writeln!(out, "{}: {state}, {}", style(&self.name).bold(), sanitize(headline, 2))?;
        self.write_bar(out)?;
        self.write_versions(out)?;
        self.phases.iter().try_for_each(|summary| self.write_phase(summary, out))?;
        if let Some(stuck) = &self.stuck {
            writeln!(out, "  {}", style(sanitize(stuck, 4)).yellow())?;
        }
        if self.state == State::Stalled && self.failures.contains_key(&Phase::FailedToInstall) {
            let name = &self.name;
            writeln!(
                out,
                "  Apply a corrected manifest, or mend the cause and run `shimwright retry {name}`."
            )?;
            if self.can_go_back {
                writeln!(out, "  To give up this upgrade, run `shimwright rollback {name}`.")?;
            }
        }
        Ok(())
    }
}

impl fmt::Display for Report {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.runtimes.is_empty() {
            return writeln!(
                out,
                "There are no NodeRuntimes. `shimwright init` lists the catalog."
            );
        }
        self.runtimes.iter().try_for_each(|view| view.fmt(out))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn five_thousand_nodes_fit_on_a_screen() {
        let names = |from: usize, count: usize| {
            Vec::from_iter((from..from + count).map(|number| format!("node-{number:04}")))
        };
        let phase = |phase: &str, from, count: usize, message: Option<&str>| json!({"phase": phase, "count": count, "nodes": names(from, count.min(20)), "message": message});
        let mut failed =
            phase("FailedToInstall", 3000, 50, Some("node-3000: draining for too long"));
        failed["cause"] = json!({"node": "node-3000", "message": "draining for too long"});
        let runtime = json!({"metadata": {"name": "kata", "generation": 2}, "status": {
            "observedGeneration": 2,
            "revision": "0123456789abcdef",
            "provenRevision": "fedcba9876543210",
            "version": "4.4.0",
            "versions": [
                {"revision": "0123456789abcdef", "version": "4.4.0", "nodes": 3000},
                {"revision": "fedcba9876543210", "version": "4.3.0", "nodes": 1990},
            ],
            "nodes": {"total": 5000, "updated": 3000, "ready": 4990},
            "phases": [
                phase("WaitingToInstall", 3050, 1940, Some("the rollout has stopped at maxFailures")),
                phase("Installed", 0, 3000, None),
                failed,
                phase("Ineligible", 4990, 10, Some("node-4990: the node has no /dev/kvm")),
            ],
            "headline": "failed to install on 50 nodes",
            "conditions": (["Ready", "Stalled"].map(|kind| json!({
                "type": kind, "status": if kind == "Ready" { "False" } else { "True" }, "reason": "FailedToInstall",
                "message": "failed to install on 50 nodes; node-3000: draining for too long", "lastTransitionTime": "2026-01-01T00:00:00Z",
            }))),
        }});
        let reason = |(index, node)| {
            (
                node,
                if index < 38 {
                    "no space\x1b[2J\nleft".to_owned()
                } else {
                    format!("fault {index}")
                },
            )
        };
        let failures = [(
            Phase::FailedToInstall,
            names(3000, 50).into_iter().enumerate().map(reason).collect(),
        )];
        let report = Report {
            runtimes: vec![View::new(&serde_json::from_value(runtime).unwrap(), failures.into())],
        };
        console::set_colors_enabled(false);
        insta::assert_snapshot!(report.to_string());
        assert_eq!(report.exit(), Exit::Stalled);
    }

    /// The text for a runtime that has failed on a node. `status` gets its conditions here.
    fn stalled(mut status: serde_json::Value, stuck: Option<&str>) -> String {
        let condition = |kind: &str, message: &str| {
            json!({"type": kind, "status": "True", "reason": "FailedToInstall", "message": message,
                "lastTransitionTime": "2026-01-01T00:00:00Z"})
        };
        let mut conditions = vec![condition("Stalled", "failed")];
        conditions.extend(stuck.map(|message| condition("NodesStuck", message)));
        status["conditions"] = json!(conditions);
        let runtime = json!({"metadata": {"name": "kata"}, "status": status});
        let failures = [(Phase::FailedToInstall, ReasonsByNode::new())];
        View::new(&serde_json::from_value(runtime).unwrap(), failures.into()).to_string()
    }

    #[test]
    fn going_back_is_advised_only_where_an_earlier_revision_was_proven() {
        let revision = "0123456789abcdef";
        for (proven, is_advised) in
            [(None, false), (Some(revision), false), (Some("fedcba9876543210"), true)]
        {
            let text = stalled(json!({"revision": revision, "provenRevision": proven}), None);
            assert!(text.contains("shimwright retry kata"), "{text}");
            assert_eq!(text.contains("shimwright rollback kata"), is_advised, "{text}");
        }
    }

    #[test]
    fn a_node_behind_a_startup_taint_is_shown() {
        let text = stalled(json!({}), Some("a keeps the startup taint"));
        assert!(text.contains("a keeps the startup taint"), "{text}");
    }

    #[test]
    fn the_message_of_a_phase_with_no_cause_is_still_shown() {
        let runtime = json!({"metadata": {"name": "kata"}, "status": {"phases": [
            {"phase": "FailedToInstall", "count": 1, "nodes": ["a"], "message": "a: draining for too long"},
        ]}});
        let failures = [(Phase::FailedToInstall, ReasonsByNode::new())];
        let view = View::new(&serde_json::from_value(runtime).unwrap(), failures.into());
        assert!(view.to_string().contains("a: draining for too long"), "{view}");
    }
}
