//! The nodes, and the runtimes on them.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::Node;
use kube::api::ListParams;
use kube::{Api, ResourceExt};
use shimwright_api::{FORMAT_VERSION, Phase, Reason, labels};

use super::Level::{Problem, Warning};
use super::{Check, Level};
use crate::cluster::Cluster;
use crate::error::Error;
use crate::output::{self, some_of};
use crate::status::{Installation, Reports, Runtime, State, View};

/// What is wrong with a node, and what to do.
type Ailment = (Level, String, &'static str);

fn of_node(node: &Node) -> Vec<Ailment> {
    let status = node.status.clone().unwrap_or_default();
    let (mut found, has_work) = (Vec::new(), node.labels().contains_key(labels::INSTALLER));
    if has_work
        && !status.conditions.iter().flatten().any(|it| it.type_ == "Ready" && it.status == "True")
    {
        found.push((Warning, "not Ready".to_owned(), "it is skipped until it is back"));
    }
    if node.annotations().contains_key(labels::CORDONED) {
        found.push((
            Warning,
            "cordoned for a change".to_owned(),
            "`shimwright status` names the pods that it waits for",
        ));
    }
    let info = status.node_info.unwrap_or_default();
    let (name, version) = info.container_runtime_version.split_once("://").unwrap_or_default();
    let numbers: Vec<u32> =
        version.split(|it: char| !it.is_ascii_digit()).filter_map(|it| it.parse().ok()).collect();
    let is_supported = name == "containerd" && numbers[..] >= [1, 6][..]
        || name == "cri-o" && numbers[..] >= [1, 30][..];
    if info.operating_system == "linux" && !is_supported {
        found.push((
            Warning,
            format!("{name} {version} cannot be given handlers"),
            "it takes containerd 1.6 or CRI-O 1.30",
        ));
    }
    found
}

fn of_installation(installation: &Installation) -> Vec<Ailment> {
    let Some(Reports { readable: status, unreadable }) = &installation.status else {
        return vec![(
            Warning,
            "its installer has not reported yet".to_owned(),
            "if that lasts, see the installers",
        )];
    };
    let is_old = status.format_version.is_some_and(|it| it < FORMAT_VERSION);
    let old = is_old.then(|| {
        (Warning, "its installer is of an older release".to_owned(), "let the DaemonSet replace it")
    });
    let each = status.runtimes.iter().filter_map(|report| {
        let (level, advice) = match report.reason? {
            Reason::RestoreFailed => (Problem, "put it right by hand, as docs/rescue.md says"),
            Reason::NodeError => (Problem, "mend the node; it tries again by itself"),
            Reason::RestartNeeded => (Warning, "restart it"),
            Reason::Drifted if report.phase == Phase::WaitingToInstall => {
                (Problem, "find the tool that undoes the change")
            }
            _ => return None,
        };
        Some((level, format!("{}: {}", report.name, report.message.as_ref()?), advice))
    });
    let unreadable = unreadable.iter().map(|part| {
        let what = format!("its NodeInstallation cannot be read: {}", part.cause);
        (
            Problem,
            what,
            "upgrade Shimwright, or delete that NodeInstallation to have it written anew",
        )
    });
    old.into_iter().chain(unreadable).chain(each).collect()
}

pub(super) async fn nodes(cluster: &Cluster, check: &mut Check<'_>) -> Result<String, Error> {
    let (client, all) = (|| cluster.client.clone(), ListParams::default);
    let nodes = cluster
        .list(Api::all(client()), all(), |it: Node| Some((it.name_any(), of_node(&it))))
        .await?;
    let reports = cluster
        .list(Api::all(client()), all(), |it: Installation| {
            Some((it.name_any(), of_installation(&it)))
        })
        .await?;
    let mut groups = BTreeMap::<_, (Level, Vec<_>)>::new();
    for (node, ailments) in nodes.iter().chain(&reports) {
        ailments.iter().for_each(|(level, what, advice)| {
            groups.entry((what, advice)).or_insert((*level, Vec::new())).1.push(node)
        });
    }
    for ((what, advice), (level, names)) in groups {
        check.add(level, format_args!("{}: {what}", some_of(&names, names.len())), advice);
    }
    Ok(format!("{}, {} with runtimes", output::nodes(nodes.len()), reports.len()))
}

pub(super) async fn runtimes(cluster: &Cluster, check: &mut Check<'_>) -> Result<String, Error> {
    let views: Vec<_> =
        Runtime::all(cluster).await?.iter().map(|it| View::new(it, BTreeMap::new())).collect();
    for view in views.iter().filter(|it| matches!(it.state, State::Stalled | State::Idle)) {
        let level = if view.state == State::Stalled { Problem } else { Warning };
        check.add(
            level,
            format_args!("{}: {}", view.name, view.message),
            format_args!("shimwright status {}", view.name),
        );
    }
    for view in &views {
        if let Some(stuck) = &view.stuck {
            check.add(Warning, format_args!("{}: {stuck}", view.name), "see docs/autoscalers.md");
        }
    }
    let ready = views.iter().filter(|it| it.state == State::Ready).count();
    Ok(format!("{ready} ready, and {} under way", views.len() - ready))
}
