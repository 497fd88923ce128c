//! The step that starts or stops a service.

use serde::{Deserialize, Serialize};
use shimwright_api::Name;

use super::service_id::ServiceId;

/// How long to wait for a snapshotter to start or stop: the timeouts in its unit, and time to spare
/// for a busy systemd.
const SNAPSHOTTER_PATIENCE_SECONDS: u64 = 55;

/// A service that a change starts or stops. A restart is a stop and a start.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ServiceChange {
    /// The service.
    pub service: ServiceId,
    /// What is done to the service.
    pub action: ServiceAction,
    /// Whether it was up before the change, so that an undo must see it up again.
    pub was_up: bool,
    /// Whether its program ends once the service has started.
    pub is_oneshot: bool,
    /// The longest that systemd can take to start or stop it, going by the unit's timeouts.
    pub patience_seconds: u64,
}

/// What a [`ServiceChange`] does.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum ServiceAction {
    /// Stops a service that changes or goes. An undo starts it again.
    Stop,
    /// Stops a service that goes, and that the daemon calls until it has loaded the change. An undo
    /// starts it again.
    StopLast,
    /// Starts a service that is new or has changed. An undo stops it.
    Start,
    /// Starts a service that should have been up. An undo leaves it up, since pods may need it.
    Revive,
}

impl ServiceChange {
    pub(crate) fn of_snapshotter(name: &Name, action: ServiceAction, was_up: bool) -> Self {
        Self {
            service: ServiceId::Snapshotter(name.clone()),
            action,
            was_up,
            is_oneshot: false,
            patience_seconds: SNAPSHOTTER_PATIENCE_SECONDS,
        }
    }

    /// What a dry run says of this step.
    pub(super) fn effect(&self) -> String {
        let done = match self.action {
            ServiceAction::Stop | ServiceAction::StopLast => "stopped",
            ServiceAction::Start | ServiceAction::Revive => "started",
        };
        let service = &self.service;
        match service {
            ServiceId::Listed { runtime, .. } => format!("{service} of {runtime} would be {done}"),
            ServiceId::Snapshotter(_) => format!("{service} would be {done}"),
        }
    }

    /// How the node has drifted, if a repair takes this step.
    pub(super) fn drift(&self) -> String {
        format!("{} is not running", self.service)
    }
}

/// A snapshotter's step in a journal of release 0.1.0.
///
/// This type is never written back, so [`parse`](super::format::parse) could not notice an unknown
/// field in it. `deny_unknown_fields` does that instead.
#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct SnapshotterChange {
    name: Name,
    #[serde(rename = "before")]
    had_unit: bool,
    #[serde(rename = "after")]
    has_unit: bool,
}

impl SnapshotterChange {
    /// Today's steps whose undo does what the undo of this one did. Release 0.1.0 did not note
    /// whether the snapshotter was up.
    pub(super) fn into_steps(self) -> Vec<ServiceChange> {
        let step = |action| ServiceChange::of_snapshotter(&self.name, action, false);
        let mut steps = Vec::new();
        if self.had_unit {
            steps.push(step(ServiceAction::Stop));
        }
        if self.has_unit {
            steps.push(step(ServiceAction::Start));
        }
        steps
    }
}
