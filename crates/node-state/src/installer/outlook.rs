//! The sentence that follows a failure's message: what the node serves now, and whether it tries again.
//!
//! Both change while the failure stands, so the sentence is made anew for each report. It goes by
//! what that report changes anyway, and so costs no write of its own.

use shimwright_api::{Message, Reason, RuntimeReport};
use shimwright_node_plan::logs::shortened;

use crate::installer::entry::{has_failed, is_transient};

/// How long a message may be before the sentence. With it, and with the node's name that the operator
/// puts in front, it still fits in a status.
const MAX_CHARS_BEFORE: usize = 1600;

/// Gives the report its outlook, if the runtime has failed or drifted.
pub(super) fn add_outlook(report: &mut RuntimeReport, is_in_turn: bool) {
    if !has_failed(report) && report.reason != Some(Reason::Drifted) {
        return;
    }
    let Some(message) = &report.message else { return };
    let failure = shortened(message.as_str().trim_end_matches('.'), MAX_CHARS_BEFORE);
    let serves = match &report.proven {
        Some(proven) if proven.defaults_withdrawn => {
            format!("revision {} works, but is not the default", proven.revision)
        }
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
    report.message = Some(Message::clipped(failure));
    report.outlook = Some(Message::clipped(format!("On this node, {serves}{next}")));
}
