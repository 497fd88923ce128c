//! One runtime, with all its nodes.

use k8s_openapi::jiff::Timestamp;
use shimwright_api::Phase;

use crate::fleet::state::canary::Gate;
use crate::fleet::state::jobs::JobRequest;
use crate::fleet::state::node_view::NodeView;
use crate::fleet::state::restraint;
use crate::fleet::state::runtime_on_node::RuntimeOnNode;
use crate::fleet::state::runtime_view::RuntimeView;

pub(crate) struct RuntimeOnFleet<'a, 'p> {
    pub(crate) runtime: &'p RuntimeView<'a>,
    /// The nodes that have the runtime or are to have it, in the order of the plan's input.
    pub(crate) nodes: Vec<&'p RuntimeOnNode<'p>>,
    /// The same nodes, without the abandoned ones.
    pub(crate) awaited: Vec<&'p RuntimeOnNode<'p>>,
    /// The nodes that a deletion no longer waits for, because they are dead or keep failing.
    pub(crate) abandoned: Vec<&'a str>,
    /// What the nodes that are no canaries wait for.
    pub(crate) gate: Gate,
}

impl<'a, 'p> RuntimeOnFleet<'a, 'p> {
    pub(crate) fn of(
        runtime: &'p RuntimeView<'a>,
        views: &'p [NodeView<'a, 'p>],
        now: Timestamp,
    ) -> Self {
        let mut fleet = Self {
            runtime,
            nodes: Vec::new(),
            awaited: Vec::new(),
            abandoned: Vec::new(),
            gate: Gate::Open,
        };
        let has_given_up = runtime.has_given_up(now);
        for view in views {
            let Some(state) = view.runtime(&runtime.name) else { continue };
            fleet.nodes.push(state);
            // A node that waits for the Machine Config Operator is never abandoned: it is alive,
            // and so are its pods.
            let is_busy = view.node.ready && view.node.why_busy().is_some();
            if has_given_up
                && !is_busy
                && !state.is_droppable
                && (!view.node.takes_assignments() || state.phase == Phase::FailedToUninstall)
            {
                fleet.abandoned.push(view.node.name);
            } else {
                fleet.awaited.push(state);
            }
        }
        fleet.gate = Gate::of(runtime, &fleet.nodes);
        fleet
    }

    /// Whether the next plans need to know the pods that `rollout.holdForPods` selects. A fleet at
    /// rest does not.
    pub(crate) fn needs_holding_pods(&self) -> bool {
        self.runtime.holds_for_pods()
            && self.nodes.iter().any(|state| restraint::depends_on_holding_pods(state))
    }

    /// The job that has yet to succeed, once its time has come.
    pub(crate) fn due_job(&self) -> Option<&'p JobRequest<'a>> {
        let runtime = self.runtime;
        let is_time = if runtime.deleted.is_some() {
            self.awaited.is_empty()
                && runtime.own_classes.is_empty()
                && !runtime.conflict.exposes_secret
        } else {
            runtime.spec.is_some() && runtime.conflict.message.is_none() && !runtime.is_paused()
        };
        // Without the finalizer, a deletion would not wait to clear away what a job has made.
        if is_time && runtime.has_finalizer { runtime.jobs.awaited.as_ref() } else { None }
    }

    /// Whether any node is in this phase.
    pub(crate) fn has(&self, phase: Phase) -> bool {
        self.nodes.iter().any(|state| state.phase == phase)
    }
}
