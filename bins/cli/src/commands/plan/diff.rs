//! `plan --diff`: gathers the change to the spec, the pods in the way and the nodes' config diffs.

use std::collections::{BTreeMap, BTreeSet};

use k8s_openapi::api::core::v1::Node;
use kube::api::ListParams;
use kube::{Api, ResourceExt};
use shimwright_api::{DryRunReport, DryRunRequest, Manifest, NodeRuntimeStatus};
use shimwright_controller::{NodeImpact, Preview};

use super::dry_runs::{DryRunError, Question, ask_all};
use super::kinds::{Kind, Member, NodeFacts, kinds};
use super::pods::{self, PodClasses, Survey};
use super::report::{ConfigDiff, Diff};
use super::spec::spec_diff;
use crate::args::DiffFlags;
use crate::cluster::Cluster;
use crate::cluster::objects::Runtime;
use crate::error::Error;
use crate::output::progress::Progress;
use crate::output::{self, some_of};

/// A node's report, or the message that says why it gave none.
type Answer = Result<DryRunReport, String>;

/// One diff for each manifest. What cannot be found out about pods or nodes is a line in the diff,
/// and no error.
pub(super) async fn diffs(
    cluster: &Cluster,
    namespace: &str,
    manifests: &[Manifest],
    previews: &[Preview],
    flags: &DiffFlags,
) -> Result<Vec<Diff>, Error> {
    let impacts = Vec::from_iter(previews.iter().map(impacts_of));
    for node in &flags.nodes {
        if !impacts.iter().copied().flatten().any(|impact| impact.node == *node) {
            output::note(format_args!(
                "{node} is not a node that would change, so it is not asked"
            ));
        }
    }
    let api = Api::<Node>::all(cluster.client.clone());
    let with_name = |node: Node| Some((node.name_any(), NodeFacts::of(node)));
    let facts = BTreeMap::from_iter(cluster.list(api, ListParams::default(), with_name).await?);
    let Survey { blocking, classes, unknown } = pods::survey(cluster, &impacts).await;
    let with_status = |runtime: Runtime| Some((runtime.name_any(), runtime.status?));
    let statuses =
        BTreeMap::from_iter(Runtime::all(cluster).await?.into_iter().filter_map(with_status));
    let members = Vec::from_iter(
        impacts.iter().map(|of_runtime| members_of(of_runtime, &facts, &statuses, &classes)),
    );
    let grouped = Vec::from_iter(members.iter().map(|of_runtime| kinds(of_runtime, &flags.nodes)));

    let mut questions = Vec::new();
    for (manifest, of_runtime) in manifests.iter().zip(&grouped) {
        for member in of_runtime.iter().flat_map(|kind| &kind.picks).flatten() {
            let request = DryRunRequest::new(manifest.name.clone(), member.payload.cloned());
            questions.push(Question { node: member.name, request });
        }
    }
    let answers = ask_nodes(cluster, namespace, &questions, flags).await?;

    let mut diffs = Vec::new();
    for (index, pods) in blocking.into_iter().enumerate() {
        let manifest = &manifests[index];
        let mut diff = Diff { pods, ..Diff::default() };
        if let Some(stored) = &previews[index].stored_spec {
            diff.spec = Some(spec_diff(stored, &manifest.spec)?);
        }
        if !impacts[index].is_empty() {
            diff.unknown.clone_from(&unknown);
        }
        let own =
            questions.iter().zip(&answers).filter(|(asked, _)| asked.request.name == manifest.name);
        let by_node = BTreeMap::from_iter(own.map(|(asked, answer)| (asked.node, answer)));
        for kind in &grouped[index] {
            add_kind(&mut diff, kind, &by_node, &classes, namespace);
        }
        diffs.push(diff);
    }
    Ok(diffs)
}

/// The nodes that a runtime would touch. With a conflict, its rollout would not start.
fn impacts_of(preview: &Preview) -> &[NodeImpact] {
    if preview.nodes.conflict.is_some() { &[] } else { &preview.impacts }
}

fn members_of<'a>(
    impacts: &'a [NodeImpact],
    facts: &'a BTreeMap<String, NodeFacts>,
    statuses: &'a BTreeMap<String, NodeRuntimeStatus>,
    classes: &PodClasses,
) -> Vec<Member<'a>> {
    let mut members = Vec::new();
    for impact in impacts {
        // The Node may have been deleted since the preview.
        let Some(facts) = facts.get(&impact.node) else { continue };
        let in_use = classes.get(&impact.node).into_iter().flat_map(BTreeMap::values);
        members.push(Member {
            name: &impact.node,
            facts,
            payload: impact.payload.as_deref(),
            installed: &impact.installed,
            statuses,
            classes_in_use: BTreeSet::from_iter(in_use).len(),
        });
    }
    members
}

/// One answer for each question.
async fn ask_nodes(
    cluster: &Cluster,
    namespace: &str,
    questions: &[Question<'_>],
    flags: &DiffFlags,
) -> Result<Vec<Answer>, Error> {
    if questions.is_empty() {
        return Ok(Vec::new());
    }
    let nodes = BTreeSet::from_iter(questions.iter().map(|question| question.node));
    let nodes = some_of(&nodes, nodes.len());
    let _progress = Progress::start(format!("Making a dry run on {nodes}, in short-lived Jobs"));
    match ask_all(cluster, namespace, questions, flags.timeout).await {
        Ok(results) => Ok(results
            .into_iter()
            .map(|result| result.map_err(|error| error.to_string()))
            .collect()),
        Err(DryRunError::Interrupted) => Err(Error::PlanInterrupted),
        Err(error) => Ok(vec![Err(error.to_string()); questions.len()]),
    }
}

/// Adds a config diff for each of a kind's picks, and the pods that those nodes have found.
fn add_kind(
    diff: &mut Diff,
    kind: &Kind<'_>,
    answers: &BTreeMap<&str, &Answer>,
    classes: &PodClasses,
    namespace: &str,
) {
    let names = Vec::from_iter(kind.members.iter().map(|member| member.name));
    let mut unanswered = names.clone();
    unanswered.retain(|name| !matches!(answers.get(name), Some(Ok(_))));
    for pick in &kind.picks {
        let mut config = ConfigDiff {
            kind: kind.description.clone(),
            nodes: names.iter().map(ToString::to_string).collect(),
            node: pick.as_ref().ok().map(|member| member.name.to_owned()),
            error: pick.as_ref().err().map(ToString::to_string),
            ..ConfigDiff::default()
        };
        if let Ok(member) = pick
            && let Some(answer) = answers.get(member.name)
        {
            match answer {
                Ok(report) => {
                    config.files.clone_from(&report.files);
                    config.restart.clone_from(&report.restart);
                    config.warnings.clone_from(&report.warnings);
                    let found = pods::found_by_node(member.name, report, &unanswered, classes);
                    pods::add_new(&mut diff.pods, found, namespace);
                }
                Err(message) => config.error = Some(message.clone()),
            }
        }
        diff.configs.push(config);
    }
}
