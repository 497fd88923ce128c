//! Finds each OCI runtime that a switch would put in another's place, and the pods that would meet it.
//!
//! It goes by what the daemon calls, so a class, a link and the removal of a link are all one case.

use camino::{Utf8Path, Utf8PathBuf};
use shimwright_api::{Binary, Handler, Name};
use shimwright_cri::SandboxHandler;

use super::command_line::Environment;
use super::view::{Found, View};
use crate::handlers::{Handlers, Launch};
use crate::journal::Swap;
use crate::placement::CURRENT;
use crate::proposal::Proposal;
use crate::record::Record;
use crate::socket::Socket;
use crate::usage::{Workload, workloads};
use crate::{Change, Error, Host};

/// One way in which the daemon calls an OCI runtime, where the switch changes what answers.
pub(super) struct Succession {
    launch: Launch,
    /// Our classes that are run in this way.
    pub(super) classes: Vec<Handler>,
    pub(super) successor: Found,
    /// What answers now, and then each older revision that pods still run from. A new class has none.
    pub(super) predecessors: Vec<Predecessor>,
}

pub(super) struct Predecessor {
    pub(super) found: Found,
    /// The live pods and containers that it may have started.
    pub(super) users: Vec<Workload>,
}

/// A node before a switch.
pub(super) struct Switch<'a> {
    pub(super) host: &'a Host,
    pub(super) socket: &'a Socket,
    pub(super) handlers: &'a Handlers,
    pub(super) environment: &'a Environment,
    pub(super) record: &'a Record,
    pub(super) changes: &'a [&'a Change],
    pub(super) proposal: &'a Proposal,
}

impl Switch<'_> {
    pub(super) async fn successions(&self) -> Result<Vec<Succession>, Error> {
        let (now, next) = (self.now(), self.now().after(&self.proposal.links));
        let replacement = |launch: &Launch| {
            let (old, new) = (now.runtime_of(launch)?, next.runtime_of(launch)?);
            (!new.is_same_as(&old)).then_some((old, new))
        };
        let is_affected = |workload: &Workload| {
            self.launches_of(workload).iter().any(|launch| replacement(launch).is_some())
        };
        let workloads = workloads::find(&self.host.root, self.socket, is_affected).await?;
        let own = self.classes().map(|class| class.name.as_str());
        let loaded = own.chain([self.handlers.default.as_str()]);
        let loaded = loaded.filter_map(|name| self.handlers.launches.get(name).cloned());
        let in_use = workloads.iter().flat_map(|workload| self.launches_of(workload));

        let mut successions: Vec<Succession> = Vec::new();
        for launch in loaded.chain(in_use) {
            if successions.iter().all(|known| known.launch != launch)
                && let Some((found, successor)) = replacement(&launch)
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
    /// a kernel module, a link to another of its files, or other options.
    pub(super) fn brings_more_than(&self, successions: &[Succession]) -> bool {
        let next = self.now().after(&self.proposal.links);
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
        let mut classes = successions.iter().flat_map(|succession| &succession.classes);
        !self.proposal.modules.is_empty()
            || self.proposal.links.iter().any(is_other_link)
            || classes.any(has_other_options)
    }

    fn now(&self) -> View<'_> {
        let search_path = self.environment.get("PATH").map_or("", String::as_str);
        View::as_it_is(&self.host.root, search_path)
    }

    /// All of our classes, as they are after the switch.
    fn classes(&self) -> impl Iterator<Item = &Handler> {
        self.proposal.next.runtimes.values().flat_map(|payload| &payload.handlers)
    }

    fn launch_of(&self, class: &Handler) -> Option<&Launch> {
        self.handlers.launches.get(class.name.as_str())
    }

    /// A container is entered and deleted by the runtime that it names, and restarted by its handler's.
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

    /// That each revision could handle the one before says nothing of the one before that.
    fn with_older_revisions(&self, launch: &Launch, latest: Predecessor) -> Vec<Predecessor> {
        let mut older = Vec::new();
        for directory in
            self.changes.iter().filter_map(|change| self.record.directories.get(change.name()))
        {
            for (revision, keepers) in &directory.retired {
                let keeps_it =
                    |user: &&Workload| keepers.as_ref().is_none_or(|ids| ids.contains(&user.id));
                let users: Vec<Workload> = latest.users.iter().filter(keeps_it).cloned().collect();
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
    fn new_classes(&self, next: &View<'_>) -> Result<Vec<Succession>, Error> {
        let mut successions = Vec::new();
        for change in self.changes {
            let Some(payload) = change.payload() else { continue };
            let placement = self.host.place(self.record, change.name(), payload)?;
            for class in &payload.handlers {
                let Binary::OciRuntime(runtime) = &class.binary else { continue };
                let program = placement.resolve(&runtime.path);
                let is_loaded = matches!(
                    self.launch_of(class),
                    Some(Launch::Oci(loaded)) if loaded.program == program
                );
                let launch = Launch::Oci(self.handlers.like_default(&program));
                if !is_loaded && let Some(successor) = next.runtime_of(&launch) {
                    let (classes, predecessors) = (vec![class.clone()], Vec::new());
                    successions.push(Succession { launch, classes, successor, predecessors });
                }
            }
        }
        Ok(successions)
    }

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
