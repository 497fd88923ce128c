//! The Kubernetes Events that tell a person what has happened to a runtime.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;
use kube::runtime::events::{Event, EventType};
use shimwright_api::{Message, NodeRuntimeStatus, Phase, PhaseSummary};
use shimwright_node_state::fleet::Failure;

/// The API server's limit for an Event's note.
const MAX_NOTE_BYTES: usize = 1024;

fn event(type_: EventType, reason: &str, note: &str) -> Event {
    let note = note[..note.floor_char_boundary(MAX_NOTE_BYTES)].to_owned();
    Event {
        type_,
        reason: reason.to_owned(),
        note: Some(note),
        action: "Reconcile".to_owned(),
        secondary: None,
    }
}

fn condition<'a>(status: &'a NodeRuntimeStatus, kind: &str) -> Option<&'a Condition> {
    status.conditions.iter().find(|condition| condition.type_ == kind)
}

fn summary(status: &NodeRuntimeStatus, phase: Phase) -> Option<&PhaseSummary> {
    status.phases.iter().find(|summary| summary.phase == phase)
}

/// A phase's message, without the outlook, which changes each time that its node tries again.
fn cause_in(summary: &PhaseSummary) -> Option<Message> {
    match &summary.cause {
        Some(cause) => Some(Message::clipped(format_args!("{}: {}", cause.node, cause.message))),
        None => summary.message.clone(),
    }
}

/// The Events for what has changed in a status: a new state, one more failed node, or a new cause.
pub(crate) fn of_change(
    old: Option<&NodeRuntimeStatus>,
    new: &NodeRuntimeStatus,
    failures: &[Failure],
) -> Vec<Event> {
    let Some(ready) = condition(new, "Ready") else { return Vec::new() };
    let is_stalled = condition(new, "Stalled").is_some();
    // For most stalls, a new message is a new cause and gets an Event. For these reasons it does
    // not, since the message changes with counts of nodes and with the names of pods.
    let names_one_cause = is_stalled
        && !["FailedToInstall", "FailedToUninstall", "PodsRunning"]
            .contains(&ready.reason.as_str());
    let is_new_state = old.and_then(|old| condition(old, "Ready")).is_none_or(|earlier| {
        earlier.reason != ready.reason || names_one_cause && earlier.message != ready.message
    });
    let mut events = Vec::new();
    if is_new_state {
        let kind = if is_stalled { EventType::Warning } else { EventType::Normal };
        events.push(event(kind, &ready.reason, &ready.message));
    }
    if let Some(stuck) = condition(new, "NodesStuck")
        && old.and_then(|old| condition(old, "NodesStuck")).is_none()
    {
        events.push(event(EventType::Warning, &stuck.reason, &stuck.message));
    }
    for Failure { node, phase, version, cause, is_in_status } in failures {
        let note = match version {
            Some(version) => format!("version {version}: {node}: {cause}"),
            None => format!("{node}: {cause}"),
        };
        let is_known = old.and_then(|old| summary(old, *phase)).is_some_and(|earlier| {
            // A status holds the cause of only one node in each phase.
            let cause_now = summary(new, *phase).and_then(cause_in);
            let has_new_cause = *is_in_status && cause_in(earlier) != cause_now;
            earlier.nodes.iter().any(|name| *name == node.as_str()) && !has_new_cause
        });
        // A runtime that stalls on a phase has that phase as its reason, and quotes its message. So
        // the Event for the new state has told this failure already.
        let is_quoted = *is_in_status && is_stalled && ready.reason == phase.to_string();
        let is_just_told = is_new_state && is_quoted;
        if !is_known && !is_just_told {
            events.push(event(EventType::Warning, &phase.to_string(), &note));
        }
    }
    events
}

pub(crate) fn of_abandoning(nodes: &[&str]) -> Option<Event> {
    let note = format!(
        "deleted at removal.timeout; these nodes still have the runtime, and each is cleaned once its installer can do so: {}",
        nodes.join(", ")
    );
    (!nodes.is_empty()).then(|| event(EventType::Warning, "NodesLeftBehind", &note))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    /// Each failure is a node and its cause.
    fn failed(failures: &[(&str, &str)]) -> (NodeRuntimeStatus, Vec<Failure>) {
        let first = format!("{}: {}", failures[0].0, failures[0].1);
        let condition = |kind: &str| {
            json!({"type": kind, "status": "True", "reason": "FailedToInstall",
                "message": format!("failed; {first}"), "lastTransitionTime": "2026-01-01T00:00:00Z"})
        };
        let nodes: Vec<_> = failures.iter().map(|(node, _)| node).collect();
        let status = json!({
            "conditions": [condition("Ready"), condition("Stalled")],
            "phases": [{"phase": "FailedToInstall", "count": nodes.len(), "nodes": nodes, "message": first}],
        });
        let failures = failures.iter().map(|(node, cause)| Failure {
            node: (*node).to_owned(),
            phase: Phase::FailedToInstall,
            version: "2".parse().ok(),
            cause: (*cause).to_owned(),
            is_in_status: *node == failures[0].0,
        });
        (serde_json::from_value(status).unwrap(), failures.collect())
    }

    /// The node `a` has failed at its download, and says that it tries again.
    fn trying_again() -> (NodeRuntimeStatus, Vec<Failure>) {
        let (mut status, failures) = failed(&[("a", "download. It tries again")]);
        let cause = json!({"node": "a", "message": "download", "outlook": "It tries again"});
        status.phases[0].cause = Some(serde_json::from_value(cause).unwrap());
        (status, failures)
    }

    #[test]
    fn each_cause_is_told_once() {
        let steps = [
            failed(&[("a", "download")]),
            trying_again(),
            failed(&[("a", "digest")]),
            failed(&[("a", "digest"), ("b", "proof")]),
        ];
        let mut old = None;
        let mut notes = Vec::new();
        for (status, failures) in steps {
            let events = of_change(old.as_ref(), &status, &failures);
            notes.extend(events.into_iter().flat_map(|event| event.note));
            old = Some(status);
        }
        assert_eq!(notes, ["failed; a: download", "version 2: a: digest", "version 2: b: proof"]);
    }
}
