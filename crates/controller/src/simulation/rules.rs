//! What must hold of the machines themselves, whatever any operator believes.

use std::collections::BTreeMap;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kube::ResourceExt;
use shimwright_api::{Assignment, Handler, Name, NodeRuntimeSpec, Proven, labels};
use shimwright_node_state::installer::{Job, Restart};

use super::machine::{Installed, Machine};
use super::specs::TIMEOUT_SECONDS;
use super::world::World;

type Labels = BTreeMap<String, String>;

fn ready_classes(node_labels: &Labels) -> impl Iterator<Item = &str> {
    node_labels.keys().filter_map(|key| key.strip_prefix(labels::CLASS_PREFIX))
}

impl World {
    /// Checks a node that has begun a job that may restart its daemon.
    pub(super) fn check_start(&mut self, name: &'static str) {
        let stored = self.server.installations.get(name).unwrap();
        let job = self.machines[name].installer.as_ref().and_then(|pod| pod.job.as_ref());
        let (what, stamps) = match job {
            Some(Job::Apply(batch)) => {
                for assignment in batch {
                    let report =
                        stored.status.as_ref().and_then(|status| status.runtime(&assignment.name));
                    let is_in_turn = stored.spec.runtime(&assignment.name) == Some(assignment)
                        && assignment.hold.is_none()
                        && report.is_some_and(|report| {
                            report.finished_turn.as_ref() != Some(&assignment.turn)
                        });
                    assert!(is_in_turn, "{name} changes {} outside of a turn", assignment.name);
                }
                (
                    "a change began",
                    Vec::from_iter(batch.iter().map(|assignment| assignment.turn.clone())),
                )
            }
            Some(Job::Repair(runtime, Restart::Allowed)) => {
                let stamp = stored
                    .spec
                    .runtime(runtime)
                    .and_then(|assignment| assignment.repair_turn.clone());
                let stamp = stamp.unwrap_or_else(|| panic!("{name} restarts with no repairTurn"));
                match self.is_exempt(name, &stamp) {
                    true => ("a repair restarted for a waiting pod", vec![stamp]),
                    false => ("a repair restarted within the budget", vec![stamp]),
                }
            }
            _ => return,
        };
        self.tell(|| format!("{name}: {what}"));
        self.count(what);
        self.stamps.insert(name, stamps);
        self.check_budgets();
    }

    fn is_exempt(&self, name: &str, stamp: &Time) -> bool {
        self.exempt.contains(&(self.server.nodes.get(name).unwrap().uid(), stamp.0))
    }

    /// Whether a turn counts against the budget. It stops counting at `rollout.timeout`.
    fn needs_room(&self, name: &str, stamp: &Time) -> bool {
        !self.is_exempt(name, stamp) && self.seconds - stamp.0.as_second() < TIMEOUT_SECONDS
    }

    /// Checks that no more nodes are being changed or restarted than any runtime on them allows.
    fn check_budgets(&self) {
        for policy in &self.policies {
            let counts = |(name, machine): &(&&'static str, &Machine)| {
                let Some(pod) = machine.installer.as_ref().filter(|pod| pod.is_disruptive()) else {
                    return false;
                };
                let batch = match &pod.job {
                    Some(Job::Apply(batch)) => &batch[..],
                    _ => &[],
                };
                let mut runtimes =
                    machine.record.keys().chain(batch.iter().map(|assignment| &assignment.name));
                runtimes.any(|runtime| *runtime == policy.name)
                    && self.stamps[*name].iter().any(|stamp| self.needs_room(name, stamp))
            };
            let busy = Vec::from_iter(self.machines.iter().filter(counts).map(|(name, _)| name));
            assert!(busy.len() <= policy.budget, "{} is over its budget on {busy:?}", policy.name);
        }
    }

    /// Notes that a revision has killed a node, and checks that it has taken down no more nodes
    /// than its budget allows.
    pub(super) fn check_dark_nodes(&mut self, name: &'static str, assignment: &Assignment) {
        if !self.needs_room(name, &assignment.turn) {
            return;
        }
        let cause = Some((assignment.name.clone(), assignment.revision.clone()));
        self.machines.get_mut(name).unwrap().killed_by.clone_from(&cause);
        let dark = self.machines.iter().filter(|(_, machine)| machine.killed_by == cause);
        let dark = Vec::from_iter(dark.map(|(name, _)| name));
        let policy = self.policies.iter().find(|policy| assignment.name == policy.name).unwrap();
        assert!(
            dark.len() <= policy.budget,
            "{} has taken down {dark:?}, with a budget of {}",
            policy.name,
            policy.budget
        );
    }

    /// Stops counting the nodes that a runtime has killed. The user has stepped in, and a new
    /// rollout has a new budget.
    pub(super) fn forgive_dark_nodes(&mut self, runtime: &str) {
        for machine in self.machines.values_mut() {
            machine.killed_by.take_if(|(killer, _)| *killer == runtime);
        }
    }

    /// Checks, after a write to a node's labels, that no pod that was bound by the moment
    /// `known_until` has lost a label that it selects.
    pub(super) fn check_labels(&mut self, name: &str, before: &Labels, known_until: u64) {
        let after = self.server.nodes.get(name).unwrap().labels();
        let machine = self.machines.get_mut(name).unwrap();
        let mut raced = 0;
        for pod in machine.pods.iter_mut().filter(|pod| pod.matches(before) && !pod.matches(after))
        {
            assert!(
                pod.bound > known_until,
                "{} on {name} has lost a label of {:?}",
                pod.name(),
                pod.selector
            );
            pod.has_raced = true;
            machine.excused.extend(pod.class.clone());
            raced += 1;
        }
        if ready_classes(before).any(|class| ready_classes(after).all(|kept| kept != class)) {
            self.count("a class label was removed");
        }
        (0..raced).for_each(|_| self.count("a pod was bound while its label was being removed"));
    }

    /// Excuses the labels of classes that a deletion has abandoned. At `removal.timeout` a deletion
    /// gives up on a node that is down, and its RuntimeClasses go. A node that returns is cleaned
    /// even if it has a bound pod, since that pod cannot start without its class.
    fn note_abandoned_classes(&mut self) {
        for (name, machine) in &mut self.machines {
            for class in ready_classes(self.server.nodes.get(name).unwrap().labels()) {
                if machine.provider(class).is_none()
                    && self.server.classes.get(class).is_none()
                    && machine.excused.iter().all(|excused| *excused != class)
                {
                    machine.excused.push(class.parse().unwrap());
                }
            }
        }
    }

    /// Checks that the handler of every ready label, and of every pod, is in the node's record.
    pub(super) fn check_handlers(&mut self) {
        self.note_abandoned_classes();
        for (name, machine) in &self.machines {
            let has = |class: &str| machine.provider(class).is_some();
            let is_excused = |class: &str| machine.excused.iter().any(|name| *name == class);
            for class in ready_classes(self.server.nodes.get(name).unwrap().labels()) {
                assert!(
                    has(class) || is_excused(class),
                    "{name} is labelled ready for {class}, which it does not have"
                );
            }
            for pod in &machine.pods {
                let Some(class) = pod.class.as_ref().map(Name::as_str) else { continue };
                assert!(
                    has(class) || is_excused(class) && !pod.has_sandbox,
                    "{} on {name} has no handler",
                    pod.name()
                );
            }
        }
    }

    /// The pods that wait for a handler that their node has recorded.
    pub(super) fn stranded_pods(&self) -> Vec<String> {
        let mut stranded = Vec::new();
        for (name, machine) in &self.machines {
            for pod in machine.pods.iter().filter(|pod| !pod.has_sandbox) {
                if pod
                    .class
                    .as_ref()
                    .is_some_and(|class| machine.provider(class.as_str()).is_some())
                {
                    stranded.push(format!("{} on {name}", pod.name()));
                }
            }
        }
        stranded
    }

    pub(super) fn has_converged(&self) -> bool {
        let is_owned = |class| {
            shimwright_runtime_class::owner(class).is_some_and(|name| self.specs.contains_key(name))
        };
        self.server.runtimes.iter().map(ResourceExt::name_any).eq(self.specs.keys().copied())
            && self.server.classes.iter().all(is_owned)
            && self.machines.iter().all(|(name, machine)| self.is_as_wanted(name, machine))
    }

    fn is_as_wanted(&self, name: &str, machine: &Machine) -> bool {
        let node = self.server.nodes.get(name).unwrap();
        let node_labels = node.labels();
        let node_spec = node.spec.clone().unwrap_or_default();
        let specs = self.specs.iter().filter(|(_, spec)| spec.node_selector.matches(node_labels));
        let wanted = Vec::from_iter(specs.map(|(name, spec)| self.wanted(name, spec, node_labels)));
        let handlers = || wanted.iter().flat_map(|proven| &proven.handlers).map(Name::as_str);
        machine.record.values().map(|installed| &installed.proven).eq(&wanted)
            && machine.record.values().all(Installed::works)
            && ready_classes(node_labels).eq(handlers())
            && handlers().all(|class| self.server.classes.get(class).is_some())
            && node_labels.contains_key(labels::INSTALLER) != wanted.is_empty()
            && node_spec.unschedulable != Some(true)
            && node_spec.taints.is_none_or(|taints| taints.is_empty())
    }

    fn wanted(&self, name: &str, spec: &NodeRuntimeSpec, node_labels: &Labels) -> Proven {
        let status = self.server.runtimes.get(name).and_then(|runtime| runtime.status.as_ref());
        let pins = status.map_or(&[][..], |status| &status.images);
        let is_selected = |handler: &Handler| {
            let mut classes = spec.classes.iter();
            classes
                .any(|class| class.name == handler.name && class.node_selector.matches(node_labels))
        };
        Proven::of(&spec.payload().unwrap().pinned(pins).selecting(is_selected))
    }
}
