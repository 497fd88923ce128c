//! Events, for what a person must know.

use kube::runtime::events::{Event, EventType};
use shimwright_api::{NodeRuntimeStatus, Phase};

/// The API server's limit.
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

/// What is news in a status: a new state, or one more failed node.
pub(crate) fn of_change(old: Option<&NodeRuntimeStatus>, new: &NodeRuntimeStatus) -> Option<Event> {
    let condition = |status: &NodeRuntimeStatus, kind| {
        status.conditions.iter().find(|it| it.type_ == kind).cloned()
    };
    let ready = condition(new, "Ready")?;
    if old.and_then(|it| condition(it, "Ready")).is_none_or(|it| it.reason != ready.reason) {
        let kind = if condition(new, "Stalled").is_some() {
            EventType::Warning
        } else {
            EventType::Normal
        };
        return Some(event(kind, &ready.reason, &ready.message));
    }
    let failures = new
        .phases
        .iter()
        .filter(|it| matches!(it.phase, Phase::FailedToInstall | Phase::FailedToUninstall));
    let before = |phase| {
        old.into_iter()
            .flat_map(|it| &it.phases)
            .find(|it| it.phase == phase)
            .map_or(0, |it| it.count)
    };
    let grown = failures.into_iter().find(|it| it.count > before(it.phase))?;
    Some(event(EventType::Warning, &grown.phase.to_string(), grown.message.as_ref()?.as_str()))
}

pub(crate) fn of_abandoning(nodes: &[&str]) -> Option<Event> {
    let note =
        format!("deleted at removal.timeout, and still to be taken off {}", nodes.join(", "));
    (!nodes.is_empty()).then(|| event(EventType::Warning, "NodesLeftBehind", &note))
}
