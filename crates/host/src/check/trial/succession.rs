//! Finds each OCI runtime that a switch would put in another's place, and the pods that would meet it.
//!
//! The search goes by what the daemon calls, so a class, a link and the removal of a link are all
//! one case.

use std::cell::RefCell;

use camino::Utf8PathBuf;
use shimwright_api::{Binary, Handler};
use shimwright_cri::SandboxHandler;
use shimwright_node_plan::paths::CURRENT;
use shimwright_node_plan::record::Record;
use shimwright_node_plan::trial::{FoundOciRuntime, OwnFailure, Predecessor, Succession};
use shimwright_node_plan::{Change, NodePlan};

use super::command_line::DaemonEnvironment;
use super::view::LinkView;
use crate::interface::error::Error;
use crate::node::context::Node;
use crate::observe::handlers::launch::Launch;
use crate::observe::handlers::loaded::Handlers;
use crate::observe::usage::parts::Workload;
use crate::observe::usage::workloads;
use crate::sys::socket::Socket;

/// A switch that is planned, and the node as it is before that.
pub(super) struct PlannedSwitch<'a> {
    pub(super) node: &'a Node,
    pub(super) socket: &'a Socket,
    pub(super) handlers: &'a Handlers,
    pub(super) environment: &'a DaemonEnvironment,
    pub(super) record: &'a Record,
    pub(super) changes: &'a [&'a Change],
    pub(super) plan: &'a NodePlan,
}

/// The OCI runtime that one call of the daemon's leads to before the switch, and after it.
struct Replacement {
    old: FoundOciRuntime,
    new: FoundOciRuntime,
}

impl PlannedSwitch<'_> {
    /// The successions to try: those of our classes, of the default handler, and of running containers.
    pub(super) async fn successions(&self) -> Result<Vec<Succession>, Error> {
        let now = self.now();
        let next = now.after(&self.plan.links);
        let replacement = |launch: &Launch| {
            let old = now.runtime_of(launch)?;
            let new = next.runtime_of(launch)?;
            if new.is_same_as(&old) { None } else { Some(Replacement { old, new }) }
        };
        // A node's many containers share a few launches, and looking one up walks the search path.
        let looked_up: RefCell<Vec<(Launch, bool)>> = RefCell::default();
        let is_replaced = |launch: &Launch| {
            let mut looked_up = looked_up.borrow_mut();
            if let Some((_, answer)) = looked_up.iter().find(|(known, _)| known == launch) {
                return *answer;
            }
            let answer = replacement(launch).is_some();
            looked_up.push((launch.clone(), answer));
            answer
        };
        let is_affected = |workload: &Workload| self.launches_of(workload).iter().any(is_replaced);
        let workloads = workloads::find(&self.node.root, self.socket, is_affected).await?;
        let own = self.classes().map(|class| class.name.as_str());
        let loaded = own.chain([self.handlers.default.as_str()]);
        let loaded = loaded.filter_map(|name| self.handlers.launches.get(name).cloned());
        let in_use = workloads.iter().flat_map(|workload| self.launches_of(workload));

        let mut successions = Vec::new();
        let mut covered: Vec<Launch> = Vec::new();
        for launch in loaded.chain(in_use) {
            if !covered.contains(&launch)
                && let Some(Replacement { old, new: successor }) = replacement(&launch)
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
        successions.extend(self.new_classes(&next)?);
        successions.retain(|succession| !succession.is_exempt(self.handlers.is_containerd()));
        Ok(successions)
    }

    /// What follows if one of the new runtimes cannot even run a container of its own.
    pub(super) fn own_failure(&self, successions: &[Succession]) -> OwnFailure {
        let next = self.now().after(&self.plan.links);
        OwnFailure::of(self.record, self.plan, successions, |path| next.real(path))
    }

    /// The node's links before the switch.
    fn now(&self) -> LinkView<'_> {
        let search_path = self.environment.get("PATH").map_or("", String::as_str);
        LinkView::as_it_is(&self.node.root, search_path)
    }

    /// All of our classes, as they are after the switch.
    fn classes(&self) -> impl Iterator<Item = &Handler> {
        self.plan.next.runtimes.values().flat_map(|payload| &payload.handlers)
    }

    fn launch_of(&self, class: &Handler) -> Option<&Launch> {
        self.handlers.launches.get(class.name.as_str())
    }

    /// Each call by which a workload may meet an OCI runtime. A container is entered and deleted by
    /// the runtime that it names, and restarted by its handler's.
    fn launches_of(&self, workload: &Workload) -> Vec<Launch> {
        let loaded = &self.handlers.launches;
        let mut launches: Vec<Launch> = match &workload.handler {
            SandboxHandler::Named(name) => loaded.get(name).into_iter().cloned().collect(),
            SandboxHandler::Default if workload.oci_runtime.is_some() => Vec::new(),
            SandboxHandler::Default => {
                loaded.get(&self.handlers.default).into_iter().cloned().collect()
            }
            SandboxHandler::Unknown => loaded.values().cloned().collect(),
        };
        let calls = |launch: &Launch, program: &Utf8PathBuf| matches!(launch, Launch::Oci(runtime) if runtime.program == *program);
        if let Some(program) = &workload.oci_runtime
            && !launches.iter().any(|launch| calls(launch, program))
        {
            launches.push(Launch::Oci(self.handlers.like_default(program)));
        }
        launches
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
                let link = directory.path.join(CURRENT);
                let then = self.now().with_link(&link, Some(revision.as_str().into()));
                let found =
                    then.runtime_of(launch).filter(|found| !found.is_same_as(&latest.runtime));
                older.extend(found.map(|runtime| Predecessor { runtime, users }));
            }
        }
        std::iter::once(latest).chain(older).collect()
    }

    /// The `ociRuntime` classes that the daemon does not have yet, or has at another path.
    fn new_classes(&self, next: &LinkView<'_>) -> Result<Vec<Succession>, Error> {
        let mut successions = Vec::new();
        for change in self.changes {
            let Some(payload) = change.payload() else { continue };
            let placement = self.node.place(self.record, change.name(), payload)?;
            for class in &payload.handlers {
                let Binary::OciRuntime(_) = &class.binary else { continue };
                let Some(program) = placement.binary(class) else { continue };
                let is_loaded = matches!(
                    self.launch_of(class),
                    Some(Launch::Oci(loaded)) if loaded.program == program
                );
                let launch = Launch::Oci(self.handlers.like_default(&program));
                if !is_loaded && let Some(successor) = next.runtime_of(&launch) {
                    let classes = vec![class.clone()];
                    successions.push(Succession { classes, successor, predecessors: Vec::new() });
                }
            }
        }
        Ok(successions)
    }
}
