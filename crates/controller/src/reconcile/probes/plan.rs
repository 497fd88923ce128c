//! Which probe Pods start and end in one pass, and which requests get an answer.

use std::collections::{BTreeMap, BTreeSet};

use k8s_openapi::api::core::v1::Pod;
use k8s_openapi::api::node::v1::RuntimeClass;
use k8s_openapi::jiff::Timestamp;
use kube::{Resource, ResourceExt};
use shimwright_api::{
    Name, NodeInstallation, Probe, ProbeAnswer, ProbeOutcome, ProbeRequest, labels,
};
use shimwright_node_plan::logs::clean;
use shimwright_node_state::fleet;
use shimwright_runtime_class as runtime_class;

use crate::reconcile::probes::answer::{self, ProbeState};
use crate::reconcile::probes::pod;
use crate::settings::Settings;
use crate::watch::cluster::Cluster;
use crate::write::refusals::Refusals;
use crate::write::request::{Chain, Write};

/// What one pass does for the probes.
#[derive(Default)]
pub(crate) struct Plan {
    pub(crate) chains: Vec<Chain>,
    /// When the first of the Pods runs out of time.
    pub(crate) deadline: Option<Timestamp>,
}

/// Whether a RuntimeClass is one that exists only for probe Pods.
pub(crate) fn is_probes(class: &RuntimeClass) -> bool {
    class.labels().contains_key(labels::PROBE)
}

/// Decides which probe Pods to start and to end, and which requests to answer.
pub(crate) fn plan(
    settings: &Settings,
    cluster: &Cluster,
    runtimes: &[fleet::Runtime],
    refusals: &Refusals,
    now: Timestamp,
) -> Plan {
    let mut planner = Planner {
        settings,
        cluster,
        runtimes,
        refusals,
        now,
        classes: BTreeMap::new(),
        pods: BTreeSet::new(),
        deadline: None,
    };
    let mut chains = Vec::new();
    let mut by_node: BTreeMap<&str, Chain> = BTreeMap::new();
    let mut starts = Vec::new();
    for installation in cluster.installations.values().map(|found| &found.object) {
        let NodeProbes { answers, starts: pods } = planner.serve(installation);
        if answers != installation.spec.probes {
            let node = installation.name_any();
            let version = installation.resource_version();
            chains.push(vec![Write::Answers { node, version, answers }]);
        }
        starts.extend(pods);
    }
    // A node's old Pods go before its new ones come, since those may need their room.
    for pod in cluster.probe_pods.values() {
        if !planner.pods.contains(&pod.name_any()) && pod.meta().deletion_timestamp.is_none() {
            by_node.entry(node_of(pod)).or_default().push(Write::EndProbe(pod.clone().into()));
        }
    }
    for pod in &starts {
        let start = Write::StartProbe(pod.clone().into());
        match by_node.get_mut(node_of(pod)) {
            Some(ends) => ends.push(start),
            None => chains.push(vec![start]),
        }
    }
    chains.extend(by_node.into_values());
    chains.extend(planner.class_writes().into_iter().map(|write| vec![write]));
    Plan { chains, deadline: planner.deadline }
}

/// The name of a probe Pod's node. It is that of the Pod's owner, the node's NodeInstallation.
fn node_of(pod: &Pod) -> &str {
    pod.owner_references().first().map_or("", |owner| &owner.name)
}

struct Planner<'a> {
    settings: &'a Settings,
    cluster: &'a Cluster,
    runtimes: &'a [fleet::Runtime],
    refusals: &'a Refusals,
    now: Timestamp,
    /// The RuntimeClasses that the unanswered requests need, by name.
    classes: BTreeMap<String, RuntimeClass>,
    /// The names of the Pods that stay.
    pods: BTreeSet<String>,
    deadline: Option<Timestamp>,
}

/// What comes next for one node's requests.
struct NodeProbes {
    /// The answers that the node is to have.
    answers: Vec<ProbeAnswer>,
    /// The Pods that the node's requests still lack.
    starts: Vec<Pod>,
}

/// What comes next for one request.
enum Step {
    Start(Box<Pod>),
    Wait,
    Answer(ProbeOutcome, String),
}

impl Planner<'_> {
    fn serve(&mut self, installation: &NodeInstallation) -> NodeProbes {
        let mut answers = Vec::new();
        let mut starts = Vec::new();
        for request in installation.status.iter().flat_map(|status| &status.probes) {
            let mut given = installation.spec.probes.iter();
            if let Some(answer) = given.find(|answer| answer.id == request.id) {
                answers.push(answer.clone());
                continue;
            }
            // The Pod stays until its answer is stored, or the next pass would make it anew.
            self.pods.insert(request.pod_name());
            match self.step(installation, request) {
                Step::Start(pod) => starts.push(*pod),
                Step::Wait => {}
                Step::Answer(outcome, message) => {
                    // The kubelet's error for a failed pull may quote a signed URL.
                    answers.push(ProbeAnswer::new(request.id.clone(), outcome, clean(&message)));
                }
            }
        }
        NodeProbes { answers, starts }
    }

    fn step(&mut self, installation: &NodeInstallation, request: &ProbeRequest) -> Step {
        let Some(probe) = assigned_probe(installation, request) else {
            let why = "it has been taken out of the node's assignment".to_owned();
            return Step::Answer(ProbeOutcome::NotRun, why);
        };
        let Some(image) = probe
            .image
            .as_ref()
            .map(|image| image.as_str())
            .or(self.settings.probe_image.as_deref())
        else {
            let why = "the operator was given no --probe-image".to_owned();
            return Step::Answer(ProbeOutcome::NotRun, why);
        };
        let class = request.handler.as_ref().map(|handler| self.need_class(request, handler));
        if let Some(pod) = self.cluster.probe_pods.get(&request.pod_name()) {
            let unoffered = self.unoffered(installation, request, &probe);
            return self.follow(pod, &probe, unoffered);
        }
        if let Some(class) = &class
            && let Some(write) = self.class_write(class)
        {
            return self.refused(&write).unwrap_or(Step::Wait);
        }
        let class_name = class.map(|class| class.name_any());
        match pod::describe(
            installation,
            request,
            &probe,
            image,
            class_name.as_deref(),
            &self.settings.names,
        ) {
            Ok(pod) => {
                let refused = self.refused(&Write::StartProbe(pod.clone().into()));
                refused.unwrap_or(Step::Start(pod.into()))
            }
            Err(error) => Step::Answer(ProbeOutcome::Failed, format!("it has no Pod: {error}")),
        }
    }

    /// A device that the probe asks for and that the node does not have at all. The runtime's own
    /// device does not count, since it is offered only once the runtime is proven.
    fn unoffered<'p>(
        &self,
        installation: &NodeInstallation,
        request: &ProbeRequest,
        probe: &'p Probe,
    ) -> Option<&'p str> {
        let offered = &self.cluster.nodes.get(&installation.name_any())?.status.allocatable;
        let plugin = installation.spec.runtime(&request.runtime)?.payload.device_plugin.as_ref();
        let is_own = |name: &str| plugin.is_some_and(|plugin| plugin.resource.as_str() == name);
        let mut names = probe.resources.limits.keys().map(|name| name.as_str());
        names.find(|name| {
            name.contains('/') && !is_own(name) && offered.iter().all(|offer| offer != name)
        })
    }

    fn follow(&mut self, pod: &Pod, probe: &Probe, unoffered: Option<&str>) -> Step {
        let events = self.cluster.probe_events.values();
        let own = Vec::from_iter(events.filter(|event| event.involved_object.uid == pod.uid()));
        match answer::state(pod, &own, probe, unoffered, self.now) {
            ProbeState::Answered(outcome, message) => Step::Answer(outcome, message),
            ProbeState::OpenUntil(end) => {
                self.deadline = Some(self.deadline.map_or(end, |known| known.min(end)));
                Step::Wait
            }
        }
    }

    /// The answer for a write that the API server has refused. Gives `None` while the write is to
    /// be sent.
    fn refused(&self, write: &Write) -> Option<Step> {
        let refusal = self.refusals.of_write(write)?;
        let why = format!("the API server refused the {}: {}", write.describe(), refusal.message);
        Some(Step::Answer(answer::of_refusal(refusal, self.now)?, why))
    }

    fn need_class(&mut self, request: &ProbeRequest, handler: &Name) -> RuntimeClass {
        let runtime = self.runtimes.iter().find(|runtime| runtime.name == request.runtime);
        let spec = runtime.and_then(fleet::Runtime::spec);
        let class = runtime_class::for_probes(&request.runtime, spec, handler);
        self.classes.insert(class.name_any(), class.clone());
        class
    }

    /// The write that a class needs before a Pod can name it.
    fn class_write(&self, wanted: &RuntimeClass) -> Option<Write> {
        let is_missing = self.cluster.classes.get(&wanted.name_any()).is_none();
        is_missing.then(|| Write::ProbeClass(runtime_class::Write::Create(wanted.clone())))
    }

    fn class_writes(&self) -> Vec<Write> {
        let is_needed = |class: &RuntimeClass| {
            let name = class.name_any();
            let mut specs = self.cluster.probe_pods.values().filter_map(|pod| pod.spec.as_ref());
            self.classes.contains_key(&name)
                || specs.any(|spec| spec.runtime_class_name.as_ref() == Some(&name))
        };
        let spare =
            self.cluster.classes.values().filter(|class| is_probes(class) && !is_needed(class));
        let deletes =
            spare.map(|class| Write::ProbeClass(runtime_class::Write::Delete(class.clone())));
        self.classes.values().filter_map(|class| self.class_write(class)).chain(deletes).collect()
    }
}

/// The probe of the requested handler. A node chooses only among its assigned handlers, so a node
/// that an attacker has taken over gets no other Pod.
fn assigned_probe(installation: &NodeInstallation, request: &ProbeRequest) -> Option<Probe> {
    let Some(handler) = &request.handler else { return Some(Probe::default()) };
    let assignment = installation.spec.runtime(&request.runtime)?;
    Some(assignment.payload.handler(handler.as_str())?.probe.clone())
}
