//! One history: storms of faults with lulls between them, the rules checked throughout, and then calm.

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;
use std::time::{Duration, Instant};

use fastrand::Rng;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use k8s_openapi::jiff::Timestamp;
use kube::ResourceExt;
use serde_json::json;
use shimwright_api::{Assignment, NodeRuntimeSpec};

use super::api::{Conflict, Server};
use super::installer_pod::Luck;
use super::machine::Machines;
use super::operator::{Lease, Operator, PodsShown};
use super::specs::{Choice, Policy};
use super::steering::{Approver, PassReview};
use crate::watch::cluster::WatchEvent;
use crate::write::request::{Chain, Write};

pub(super) const NODES: [&str; 5] = ["n1", "n2", "n3", "n4", "n5"];
const STORMS: usize = 3;
const STEPS_OF_A_STORM: usize = 80;
const LONGEST_LULL: usize = 12;
const CALM_ROUNDS: usize = 300;
/// The API server gives up on a request after this long.
const LONGEST_DELAY_SECONDS: i64 = 60;
/// An installer that has this much to do with no time passing is going round in circles.
const LONGEST_RUN: usize = 100;

/// How often each thing of note has happened.
pub(super) type Tally = BTreeMap<&'static str, u64>;

/// A chain of writes on its way to the API server.
struct Request {
    chain: Chain,
    term: usize,
    sent: i64,
    /// The moment of the pass that planned the chain. `pods_shown` is what that pass had been shown
    /// of pods.
    planned: u64,
    pods_shown: Rc<BTreeMap<String, PodsShown>>,
}

pub(super) struct World {
    pub(super) rng: Rng,
    is_told: bool,
    start: Instant,
    pub(super) seconds: i64,
    /// Counts the steps, many of which take no time.
    pub(super) moment: u64,
    pub(super) policies: [Policy; 2],
    approver: Approver,
    pub(super) specs: BTreeMap<&'static str, NodeRuntimeSpec>,
    pub(super) server: Server,
    lease: Lease,
    /// The operators that run. A deposed one runs on until it notices.
    operators: Vec<Operator>,
    network: Vec<Request>,
    pub(super) machines: Machines,
    /// The turns under which each node began its last change or restart.
    pub(super) stamps: BTreeMap<&'static str, Vec<Time>>,
    /// The turns that may need no room in a budget, by the Node's uid and the turn's stamp: the
    /// first turn of a node that joined late, and a repair turn that a pod was waiting for.
    pub(super) exempt: BTreeSet<(Option<String>, Timestamp)>,
    /// Whether the faults have stopped. A revision that killed its node then only fails there, as
    /// on a real node once it has counted the tries that it did not survive.
    pub(super) is_calm: bool,
    tally: Tally,
}

impl World {
    pub(super) fn new(seed: u64) -> Self {
        let mut rng = Rng::with_seed(seed);
        let mut policies = ["a", "b"].map(|name| Policy::random(name, &mut rng));
        Self {
            approver: Approver::new(seed, &mut policies),
            policies,
            rng,
            is_told: false,
            start: Instant::now(),
            seconds: 1,
            moment: 0,
            specs: BTreeMap::new(),
            server: Server::default(),
            lease: Lease::default(),
            operators: Vec::new(),
            network: Vec::new(),
            machines: Machines::new(),
            stamps: BTreeMap::new(),
            exempt: BTreeSet::new(),
            is_calm: false,
            tally: Tally::new(),
        }
    }

    /// The same history, printed as it happens.
    pub(super) fn told(self) -> Self {
        Self { is_told: true, ..self }
    }

    pub(super) fn run(mut self) -> Tally {
        NODES[..4].iter().for_each(|name| self.replace_node(name));
        self.elect();
        self.edit_spec(0, Choice::Any);
        for _ in 0..STORMS {
            for _ in 0..self.rng.usize(..=LONGEST_LULL) {
                self.calm_round();
                self.seconds += self.rng.choice([1, 1, 30, 400]).unwrap();
            }
            for _ in 0..STEPS_OF_A_STORM {
                self.moment += 1;
                self.stormy_step();
                self.approver.act(&mut self.server, 5);
                self.check_handlers();
            }
            self.edit_versions();
        }
        self.calm_down();
        self.check_versions();
        self.tally
    }

    pub(super) fn tell(&self, what: impl FnOnce() -> String) {
        if self.is_told {
            println!("{:5} #{:<4} {}", self.seconds, self.moment, what());
        }
    }

    pub(super) fn count(&mut self, what: &'static str) {
        *self.tally.entry(what).or_default() += 1;
    }

    pub(super) fn now(&self) -> Timestamp {
        Timestamp::from_second(self.seconds).unwrap()
    }

    pub(super) fn instant(&self) -> Instant {
        self.start + Duration::from_secs(self.seconds.unsigned_abs())
    }

    fn stormy_step(&mut self) {
        let node = NODES[self.rng.usize(..NODES.len())];
        let runtime = self.rng.usize(..2);
        let operator = self.rng.usize(..self.operators.len());
        match self.rng.u8(..120) {
            0..22 => {
                let mut rng = self.rng.fork();
                let freshness = self.rng.choice([0, 5, 10, 10]).unwrap();
                self.pass(operator, &mut || rng.u8(..10) < freshness);
            }
            22..46 => (0..self.rng.usize(1..8)).for_each(|_| self.deliver_one(10)),
            46..74 => NODES.into_iter().for_each(|node| self.stormy_installer(node)),
            74..84 => self.schedule_pod(node),
            84..89 => self.start_pods(),
            89..91 => self.end_pod(node),
            91..94 => self.operators[operator].evict(&mut self.machines),
            94..98 => self.seconds += self.rng.choice([1, 1, 10, 10, 30, 200]).unwrap(),
            98..101 => self.edit_spec(runtime, Choice::Any),
            101 => self.delete_runtime(runtime),
            102..104 => self.elect(),
            104 => {
                if let Some(machine) = self.machines.get_mut(node) {
                    machine.installer = None;
                }
            }
            105 => self.power_off(node),
            106..109 => self.reboot(node),
            109..112 => self.restart_kubelet(node),
            112..114 => self.update_node_status(node),
            114 => self.drift(node, false),
            115 => self.drift(node, true),
            116 => NODES.into_iter().for_each(|node| self.drift(node, true)),
            117 => self.seconds += 2,
            118 => self.replace_node(node),
            _ => self.remove_node(node),
        }
    }

    /// Lets an installer take a few steps. It stops as soon as a change has begun, so that others
    /// act before that change ends.
    fn stormy_installer(&mut self, node: &'static str) {
        for _ in 0..self.rng.usize(..6) {
            let luck = Luck {
                lags: self.rng.u8(..6) == 0,
                crawls: self.rng.bool(),
                fails: self.rng.u8(..16) == 0,
            };
            if !self.step_installer(node, luck) || self.is_disrupted(node) {
                return;
            }
        }
    }

    fn is_disrupted(&self, node: &str) -> bool {
        self.machines[node].installer.as_ref().is_some_and(|pod| pod.is_disruptive())
    }

    fn start_pods(&mut self) {
        let running = self.machines.values_mut().filter(|machine| !machine.is_down);
        running.for_each(|machine| machine.start_pods());
    }

    fn elect(&mut self) {
        // The last leader has crashed, or has yet to notice.
        self.operators.retain(|_| self.rng.bool());
        self.operators.push(Operator::elect(&mut self.lease, &self.server));
        self.tell(|| format!("a new leader, of {} that run", self.operators.len()));
    }

    fn pass(&mut self, index: usize, is_shown: &mut dyn FnMut() -> bool) {
        let now = self.now();
        let operator = &mut self.operators[index];
        operator.watch_objects(&self.server, is_shown);
        operator.watch_pods(&self.machines, self.moment, is_shown);
        let pods_shown = Rc::new(operator.pods_shown.clone());
        let held = operator.held_shown.clone();
        let chains = operator.pass(&mut self.lease, now);
        let review = PassReview {
            policies: &self.policies,
            approver: &self.approver,
            cluster: &operator.cluster,
            held,
            second: self.seconds,
            is_leader: self.lease.is_held_by(operator),
            chains: &chains,
        };
        for what in review.check() {
            *self.tally.entry(what).or_default() += 1;
        }
        for chain in chains {
            self.network.push(Request {
                chain,
                term: operator.term,
                sent: self.seconds,
                planned: self.moment,
                pods_shown: Rc::clone(&pods_shown),
            });
        }
    }

    /// Delivers one write, chosen at random. `percent_lost` of the answers are lost, and the rest
    /// of such a chain is never sent.
    fn deliver_one(&mut self, percent_lost: u8) {
        self.network.retain(|request| self.seconds - request.sent <= LONGEST_DELAY_SECONDS);
        let Some(index) = self.rng.choice(0..self.network.len()) else { return };
        let mut request = self.network.swap_remove(index);
        let write = request.chain.remove(0);
        let Ok(answer) = self.write(&write, &request) else { return };
        let writer = self.operators.iter_mut().find(|operator| operator.term == request.term);
        if self.rng.u8(..100) >= percent_lost
            && let Some(writer) = writer
        {
            if let Some(event) = answer {
                writer.cluster.observe(event);
            }
            if !request.chain.is_empty() {
                self.network.push(request);
            }
        }
    }

    /// Makes a write, checks it against the rules, and gives its answer unless it met a conflict.
    fn write(&mut self, write: &Write, request: &Request) -> Result<Option<WatchEvent>, Conflict> {
        let name = match write {
            Write::Node { node, .. } => node.clone(),
            Write::Installation(planned) => planned.name_any(),
            _ => String::new(),
        };
        let labels = self.server.nodes.get(&name).map(|node| node.labels().clone());
        let assignments =
            self.server.installations.get(&name).map(|stored| stored.spec.runtimes.clone());
        let answer = self.server.write(write, self.now())?;
        self.tell(|| {
            format!("term {} (#{}) writes {}", request.term, request.planned, describe(write))
        });
        let shown = request.pods_shown.get(&name).copied();
        match write {
            Write::Node { .. } => {
                // An operator that did not watch the node's pods could have done so, so it is held
                // responsible for every pod that was bound before its pass.
                let known_until = shown.map_or(request.planned, |shown| shown.moment);
                self.check_labels(&name, &labels.unwrap(), known_until);
            }
            Write::Installation(planned) => {
                self.note_exemptions(
                    &name,
                    &assignments.unwrap_or_default(),
                    &planned.spec.runtimes,
                    shown,
                );
            }
            _ => {}
        }
        Ok(answer)
    }

    fn note_exemptions(
        &mut self,
        name: &str,
        before: &[Assignment],
        after: &[Assignment],
        shown: Option<PodsShown>,
    ) {
        let Some(node) = self.server.nodes.get(name) else { return };
        let came_late = node.creation_timestamp().is_some_and(|created| created.0.as_second() > 1);
        let pod_waits = shown.is_some_and(|shown| shown.any_is_waiting);
        for assignment in after {
            let stamp = match before.iter().find(|earlier| earlier.name == assignment.name) {
                None if came_late => Some(&assignment.turn),
                Some(earlier) if pod_waits && earlier.repair_turn != assignment.repair_turn => {
                    assignment.repair_turn.as_ref()
                }
                _ => None,
            };
            self.exempt.extend(stamp.map(|stamp| (node.uid(), stamp.0)));
        }
    }

    /// Lets everyone act once, with no new fault. Says whether the operator had nothing to write.
    fn calm_round(&mut self) -> bool {
        self.moment += 1;
        self.collect_garbage();
        self.approver.act(&mut self.server, if self.is_calm { 100 } else { 30 });
        NODES.into_iter().for_each(|node| self.update_node_status(node));
        let leader = self.operators.len() - 1;
        self.pass(leader, &mut || true);
        let is_quiet = self.network.is_empty();
        while !self.network.is_empty() {
            self.deliver_one(0);
        }
        self.operators[leader].evict(&mut self.machines);
        // All installers begin before any ends, as they would side by side.
        for node in NODES.into_iter().chain(NODES) {
            let mut steps = 0;
            while self.step_installer(node, Luck::default()) && !self.is_disrupted(node) {
                steps += 1;
                assert!(steps < LONGEST_RUN, "{node}'s installer never rests");
            }
        }
        self.start_pods();
        self.check_handlers();
        is_quiet
    }

    /// Runs calm rounds until the operator has nothing to write and `holds` is true, and says
    /// whether that happened.
    fn settles(&mut self, holds: impl Fn(&Self) -> bool) -> bool {
        for _ in 0..CALM_ROUNDS {
            let is_quiet = self.calm_round();
            if is_quiet && holds(self) {
                return true;
            }
            self.seconds += if is_quiet { 30 } else { 1 };
        }
        false
    }

    fn calm_down(&mut self) {
        self.tell(|| "the faults stop".to_owned());
        self.is_calm = true;
        self.operators.drain(..self.operators.len() - 1);
        let has_east = self.server.nodes.iter().any(|node| node.labels()["zone"] == "east");
        for index in 0..self.policies.len() {
            if self.specs.contains_key(self.policies[index].name) {
                self.edit_spec(index, Choice::Sound { has_east });
            }
        }
        for node in NODES {
            if self.machines.get(node).is_some_and(|machine| machine.is_down) {
                self.reboot(node);
            }
        }
        let pods_run = self.settles(|world| world.stranded_pods().is_empty());
        assert!(pods_run, "{:?} never ran:\n{}", self.stranded_pods(), self.reports());
        self.tell(|| "all pods end".to_owned());
        self.machines.values_mut().for_each(|machine| machine.pods.clear());
        assert!(self.settles(Self::has_converged), "it never converged:\n{}", self.reports());
    }

    fn reports(&self) -> String {
        let installations = self.server.installations.iter().map(|stored| {
            format!(
                "{} {}\n  {}",
                stored.name_any(),
                brief(&stored.spec.runtimes),
                json!(stored.status)
            )
        });
        let runtimes = self.server.runtimes.iter().map(|runtime| json!(runtime.status).to_string());
        Vec::from_iter(installations.chain(runtimes)).join("\n")
    }
}

fn brief(runtimes: &[Assignment]) -> String {
    let brief = |assignment: &Assignment| {
        let Assignment { name, state, revision, hold, turn, repair_turn, .. } = assignment;
        let repair = repair_turn.as_ref().map(|stamp| stamp.0.as_second());
        format!(
            "{name} {state:?} {revision} hold {hold:?} turn {} repair {repair:?}",
            turn.0.as_second()
        )
    };
    format!("{:?}", Vec::from_iter(runtimes.iter().map(brief)))
}

fn describe(write: &Write) -> String {
    match write {
        Write::Installation(planned) => {
            format!("{} {}", write.describe(), brief(&planned.spec.runtimes))
        }
        Write::Node { patch, .. } => format!("{} {patch:?}", write.describe()),
        other => other.describe(),
    }
}
