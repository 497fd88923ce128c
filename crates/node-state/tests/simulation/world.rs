//! One history: faults at random, the rules checked after each step, and then calm.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use fastrand::Rng;
use k8s_openapi::api::node::v1::RuntimeClass;
use k8s_openapi::jiff::Timestamp;
use shimwright_api::{Name, NodeRuntimeSpec, labels};
use shimwright_node_state::fleet::Runtime;

use crate::api::{Node, Store};
use crate::machine::Machine;
use crate::operator::{Chain, Lease, Operator};
use crate::specs::Policy;

const NODES: [&str; 5] = ["n1", "n2", "n3", "n4", "n5"];
const STORMY_STEPS: usize = 250;
const CALM_ROUNDS: usize = 200;
/// The API server gives up on a request after this long.
const LONGEST_DELAY_SECONDS: i64 = 60;

pub(crate) struct World {
    rng: Rng,
    is_told: bool,
    start: Instant,
    pub(crate) seconds: i64,
    pub(crate) policies: [Policy; 2],
    pub(crate) specs: BTreeMap<&'static str, NodeRuntimeSpec>,
    pub(crate) server: Store,
    lease: Lease,
    /// A deposed one runs on until it notices.
    operators: Vec<Operator>,
    /// Chains on their way, with their operator's term and when they were sent.
    network: Vec<(usize, i64, Chain)>,
    pub(crate) machines: BTreeMap<&'static str, Machine>,
    /// The first turns of nodes that came later, which may need no slot.
    pub(crate) welcomed: BTreeSet<(u128, Timestamp)>,
    changes: usize,
}

impl World {
    pub(crate) fn new(seed: u64, is_told: bool) -> Self {
        let mut rng = Rng::with_seed(seed);
        let policies = ["a", "b"].map(|name| Policy::random(name, &mut rng));
        let mut world = Self {
            rng,
            is_told,
            start: Instant::now(),
            seconds: 1,
            policies,
            specs: BTreeMap::new(),
            server: Store::default(),
            lease: Lease::default(),
            operators: Vec::new(),
            network: Vec::new(),
            machines: BTreeMap::new(),
            welcomed: BTreeSet::new(),
            changes: 0,
        };
        NODES[..4].iter().for_each(|name| world.replace_node(name));
        world.elect();
        world.edit_spec(0, false);
        world
    }

    /// Gives the number of changes that nodes began while there were faults.
    pub(crate) fn run(mut self) -> usize {
        for _ in 0..STORMY_STEPS {
            self.stormy_step();
            self.check_handlers();
        }
        let changes = self.changes;
        self.calm_down();
        changes
    }

    fn tell(&self, what: impl FnOnce() -> String) {
        if self.is_told {
            println!("{:5} {}", self.seconds, what());
        }
    }

    fn now(&self) -> Timestamp {
        Timestamp::from_second(self.seconds).unwrap()
    }

    fn stormy_step(&mut self) {
        let (node, runtime) = (NODES[self.rng.usize(..NODES.len())], self.rng.usize(..2));
        let operator = self.rng.usize(..self.operators.len());
        match self.rng.u8(..100) {
            0..24 => {
                let (rng, freshness) =
                    (&mut self.rng.fork(), self.rng.choice([0, 5, 10, 10]).unwrap());
                self.operators[operator].cache.catch_up(&self.server, || rng.u8(..10) < freshness);
                self.pass(operator);
            }
            24..50 => (0..self.rng.usize(1..8)).for_each(|_| self.deliver_one(true)),
            50..78 => NODES.into_iter().for_each(|it| self.maybe_step(it)),
            78..82 => self.schedule_pod(node),
            82..84 => self.machines.get_mut(node).into_iter().for_each(|it| drop(it.pods.pop())),
            84..88 => self.evict(operator),
            88..91 => self.seconds += self.rng.choice([1, 1, 10, 10, 30, 200]).unwrap(),
            91..93 => self.edit_spec(runtime, false),
            93 => self.delete_runtime(runtime),
            94..96 => self.elect(),
            96 => self.machines.get_mut(node).into_iter().for_each(|it| it.installer = None),
            97 => self.toggle_power(node),
            98 => self.server.nodes.edit(node, |it| it.ready = !self.machines[node].is_down),
            _ if self.rng.bool() => self.replace_node(node),
            _ => self.remove_node(node),
        }
    }

    fn elect(&mut self) {
        self.tell(|| "a new leader".to_owned());
        // The last one has crashed, or has yet to notice.
        self.operators.retain(|_| self.rng.bool());
        self.operators.push(Operator::elect(&mut self.lease, &self.server));
    }

    fn pass(&mut self, index: usize) {
        let now = self.now();
        let operator = &mut self.operators[index];
        let chains = operator.pass(&mut self.lease, now);
        self.network.extend(chains.into_iter().map(|it| (operator.term, self.seconds, it)));
    }

    /// With faults, an answer may be lost, and the rest of a chain may never be sent.
    fn deliver_one(&mut self, has_faults: bool) {
        self.network.retain(|(_, sent, chain)| {
            self.seconds - sent <= LONGEST_DELAY_SECONDS && !chain.is_empty()
        });
        let Some(index) = self.rng.choice(0..self.network.len()) else { return };
        let (term, sent, mut chain) = self.network.swap_remove(index);
        let write = chain.remove(0);
        let story = self.is_told.then(|| write.describe());
        let (name, is_answered) = (write.name.clone(), !has_faults || self.rng.u8(..10) > 0);
        let had: Vec<_> = self
            .server
            .installations
            .get(&name)
            .iter()
            .flat_map(|it| &it.object.spec.runtimes)
            .map(|it| it.name.clone())
            .collect();
        let writer = self.operators.iter_mut().find(|it| it.term == term && is_answered);
        let goes_on = writer.is_some();
        if self.server.write(write, writer.map(|it| &mut it.cache)) {
            self.tell(|| format!("term {term} writes {}", story.unwrap()));
            self.note_welcome(&name, &had);
            self.network.extend(goes_on.then_some((term, sent, chain)));
        }
    }

    fn note_welcome(&mut self, name: &str, had: &[Name]) {
        let Some((node, stored)) =
            self.server.nodes.get(name).zip(self.server.installations.get(name))
        else {
            return;
        };
        let first_orders = stored.object.spec.runtimes.iter().filter(|it| !had.contains(&it.name));
        self.welcomed.extend(
            first_orders.filter(|_| node.created.as_second() > 1).map(|it| (node.uid, it.turn.0)),
        );
    }

    fn maybe_step(&mut self, node: &'static str) {
        if self.rng.bool() {
            let (is_lagging, is_unlucky) = (self.rng.u8(..6) == 0, self.rng.u8(..10) == 0);
            self.step(node, is_lagging, is_unlucky);
        }
    }

    /// Half a step of a node's installer, so that others can act while it works.
    fn step(&mut self, name: &'static str, is_lagging: bool, is_unlucky: bool) {
        let now = self.start + Duration::from_secs(self.seconds.unsigned_abs());
        let Some(machine) = self.machines.get_mut(name).filter(|it| !it.is_down) else { return };
        let server = &mut self.server.installations;
        if machine.is_in_mid_step() {
            machine.finish(name, server, is_unlucky, now);
            self.tell(|| format!("{name} finishes with {:?}", self.machines[name].installed));
        } else if self.server.nodes.get(name).unwrap().labels.contains_key(labels::INSTALLER) {
            machine.begin(name, server, is_lagging, now);
            if machine.changes().next().is_some() {
                self.changes += 1;
                self.tell(|| format!("{name} starts"));
                self.check_budgets();
            }
        } else {
            machine.installer = None;
        }
    }

    fn schedule_pod(&mut self, name: &'static str) {
        let Some(node) = self.server.nodes.get(name).filter(|it| !it.unschedulable) else { return };
        let fits = |(_, class): &(_, &RuntimeClass)| {
            let mut selector =
                class.scheduling.iter().flat_map(|it| it.node_selector.iter().flatten());
            selector.all(|(key, value)| node.labels.get(key) == Some(value))
        };
        let handlers: Vec<_> = self
            .server
            .classes
            .iter()
            .filter(fits)
            .map(|it| it.1.handler.parse().unwrap())
            .collect();
        self.machines.get_mut(name).unwrap().pods.extend(self.rng.choice(handlers));
    }

    /// Each class has the name of its handler.
    fn evict(&mut self, operator: usize) {
        for (node, (evictions, left)) in &mut self.operators[operator].evicting {
            let Some(machine) = self.machines.get_mut(node.as_str()) else { continue };
            let gone = machine.pods.extract_if(.., |it| evictions.takes(Some(it.as_str()), false));
            *left = Some(gone.map(|it| it.to_string()).collect());
        }
    }

    fn edit_spec(&mut self, index: usize, is_sound: bool) {
        let name = self.policies[index].name;
        let spec = self.policies[index].spec(&mut self.rng, is_sound);
        let mut next = Runtime::new(name.parse().unwrap(), Ok(spec.clone()));
        if let Some(old) = self.server.runtimes.get(name) {
            (next.deleted, next.has_finalizer, next.proven) =
                (old.deleted, old.has_finalizer, old.proven.clone());
            next.pin(old.pins());
        }
        if next.deleted.is_none() {
            self.tell(|| {
                format!(
                    "{name} is now {} {}",
                    spec.payload().unwrap().revision(),
                    serde_json::json!(spec)
                )
            });
            self.specs.insert(name, spec);
            self.server.runtimes.set(name, Some(next));
        }
    }

    fn delete_runtime(&mut self, index: usize) {
        let (name, now) = (self.policies[index].name, self.now());
        self.tell(|| format!("{name} is deleted"));
        self.specs.remove(name);
        match self.server.runtimes.get(name).is_some_and(|it| it.has_finalizer) {
            true => self.server.runtimes.edit(name, |it| _ = it.deleted.get_or_insert(now)),
            false => self.server.runtimes.set(name, None),
        }
    }

    /// The Node shows a power cut only later, and a boot at once.
    fn toggle_power(&mut self, name: &'static str) {
        self.tell(|| format!("{name}'s power is toggled"));
        let Some(machine) = self.machines.get_mut(name) else { return };
        (machine.is_down, machine.installer) = (!machine.is_down, None);
        if !machine.is_down {
            machine.boot += 1;
            self.server.nodes.edit(name, |it| (it.ready, it.boot_id) = (true, machine.boot_id()));
        }
    }

    fn remove_node(&mut self, name: &'static str) {
        self.tell(|| format!("{name} is removed"));
        self.machines.remove(name);
        self.server.nodes.set(name, None);
        // The garbage collector may be slower than a new node of that name.
        if self.rng.bool() {
            self.server.installations.set(name, None);
        }
    }

    fn replace_node(&mut self, name: &'static str) {
        self.tell(|| format!("{name} is new"));
        let mut labels = vec![
            ("kubernetes.io/os", "linux"),
            ("kubernetes.io/arch", self.rng.choice(["amd64", "amd64", "arm64"]).unwrap()),
            ("zone", self.rng.choice(["east", "east", "west"]).unwrap()),
        ];
        labels.extend(
            (self.rng.u8(..5) == 0).then_some(("node-role.kubernetes.io/control-plane", "")),
        );
        let machine = Machine::default();
        let node = Node {
            uid: self.server.nodes.next_version(),
            created: self.now(),
            labels: labels
                .into_iter()
                .map(|(key, value)| (key.to_owned(), value.to_owned()))
                .collect(),
            annotations: BTreeMap::new(),
            unschedulable: false,
            ready: true,
            boot_id: machine.boot_id(),
        };
        self.server.nodes.set(name, Some(node));
        self.machines.insert(name, machine);
    }

    fn collect_garbage(&mut self) {
        for name in NODES {
            let uid = self.server.nodes.get(name).map(|it| it.uid);
            if self.server.installations.get(name).is_some_and(|it| Some(it.owner) != uid) {
                self.server.installations.set(name, None);
            }
        }
    }

    fn calm_down(&mut self) {
        self.tell(|| "the faults stop".to_owned());
        self.operators.drain(..self.operators.len() - 1);
        for index in 0..self.policies.len() {
            if self.specs.contains_key(self.policies[index].name) {
                self.edit_spec(index, true);
            }
        }
        let down: Vec<_> = self.machines.iter().filter(|it| it.1.is_down).map(|it| *it.0).collect();
        down.into_iter().for_each(|name| self.toggle_power(name));
        self.machines.values_mut().for_each(|it| it.pods.clear());
        for _ in 0..CALM_ROUNDS {
            self.collect_garbage();
            self.operators[0].cache = self.server.clone();
            self.pass(0);
            let is_quiet = self.network.iter().all(|it| it.2.is_empty());
            if is_quiet && self.has_converged() {
                return;
            }
            while !self.network.is_empty() {
                self.deliver_one(false);
            }
            self.evict(0);
            NODES.into_iter().flat_map(|it| [it; 2]).for_each(|it| self.step(it, false, false));
            self.check_handlers();
            self.seconds += if is_quiet { 30 } else { 1 };
        }
        let reports = self
            .server
            .installations
            .iter()
            .map(|it| serde_json::json!([it.0, it.1.object.status]).to_string());
        panic!("it never converged:\n{}", reports.collect::<Vec<_>>().join("\n"));
    }
}
