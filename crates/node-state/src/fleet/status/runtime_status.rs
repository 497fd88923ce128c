//! A runtime's status.

use std::collections::BTreeMap;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{Condition, Time};
use k8s_openapi::jiff::Timestamp;
use shimwright_api::{
    Message, Name, NodeCounts, NodeRuntimeStatus, Phase, PhaseSummary, Pin, Revision,
    RevisionApproval, Silenced, Text,
};

use crate::fleet::input::runtime::is_pinned;
use crate::fleet::output::classes::Classes;
use crate::fleet::output::startup_taints;
use crate::fleet::schedule::rollout::RolloutSummary;
use crate::fleet::schedule::wave::Wait;
use crate::fleet::state::runtime_on_fleet::RuntimeOnFleet;
use crate::fleet::state::runtime_view::RuntimeView;
use crate::fleet::state::upcoming::{Progress, Upcoming};
use crate::fleet::status::jobs;
use crate::fleet::status::readiness::{Readiness, StatusInputs, Summary};
use crate::fleet::status::reason::ConditionReason;
use crate::fleet::status::silenced::silenced_to_record;
use crate::fleet::status::steering;
use crate::fleet::status::tally::{Failure, Tally};
use crate::fleet::status::upcoming::UpcomingSummary;
use crate::fleet::status::versions::Versions;

/// The longest message of a condition. A message may pass on the API server's refusal, which can
/// quote the whole object that it refused.
const MAX_MESSAGE_CHARS: usize = 4096;

/// How far a runtime has got, by what can be seen in the cluster.
#[derive(Debug, Clone)]
pub struct RuntimeStatus {
    revision: Option<Revision>,
    versions: Versions,
    proven: Option<Revision>,
    images: Vec<Pin>,
    built_images: Vec<Pin>,
    /// The message of the condition NodesStuck, if nodes are stuck behind a startup taint.
    stuck: Option<String>,
    upcoming: Option<UpcomingSummary>,
    counts: NodeCounts,
    phases: BTreeMap<Phase, PhaseSummary>,
    silenced: Option<Silenced>,
    approvals: Vec<RevisionApproval>,
    prepared_by: Option<Text>,
    needs_cleanup: bool,
    classes: Vec<Name>,
    readiness: Readiness,
    failures: Vec<Failure>,
}

/// Whether each name of each of the spec's classes has a RuntimeClass with the spec's handler.
fn classes_exist(runtime: &RuntimeView<'_>) -> bool {
    let exists = |name: &Name, handler: &Name| {
        runtime
            .own_classes
            .iter()
            .any(|own| *name == own.name.as_str() && *handler == own.handler.as_str())
    };
    runtime.classes().iter().all(|class| class.names().all(|name| exists(name, class.handler())))
}

impl RuntimeStatus {
    pub(crate) fn of(
        fleet: &RuntimeOnFleet<'_, '_>,
        classes: &Classes<'_>,
        upcoming: &[Upcoming<'_>],
        rollout: RolloutSummary,
        now: Timestamp,
    ) -> Self {
        let RuntimeOnFleet { runtime, nodes, .. } = fleet;
        let Tally { counts, mut phases, failures, obstacle, unreachable, pending } =
            Tally::of(fleet, classes);
        for waiting in [Phase::WaitingToInstall, Phase::WaitingToUninstall] {
            if let Some(summary) = phases.get_mut(&waiting)
                && let Some(wait) = rollout.wait
            {
                summary.message.get_or_insert(Message::clipped(wait.describe()));
            }
        }
        let is_moving = nodes.iter().any(|state| state.is_unavailable() && !state.is_silent());
        let has_silent_node = nodes.iter().any(|state| state.is_silent());
        let inputs = StatusInputs {
            runtime,
            counts,
            phases: &phases,
            rollout,
            unreachable,
            pending,
            is_blocked: nodes.iter().any(|state| state.is_blocked_by_pods()),
            is_overdue: runtime.has_given_up(now)
                || nodes.iter().any(|state| state.has_waited_too_long),
            classes_exist: classes_exist(runtime),
            is_silenced: !is_moving
                && (has_silent_node || rollout.wait == Some(Wait::SilentBudget)),
            obstacle,
            shortfalls: nodes
                .iter()
                .filter_map(|state| Some((state.node.name, state.shortfall()?)))
                .collect(),
        };
        let mut readiness =
            jobs::readiness(fleet).unwrap_or_else(|| steering::judge(&inputs, fleet));
        // The reason is Paused only while a node waits for the pause, which a person must know of
        // at other times too.
        if runtime.is_paused() && readiness.reason != ConditionReason::Paused {
            readiness.headline += &format!("; paused until `shimwright resume {}`", runtime.name);
        }
        if let Some(version) = runtime.live_spec().and_then(|spec| spec.version.as_ref()) {
            readiness.headline = format!("version {version}: {}", readiness.headline);
        }
        let pinned_target = runtime.target.filter(|target| is_pinned(&target.payload));
        Self {
            revision: pinned_target.map(|target| target.revision.clone()),
            versions: Versions::of(fleet),
            proven: runtime.proven.map(|proven| proven.hashed.revision.clone()),
            images: runtime.pins.clone(),
            built_images: runtime.builds.images.clone(),
            stuck: startup_taints::describe_stuck(fleet, rollout.is_halted),
            upcoming: UpcomingSummary::of(upcoming),
            silenced: silenced_to_record(fleet),
            approvals: runtime.approvals.to_record.clone(),
            prepared_by: runtime.jobs.prepared_by.clone(),
            needs_cleanup: runtime.jobs.needs_cleanup,
            readiness,
            classes: runtime.own_classes.iter().filter_map(|own| own.name.parse().ok()).collect(),
            counts,
            phases,
            failures,
        }
    }

    /// Reports that the API server refuses one of the runtime's RuntimeClasses.
    pub fn class_refused(&mut self, message: String) {
        self.readiness = Readiness::stalled(ConditionReason::ClassRefused, message);
    }

    /// Reports that the API server refuses another of the writes that the runtime needs.
    pub fn write_refused(&mut self, message: String) {
        self.readiness = Readiness::stalled(ConditionReason::WriteRefused, message);
    }

    /// The nodes that have failed, up to [`PhaseSummary::MAX_NODES`] of them.
    pub fn failures(&self) -> &[Failure] {
        &self.failures
    }

    /// The status in the API's form, to replace `previous`. A condition's `lastTransitionTime`
    /// moves only when the condition flips.
    pub fn to_api(
        &self,
        previous: Option<&NodeRuntimeStatus>,
        generation: Option<i64>,
        now: &Time,
    ) -> NodeRuntimeStatus {
        let condition = |type_: &str, holds: bool| {
            let status = if holds { "True" } else { "False" };
            let earlier = previous.map_or(&[][..], |previous| &previous.conditions);
            let unchanged =
                earlier.iter().find(|earlier| earlier.type_ == type_ && earlier.status == status);
            Condition {
                type_: type_.to_owned(),
                status: status.to_owned(),
                reason: self.readiness.reason.to_string(),
                message: self.readiness.message().chars().take(MAX_MESSAGE_CHARS).collect(),
                observed_generation: generation,
                last_transition_time: unchanged
                    .map_or(now, |earlier| &earlier.last_transition_time)
                    .clone(),
            }
        };
        let mut status = NodeRuntimeStatus::default();
        status.observed_generation = generation;
        status.revision = self.revision.clone();
        self.versions.add_to(&mut status, previous);
        status.proven_revision = self.proven.clone();
        status.images = self.images.clone();
        status.built_images = self.built_images.clone();
        status.silenced = self.silenced.clone();
        status.approvals = self.approvals.clone();
        status.prepared_by = self.prepared_by.clone();
        status.needs_cleanup = self.needs_cleanup;
        status.runtime_classes = self.classes.clone();
        status.nodes = Some(self.counts);
        status.phases = self.phases.values().cloned().collect();
        if self.readiness.detail.is_some() {
            status.headline = Some(Message::clipped(&self.readiness.headline));
        }
        status.conditions = vec![condition("Ready", self.readiness.summary == Summary::Ready)];
        match self.readiness.summary {
            Summary::Reconciling => status.conditions.push(condition("Reconciling", true)),
            Summary::Stalled => status.conditions.push(condition("Stalled", true)),
            Summary::Ready | Summary::Idle => {}
        }
        if let Some(message) = &self.stuck {
            status.conditions.push(Condition {
                reason: ConditionReason::StartupTaintStays.to_string(),
                message: message.chars().take(MAX_MESSAGE_CHARS).collect(),
                ..condition("NodesStuck", true)
            });
        }
        if let Some(upcoming) = &self.upcoming {
            status.conditions.push(Condition {
                reason: upcoming.reason().to_string(),
                message: upcoming.message.chars().take(MAX_MESSAGE_CHARS).collect(),
                ..condition("UpcomingKernelsReady", upcoming.progress == Progress::Checked)
            });
        }
        status
    }
}
