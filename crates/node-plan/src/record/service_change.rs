//! The step that starts or stops one of a runtime's services.

use serde::{Deserialize, Serialize};
use shimwright_api::Name;

/// A service that a change starts or stops. A restart is one step of each kind.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ServiceChange {
    /// The runtime that has the service.
    pub runtime: Name,
    /// The service's name within the runtime.
    pub name: Name,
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
    /// Starts a service that is new or has changed. An undo stops it.
    Start,
    /// Starts a service that should have been up. An undo leaves it up, since pods may need it.
    Revive,
}
