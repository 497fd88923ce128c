//! When a registry's mirrors are asked, and which answers let a change go on.

use shimwright_api::Registry;

use crate::record::{ServiceAction, Step, Swap};

/// An entry of `containerd.registries` that is new to the node, or altered. A repair has none.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct NewRegistry {
    /// The entry.
    pub registry: Registry,
    /// Its `caBundle`, as containerd will read it.
    pub ca_bundle: Option<String>,
    /// Whether the change goes on during an outage of all the mirrors. A node that joins would
    /// otherwise get none of the runtime's classes. That is allowed only where the entry takes the
    /// place of no other settings, so that containerd still pulls whatever it could before.
    pub tolerates_outage: bool,
}

/// What has come of asking one mirror.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Answer {
    /// A registry has answered.
    Given,
    /// Nothing has answered, or a server that is out of service. An outage looks like this.
    Down,
    /// The mirror's name, certificate, scheme or path is wrong.
    Wrong,
}

impl NewRegistry {
    /// Whether the change may go on with these `answers`, one for each mirror. containerd passes over
    /// a mirror that fails, so one that answers is enough.
    pub fn accepts(&self, answers: &[Answer]) -> bool {
        answers.is_empty()
            || answers.contains(&Answer::Given)
            || self.tolerates_outage && answers.contains(&Answer::Down)
    }
}

/// Whether the mirrors can be asked only once `steps` are taken. A service that starts may be a
/// mirror, and a host file may be the certificate or the setting that one needs.
pub fn are_asked_after(steps: &[Step]) -> bool {
    steps.iter().any(|step| match step {
        Step::Service(change) => {
            matches!(change.action, ServiceAction::Start | ServiceAction::Revive)
        }
        Step::Swap(Swap::HostFile { .. }) => true,
        _ => false,
    })
}
