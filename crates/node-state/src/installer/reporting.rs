//! What the installer reports, and whether the API server has that.

use std::time::{Duration, Instant};

use shimwright_api::{Message, NodeInstallationStatus, Reason, State};

use crate::installer::assignments::Assignments;
use crate::installer::downloads::Downloads;
use crate::installer::entry::waiting_phase;
use crate::installer::outlook::add_outlook;
use crate::installer::state::{InstallerState, summary};

const REPORT_RETRY: Duration = Duration::from_secs(2);

/// What the API server is known to have.
#[derive(Debug, Clone, Default)]
pub(super) struct Reporting {
    /// The status that was last stored. The watch may still be showing an older one.
    pub(super) stored: Option<NodeInstallationStatus>,
    /// When to write again, after a write that failed or that met newer assignments.
    pub(super) retry: Option<Instant>,
}

impl Reporting {
    pub(super) fn failed(&mut self, now: Instant) {
        *self = Self { stored: None, retry: Some(now + REPORT_RETRY) };
    }
}

/// The status to report: that of `state`, plus what `state` does not know, which is the downloads
/// and the refused assignments. Each failure gets its outlook.
pub(super) fn status(
    state: &InstallerState,
    assignments: &Assignments,
    downloads: &Downloads,
) -> NodeInstallationStatus {
    let mut status = state.status();
    for report in &mut status.runtimes {
        let Some(assignment) = assignments.spec.runtime(&report.name) else { continue };
        let is_waiting = report.phase == waiting_phase(assignment.state);
        if let Some(refusal) = assignments.refused.get(&report.name) {
            report.message = Some(refusal.clone());
            if is_waiting {
                report.reason.get_or_insert(Reason::Unsupported);
            }
            continue;
        }
        if downloads.turn(&report.name).is_some() {
            // The operator gives no new assignment to a node that has started, and a download may
            // never end. So the report shows a node that is still waiting, by its phase or by
            // `wantsTurn`.
            report.wants_turn |= !is_waiting;
            let installs = assignment.state == State::Present && assignment.hold.is_none();
            if installs && is_waiting && report.reason.is_none() {
                report.message = Some(Message::clipped("downloading"));
            }
        }
        let is_in_turn = state.is_in_turn(&report.name);
        add_outlook(report, is_in_turn);
    }
    let known = summary(&status.runtimes).to_string();
    let parts = std::iter::once(known).chain(assignments.unreadable_entries());
    let parts = Vec::from_iter(parts.filter(|part| !part.is_empty()));
    status.summary = Some(Message::clipped(parts.join(", ")));
    status
}
