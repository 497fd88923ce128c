//! A NodeRuntime, as the planner sees it.

use std::collections::BTreeMap;
use std::sync::Arc;

use k8s_openapi::jiff::Timestamp;
use shimwright_api::{
    Assignment, Digest, Name, NodeRuntimeSpec, Payload, Pin, Removal, Revision, RevisionApproval,
    Rollout, Silenced, SilencedNode, State, Text,
};

use crate::fleet::input::guarded_secrets::GuardedSecrets;
use crate::fleet::input::holding_pods::HoldingPods;
use crate::fleet::input::jobs::RuntimeJobs;
use crate::fleet::input::node::Node;
use crate::fleet::input::windows::{Opening, WindowState, Windows};

/// A NodeRuntime.
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub struct Runtime {
    /// The NodeRuntime's name.
    pub name: Name,
    /// When the NodeRuntime was created. `None` if it is yet to be.
    pub created: Option<Timestamp>,
    /// When the NodeRuntime was deleted.
    pub deleted: Option<Timestamp>,
    /// Whether the NodeRuntime has Shimwright's finalizer. No node is given the runtime until it
    /// has, since a deletion would not wait for that node.
    pub has_finalizer: bool,
    /// The value of the retry annotation. A new value makes failed nodes try again.
    pub retry: Option<Text>,
    /// The last revision that a rollout has proven.
    pub proven: Option<ProvenRevision>,
    /// The spec's `removal`, which holds even if the rest of the spec cannot be used.
    pub removal: Removal,
    /// The Jobs that build or check the runtime's module images, by name.
    pub builds: BTreeMap<String, BuildState>,
    /// The digest that each of those Jobs has pushed.
    pub pushed: BTreeMap<String, Digest>,
    /// The built images that the status records.
    pub built_images: Vec<Pin>,
    /// The silent nodes that the status records.
    pub silenced: Option<Silenced>,
    /// The runtime's own jobs.
    pub jobs: RuntimeJobs,
    /// The Secrets that sign and push. They are kept from nodes even if the spec cannot be used.
    pub guarded_secrets: GuardedSecrets,
    /// The value of the promote annotation.
    pub promote: Option<Text>,
    /// The approvals that the status records.
    pub approvals: Vec<RevisionApproval>,
    /// The pods that `rollout.holdForPods` selects. While they are not known, no node starts a
    /// change that they could hold.
    pub holding_pods: Option<Arc<HoldingPods>>,
    /// Whether the spec has windows or `holdForPods`, even if it cannot be used.
    limits_starts: bool,
    pins: Vec<Pin>,
    /// The spec, or the message that says why it cannot be used.
    spec: Result<ValidSpec, String>,
}

#[derive(Debug, Clone, PartialEq)]
struct ValidSpec {
    spec: NodeRuntimeSpec,
    target: HashedPayload,
    windows: Windows,
}

/// The last revision that a rollout has proven. A new node gets it without waiting for a canary.
#[derive(Debug, Clone, PartialEq)]
pub struct ProvenRevision {
    /// The revision and its payload.
    pub hashed: HashedPayload,
    /// When the revision was recorded, by the API server's clock.
    pub recorded: Timestamp,
}

/// A payload with its revision, which is its hash. Hashing is slow, so it is done once.
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub struct HashedPayload {
    /// What reaches a node.
    pub payload: Payload,
    /// The payload's hash.
    pub revision: Revision,
}

impl From<Payload> for HashedPayload {
    fn from(payload: Payload) -> Self {
        Self { revision: payload.revision(), payload }
    }
}

impl Runtime {
    /// Makes a runtime from its spec, or from the message that says why the spec cannot be read.
    pub fn new(name: Name, spec: Result<NodeRuntimeSpec, String>) -> Self {
        let removal = spec.as_ref().map(|spec| spec.removal.clone()).unwrap_or_default();
        let wanted = spec.as_ref().map(|spec| spec.jobs.clone()).unwrap_or_default();
        let modules = spec.as_ref().ok().and_then(|spec| spec.kernel_modules.as_ref());
        let guarded_secrets = GuardedSecrets::in_modules(&serde_json::json!(modules));
        let limits_starts = spec.as_ref().is_ok_and(|spec| {
            !spec.rollout.windows.is_empty() || spec.rollout.hold_for_pods.is_some()
        });
        let spec = spec.and_then(|spec| {
            let payload = spec.payload().map_err(|error| error.to_string())?;
            let windows = Windows::of(&spec.rollout).map_err(|error| error.to_string())?;
            Ok(ValidSpec { spec, target: payload.into(), windows })
        });
        Self {
            name,
            created: None,
            deleted: None,
            has_finalizer: false,
            retry: None,
            proven: None,
            removal,
            builds: BTreeMap::new(),
            pushed: BTreeMap::new(),
            built_images: Vec::new(),
            silenced: None,
            jobs: RuntimeJobs { wanted, ..RuntimeJobs::default() },
            guarded_secrets,
            promote: None,
            approvals: Vec::new(),
            holding_pods: None,
            limits_starts,
            pins: Vec::new(),
            spec,
        }
    }

    /// The spec, if it can be used.
    pub fn spec(&self) -> Option<&NodeRuntimeSpec> {
        self.spec.as_ref().ok().map(|valid| &valid.spec)
    }

    /// The payload that the spec asks for, if the spec can be used.
    pub fn target(&self) -> Option<&HashedPayload> {
        self.spec.as_ref().ok().map(|valid| &valid.target)
    }

    /// The spec, unless it cannot be used or the runtime has been deleted.
    pub(crate) fn live_spec(&self) -> Option<&NodeRuntimeSpec> {
        if self.deleted.is_some() { None } else { self.spec() }
    }

    /// Why the spec cannot be used.
    pub(crate) fn why_invalid(&self) -> Option<&str> {
        self.spec.as_ref().err().map(String::as_str)
    }

    /// The rollout's settings, which are no part of the payload and so change no revision.
    pub(crate) fn rollout_mut(&mut self) -> Option<&mut Rollout> {
        self.spec.as_mut().ok().map(|valid| &mut valid.spec.rollout)
    }

    /// Whether the windows let a change start. A deletion waits for none.
    pub(crate) fn window_at(&self, now: Timestamp) -> WindowState {
        match &self.spec {
            _ if self.deleted.is_some() => WindowState::ALWAYS_OPEN,
            Ok(valid) => valid.windows.at(now),
            // A mistake in the spec must not let a turn through that the spec would have held.
            Err(_) if self.limits_starts => WindowState::Closed { opens: None },
            Err(_) => WindowState::ALWAYS_OPEN,
        }
    }

    /// When the next of `rollout.windows` opens, if none is open.
    pub fn next_window(&self, now: Timestamp) -> Option<Opening> {
        self.window_at(now).next_opening().cloned()
    }

    /// Takes the windows and `holdForPods` away, and approves the target. The canaries still go
    /// first.
    pub(crate) fn skip_steering_waits(&mut self) {
        let Ok(ValidSpec { spec, target, windows }) = &mut self.spec else { return };
        *windows = Windows::default();
        spec.rollout.hold_for_pods = None;
        let mut approval = RevisionApproval::pending(target.revision.clone(), None);
        approval.approved = true;
        self.approvals.push(approval);
    }

    /// The digests that were given to [`pin`](Self::pin).
    pub fn pins(&self) -> &[Pin] {
        &self.pins
    }

    /// Gives the spec's image tags the digests that the status records.
    pub fn pin(&mut self, pins: &[Pin]) {
        self.pins = pins.to_vec();
        self.pin_target(pins);
    }

    /// Puts digests in place of the target's tags, without recording them as the status's.
    pub(crate) fn pin_target(&mut self, pins: &[Pin]) {
        if let Ok(ValidSpec { target, .. }) = &mut self.spec
            && !is_pinned(&target.payload)
        {
            *target = target.payload.clone().pinned(pins).into();
        }
    }

    /// The lost nodes: those that went silent under the present revision and retry annotation, and
    /// whose Nodes have since been deleted.
    pub(crate) fn lost_nodes(&self, nodes: &[Node<'_>]) -> Vec<SilencedNode> {
        let (Some(silenced), Some(target)) = (&self.silenced, self.target()) else {
            return Vec::new();
        };
        let is_current = silenced.revision == target.revision && silenced.retry == self.retry;
        if !is_current || self.deleted.is_some() {
            return Vec::new();
        }
        let is_gone = |silent: &&SilencedNode| {
            !nodes
                .iter()
                .any(|node| node.name == silent.name.as_str() && node.created == silent.created.0)
        };
        silenced.nodes.iter().filter(is_gone).cloned().collect()
    }
}

/// Whether every image has a digest. Until then a payload is only fetched, and never installed.
pub(crate) fn is_pinned(payload: &Payload) -> bool {
    payload.unpinned().next().is_none()
}

/// Whether an assignment only asks the node to resolve a tag. Such an assignment is never
/// installed.
pub(crate) fn only_resolves(assignment: &Assignment) -> bool {
    assignment.state == State::Present && !is_pinned(&assignment.payload)
}

/// How a build's Job stands.
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub enum BuildState {
    /// The Job has not ended. If it is held up, the text says why.
    Running(Option<String>),
    /// The Job pushed the image, or found it fit for its kernel, at this time.
    Succeeded(Timestamp),
    /// The Job failed. The text is the end of its log.
    Failed(String),
}
