//! What a rollout that began now would wait for: a window, its canaries, an approval, and pods.

use std::collections::{BTreeMap, BTreeSet};

use k8s_openapi::jiff::Timestamp;
use shimwright_api::Approval;

use crate::fleet::input::node::Node;
use crate::fleet::input::runtime::Runtime;
use crate::fleet::input::windows::Opening;
use crate::fleet::state::approvals::{Approvals, TargetApproval};

/// What `rollout.windows`, `rollout.canary` and `rollout.holdForPods` would do to a rollout.
#[derive(Debug, Clone, Default, PartialEq)]
#[non_exhaustive]
pub struct SteeringForecast {
    /// When the next window opens, if none is open.
    pub next_window: Option<Opening>,
    /// The canaries that can try the revision. `None` if the rollout would wait for none.
    pub canaries: Option<Vec<String>>,
    /// Whether the other nodes would wait for an approval.
    pub needs_approval: bool,
    /// By node, the pods that would hold it.
    pub held: BTreeMap<String, BTreeSet<String>>,
    /// Whether the spec has `holdForPods`, and its pods are not known.
    pub are_pods_unknown: bool,
}

impl SteeringForecast {
    /// `changing` names the nodes that would change. `can_have_it` says whether a node is selected
    /// and eligible.
    pub(crate) fn of(
        runtime: &Runtime,
        nodes: &[Node<'_>],
        changing: &BTreeSet<&str>,
        can_have_it: impl Fn(&Node<'_>) -> bool,
        now: Timestamp,
    ) -> Self {
        let mut forecast = Self::default();
        let (Some(spec), Some(target)) = (runtime.live_spec(), runtime.target()) else {
            return forecast;
        };
        if changing.is_empty() {
            return forecast;
        }
        forecast.next_window = runtime.next_window(now);
        let is_proven =
            runtime.proven.as_ref().is_some_and(|proven| proven.hashed.revision == target.revision);
        if !is_proven && let Some(canary) = &spec.rollout.canary {
            let canaries = nodes.iter().filter(|node| {
                node.ready && canary.node_selector.matches(node.labels) && can_have_it(node)
            });
            let canaries = Vec::from_iter(canaries.map(|node| node.name.to_owned()));
            forecast.needs_approval = (canary.approval == Approval::Manual || canaries.is_empty())
                && Approvals::of(runtime).of_target == TargetApproval::Missing;
            forecast.canaries = Some(canaries);
        }
        match &runtime.holding_pods {
            Some(pods) => {
                let held = |node: &&str| Some(((*node).to_owned(), pods.on(node)?.clone()));
                forecast.held = changing.iter().filter_map(held).collect();
            }
            None => forecast.are_pods_unknown = spec.rollout.hold_for_pods.is_some(),
        }
        forecast
    }
}
