//! What `--diff` adds to the plan of one runtime, and how it is printed.

use std::collections::BTreeMap;
use std::fmt;

use console::style;
use serde::Serialize;
use shimwright_api::RedactedDiff;

use crate::output::{counted, nodes, sanitize, write_row};

/// How many pods are named for one cause. JSON has them all.
const SHOWN_PODS: usize = 20;

#[derive(Default, Serialize)]
pub(super) struct Diff {
    /// A unified diff, which is empty if the spec stays the same. `None` for a new NodeRuntime.
    pub(super) spec: Option<String>,
    pub(super) pods: Vec<BlockingPod>,
    pub(super) configs: Vec<ConfigDiff>,
    /// What could not be found out about pods, and why.
    pub(super) unknown: Vec<String>,
}

/// A pod that is in the way of a change.
#[derive(Debug, Serialize)]
pub(super) struct BlockingPod {
    /// The pod, as `namespace/name`.
    pub(super) pod: String,
    pub(super) node: String,
    /// Why the pod is in the way, for programs.
    pub(super) cause: &'static str,
    /// Why the pod is in the way, for people.
    pub(super) message: String,
    pub(super) outcome: Outcome,
    /// The PodDisruptionBudgets that refuse its eviction.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub(super) budgets: Vec<String>,
}

/// What a rollout does about a pod in its way.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) enum Outcome {
    WaitedFor,
    EvictionRefused,
    Evicted,
}

/// The change to the files of one kind of node, as one node of that kind has described it.
#[derive(Default, Serialize)]
pub(super) struct ConfigDiff {
    /// What the nodes of the kind have in common.
    pub(super) kind: String,
    pub(super) nodes: Vec<String>,
    /// The node that was asked, if one was.
    pub(super) node: Option<String>,
    pub(super) files: Vec<RedactedDiff>,
    /// The service that would be restarted.
    pub(super) restart: Option<String>,
    pub(super) warnings: Vec<String>,
    /// Why there is no diff.
    pub(super) error: Option<String>,
}

impl fmt::Display for Diff {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.spec.as_deref() {
            None => write_row(out, "spec", "the NodeRuntime is new")?,
            Some("") => write_row(out, "spec", "no change")?,
            Some(diff) => {
                write_row(out, "spec", "changes")?;
                write_diff(out, diff)?;
            }
        }
        write_pods(out, &self.pods)?;
        if self.pods.is_empty() && self.unknown.is_empty() && !self.configs.is_empty() {
            write_row(out, "pods", "none was found in the way")?;
        }
        for why in &self.unknown {
            write_row(out, style("unknown").yellow(), why)?;
        }
        for config in &self.configs {
            write!(out, "{config}")?;
        }
        if self.configs.iter().any(|config| config.error.is_none()) {
            write_row(
                out,
                "note",
                "each config diff is a dry run by a short-lived Job on the node that it names.\n\
                 Other nodes may differ, also in the pods that a restart would lose: ask one with --node",
            )?;
        }
        Ok(())
    }
}

impl fmt::Display for ConfigDiff {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let whose = match (&self.node, self.nodes.as_slice()) {
            (Some(node), [_]) | (None, [node]) => node.clone(),
            (Some(node), all) => format!("{node}, one of {}", nodes(all.len())),
            (None, all) => nodes(all.len()),
        };
        write_row(out, "config", &format!("{whose}: {}", self.kind))?;
        if let Some(error) = &self.error {
            return write_row(out, style("  no diff").yellow(), error);
        }
        if self.files.is_empty() {
            write_row(out, "", "no config file changes")?;
        }
        if let Some(service) = &self.restart {
            write_row(out, "", &format!("{service} would be restarted"))?;
        }
        for warning in &self.warnings {
            write_row(out, "", warning)?;
        }
        self.files.iter().try_for_each(|file| write_diff(out, &file.diff))
    }
}

fn write_diff(out: &mut fmt::Formatter<'_>, diff: &str) -> fmt::Result {
    for line in diff.lines() {
        let shown = style(sanitize(line, 0));
        let shown = match line.chars().next() {
            Some('+') => shown.green(),
            Some('-') => shown.red(),
            Some('@') => shown.cyan(),
            _ => shown,
        };
        writeln!(out, "    {shown}")?;
    }
    Ok(())
}

fn write_pods(out: &mut fmt::Formatter<'_>, pods: &[BlockingPod]) -> fmt::Result {
    let mut groups = BTreeMap::<_, Vec<_>>::new();
    for pod in pods {
        groups.entry((pod.outcome, pod.message.as_str())).or_default().push(pod);
    }
    for ((outcome, message), group) in groups {
        let label = match outcome {
            Outcome::WaitedFor => style("waits for").yellow(),
            Outcome::EvictionRefused => style("blocked by").red(),
            Outcome::Evicted => style("evicts").cyan(),
        };
        let count = counted(group.len(), "pod");
        write_row(out, label, &format!("{count}: {message}"))?;
        for BlockingPod { pod, node, budgets, .. } in group.iter().copied().take(SHOWN_PODS) {
            let refusal = match budgets.as_slice() {
                [] => String::new(),
                [budget] => format!(": the disruption budget {budget} allows no eviction now"),
                several => format!(
                    ": it cannot be evicted, as several disruption budgets cover it: {}",
                    several.join(", ")
                ),
            };
            write_row(out, "", &format!("{pod} on {node}{refusal}"))?;
        }
        if group.len() > SHOWN_PODS {
            let more = group.len() - SHOWN_PODS;
            write_row(out, "", &format!("and {more} more, which -o json lists"))?;
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn pod(name: &str, outcome: Outcome, budgets: &[&str]) -> BlockingPod {
        BlockingPod {
            pod: format!("shop/{name}"),
            node: "n1".to_owned(),
            cause: "handlerGoes",
            message: "the handler b is removed".to_owned(),
            outcome,
            budgets: budgets.iter().map(ToString::to_string).collect(),
        }
    }

    fn config(diff: &str) -> ConfigDiff {
        ConfigDiff {
            kind: "containerd://2.1.4, amd64".to_owned(),
            nodes: vec!["n1".to_owned(), "n2".to_owned()],
            node: Some("n1".to_owned()),
            files: vec![RedactedDiff { path: "/config.toml".to_owned(), diff: diff.to_owned() }],
            restart: Some("containerd.service".to_owned()),
            ..ConfigDiff::default()
        }
    }

    #[test]
    fn a_kind_with_no_diff_says_why_and_the_rest_is_printed() {
        let down = ConfigDiff {
            kind: "cri-o://1.33.0, arm64".to_owned(),
            nodes: vec!["n3".to_owned()],
            error: Some("no node of this kind is Ready".to_owned()),
            ..ConfigDiff::default()
        };
        let diff = Diff {
            spec: Some("--- cluster\n+++ file\n@@ -2 +1,0 @@\n-- name: b\n".to_owned()),
            pods: vec![
                pod("web", Outcome::Evicted, &[]),
                pod("db", Outcome::EvictionRefused, &["db"]),
                pod("agent", Outcome::WaitedFor, &[]),
            ],
            configs: vec![
                down,
                config("--- /config.toml\n+++ /config.toml\n@@ -9,1 +8,0 @@\n-[b]\n"),
            ],
            unknown: Vec::new(),
        };
        let text = format!("ours:\n{}", console::strip_ansi_codes(&diff.to_string()));
        insta::assert_snapshot!(text, @r"
        ours:
          spec        changes
            --- cluster
            +++ file
            @@ -2 +1,0 @@
            -- name: b
          waits for   1 pod: the handler b is removed
                      shop/agent on n1
          blocked by  1 pod: the handler b is removed
                      shop/db on n1: the disruption budget db allows no eviction now
          evicts      1 pod: the handler b is removed
                      shop/web on n1
          config      n3: cri-o://1.33.0, arm64
            no diff   no node of this kind is Ready
          config      n1, one of 2 nodes: containerd://2.1.4, amd64
                      containerd.service would be restarted
            --- /config.toml
            +++ /config.toml
            @@ -9,1 +8,0 @@
            -[b]
          note        each config diff is a dry run by a short-lived Job on the node that it names.
                      Other nodes may differ, also in the pods that a restart would lose: ask one with --node
        ");
    }

    #[test]
    fn a_node_cannot_drive_the_terminal() {
        let bell = "+\x07\r\n".to_owned();
        let hostile = ConfigDiff {
            kind: bell.clone(),
            restart: Some(bell.clone()),
            warnings: vec![bell.clone()],
            ..config(&bell)
        };
        let failed = ConfigDiff { error: Some(bell.clone()), ..config("") };
        let diff = Diff {
            pods: vec![pod(&bell, Outcome::WaitedFor, &[])],
            configs: vec![hostile, failed],
            ..Diff::default()
        };
        assert!(!diff.to_string().contains(['\x07', '\r']));
    }
}
