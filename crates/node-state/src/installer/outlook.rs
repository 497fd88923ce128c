//! The last sentence of a failure's message: what the node serves now, and whether it tries again.
//!
//! Both change while the failure stands, so the sentence is made anew for each report. It goes by
//! what that report changes anyway, and so costs no write of its own.

use shimwright_api::{Message, Reason, RuntimeReport};
use shimwright_node_plan::logs::shortened;

use crate::installer::entry::{has_failed, is_transient};

/// What the sentence starts with, and is found by.
const LEAD: &str = ". On this node, ";
/// How long a message may be before the sentence. With it, and with the node's name that the operator
/// puts in front, it still fits in a status.
const MAX_CHARS_BEFORE: usize = 1600;

/// What a node's message says of a failure itself. This stays the same while the node tries again.
pub fn without_outlook(message: &str) -> &str {
    message.rsplit_once(LEAD).map_or(message, |(failure, _outlook)| failure)
}

fn has_outlook(report: &RuntimeReport) -> bool {
    has_failed(report) || report.reason == Some(Reason::Drifted)
}

/// Ends the report's message with the sentence, if the runtime has failed or drifted.
pub(super) fn add_outlook(report: &mut RuntimeReport, is_in_turn: bool) {
    if !has_outlook(report) {
        return;
    }
    let Some(message) = &report.message else { return };
    let failure = shortened(message.as_str().trim_end_matches('.'), MAX_CHARS_BEFORE);
    let serves = match &report.proven {
        Some(proven) => format!("revision {} still works", proven.revision),
        None => "the runtime is not ready for new pods".to_owned(),
    };
    let next = if !has_failed(report) {
        ""
    } else if is_in_turn {
        ", and the installer is trying again now"
    } else if report.wants_turn {
        ", and the installer is trying again: it needs its turn, and then downloads what it lacks"
    } else if is_transient(report) {
        ", and the installer will try again by itself"
    } else {
        ""
    };
    report.message = Some(Message::clipped(format!("{failure}{LEAD}{serves}{next}")));
}

/// Takes the sentence off a report that an earlier installer has written.
pub(super) fn remove_outlook(report: &mut RuntimeReport) {
    if has_outlook(report)
        && let Some(message) = &mut report.message
    {
        *message = Message::clipped(without_outlook(message.as_str()));
    }
}
