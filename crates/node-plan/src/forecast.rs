//! Tells what a change would take on a node whose files cannot be seen.
//!
//! The forecast has no rules of its own, so it cannot disagree with a real plan. It
//! [plans](crate::plan()) the change on a model of the node, whose config holds nothing but the
//! runtime, and asks [`restart::is_needed`] and [`withdrawal_before`].

use camino::Utf8Path;
use shimwright_api::{Arch, Name, Payload, ResourceName};

use crate::change::Change;
use crate::check::{Check, checks_for, wait_for_added_services, withdrawal_before};
use crate::distribution::{CONTAINERD, CRIO, CRIO_DROP_INS};
use crate::facts::{Facts, Machine};
use crate::files::MemoryFiles;
use crate::holders::resource_to_vacate;
use crate::needs::files_of;
use crate::placement::Placement;
use crate::planner::plan;
use crate::record::{Directory, Engine, Record, Swap, Version};
use crate::refusal::Refusal;
use crate::restart;

/// The model's containerd, where a Node does not say which one it runs.
const ASSUMED_VERSION: Version = Version([2, 1, 0]);
/// The model's own config, in the one version that each release of containerd reads.
const BARE_CONFIG: &str = "version = 2\n";

/// A change to one runtime, as the cluster knows it. Nodes for which it is equal share a forecast.
#[derive(Debug, Clone, PartialEq)]
pub struct ExpectedChange {
    /// The node's daemon as its Node names it, such as `containerd://2.1.4`.
    pub container_runtime: String,
    /// The runtime.
    pub name: Name,
    /// What the node has of it.
    pub old: Option<Payload>,
    /// What the node is to have of it.
    pub new: Option<Payload>,
}

/// What an [`ExpectedChange`] would take.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Outlook {
    /// Whether the daemon would be restarted. What the model cannot tell counts as a restart.
    pub restarts: bool,
    /// Whether the node would first get its own defaults back.
    pub gives_defaults_back: bool,
    /// Whether the pods that hold the runtime's extended resource would have to go.
    pub vacates_resource: bool,
}

/// What an [`ExpectedChange`] would take from running pods, so that it waits for them.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Disturbance {
    /// The handlers that go, or that lose the path of a program, a config or a link.
    pub losing_paths: Vec<Name>,
    /// The handlers whose pods may need a service or a snapshotter that is stopped, by the change
    /// or by its undo.
    pub losing_services: Vec<Name>,
    /// The extended resource whose files change or go.
    pub resource: Option<ResourceName>,
}

impl ExpectedChange {
    /// What the node's own checks for pods would name. Nothing, if the node would refuse the change.
    pub fn disturbance(&self) -> Disturbance {
        let mut disturbance = Disturbance::default();
        let Some(old) = &self.old else { return disturbance };
        let mut model = Model::new(&self.container_runtime);
        // The model may lack what the payload needs of a node, and the checks need only the record.
        if model.install(&self.name, old).is_err() {
            model.record.runtimes.insert(self.name.clone(), old.clone());
        }
        let checks = checks_for(&model.record, &model.facts.machine, &model.files, &self.change());
        for check in checks.unwrap_or_default() {
            match check {
                Check::ResourceIsUnused(resource) => disturbance.resource = Some(resource),
                Check::PartsAreUnused(parts) => disturbance.losing_paths.extend(parts.handlers),
                Check::ServicesAreUnused { parts, .. } => {
                    disturbance.losing_services.extend(parts.handlers);
                }
            }
        }
        if disturbance.losing_services.is_empty()
            && let Some(wait) = wait_for_added_services(&model.record, &self.change())
        {
            disturbance.losing_services = wait.handlers().to_vec();
        }
        disturbance
    }

    fn change(&self) -> Change {
        match &self.new {
            Some(new) => Change::Install(self.name.clone(), new.clone()),
            None => Change::Remove(self.name.clone()),
        }
    }

    /// Plans the change on the model.
    pub fn outlook(&self) -> Outlook {
        // A refusal tells nothing of the real node, which may have what the model lacks.
        let unknown = Outlook { restarts: true, ..Outlook::default() };
        let mut outlook = self.outlook_of_model().unwrap_or(unknown);
        // A Node names the containerd that runs, which may be a supplied one and not its own.
        let mut sides = self.old.iter().chain(&self.new);
        outlook.restarts |= sides.any(|payload| payload.replace_containerd.is_some());
        if let Some(old) = &self.old {
            outlook.vacates_resource = resource_to_vacate(old, self.new.as_ref()).is_some();
        }
        outlook
    }

    fn outlook_of_model(&self) -> Result<Outlook, Refusal> {
        let mut model = Model::new(&self.container_runtime);
        if let Some(old) = &self.old {
            model.install(&self.name, old)?;
        }
        let change = self.change();
        if !change.concerns_config(&model.record) {
            return Ok(Outlook::default());
        }
        let planned = plan(&model.record, &model.facts, &model.files, &[&change])?;
        // The model has not drifted, so its daemon has loaded the handlers of its record.
        let is_loaded = |name: &str, binary: &Utf8Path| {
            let mut loaded = planned.config.iter().flat_map(|config| &config.old_handlers);
            loaded
                .any(|handler| handler.name.as_str() == name && handler.binary.as_path() == binary)
        };
        let gives_defaults_back =
            withdrawal_before(&model.record, &change, &planned.checks).is_some();
        let restarts = gives_defaults_back || restart::is_needed(&planned, is_loaded);
        Ok(Outlook { restarts, gives_defaults_back, ..Outlook::default() })
    }
}

/// A node with nothing on it but its daemon's config.
struct Model {
    record: Record,
    facts: Facts,
    files: MemoryFiles,
}

impl Model {
    fn new(container_runtime: &str) -> Self {
        let (daemon, version) = container_runtime.split_once("://").unwrap_or_default();
        let release = Version::find(version).unwrap_or(ASSUMED_VERSION).release();
        let mut files = MemoryFiles::default();
        let engine = if daemon == "cri-o" {
            Engine::Crio { release, config: CRIO.config.into(), drop_ins: CRIO_DROP_INS.into() }
        } else {
            files.texts.insert(CONTAINERD.config.into(), BARE_CONFIG.to_owned());
            Engine::Containerd { release, config: CONTAINERD.config.into(), generator: None }
        };
        // The machine is the same before the change and after it, so any will do.
        let mut facts = Facts::new(Machine::new(Arch::Amd64, "6.1.0"));
        facts.engine = Some(engine);
        Self { record: Record::default(), facts, files }
    }

    /// Installs `payload` on the model. Only the steps that write the daemon's config are taken,
    /// since no other step bears on a restart.
    fn install(&mut self, name: &Name, payload: &Payload) -> Result<(), Refusal> {
        // On a real node, staging records the runtime's directory before the plan is made. The plan
        // needs that entry to note the default class's program.
        let path = Placement::new(&self.facts.machine, &self.files, &self.record, name, payload)?
            .directory;
        if files_of(payload).is_some() {
            self.record
                .directories
                .insert(name.clone(), Directory { path, ..Directory::default() });
        }
        let change = Change::Install(name.clone(), payload.clone());
        let planned = plan(&self.record, &self.facts, &self.files, &[&change])?;
        for swap in planned.config_swaps() {
            if let Swap::File { path, after: Some(text), .. } = swap {
                self.files.texts.insert(path.clone(), text.clone());
            }
        }
        self.record = planned.next;
        Ok(())
    }
}
