//! What must hold of the machines themselves, whatever any operator believes.

use shimwright_api::{Assignment, Handler, Name, Proven, labels};

use crate::machine::Machine;
use crate::specs::TIMEOUT_SECONDS;
use crate::world::World;

impl World {
    /// No more nodes are being changed than any runtime on them allows.
    pub(crate) fn check_budgets(&self) {
        for policy in &self.policies {
            let counts = |(name, machine): &(&&str, &Machine)| {
                let uid = self.server.nodes.get(name).unwrap().uid;
                // A slot is given up at rollout.timeout.
                let needs_slot = |it: &Assignment| {
                    !self.welcomed.contains(&(uid, it.turn.0))
                        && self.seconds - it.turn.0.as_second() < TIMEOUT_SECONDS
                };
                let mut runtimes =
                    machine.installed.keys().chain(machine.changes().map(|it| &it.name));
                machine.changes().any(needs_slot) && runtimes.any(|it| *it == policy.name)
            };
            let changing: Vec<_> = self.machines.iter().filter(counts).map(|it| it.0).collect();
            assert!(
                changing.len() <= policy.budget,
                "{} is over its budget on {changing:?}",
                policy.name
            );
        }
    }

    /// Every ready label, and every pod, has a proven handler under it.
    pub(crate) fn check_handlers(&self) {
        for (name, machine) in &self.machines {
            let has = |handler: &str| {
                machine.installed.values().flat_map(|it| &it.handlers).any(|it| *it == handler)
            };
            let labels = self.server.nodes.get(name).unwrap().labels.keys();
            for class in labels.filter_map(|key| key.strip_prefix(labels::CLASS_PREFIX)) {
                assert!(
                    has(class),
                    "{name} is labelled ready for {class}, which it has not proven"
                );
            }
            assert!(
                machine.pods.iter().all(|it| has(it.as_str())),
                "{name} has a pod with no handler"
            );
        }
    }

    pub(crate) fn has_converged(&self) -> bool {
        let is_as_wanted = |(name, machine): (&&str, &Machine)| {
            let node = self.server.nodes.get(name).unwrap();
            let specs =
                self.specs.iter().filter(|(_, spec)| spec.node_selector.matches(&node.labels));
            let wanted: Vec<_> = specs
                .map(|(name, spec)| {
                    let pins = self.server.runtimes.get(name).map_or(&[][..], |it| it.pins());
                    let is_selected = |it: &Handler| {
                        spec.classes.iter().any(|class| {
                            class.name == it.name && class.node_selector.matches(&node.labels)
                        })
                    };
                    Proven::of(&spec.payload().unwrap().pinned(pins).selecting(is_selected))
                })
                .collect();
            let ready = node.labels.keys().filter_map(|key| key.strip_prefix(labels::CLASS_PREFIX));
            let handlers = || wanted.iter().flat_map(|it| &it.handlers).map(Name::as_str);
            machine.installed.values().eq(&wanted)
                && ready.eq(handlers())
                && handlers().all(|it| self.server.classes.get(it).is_some())
                && node.labels.contains_key(labels::INSTALLER) != wanted.is_empty()
                && !node.unschedulable
        };
        let is_owned = |class| {
            shimwright_runtime_class::owner(class).is_some_and(|it| self.specs.contains_key(it))
        };
        self.server.runtimes.iter().map(|it| it.0).eq(self.specs.keys().copied())
            && self.server.classes.iter().all(|it| is_owned(it.1))
            && self.machines.iter().all(is_as_wanted)
    }
}
