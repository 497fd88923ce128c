//! The taints that new nodes come with: when each is lifted, and which nodes are stuck behind one.

use std::collections::BTreeSet;

use k8s_openapi::api::core::v1::Taint;
use k8s_openapi::jiff::Timestamp;
use shimwright_api::{Phase, PhaseSummary, StartupTaintPolicy};

use super::standing::Standing;
use super::subject::Subject;
use super::{Node, Row};

/// The taints that the node is left with, if one is to be lifted now. Each waits for every runtime that lists it.
pub(super) fn lifted(
    row: &Row<'_, '_>,
    subjects: &[Subject<'_>],
    now: Timestamp,
) -> Option<Vec<Taint>> {
    let node = row.node;
    if node.refused_lift.is_some_and(|refusal| now < refusal.retry_at) {
        return None;
    }
    let (mut done, mut awaited) = (BTreeSet::new(), BTreeSet::new());
    for (index, standing) in row.each().filter(|(_, standing)| standing.is_wanted) {
        let subject = &subjects[index];
        for key in keys_on(subject, node) {
            let is_done =
                subject.is_ready_on(node) || gives_up(subject) && cannot_have_it(standing);
            if is_done {
                done.insert(key)
            } else {
                awaited.insert(key)
            };
        }
    }
    let lifted = Vec::from_iter(done.difference(&awaited).copied());
    let stays = |taint: &&Taint| !lifted.contains(&taint.key.as_str());
    (!lifted.is_empty()).then(|| node.taints.iter().filter(stays).cloned().collect())
}

/// Names the nodes that will not get rid of one of the runtime's taints by themselves.
pub(super) fn describe_stuck(
    subject: &Subject<'_>,
    standings: &[(&Node<'_>, &Standing<'_>)],
    is_halted: bool,
) -> Option<String> {
    let mut stuck = Vec::new();
    for (node, standing) in standings.iter().filter(|(_, standing)| standing.is_wanted) {
        let Some(key) = keys_on(subject, node).next() else { continue };
        let is_kept = cannot_have_it(standing) && !gives_up(subject) && !subject.is_ready_on(node);
        let waits_in_vain = is_halted && standing.orders.is_none();
        if is_kept || waits_in_vain || node.refused_lift.is_some() {
            stuck.push((node, standing, key));
        }
    }
    let (node, standing, key) = stuck.first()?;
    let why = match node.refused_lift {
        Some(refusal) => format!("the API server does not let it be lifted: {}", refusal.message),
        None if !cannot_have_it(standing) => "the rollout has stopped at maxFailures".to_owned(),
        None => format!(
            "it is {}; take it out of the pool, or set scheduling.startupTaintPolicy: Lift",
            standing.phase
        ),
    };
    let others = Vec::from_iter(
        stuck.iter().skip(1).take(PhaseSummary::MAX_NODES).map(|(node, ..)| node.name),
    );
    let more = match stuck.len() - 1 {
        0 => String::new(),
        count => format!(". {count} more keep theirs: {}", others.join(", ")),
    };
    Some(format!("{} keeps the startup taint {key}, since {why}{more}", node.name))
}

/// The runtime's startup taints that the node has.
fn keys_on<'a>(subject: &Subject<'a>, node: &Node<'a>) -> impl Iterator<Item = &'a str> + use<'a> {
    let keys = subject.spec.into_iter().flat_map(|spec| &spec.scheduling.startup_taints);
    let taints = node.taints;
    keys.map(|key| key.as_str()).filter(move |key| taints.iter().any(|taint| taint.key == *key))
}

fn cannot_have_it(standing: &Standing<'_>) -> bool {
    matches!(standing.phase, Phase::Ineligible | Phase::FailedToInstall)
}

fn gives_up(subject: &Subject<'_>) -> bool {
    subject
        .spec
        .is_some_and(|spec| spec.scheduling.startup_taint_policy == StartupTaintPolicy::Lift)
}
