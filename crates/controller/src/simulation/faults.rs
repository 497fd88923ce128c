//! What users, the scheduler, kubelets and bad luck do to a cluster.

use k8s_openapi::api::core::v1::Node;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kube::ResourceExt;
use serde_json::json;
use shimwright_api::{Assignment, NodeRuntime};
use shimwright_node_state::installer::Event;

use super::machine::{Machine, Pod};
use super::specs::Choice;
use super::world::{NODES, World};

impl World {
    pub(super) fn edit_spec(&mut self, index: usize, choice: Choice) {
        let name = self.policies[index].name;
        let spec = self.policies[index].spec(&mut self.rng, choice);
        match self.server.runtimes.get(name) {
            Some(runtime) if runtime.metadata.deletion_timestamp.is_some() => return,
            Some(_) => self.server.runtimes.edit(name, |runtime| {
                runtime.spec = spec.clone();
                *runtime.metadata.generation.get_or_insert(0) += 1;
            }),
            None => self.server.runtimes.create(NodeRuntime::new(name, spec.clone()), self.now()),
        }
        self.tell(|| {
            format!("{name} is now {} {}", spec.payload().unwrap().revision(), json!(spec))
        });
        self.specs.insert(name, spec);
        self.forgive_dark_nodes(name);
    }

    pub(super) fn delete_runtime(&mut self, index: usize) {
        let name = self.policies[index].name;
        let now = Time(self.now());
        self.tell(|| format!("{name} is deleted"));
        self.specs.remove(name);
        if self.server.runtimes.get(name).is_some_and(|runtime| runtime.finalizers().is_empty()) {
            self.server.runtimes.delete(name);
        }
        self.server.runtimes.edit(name, |runtime| {
            runtime.metadata.deletion_timestamp.get_or_insert(now);
        });
        self.forgive_dark_nodes(name);
    }

    /// Binds a pod of some class, or one that selects a label of `nodeLabels`, if any fits.
    pub(super) fn schedule_pod(&mut self, name: &'static str) {
        let Some(node) = self.server.nodes.get(name) else { return };
        let spec = node.spec.clone().unwrap_or_default();
        let is_tainted = spec.taints.iter().flatten().any(|taint| taint.effect == "NoSchedule");
        if spec.unschedulable == Some(true) || is_tainted {
            return;
        }
        let pod = |class, selector| Pod {
            bound: self.moment,
            class,
            selector,
            has_sandbox: false,
            has_raced: false,
        };
        let of_classes = self.server.classes.iter().map(|class| {
            let selector = class.scheduling.clone().and_then(|scheduling| scheduling.node_selector);
            pod(class.handler.parse().ok(), selector.unwrap_or_default())
        });
        let plain = pod(None, [(self.policies[0].node_label(), "true".to_owned())].into());
        let mut fitting =
            Vec::from_iter(of_classes.chain([plain]).filter(|pod| pod.matches(node.labels())));
        if let Some(index) = self.rng.choice(0..fitting.len()) {
            let pod = fitting.swap_remove(index);
            self.tell(|| format!("{} of {:?} is bound to {name}", pod.name(), pod.class));
            self.machines.get_mut(name).unwrap().pods.push(pod);
        }
    }

    pub(super) fn end_pod(&mut self, name: &'static str) {
        if let Some(pod) = self.machines.get_mut(name).and_then(|machine| machine.pods.pop()) {
            self.tell(|| format!("{} ends on {name}", pod.name()));
        }
    }

    /// Restarts a kubelet, which then fails each pod whose selector no longer matches.
    pub(super) fn restart_kubelet(&mut self, name: &'static str) {
        let Some(machine) = self.machines.get_mut(name).filter(|machine| !machine.is_down) else {
            return;
        };
        let labels = self.server.nodes.get(name).unwrap().labels();
        for failed in machine.pods.extract_if(.., |pod| !pod.matches(labels)) {
            assert!(failed.has_raced, "{name}'s kubelet failed {}", failed.name());
        }
        if !machine.pods.is_empty() {
            self.count("a kubelet admitted a pod again");
        }
    }

    /// Someone deletes a runtime's files, or restarts the daemon on a config without any of ours.
    pub(super) fn drift(&mut self, name: &'static str, takes_restart: bool) {
        self.tell(|| format!("{name} drifts; a repair takes a restart: {takes_restart}"));
        let Some(machine) = self.machines.get_mut(name) else { return };
        if takes_restart {
            machine.lose_config();
        } else if let Some(installed) = machine.record.values_mut().next() {
            installed.has_files = false;
        }
        if let Some(installer) = &mut machine.installer {
            installer.events.push(Event::MayHaveDrifted);
        }
    }

    /// Takes a machine down. Its Node shows that only later.
    pub(super) fn power_off(&mut self, name: &'static str) {
        self.tell(|| format!("{name} goes down"));
        let Some(machine) = self.machines.get_mut(name) else { return };
        machine.is_down = true;
        machine.installer = None;
    }

    pub(super) fn kill(&mut self, name: &'static str, assignment: &Assignment) {
        self.power_off(name);
        self.count("a revision killed its node");
        self.check_dark_nodes(name, assignment);
    }

    /// Boots a machine. Some boots write the config anew.
    pub(super) fn reboot(&mut self, name: &'static str) {
        let rewrites_config = self.rng.bool();
        self.tell(|| format!("{name} boots; it rewrites the config: {rewrites_config}"));
        let Some(machine) = self.machines.get_mut(name) else { return };
        machine.is_down = false;
        machine.killed_by = None;
        machine.installer = None;
        machine.boot += 1;
        machine.pods.iter_mut().for_each(|pod| pod.has_sandbox = false);
        if rewrites_config {
            machine.lose_config();
        }
        self.update_node_status(name);
        self.restart_kubelet(name);
    }

    /// Updates a Node as its kubelet does, or as the node controller does for a kubelet that is
    /// silent.
    pub(super) fn update_node_status(&mut self, name: &'static str) {
        let Some(machine) = self.machines.get(name) else { return };
        let ready = if machine.is_down { "Unknown" } else { "True" };
        self.server.nodes.edit(name, |node| {
            let status = node.status.get_or_insert_default();
            status.node_info.get_or_insert_default().boot_id = machine.boot_id();
            let conditions = status.conditions.get_or_insert_with(|| vec![Default::default()]);
            conditions[0].type_ = "Ready".to_owned();
            conditions[0].status = ready.to_owned();
        });
    }

    pub(super) fn remove_node(&mut self, name: &'static str) {
        self.tell(|| format!("{name} is removed"));
        self.machines.remove(name);
        self.server.nodes.delete(name);
        // The garbage collector may be slower than a new node of that name.
        if self.rng.bool() {
            self.server.installations.delete(name);
        }
    }

    pub(super) fn replace_node(&mut self, name: &'static str) {
        let mut labels = vec![
            ("kubernetes.io/os", "linux"),
            ("kubernetes.io/arch", self.rng.choice(["amd64", "amd64", "arm64"]).unwrap()),
            ("zone", self.rng.choice(["east", "east", "west"]).unwrap()),
        ];
        if self.rng.u8(..5) == 0 {
            labels.push(("node-role.kubernetes.io/control-plane", ""));
        }
        self.tell(|| format!("{name} is new, with {labels:?}"));
        let mut node = Node::default();
        node.metadata.name = Some(name.to_owned());
        node.labels_mut().extend(labels.into_iter().map(|(key, value)| (key.into(), value.into())));
        self.server.nodes.create(node, self.now());
        self.machines.insert(name, Machine::default());
        self.update_node_status(name);
    }

    pub(super) fn collect_garbage(&mut self) {
        for name in NODES {
            let uid = self.server.nodes.get(name).and_then(ResourceExt::uid);
            let installation = self.server.installations.get(name);
            let mut owners = installation.into_iter().flat_map(ResourceExt::owner_references);
            if owners.any(|owner| Some(&owner.uid) != uid.as_ref()) {
                self.server.installations.delete(name);
            }
        }
    }
}
