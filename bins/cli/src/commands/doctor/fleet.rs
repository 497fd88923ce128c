//! Checks the nodes, and the runtimes on them.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::Node;
use kube::api::ListParams;
use kube::{Api, ResourceExt};
use shimwright_api::{FORMAT_VERSION, Reason, RuntimeReport, labels};

use crate::cluster::Cluster;
use crate::cluster::objects::{Installation, Reports, Runtime};
use crate::commands::doctor::findings::Level::{Problem, Warning};
use crate::commands::doctor::findings::{Check, Level};
use crate::commands::status::view::{State, View};
use crate::error::Error;
use crate::output::{self, some_of};

/// Something that is wrong with a node. Findings are sorted by these fields, in this order.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Issue {
    message: String,
    advice: &'static str,
    level: Level,
}

impl Issue {
    fn new(level: Level, message: impl Into<String>, advice: &'static str) -> Self {
        Self { message: message.into(), advice, level }
    }
}

fn node_issues(node: &Node) -> Vec<Issue> {
    let status = node.status.clone().unwrap_or_default();
    let mut issues = Vec::new();
    let has_installer = node.labels().contains_key(labels::INSTALLER);
    let conditions = status.conditions.unwrap_or_default();
    let is_ready =
        conditions.iter().any(|condition| condition.type_ == "Ready" && condition.status == "True");
    if has_installer && !is_ready {
        issues.push(Issue::new(
            Warning,
            "not Ready",
            "rollouts skip it until it is back; see `kubectl describe node`",
        ));
    }
    if node.annotations().contains_key(labels::CORDONED) {
        let advice = "`shimwright status` names the pods that it waits for";
        issues.push(Issue::new(Warning, "cordoned for a change", advice));
    }
    let info = status.node_info.unwrap_or_default();
    let (name, version) = info.container_runtime_version.split_once("://").unwrap_or_default();
    let numbers: Vec<u32> = version
        .split(|character: char| !character.is_ascii_digit())
        .filter_map(|digits| digits.parse().ok())
        .collect();
    let is_supported = name == "containerd" && numbers[..] >= [1, 6][..]
        || name == "cri-o" && numbers[..] >= [1, 30][..];
    if info.operating_system == "linux" && !is_supported {
        let message = format!("{name} {version} cannot be given handlers");
        issues.push(Issue::new(
            Warning,
            message,
            "upgrade to containerd 1.6 or CRI-O 1.30, or to a later release",
        ));
    }
    issues
}

fn installation_issues(installation: &Installation) -> Vec<Issue> {
    let Some(Reports { readable: status, unreadable }) = &installation.status else {
        let advice = "if that lasts, see the log of the installer's pod on that node";
        return vec![Issue::new(Warning, "its installer has not reported yet", advice)];
    };
    let mut issues = Vec::new();
    if status.format_version.is_some_and(|version| version < FORMAT_VERSION) {
        let advice = "the node gets no change until the DaemonSet has replaced that pod";
        issues.push(Issue::new(Warning, "its installer is of an older release", advice));
    }
    for part in unreadable {
        let message = format!("its NodeInstallation cannot be read: {}", part.cause);
        let advice = "upgrade Shimwright, or delete that NodeInstallation to have it written anew";
        issues.push(Issue::new(Problem, message, advice));
    }
    issues.extend(status.runtimes.iter().filter_map(report_issue));
    issues
}

/// The issue in a report, if its reason needs a person. `shimwright status` shows the other
/// reasons.
fn report_issue(report: &RuntimeReport) -> Option<Issue> {
    let message = report.explanation()?;
    let (level, advice) = match report.reason? {
        Reason::RestoreFailed => (
            Problem,
            "its pods may be affected; read `shimwright logs NAME`, and put it right by hand as docs/guides/rescue.md says",
        ),
        Reason::NodeError => (Problem, "mend the node; it tries again by itself"),
        Reason::RestartNeeded => (Warning, "restart the node; the change waits for that"),
        // Any other repair is under way, or waits for its turn or for pods.
        Reason::Drifted if report.keeps_drifting => {
            (Problem, "find the tool that undoes the change")
        }
        _ => return None,
    };
    Some(Issue::new(level, format!("{}: {message}", report.name), advice))
}

pub(super) async fn nodes(cluster: &Cluster, check: &mut Check<'_>) -> Result<String, Error> {
    let of_node = |node: Node| Some((node.name_any(), node_issues(&node)));
    let nodes =
        cluster.list(Api::all(cluster.client.clone()), ListParams::default(), of_node).await?;
    let of_installation = |installation: Installation| {
        Some((installation.name_any(), installation_issues(&installation)))
    };
    let installations = cluster
        .list(Api::all(cluster.client.clone()), ListParams::default(), of_installation)
        .await?;
    let mut nodes_by_issue = BTreeMap::<_, Vec<_>>::new();
    for (node, issues) in nodes.iter().chain(&installations) {
        for issue in issues {
            nodes_by_issue.entry(issue).or_default().push(node);
        }
    }
    for (Issue { message, advice, level }, names) in nodes_by_issue {
        check.add(*level, format_args!("{}: {message}", some_of(&names, names.len())), advice);
    }
    Ok(format!("{}, {} with runtimes", output::nodes(nodes.len()), installations.len()))
}

pub(super) async fn runtimes(cluster: &Cluster, check: &mut Check<'_>) -> Result<String, Error> {
    let views: Vec<_> = Runtime::all(cluster)
        .await?
        .iter()
        .map(|runtime| View::new(runtime, BTreeMap::new()))
        .collect();
    for view in views.iter().filter(|view| matches!(view.state, State::Stalled | State::Idle)) {
        let level = if view.state == State::Stalled { Problem } else { Warning };
        check.add(
            level,
            format_args!("{}: {}", view.name, view.message),
            format_args!("shimwright status {}", view.name),
        );
    }
    for view in &views {
        if let Some(stuck) = &view.stuck {
            check.add(
                Warning,
                format_args!("{}: {stuck}", view.name),
                "see docs/guides/autoscalers.md",
            );
        }
    }
    let ready = views.iter().filter(|view| view.state == State::Ready).count();
    Ok(format!("{ready} ready, and {} under way", views.len() - ready))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn advice_on_drift(keeps_drifting: bool) -> Option<&'static str> {
        let report = json!({
            "name": "a", "revision": "0123456789abcdef",
            "phase": "WaitingToInstall", "reason": "Drifted", "message": "it is gone",
            "keepsDrifting": keeps_drifting,
        });
        report_issue(&serde_json::from_value(report).unwrap()).map(|issue| issue.advice)
    }

    #[test]
    fn a_tool_is_blamed_only_for_drift_that_keeps_coming_back() {
        assert_eq!(advice_on_drift(true), Some("find the tool that undoes the change"));
        assert_eq!(advice_on_drift(false), None);
    }
}
