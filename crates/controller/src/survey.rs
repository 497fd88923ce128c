//! Where each runtime stands on each node, as the operator sees it. Nothing is written.

use std::collections::BTreeMap;

use k8s_openapi::jiff::Timestamp;
use kube::api::ListParams;
use kube::{Api, Client, ResourceExt};
use serde::Serialize;
use shimwright_api::{Name, NodeRuntimeStatus, Phase, Proof, Revision, Text, labels};
use shimwright_node_state::fleet::{self, SurveyedNode};

use crate::listing::{list, read_architectures, read_cluster};
use crate::reconcile::input::PlannerInput;
use crate::reconcile::observations::Observations;
use crate::watch::cluster::{Cluster, WatchEvent};
use crate::watch::holding_pods;
use crate::watch::installation::Installation;

/// Each proof, by node and runtime. The operator's cache drops them, as the planner needs few.
type Proofs = BTreeMap<(String, Name), Proof>;

/// One runtime on one node that has it, or is to have it.
#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct NodeStanding {
    /// The runtime.
    pub runtime: Name,
    /// The node.
    pub node: String,
    /// The version of `revision`.
    pub version: Option<Text>,
    /// The revision that the node serves. After a failed upgrade, that is the one before.
    pub revision: Option<Revision>,
    /// The phase under which the runtime's status counts the node.
    pub phase: Phase,
    /// How and when `revision` was proven.
    pub proof: Option<Proof>,
    /// Why the node is in its phase.
    pub message: Option<String>,
}

/// Lists every node of every runtime, by runtime and then by node. `namespace` is the operator's.
///
/// # Errors
///
/// Fails if the API server does not list one of the kinds that the planner reads, or does not
/// answer for the Lease.
///
/// # Cancellation
///
/// Nothing is written, so the future can be dropped at any moment.
pub async fn survey(client: &Client, namespace: &str) -> kube::Result<Vec<NodeStanding>> {
    let mut proofs = Proofs::new();
    let keep_proofs = |installation: &Installation| {
        for report in installation.object.status.iter().flat_map(|status| &status.runtimes) {
            if let Some(proof) = report.proof.as_deref() {
                proofs.insert((installation.name_any(), report.name.clone()), proof.clone());
            }
        }
    };
    let mut cluster = read_cluster(client, namespace, keep_proofs).await?;
    // A node that lacks its module image waits or has failed, as the image's build has.
    let ours = || ListParams::default().labels(labels::RUNTIME);
    let jobs = Api::namespaced(client.clone(), namespace);
    list(&mut cluster, jobs, ours(), |event| WatchEvent::Job(Box::new(event))).await?;
    let pods = Api::namespaced(client.clone(), namespace);
    list(&mut cluster, pods, ours(), |event| WatchEvent::BuildPod(Box::new(event))).await?;
    let architectures = read_architectures(client, namespace).await?;
    let observations = Observations::default();
    let mut input = PlannerInput::of(&cluster, &observations, &architectures, namespace);
    let specs = input.runtimes.iter().filter_map(fleet::Runtime::spec);
    let holding =
        holding_pods::list(client, specs.filter_map(holding_pods::selector_of).collect()).await?;
    holding_pods::attach(&mut input.runtimes, &holding);
    Ok(survey_on(&cluster, &input, proofs))
}

fn survey_on(cluster: &Cluster, input: &PlannerInput<'_>, mut proofs: Proofs) -> Vec<NodeStanding> {
    let surveyed =
        fleet::survey(&input.runtimes, &input.nodes, &input.present_classes(), Timestamp::now());
    let with_status = |surveyed: SurveyedNode| {
        let runtime = cluster.runtimes.get(surveyed.runtime.as_str());
        let proof = proofs.remove(&(surveyed.node.clone(), surveyed.runtime.clone()));
        standing(surveyed, proof, runtime.and_then(|runtime| runtime.status.as_ref()))
    };
    let mut standings: Vec<_> = surveyed.into_iter().map(with_status).collect();
    standings.sort_by(|one, other| one.runtime.cmp(&other.runtime));
    standings
}

/// Adds what only the runtime's status has: the version, and what the running operator knows of
/// pods, refused writes and the rollout's own waits.
fn standing(
    surveyed: SurveyedNode,
    proof: Option<Proof>,
    status: Option<&NodeRuntimeStatus>,
) -> NodeStanding {
    let SurveyedNode { runtime, node, phase, revision, mut message } = surveyed;
    let proof = proof.filter(|proof| Some(&proof.revision) == revision.as_ref());
    let mut summaries = status.into_iter().flat_map(|status| &status.phases);
    if let Some(summary) = summaries.find(|summary| summary.phase == phase) {
        match &summary.cause {
            Some(cause) if cause.node == node.as_str() => {
                message = Some(cause.explanation().to_string());
            }
            None if message.is_none() => {
                message = summary.message.as_ref().map(ToString::to_string);
            }
            _ => {}
        }
    }
    if message.is_none() && matches!(phase, Phase::WaitingToInstall | Phase::WaitingToUninstall) {
        message = Some("waiting for its turn".to_owned());
    }
    let version = status.zip(revision.as_ref()).and_then(|(status, own)| status.version_of(own));
    let version = version.cloned();
    NodeStanding { runtime, node, version, revision, phase, proof, message }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_waiting_node_has_the_version_of_its_own_revision_and_the_rollouts_reason() {
        let old = "0000000000000001";
        let status = json!({
            "revision": "0000000000000002", "version": "2",
            "versions": [{"revision": old, "version": "1", "nodes": 1}],
            "phases": [{"phase": "WaitingToInstall", "count": 1, "nodes": ["a"], "message": "the rollout is paused"}],
        });
        let surveyed = SurveyedNode {
            runtime: "vm".parse().unwrap(),
            node: "a".to_owned(),
            phase: Phase::WaitingToInstall,
            revision: old.parse().ok(),
            message: None,
        };
        let found = standing(surveyed, None, Some(&serde_json::from_value(status).unwrap()));
        assert_eq!(found.version.unwrap(), "1");
        assert_eq!(found.message.unwrap(), "the rollout is paused");
    }
}
