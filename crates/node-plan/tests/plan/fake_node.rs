//! A node as plain values, and an executor that changes those.

use std::collections::{BTreeMap, BTreeSet};

use camino::{Utf8Path, Utf8PathBuf};
use futures::FutureExt;
use serde_json::{Value, json};
use shimwright_api::{Arch, Name, Payload};
use shimwright_node_plan::facts::{Daemon, Facts, KernelModules, Machine, RunningDaemon};
use shimwright_node_plan::files::MemoryFiles;
use shimwright_node_plan::needs::files_of;
use shimwright_node_plan::paths::INVENTORY;
use shimwright_node_plan::placement::Placement;
use shimwright_node_plan::record::{
    DaemonBinary, Directory, Engine, Journal, Manager, Origin, ProcessId, Record, Service,
    ServiceAction, ServiceId, Step, Swap, Version, format,
};
use shimwright_node_plan::sequence::{self, Executor, Operation};
use shimwright_node_plan::{Change, NodePlan, Refusal, plan, restart};

pub(crate) const CONFIG: &str = "/etc/containerd/config.toml";
pub(crate) const KERNEL: &str = "6.1.0";
const OWN_CONFIG: &str =
    "version = 2\n\n# The node's own.\n[metrics]\naddress = \"127.0.0.1:1338\"\n";

/// The fake executor waits only where it stands for a crash.
pub(crate) fn block_on<T>(future: impl Future<Output = T>) -> T {
    future.now_or_never().unwrap()
}

pub(crate) fn name(text: &str) -> Name {
    text.parse().unwrap()
}

pub(crate) fn payload(fields: Value) -> Payload {
    serde_json::from_value(fields).unwrap()
}

pub(crate) fn install(runtime: &str, fields: Value) -> Change {
    Change::Install(name(runtime), payload(fields))
}

pub(crate) fn remove(runtime: &str) -> Change {
    Change::Remove(name(runtime))
}

/// A payload with one program of its own, and one handler that runs it.
pub(crate) fn with_handler(handler: &str, program: &str) -> Value {
    json!({
        "files": [{"path": "program", "content": program}],
        "handlers": [{"name": handler, "binary": {"ociRuntime": {"path": "program"}}}],
    })
}

/// `fields`, with the top-level fields of `more` added or replaced.
pub(crate) fn and(mut fields: Value, more: Value) -> Value {
    fields.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
    fields
}

pub(crate) fn with_snapshotter(handler: &str, flag: &str) -> Value {
    let snapshotter =
        json!({"name": "nydus", "command": ["program", flag], "socket": "/run/nydus.sock"});
    and(with_handler(handler, "1"), json!({"snapshotters": [snapshotter]}))
}

/// All that an executor can change.
#[derive(Debug, Clone, Default, PartialEq)]
pub(crate) struct State {
    pub(crate) files: MemoryFiles,
    /// The config as the daemon read it when it last started.
    pub(crate) loaded_config: Option<String>,
    pub(crate) running_snapshotters: BTreeSet<Name>,
    pub(crate) modules: BTreeMap<Name, Vec<shimwright_node_plan::record::Module>>,
    pub(crate) sysctls: BTreeMap<String, String>,
}

#[derive(Clone)]
pub(crate) struct FakeNode {
    pub(crate) state: State,
    pub(crate) record: Record,
    pub(crate) daemon: Daemon,
    /// Modules that someone else has loaded.
    pub(crate) foreign_modules: BTreeSet<String>,
}

impl FakeNode {
    pub(crate) fn containerd(version: [u32; 3]) -> Self {
        let binary = DaemonBinary { path: "/usr/bin/containerd".into(), version: Version(version) };
        let engine = Engine::Containerd {
            release: binary.version.release(),
            config: CONFIG.into(),
            generator: None,
        };
        let mut node = Self::running(binary, engine, "containerd.service");
        node.write(CONFIG, OWN_CONFIG);
        node.state.loaded_config = Some(OWN_CONFIG.to_owned());
        node
    }

    pub(crate) fn crio(version: [u32; 3]) -> Self {
        let binary = DaemonBinary { path: "/usr/bin/crio".into(), version: Version(version) };
        let engine = Engine::Crio {
            release: binary.version.release(),
            config: "/etc/crio/crio.conf".into(),
            drop_ins: "/etc/crio/crio.conf.d".into(),
        };
        Self::running(binary, engine, "crio.service")
    }

    fn running(binary: DaemonBinary, engine: Engine, unit: &str) -> Self {
        let service = Service {
            manager: Manager::Systemd,
            name: unit.to_owned(),
            socket: "/run/cri.sock".into(),
            embedded: false,
            is_its_own: true,
            dependents: Vec::new(),
        };
        let running = RunningDaemon {
            process: ProcessId { pid: 7, started: 1 },
            arguments: Vec::new(),
            service,
        };
        let daemon = Daemon { own: binary.clone(), binary, engine, running: Some(running) };
        Self {
            state: State::default(),
            record: Record::default(),
            daemon,
            foreign_modules: BTreeSet::new(),
        }
    }

    pub(crate) fn running_daemon(&mut self) -> &mut RunningDaemon {
        self.daemon.running.as_mut().unwrap()
    }

    pub(crate) fn write(&mut self, path: &str, text: &str) {
        self.state.files.texts.insert(path.into(), text.to_owned());
    }

    pub(crate) fn text(&self, path: &str) -> Option<&str> {
        self.state.files.texts.get(Utf8Path::new(path)).map(String::as_str)
    }

    pub(crate) fn link(&self, path: &str) -> Option<&str> {
        self.state.files.links.get(Utf8Path::new(path)).map(|target| target.as_str())
    }

    pub(crate) fn facts(&self) -> Facts {
        let ours = self.state.modules.values().flatten().map(|module| module.name.clone());
        let mut facts = Facts::new(Machine::new(Arch::Amd64, KERNEL));
        facts.is_live = true;
        facts.engine = Some(self.daemon.engine.clone());
        facts.daemon = Some(self.daemon.clone());
        facts.modules = Some(KernelModules {
            release: KERNEL.to_owned(),
            loaded: ours.chain(self.foreign_modules.iter().cloned()).collect(),
            ours: self.state.modules.clone(),
            firmware_path: None,
        });
        facts.sysctls = Some(self.state.sysctls.clone());
        facts
    }

    /// Claims the runtime's directory as staging does, with an inventory of what was found in it.
    pub(crate) fn stage(&mut self, change: &Change, origin: Origin) {
        let Some(payload) = change.payload().filter(|payload| files_of(payload).is_some()) else {
            return;
        };
        let machine = self.facts().machine;
        let placement =
            Placement::new(&machine, &self.state.files, &self.record, change.name(), payload)
                .unwrap();
        let directory = Directory { path: placement.directory.clone(), ..Directory::default() };
        self.record.directories.entry(change.name().clone()).or_insert(directory);
        let path = placement.own_directory().join(INVENTORY);
        let inventory = serde_json::json!({"entries": {}, "origin": origin});
        let text = format::text(&path, &inventory).unwrap();
        self.state.files.texts.entry(path).or_insert(text);
    }

    /// Stages a change and plans it, with its restart if it needs one.
    pub(crate) fn plan(&mut self, change: &Change) -> Result<NodePlan, Refusal> {
        self.stage(change, Origin::default());
        let mut plan = plan(&self.record, &self.facts(), &self.state.files, &[change])?;
        let loaded = self.state.loaded_config.as_deref().unwrap_or_default();
        if restart::is_needed(&plan, |_, binary| loaded.contains(binary.as_str())) {
            restart::add(&mut plan, &self.record, &[change], self.daemon.running.as_ref().unwrap());
        }
        Ok(plan)
    }

    pub(crate) fn refusal(&mut self, change: &Change) -> String {
        self.plan(change).err().unwrap().to_string()
    }

    /// Makes a change, and gives its journal.
    pub(crate) fn apply(&mut self, change: &Change) -> Journal {
        let plan = self.plan(change).unwrap();
        let journal = Journal { steps: plan.steps };
        let mut executor = FakeExecutor::new(self.state.clone());
        let switch = sequence::switch(&journal, Some(&self.daemon.engine), &mut executor);
        block_on(switch).unwrap();
        self.state = executor.state;
        self.state.files.listening.clear();
        for snapshotter in &self.state.running_snapshotters {
            self.state.files.listening.insert(plan.next.snapshotters[snapshotter].clone());
        }
        self.record = plan.next;
        if let Some(successor) = plan.successor {
            self.daemon.binary = successor;
        }
        journal
    }

    /// How an installed runtime has drifted, if it has.
    pub(crate) fn drift(&self, change: &Change) -> Option<String> {
        plan(&self.record, &self.facts(), &self.state.files, &[change]).unwrap().drift()
    }
}

/// What goes wrong at one operation.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum Fault {
    /// It fails, and has had no effect.
    FailsBefore,
    /// It fails, though it has had its effect.
    FailsAfter,
    /// The installer dies just before it.
    Crash,
    /// The caller cancels just before it.
    Cancel,
}

pub(crate) struct FakeExecutor {
    pub(crate) state: State,
    pub(crate) has_journal: bool,
    /// By the number of the operation, counted from 0.
    pub(crate) faults: BTreeMap<usize, Fault>,
    /// Each operation that was asked for.
    pub(crate) log: Vec<String>,
}

impl FakeExecutor {
    pub(crate) fn new(state: State) -> Self {
        Self { state, has_journal: false, faults: BTreeMap::new(), log: Vec::new() }
    }

    fn carry_out(&mut self, operation: Operation<'_>) {
        match operation {
            Operation::OpenJournal => self.has_journal = true,
            Operation::CloseJournal => self.has_journal = false,
            Operation::Apply(step) => {
                assert!(self.has_journal, "{step:?} was taken with no journal");
                self.state.take(step, Side::After);
            }
            Operation::Revert(step) => self.state.take(step, Side::Before),
            Operation::ReloadUnits(_)
            | Operation::Prove
            | Operation::ClearProbes
            | Operation::CheckDaemonBinary(_)
            | Operation::ReviveDependents(_) => {}
        }
    }
}

impl Executor for FakeExecutor {
    type Error = String;

    async fn run(&mut self, operation: Operation<'_>) -> Result<(), String> {
        let fault = self.faults.get(&self.log.len()).copied();
        if fault == Some(Fault::Crash) {
            return std::future::pending().await;
        }
        let description = describe(operation);
        self.log.push(description.clone());
        if fault != Some(Fault::FailsBefore) {
            self.carry_out(operation);
        }
        match fault {
            Some(Fault::FailsBefore | Fault::FailsAfter) => Err(description),
            _ => Ok(()),
        }
    }

    fn ensure_wanted(&self) -> Result<(), String> {
        let mut so_far = self.faults.range(..=self.log.len());
        if so_far.any(|(_, fault)| *fault == Fault::Cancel) {
            Err("cancelled".to_owned())
        } else {
            Ok(())
        }
    }

    fn note_undo(&mut self, _: &String) {}
}

#[derive(Clone, Copy, PartialEq)]
enum Side {
    Before,
    After,
}

impl Side {
    fn of<T>(self, before: T, after: T) -> T {
        if self == Self::Before { before } else { after }
    }
}

impl State {
    fn take(&mut self, step: &Step, side: Side) {
        match step {
            Step::Swap(Swap::File { path, before, after, .. }) => {
                set(&mut self.files.texts, path, side.of(before, after).clone())
            }
            Step::Swap(Swap::Link { path, before, after }) => {
                set(&mut self.files.links, path, side.of(before, after).clone())
            }
            Step::Swap(Swap::MoveAside { path, to }) => {
                if let Some(text) = self.files.texts.remove(side.of(to, path)) {
                    self.files.texts.insert(side.of(path, to).clone(), text);
                }
            }
            Step::Swap(Swap::HostFile { path, before, after }) => {
                let file = side.of(before, after).as_ref();
                let mode = file.map(|file| file.mode).filter(|mode| *mode != 0o644);
                set(&mut self.files.texts, path, file.map(|file| file.text.clone()));
                set(&mut self.files.modes, path, mode);
                set(&mut self.files.owners, path, file.and_then(|file| file.owner.clone()));
            }
            Step::Modules(change) => {
                self.modules
                    .insert(change.runtime.clone(), side.of(&change.before, &change.after).clone());
                self.modules.retain(|_, modules| !modules.is_empty());
            }
            Step::NodeModules(change) => {
                let out = [change.unload.as_slice(), change.release.as_slice()].concat();
                let into = [change.load.as_slice(), change.restore.as_slice()].concat();
                let list = self.files.texts.entry("/proc/modules".into()).or_default();
                let mut loaded = BTreeSet::from_iter(list.lines().map(str::to_owned));
                loaded.retain(|module| !side.of(&into, &out).contains(module));
                loaded.extend(side.of(out, into));
                *list = Vec::from_iter(loaded).join("\n");
            }
            Step::Sysctl(change) => {
                match side.of(change.before.clone(), Some(change.after.clone())) {
                    Some(value) => self.sysctls.insert(change.name.clone(), value),
                    None => self.sysctls.remove(&change.name),
                };
            }
            Step::Service(change) => {
                let is_up = match change.action {
                    ServiceAction::Stop | ServiceAction::StopLast => side == Side::Before,
                    ServiceAction::Start => side == Side::After,
                    ServiceAction::Revive if side == Side::Before => return,
                    ServiceAction::Revive => true,
                };
                match &change.service {
                    ServiceId::Snapshotter(name) if is_up => {
                        self.running_snapshotters.insert(name.clone());
                    }
                    ServiceId::Snapshotter(name) => {
                        self.running_snapshotters.remove(name);
                    }
                    listed @ ServiceId::Listed { .. } => {
                        let directory = listed.runtime_directory();
                        set(&mut self.files.texts, &directory, is_up.then(String::new));
                    }
                }
            }
            Step::RestartDaemon(_) => {
                let is_config = |path: &Utf8Path| path == CONFIG || path.starts_with("/etc/crio");
                let mut texts = self.files.texts.iter();
                self.loaded_config =
                    texts.find(|(path, _)| is_config(path)).map(|(_, text)| text.clone());
            }
        }
    }
}

fn set<T>(entries: &mut BTreeMap<Utf8PathBuf, T>, path: &Utf8Path, value: Option<T>) {
    match value {
        Some(value) => entries.insert(path.to_owned(), value),
        None => entries.remove(path),
    };
}

fn describe(operation: Operation<'_>) -> String {
    let subject = |step: &Step| match step {
        Step::Swap(swap) => swap.path().to_string(),
        Step::Modules(change) => format!("the modules of {}", change.runtime),
        Step::NodeModules(_) => "the node's own modules".to_owned(),
        Step::Sysctl(change) => format!("the sysctl {}", change.name),
        Step::Service(change) => format!("{:?} of {}", change.action, change.service),
        Step::RestartDaemon(service) => format!("the restart of {}", service.name),
    };
    match operation {
        Operation::Apply(step) => format!("apply {}", subject(step)),
        Operation::Revert(step) => format!("revert {}", subject(step)),
        Operation::ReviveDependents(_) => "ReviveDependents".to_owned(),
        Operation::CheckDaemonBinary(_) => "CheckDaemonBinary".to_owned(),
        other => format!("{other:?}"),
    }
}
