//! One runtime's rollout, for the length of one plan.

use std::collections::BTreeMap;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use k8s_openapi::jiff::Timestamp;
use shimwright_api::{Assignment, Handler, Revision};

use crate::fleet::input::runtime::HashedPayload;
use crate::fleet::schedule::budget::Budget;
use crate::fleet::schedule::wave::{Wait, Wave};
use crate::fleet::state::node_view::NodeView;
use crate::fleet::state::runtime_on_fleet::RuntimeOnFleet;
use crate::fleet::state::runtime_on_node::RuntimeOnNode;

/// What a rollout may still start. It changes as the dispatcher gives turns.
pub(crate) struct RolloutState<'p> {
    pub(super) wave: Wave<'p>,
    pub(super) budget: Budget,
    /// Why the first node that needed a turn in this plan got none.
    wait: Option<Wait>,
    /// The assignments that have been built so far. Thousands of nodes get one of a few, and
    /// hashing a payload is slow.
    templates: BTreeMap<TemplateKey, Assignment>,
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct TemplateKey {
    revision: Revision,
    /// The classes that select the node, as in `NodeKind`.
    classes: u64,
}

/// What holds a rollout up as a whole.
#[derive(Clone, Copy)]
pub(crate) struct RolloutSummary {
    /// Why the first node that needed a turn in this plan got none.
    pub(crate) wait: Option<Wait>,
    /// Whether the rollout has stopped at `maxFailures`.
    pub(crate) is_halted: bool,
}

impl<'p> RolloutState<'p> {
    pub(super) fn new(
        fleet: &RuntimeOnFleet<'_, 'p>,
        views: &[NodeView<'_, '_>],
        now: Timestamp,
    ) -> Self {
        Self {
            wave: Wave::new(fleet),
            budget: Budget::of(fleet.runtime, views, now),
            wait: None,
            templates: BTreeMap::new(),
        }
    }

    /// A wait that the user has asked for gives way to any other, which may need a person.
    pub(super) fn note_wait(&mut self, wait: Wait) {
        let is_steering = |wait: Wait| matches!(wait, Wait::Steering(_));
        if self.wait.is_none_or(|noted| is_steering(noted) && !is_steering(wait)) {
            self.wait = Some(wait);
        }
    }

    pub(super) fn summary(&self) -> RolloutSummary {
        RolloutSummary { wait: self.wait, is_halted: self.wave.is_halted() }
    }

    /// An assignment of `hashed` with the handlers that select the node. The caller sets the rest.
    pub(super) fn template(
        &mut self,
        state: &RuntimeOnNode<'_>,
        hashed: &HashedPayload,
        turn: &Time,
    ) -> Assignment {
        let RuntimeOnNode { runtime, node, .. } = *state;
        let key =
            TemplateKey { revision: hashed.revision.clone(), classes: runtime.kind(node).classes };
        let template = self.templates.entry(key).or_insert_with(|| {
            let is_selected =
                |handler: &Handler| runtime.selects_handler(node, handler.name.as_str());
            let payload = hashed.payload.clone().selecting(is_selected);
            Assignment::new(runtime.name.clone(), payload, turn.clone())
        });
        template.clone()
    }
}
