//! Finds each OCI runtime that a switch would put in another's place, and the pods that would meet it.
//!
//! The search goes by what the daemon calls, so a class, a link and the removal of a link are all
//! one case.

use std::cell::RefCell;
use std::collections::BTreeMap;

use camino::{Utf8Path, Utf8PathBuf};
use shimwright_api::{Binary, Handler};

use super::succession::{FoundOciRuntime, Predecessor, Succession};
use crate::change::Change;
use crate::facts::Machine;
use crate::files::NodeFiles;
use crate::launch::{Launch, OciRuntime};
use crate::node_plan::NodePlan;
use crate::paths::CURRENT;
use crate::placement::Placement;
use crate::record::{Record, Swap};
use crate::refusal::Refusal;
use crate::workload::{PodHandler, Workload};

/// Gives the OCI runtime that a launch would call once some links had moved. It gives `None` if the
/// launch calls none, or the program is missing.
pub type RuntimeLookup<'a> = dyn Fn(&Launch, &[Swap]) -> Option<FoundOciRuntime> + 'a;

/// A switch that is planned, and the node as it is before that.
pub struct SuccessionSearch<'a> {
    /// The record before the switch.
    pub record: &'a Record,
    /// The changes that the switch makes.
    pub changes: &'a [&'a Change],
    /// Their plan.
    pub plan: &'a NodePlan,
    /// The node's machine.
    pub machine: &'a Machine,
    /// The node's files.
    pub files: &'a dyn NodeFiles,
    /// The launch of each handler that the daemon has loaded, by the handler's name.
    pub launches: &'a BTreeMap<String, Launch>,
    /// The handler of pods that ask for none.
    pub default_handler: &'a str,
    /// Whether the daemon is containerd.
    pub is_containerd: bool,
    /// Whether pods get the systemd cgroup driver.
    pub has_systemd_cgroups: bool,
    /// Looks a launch's OCI runtime up on the node.
    pub runtime_of: &'a RuntimeLookup<'a>,
}

/// The OCI runtime that one launch leads to before the switch, and after it.
struct Replacement {
    old: FoundOciRuntime,
    new: FoundOciRuntime,
}

impl SuccessionSearch<'_> {
    /// A test of whether a workload would meet another OCI runtime after the switch.
    pub fn affected_workloads(&self) -> impl Fn(&Workload) -> bool {
        // A node's many containers share a few launches, and looking one up walks the search path.
        let looked_up: RefCell<Vec<(Launch, bool)>> = RefCell::default();
        let is_replaced = move |launch: &Launch| {
            let mut looked_up = looked_up.borrow_mut();
            if let Some((_, answer)) = looked_up.iter().find(|(known, _)| known == launch) {
                return *answer;
            }
            let answer = self.replacement(launch).is_some();
            looked_up.push((launch.clone(), answer));
            answer
        };
        move |workload: &Workload| self.launches_of(workload).iter().any(&is_replaced)
    }

    /// The successions to try: those of our classes, of the default handler, and of `workloads`,
    /// which are the live ones that are [affected](Self::affected_workloads).
    ///
    /// # Errors
    ///
    /// If a new revision cannot be placed.
    pub fn successions(&self, workloads: &[Workload]) -> Result<Vec<Succession>, Refusal> {
        let own = self.classes().map(|class| class.name.as_str());
        let loaded = own.chain([self.default_handler]);
        let loaded = loaded.filter_map(|name| self.launches.get(name).cloned());
        let in_use = workloads.iter().flat_map(|workload| self.launches_of(workload));

        let mut successions = Vec::new();
        let mut covered: Vec<Launch> = Vec::new();
        for launch in loaded.chain(in_use) {
            if !covered.contains(&launch)
                && let Some(Replacement { old, new: successor }) = self.replacement(&launch)
            {
                let uses_it = |workload: &&Workload| self.launches_of(workload).contains(&launch);
                let users = workloads.iter().filter(uses_it);
                let users = users.map(|user| (user.id.clone(), user.name.clone())).collect();
                let latest = Predecessor { runtime: old, users };
                let predecessors = self.with_older_revisions(&launch, latest);
                let runs_it = |class: &&Handler| self.launch_of(class) == Some(&launch);
                let classes = self.classes().filter(runs_it).cloned().collect();
                successions.push(Succession { classes, successor, predecessors });
                covered.push(launch);
            }
        }
        successions.extend(self.new_classes()?);
        successions.retain(|succession| !succession.is_exempt(self.is_containerd));
        Ok(successions)
    }

    fn replacement(&self, launch: &Launch) -> Option<Replacement> {
        let old = (self.runtime_of)(launch, &[])?;
        let new = self.runtime_after_switch(launch)?;
        if new.is_same_as(&old) { None } else { Some(Replacement { old, new }) }
    }

    fn runtime_after_switch(&self, launch: &Launch) -> Option<FoundOciRuntime> {
        (self.runtime_of)(launch, &self.plan.links)
    }

    /// All of our classes, as they are after the switch.
    fn classes(&self) -> impl Iterator<Item = &Handler> {
        self.plan.next.runtimes.values().flat_map(|payload| &payload.handlers)
    }

    fn launch_of(&self, class: &Handler) -> Option<&Launch> {
        self.launches.get(class.name.as_str())
    }

    /// Each launch through which a workload may meet an OCI runtime. Its shim calls the runtime that it
    /// was started with for `exec` and `delete`, and a restarted container gets its handler's runtime.
    fn launches_of(&self, workload: &Workload) -> Vec<Launch> {
        let loaded = self.launches;
        let mut launches: Vec<Launch> = match &workload.handler {
            PodHandler::Named(name) => loaded.get(name).into_iter().cloned().collect(),
            PodHandler::Default if workload.oci_runtime.is_some() => Vec::new(),
            PodHandler::Default => loaded.get(self.default_handler).into_iter().cloned().collect(),
            PodHandler::Unknown => loaded.values().cloned().collect(),
        };
        let calls = |launch: &Launch, program: &Utf8PathBuf| match launch {
            Launch::Oci(runtime) => runtime.program == *program,
            Launch::Gvisor { .. } | Launch::OtherShim { .. } => false,
        };
        if let Some(program) = &workload.oci_runtime
            && !launches.iter().any(|launch| calls(launch, program))
        {
            launches.push(Launch::Oci(self.like_default(program)));
        }
        launches
    }

    /// `program` with the flags of the default handler's OCI runtime, which our handlers inherit.
    fn like_default(&self, program: &Utf8Path) -> OciRuntime {
        let program = program.to_owned();
        if let Some(Launch::Oci(default)) = self.launches.get(self.default_handler) {
            return OciRuntime { program, ..default.clone() };
        }
        let mut flags = Vec::new();
        if self.has_systemd_cgroups {
            flags.push("--systemd-cgroup".to_owned());
        }
        OciRuntime { program, flags, create_flags: Vec::new() }
    }

    /// `latest`, and each retired revision that pods may still run from. All are tried: a runtime
    /// that can handle its predecessor's pods may still fail on older ones.
    fn with_older_revisions(&self, launch: &Launch, latest: Predecessor) -> Vec<Predecessor> {
        let mut older = Vec::new();
        for directory in
            self.changes.iter().filter_map(|change| self.record.directories.get(change.name()))
        {
            for (revision, kept_for) in &directory.retired {
                let mut users = latest.users.clone();
                // Until it is known which pods run from a revision, any of them may.
                if let Some(ids) = kept_for {
                    users.retain(|id, _| ids.contains(id));
                }
                let back_to_revision = Swap::Link {
                    path: directory.path.join(CURRENT),
                    before: None,
                    after: Some(revision.as_str().into()),
                };
                if let Some(runtime) = (self.runtime_of)(launch, &[back_to_revision])
                    && !runtime.is_same_as(&latest.runtime)
                {
                    older.push(Predecessor { runtime, users });
                }
            }
        }
        std::iter::once(latest).chain(older).collect()
    }

    /// The `ociRuntime` classes that the daemon does not have yet, or has at another path.
    fn new_classes(&self) -> Result<Vec<Succession>, Refusal> {
        let mut successions = Vec::new();
        for change in self.changes {
            let Some(payload) = change.payload() else { continue };
            let placement =
                Placement::new(self.machine, self.files, self.record, change.name(), payload)?;
            for class in &payload.handlers {
                let Binary::OciRuntime(_) = &class.binary else { continue };
                let Some(program) = placement.binary(class) else { continue };
                let is_loaded = matches!(
                    self.launch_of(class),
                    Some(Launch::Oci(loaded)) if loaded.program == program
                );
                let launch = Launch::Oci(self.like_default(&program));
                if !is_loaded && let Some(successor) = self.runtime_after_switch(&launch) {
                    let classes = vec![class.clone()];
                    successions.push(Succession { classes, successor, predecessors: Vec::new() });
                }
            }
        }
        Ok(successions)
    }
}
