//! Finds each OCI runtime that a switch would put in another's place, and the pods that would meet it.
//!
//! It goes by what the daemon calls, so a class, a link and the removal of a link are all one case.

use camino::{Utf8Path, Utf8PathBuf};
use shimwright_api::{Binary, Handler, Name};
use shimwright_cri::SandboxHandler;
use shimwright_node_plan::paths::CURRENT;
use shimwright_node_plan::record::{Record, Step, Swap};
use shimwright_node_plan::{Change, NodePlan};

use super::command_line::DaemonEnvironment;
use super::view::{FoundRuntime, LinkView};
use crate::interface::error::Error;
use crate::node::context::Node;
use crate::observe::handlers::launch::Launch;
use crate::observe::handlers::loaded::Handlers;
use crate::observe::usage::parts::Workload;
use crate::observe::usage::workloads;
use crate::sys::socket::Socket;

/// One OCI runtime that takes another's place: the daemon makes the same call, and after the switch
/// another program answers it.
pub(super) struct Succession {
    /// How the daemon calls the runtime.
    launch: Launch,
    /// Our classes that are run by this call.
    pub(super) classes: Vec<Handler>,
    pub(super) successor: FoundRuntime,
    /// The runtime that answers now, and then each older revision that pods still run from. A new
    /// class has none.
    pub(super) predecessors: Vec<Predecessor>,
}

/// An OCI runtime whose containers the successor would have to take over.
pub(super) struct Predecessor {
    pub(super) found: FoundRuntime,
    /// The live pods and containers that it may have started.
    pub(super) users: Vec<Workload>,
}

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

/// What one call leads to before the switch, and after it.
struct Replacement {
    old: FoundRuntime,
    new: FoundRuntime,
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
        let is_affected = |workload: &Workload| {
            self.launches_of(workload).iter().any(|launch| replacement(launch).is_some())
        };
        let workloads = workloads::find(&self.node.root, self.socket, is_affected).await?;
        let own = self.classes().map(|class| class.name.as_str());
        let loaded = own.chain([self.handlers.default.as_str()]);
        let loaded = loaded.filter_map(|name| self.handlers.launches.get(name).cloned());
        let in_use = workloads.iter().flat_map(|workload| self.launches_of(workload));

        let mut successions: Vec<Succession> = Vec::new();
        for launch in loaded.chain(in_use) {
            if successions.iter().all(|known| known.launch != launch)
                && let Some(Replacement { old: found, new: successor }) = replacement(&launch)
            {
                let uses_it = |workload: &&Workload| self.launches_of(workload).contains(&launch);
                let users = workloads.iter().filter(uses_it).cloned().collect();
                let predecessors = self.with_older_revisions(&launch, Predecessor { found, users });
                let runs_it = |class: &&Handler| self.launch_of(class) == Some(&launch);
                let classes = self.classes().filter(runs_it).cloned().collect();
                successions.push(Succession { launch, classes, successor, predecessors });
            }
        }
        successions.extend(self.new_classes(&next)?);
        successions.retain(|succession| !self.is_only_listed(succession));
        Ok(successions)
    }

    /// Whether the switch also brings something that a runtime may need, and that its trial lacks:
    /// a kernel module, a service, a sysctl, a host file, a link to another of its files, other
    /// options, or a shim's environment.
    pub(super) fn brings_more_than(&self, successions: &[Succession]) -> bool {
        let next = self.now().after(&self.plan.links);
        let leads_to_successor = |link: &Utf8Path| {
            let Some(target) = next.real(link) else { return false };
            successions.iter().any(|succession| succession.successor.file.starts_with(&target))
        };
        let is_other_link = |swap: &Swap| match swap {
            Swap::Link { path, after: Some(_), .. } => {
                !path.ends_with(CURRENT) && !leads_to_successor(path)
            }
            _ => false,
        };
        let options = |class: Option<&Handler>| {
            let both = |class: &Handler| {
                [&class.containerd.options, &class.crio.options].map(Clone::clone)
            };
            class.map(both).unwrap_or_default()
        };
        let has_other_options = |class: &Handler| {
            let mut payloads = self.record.runtimes.values();
            let old = payloads.find_map(|payload| payload.handler(class.name.as_str()));
            options(old) != options(Some(class))
        };
        // The trial calls gVisor's runsc itself, and so not through the launcher of its shim.
        let has_shim_environment =
            |class: &Handler| class.has_environment() && matches!(class.binary, Binary::Shim(_));
        let prepares_node = |step: &Step| {
            // A snapshotter is there for containerd, and not for an OCI runtime.
            matches!(step, Step::Service(change) if change.service.as_snapshotter().is_none())
                || matches!(step, Step::Sysctl(_) | Step::Swap(Swap::HostFile { .. }))
        };
        // A default class gets no such benefit of the doubt: any new pod would meet it at once.
        let may_need_steps =
            |class: &Handler| !class.default && self.plan.steps.iter().any(prepares_node);
        let mut classes = successions.iter().flat_map(|succession| &succession.classes);
        self.plan.changes_modules()
            || self.plan.links.iter().any(is_other_link)
            || classes.any(|class| {
                has_other_options(class) || has_shim_environment(class) || may_need_steps(class)
            })
    }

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
                let may_run_from_it =
                    |user: &&Workload| kept_for.as_ref().is_none_or(|ids| ids.contains(&user.id));
                let users: Vec<Workload> =
                    latest.users.iter().filter(may_run_from_it).cloned().collect();
                let link = directory.path.join(CURRENT);
                let then = self.now().with_link(&link, Some(revision.as_str().into()));
                let found =
                    then.runtime_of(launch).filter(|found| !found.is_same_as(&latest.found));
                older.extend(found.map(|found| Predecessor { found, users }));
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
                    successions.push(Succession {
                        launch,
                        classes,
                        successor,
                        predecessors: Vec::new(),
                    });
                }
            }
        }
        Ok(successions)
    }

    /// Whether every class of the succession asks that nothing be run under it.
    fn is_only_listed(&self, succession: &Succession) -> bool {
        let asks = |class: &Handler| self.handlers.is_only_listed(class);
        !succession.classes.is_empty() && succession.classes.iter().all(asks)
    }
}

impl Succession {
    /// The files of those of its predecessors that live pods may have been started by.
    pub(super) fn files_in_use(&self) -> impl Iterator<Item = &Utf8PathBuf> {
        let in_use = self.predecessors.iter().filter(|predecessor| !predecessor.users.is_empty());
        in_use.map(|predecessor| &predecessor.found.file)
    }

    pub(super) fn handler_names(&self) -> Vec<Name> {
        self.classes.iter().map(|class| class.name.clone()).collect()
    }
}
