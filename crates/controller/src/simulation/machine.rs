//! What is really on a node, and how that answers an installer's jobs.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::{self as core, PodCondition, PodSpec, PodStatus};
use kube::api::ObjectMeta;
use shimwright_api::{Assignment, Name, Proven, Reason, Revision, RuntimeRevision, State};
use shimwright_node_state::installer::{Failure, Findings, Restart};

use super::installer_pod::InstallerPod;
use super::specs::Release;

pub(super) type Machines = BTreeMap<&'static str, Machine>;

#[derive(Default)]
pub(super) struct Machine {
    pub(super) is_down: bool,
    /// The runtime and the revision that took the machine down, until someone steps in.
    pub(super) killed_by: Option<(Name, Revision)>,
    pub(super) boot: usize,
    pub(super) record: BTreeMap<Name, Installed>,
    pub(super) pods: Vec<Pod>,
    /// The classes whose label may outlast their handler: it was removed under a pod of which the
    /// operator could not know yet, or a deletion gave up on the node.
    pub(super) excused: Vec<Name>,
    pub(super) installer: Option<InstallerPod>,
}

#[derive(Debug)]
pub(super) struct Installed {
    pub(super) proven: Proven,
    pub(super) has_files: bool,
    /// Whether the running daemon has loaded the runtime's handlers.
    pub(super) is_loaded: bool,
}

impl Installed {
    pub(super) fn works(&self) -> bool {
        self.has_files && self.is_loaded
    }
}

/// A pod that is bound to the node. Each class has the name of its handler.
pub(super) struct Pod {
    /// The moment at which the pod was bound.
    pub(super) bound: u64,
    /// The pod's class, or `None` for a pod that only selects a label of `nodeLabels`.
    pub(super) class: Option<Name>,
    pub(super) selector: BTreeMap<String, String>,
    pub(super) has_sandbox: bool,
    /// Whether a label that the pod selects was removed, by a write that was planned before the
    /// operator could see the pod.
    pub(super) has_raced: bool,
}

impl Pod {
    pub(super) fn name(&self) -> String {
        format!("pod-{}", self.bound)
    }

    /// Whether `holdForPods` selects the pod.
    pub(super) fn holds_its_node(&self) -> bool {
        self.bound.is_multiple_of(2)
    }

    pub(super) fn matches(&self, labels: &BTreeMap<String, String>) -> bool {
        self.selector.iter().all(|(key, value)| labels.get(key) == Some(value))
    }

    pub(super) fn object(&self) -> core::Pod {
        let sandbox = PodCondition {
            type_: "PodReadyToStartContainers".to_owned(),
            status: if self.has_sandbox { "True" } else { "False" }.to_owned(),
            ..PodCondition::default()
        };
        core::Pod {
            metadata: ObjectMeta {
                name: Some(self.name()),
                namespace: Some("default".to_owned()),
                ..ObjectMeta::default()
            },
            spec: Some(PodSpec {
                runtime_class_name: self.class.as_ref().map(ToString::to_string),
                node_selector: Some(self.selector.clone()),
                ..PodSpec::default()
            }),
            status: Some(PodStatus { conditions: Some(vec![sandbox]), ..PodStatus::default() }),
        }
    }
}

pub(super) fn failure(reason: Reason) -> Failure {
    Failure::new(reason, "because")
}

impl Machine {
    pub(super) fn boot_id(&self) -> String {
        format!("boot-{}", self.boot)
    }

    /// The runtime that has a handler.
    pub(super) fn provider(&self, handler: &str) -> Option<&Installed> {
        let has =
            |installed: &&Installed| installed.proven.handlers.iter().any(|name| *name == handler);
        self.record.values().find(has)
    }

    /// Gives a sandbox to each pod that can have one.
    pub(super) fn start_pods(&mut self) {
        let mut pods = std::mem::take(&mut self.pods);
        for pod in &mut pods {
            let can_run =
                |class: &Name| self.provider(class.as_str()).is_some_and(Installed::works);
            pod.has_sandbox |= pod.class.as_ref().is_none_or(can_run);
        }
        self.pods = pods;
    }

    /// The daemon starts on a config that lacks every handler of ours.
    pub(super) fn lose_config(&mut self) {
        self.record.values_mut().for_each(|installed| installed.is_loaded = false);
    }

    fn restart_daemon(&mut self) {
        self.record.values_mut().for_each(|installed| installed.is_loaded = true);
    }

    /// Fails if pods run under a handler that the assignment removes. A real node sees only the
    /// pods that have a sandbox, and so does this one.
    pub(super) fn check_pods(&self, assignment: &Assignment) -> Result<(), Failure> {
        let stays = |handler: &Name| {
            assignment.state == State::Present
                && assignment.payload.handler(handler.as_str()).is_some()
        };
        let old = self.record.get(&assignment.name).map_or(&[][..], |old| &old.proven.handlers);
        let handlers = Vec::from_iter(old.iter().filter(|handler| !stays(handler)).cloned());
        let running = self.pods.iter().filter(|pod| pod.has_sandbox);
        if running.flat_map(|pod| &pod.class).any(|class| handlers.contains(class)) {
            return Err(Failure { handlers: handlers.into(), ..failure(Reason::PodsRunning) });
        }
        Ok(())
    }

    pub(super) fn apply(&mut self, assignment: &Assignment) -> Result<(), Failure> {
        self.check_pods(assignment)?;
        if assignment.state == State::Absent {
            self.record.remove(&assignment.name);
        } else if matches!(Release::of(&assignment.payload), Release::Broken | Release::Fatal) {
            return Err(failure(Reason::ProofFailed));
        } else {
            assert!(assignment.payload.unpinned().next().is_none(), "a tag was installed");
            let proven = Proven::of(&assignment.payload);
            let installed = Installed { proven, has_files: true, is_loaded: true };
            self.record.insert(assignment.name.clone(), installed);
        }
        self.restart_daemon();
        Ok(())
    }

    pub(super) fn repair(
        &mut self,
        name: &Name,
        restart: Restart,
    ) -> Result<Option<Proven>, Failure> {
        let Some(installed) = self.record.get_mut(name) else { return Ok(None) };
        if !installed.is_loaded && restart == Restart::Forbidden {
            return Err(failure(Reason::Drifted));
        }
        installed.has_files = true;
        if !installed.is_loaded {
            self.restart_daemon();
        }
        self.verify(name)
    }

    pub(super) fn verify(&self, name: &Name) -> Result<Option<Proven>, Failure> {
        match self.record.get(name) {
            Some(installed) if !installed.works() => Err(failure(Reason::ProofFailed)),
            installed => Ok(installed.map(|installed| installed.proven.clone())),
        }
    }

    pub(super) fn inspect(&self, serving: &[RuntimeRevision]) -> Findings {
        let mut findings = Findings::default();
        for RuntimeRevision { name, revision } in serving {
            let installed = self.record.get(name).filter(|installed| installed.works());
            if installed.is_none_or(|installed| installed.proven.revision != *revision) {
                findings.drifted.insert(name.clone(), "it was changed".to_owned());
            }
        }
        findings
    }
}
