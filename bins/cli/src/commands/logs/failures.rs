//! Groups the nodes that have failed in the same way, and keeps the logs of one node for each group.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use serde::Serialize;
use shimwright_api::{
    FailureLogs, NodeCause, NodeRuntimeStatus, Phase, PhaseSummary, Reason, Revision,
    RuntimeReport, Text,
};

/// The message of a node that the operator counts as failed, unless the operator gives one.
const UNREPORTED: &str = "its installer has reported no failure, so it is silent or out of time";
/// How many hex digits make a word an ID, an address or a time, which differ from node to node.
const DIGITS_OF_AN_ID: usize = 8;

/// Nodes whose failures say the same. All but `nodes` is that of the first of them.
#[derive(Debug, Serialize)]
pub(super) struct Group {
    pub(super) nodes: Vec<String>,
    pub(super) phase: Phase,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) reason: Option<Reason>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) revision: Option<Revision>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) version: Option<Text>,
    pub(super) message: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) logs: Option<Box<FailureLogs>>,
}

/// What the nodes of a group have in common.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Likeness {
    phase: Phase,
    revision: Option<Revision>,
    cause: String,
}

#[derive(Default)]
pub(super) struct Failures {
    groups: BTreeMap<Likeness, Group>,
    nodes: BTreeSet<String>,
}

impl Failures {
    /// Adds a node, if its report is of a failure.
    pub(super) fn add_report(&mut self, node: &str, report: &RuntimeReport) {
        if matches!(report.phase, Phase::FailedToInstall | Phase::FailedToUninstall) {
            let why = report.explanation().unwrap_or_else(|| "".into());
            let group = Group {
                nodes: Vec::new(),
                phase: report.phase,
                reason: report.reason,
                revision: Some(report.revision.clone()),
                version: None,
                message: why.to_string(),
                logs: report.logs.clone(),
            };
            self.add(node, &why.message, group);
        }
    }

    /// Adds the nodes that only the operator counts as failed: all that it names, or the `wanted` one.
    /// Call it after [`Self::add_report`].
    pub(super) fn add_unreported(&mut self, summary: &PhaseSummary, wanted: Option<&str>) {
        for node in summary.nodes.iter().map(|node| node.as_str()) {
            if self.nodes.contains(node) || wanted.is_some_and(|wanted| wanted != node) {
                continue;
            }
            let cause = summary.cause.as_ref().filter(|cause| cause.node == node);
            let why = cause.map_or_else(|| UNREPORTED.into(), NodeCause::explanation);
            let group = Group {
                nodes: Vec::new(),
                phase: summary.phase,
                reason: None,
                revision: None,
                version: None,
                message: why.to_string(),
                logs: None,
            };
            self.add(node, &why.message, group);
        }
    }

    /// Adds a node to the group that is like `own`, which becomes that group if there is none yet.
    /// `cause` is the message without its outlook, in which nodes of one group may differ.
    fn add(&mut self, node: &str, cause: &str, own: Group) {
        let cause = without_particulars(cause, node);
        let likeness = Likeness { phase: own.phase, revision: own.revision.clone(), cause };
        self.groups.entry(likeness).or_insert(own).nodes.push(node.to_owned());
        self.nodes.insert(node.to_owned());
    }

    /// Gives each group the version of its revision, which no node knows.
    pub(super) fn add_versions(&mut self, status: &NodeRuntimeStatus) {
        for group in self.groups.values_mut() {
            group.version = group.revision.as_ref().and_then(|own| status.version_of(own)).cloned();
        }
    }

    /// The groups, with the largest first.
    pub(super) fn into_groups(self) -> Vec<Group> {
        let mut groups = Vec::from_iter(self.groups.into_values());
        groups.sort_by_key(|group| (Reverse(group.nodes.len()), group.nodes.first().cloned()));
        groups
    }
}

/// The words of a message that are neither the node's name nor an ID, an address or a time.
fn without_particulars(message: &str, node: &str) -> String {
    let is_in_word = |letter: char| letter.is_ascii_alphanumeric() || "-.:+".contains(letter);
    let is_particular = |word: &str| {
        let longest_run = word
            .split(|letter: char| letter.is_ascii_alphabetic() && !letter.is_ascii_hexdigit())
            .map(|run| run.chars().filter(char::is_ascii_hexdigit).count())
            .max();
        word.trim_end_matches(['.', ':']) == node || longest_run >= Some(DIGITS_OF_AN_ID)
    };
    let words = message.split(|letter: char| !is_in_word(letter));
    // A node's name may also be a word of every message, as `a` is, so no single letter counts.
    let is_one_letter = |word: &str| matches!(word.as_bytes(), [b'a'..=b'z']);
    let counts = |word: &&str| !word.is_empty() && !is_one_letter(word) && !is_particular(word);
    Vec::from_iter(words.filter(counts)).join(" ")
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn report(phase: &str, message: &str) -> RuntimeReport {
        let report = json!({"name": "kata", "phase": phase, "revision": "0123456789abcdef", "message": message});
        serde_json::from_value(report).unwrap()
    }

    fn nodes_of(failures: Failures) -> Vec<String> {
        failures.into_groups().iter().map(|group| group.nodes.join(" ")).collect()
    }

    #[test]
    fn nodes_are_grouped_despite_their_ids_times_and_retries_but_not_across_causes() {
        let mut failures = Failures::default();
        for (node, message) in [
            ("n1", "shimwright-trial-1a2b3c4d on n1 ended with 2 at 2026-01-01T10:00:00Z"),
            ("n2", "shimwright-trial-ffee0011 on n2 ended with 1 at 2026-01-01T10:00:07Z"),
        ] {
            failures.add_report(node, &report("FailedToInstall", message));
        }
        let message = "shimwright-trial-00000007 on n3 ended with 1 at 2026-01-02T11:00:00Z";
        let mut retrying = report("FailedToInstall", message);
        retrying.outlook = Some(shimwright_api::Message::clipped("It tries again"));
        failures.add_report("n3", &retrying);
        failures.add_report("n4", &report("Installed", ""));
        assert_eq!(nodes_of(failures), ["n2 n3", "n1"]);
    }

    #[test]
    fn a_node_that_only_the_operator_counts_as_failed_is_shown_once() {
        let mut summary = PhaseSummary::new(Phase::FailedToInstall);
        summary.add("silent", Some("it went silent in its turn".into()));
        summary.add("reported", None);
        summary.add("late", None);
        let mut all = Failures::default();
        all.add_report("reported", &report("FailedToInstall", "why"));
        all.add_unreported(&summary, None);
        assert_eq!(nodes_of(all), ["late", "reported", "silent"]);

        let mut one = Failures::default();
        one.add_unreported(&summary, Some("silent"));
        let messages = Vec::from_iter(one.into_groups().into_iter().map(|group| group.message));
        assert_eq!(messages, ["it went silent in its turn"]);
    }
}
