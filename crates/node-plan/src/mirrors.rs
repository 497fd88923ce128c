//! When a registry's mirrors are asked, and which answers let a change go on.

use std::collections::BTreeSet;

use shimwright_api::{Name, Registry};

use crate::record::{ServiceAction, Step, Swap};

/// The host file that may give a mirror's name its address.
const NAMES_FILE: &str = "/etc/hosts";

/// An entry of `containerd.registries` that is new to the node, or altered. A repair has none.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct NewRegistry {
    /// The runtime that has the entry.
    pub runtime: Name,
    /// The entry.
    pub registry: Registry,
    /// Its `caBundle`, as containerd will read it.
    pub ca_bundle: Option<String>,
    /// Whether the entry takes the place of a `hosts.toml`, which may be the node's only way to
    /// the registry's images.
    pub replaces_settings: bool,
}

/// What has come of asking one mirror.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Answer {
    /// A registry has answered.
    Given,
    /// The name has not resolved, nothing has answered, or the server is out of service. An outage
    /// looks like this, and so does a wrong name or port.
    Down,
    /// The node does not trust the mirror's certificate.
    Untrusted,
    /// The mirror's scheme or path is wrong.
    Wrong,
}

/// One mirror's answer, and where that mirror is.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Reply {
    /// What has come of asking.
    pub answer: Answer,
    /// Whether the mirror has a loopback address.
    pub is_on_node: bool,
}

impl NewRegistry {
    /// Whether the change may go on with these `replies`, one for each mirror. containerd passes over
    /// a mirror that fails, so one that answers is enough.
    ///
    /// For a runtime that is `proven_elsewhere` the addresses are known to be right, so a mirror that
    /// is down has an outage. That keeps the runtime from no node that can still pull all it could.
    pub fn accepts(&self, replies: &[Reply], proven_elsewhere: &BTreeSet<Name>) -> bool {
        let has = |answer: Answer| replies.iter().any(|reply| reply.answer == answer);
        let tolerates_outage = proven_elsewhere.contains(&self.runtime) && !self.replaces_settings;
        replies.is_empty() || has(Answer::Given) || tolerates_outage && has(Answer::Down)
    }
}

/// Whether `steps` may make one of the mirrors that gave these failed `replies` answer. Only such an
/// entry is left to the proof, where a failure costs an undo and is not tried again.
pub fn may_be_mended(replies: &[Reply], steps: &[Step]) -> bool {
    replies.iter().any(|reply| steps.iter().any(|step| may_mend(step, *reply)))
}

fn may_mend(step: &Step, reply: Reply) -> bool {
    match step {
        Step::Service(change) => {
            reply.is_on_node
                && matches!(change.action, ServiceAction::Start | ServiceAction::Revive)
        }
        // The file may be a local mirror's config, a CA certificate, or what resolves the name.
        Step::Swap(Swap::HostFile { path, .. }) => {
            reply.is_on_node
                || reply.answer == Answer::Untrusted
                || reply.answer == Answer::Down && path.as_str() == NAMES_FILE
        }
        _ => false,
    }
}
