//! What the installer reports, and whether the API server has that.

use std::time::{Duration, Instant};

use shimwright_api::{Message, NodeInstallationStatus, Reason, State};

use super::downloads::Downloads;
use super::ledger::{summary, waiting_phase};
use super::{Assignments, InstallerState};

const REPORT_RETRY: Duration = Duration::from_secs(2);

/// What the API server is known to have.
#[derive(Debug, Clone, Default)]
pub(super) struct Reporting {
    /// The watch may still be showing an older one.
    pub(super) stored: Option<NodeInstallationStatus>,
    /// When to write again, after a write that failed or that met newer orders.
    pub(super) retry: Option<Instant>,
}

impl Reporting {
    pub(super) fn failed(&mut self, now: Instant) {
        *self = Self { stored: None, retry: Some(now + REPORT_RETRY) };
    }
}

/// The ledger's status, with what it does not know: downloads, and refused orders.
pub(super) fn status(
    ledger: &InstallerState,
    orders: &Assignments,
    downloads: &Downloads,
) -> NodeInstallationStatus {
    let mut status = ledger.status();
    for report in &mut status.runtimes {
        let Some(assignment) = orders.spec.runtime(&report.name) else { continue };
        let is_waiting = report.phase == waiting_phase(assignment.state);
        if let Some(refusal) = orders.refused.get(&report.name) {
            report.message = Some(refusal.clone());
            if is_waiting {
                report.reason.get_or_insert(Reason::Unsupported);
            }
        } else if downloads.turn(&report.name).is_some() {
            // The operator gives no new orders to a node that has started, and a download may
            // never end. So the report shows a node that is still waiting, in either of two ways.
            report.wants_turn |= !is_waiting;
            let installs = assignment.state == State::Present && assignment.hold.is_none();
            if installs && is_waiting && report.reason.is_none() {
                report.message = Some(Message::clipped("downloading"));
            }
        }
    }
    let known = summary(&status.runtimes).to_string();
    let parts = std::iter::once(known).chain(orders.unreadable_entries());
    let parts = Vec::from_iter(parts.filter(|part| !part.is_empty()));
    status.summary = Some(Message::clipped(parts.join(", ")));
    status
}
