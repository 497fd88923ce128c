//! Which pods a change must wait for, and which replaced revisions they keep. No I/O.

use std::collections::{BTreeMap, BTreeSet};

use camino::Utf8PathBuf;
use shimwright_api::{Name, Revision};
use shimwright_cri::SandboxHandler;

/// A live pod, or a live container that belongs to none.
#[derive(Debug, Clone)]
pub(crate) struct Workload {
    /// The id of its sandbox, or of its container.
    pub(crate) id: String,
    /// What a person knows it by.
    pub(crate) name: String,
    pub(crate) handler: SandboxHandler,
    /// The shim and the OCI runtime that it really runs under, whatever its handler says today.
    pub(crate) programs: Vec<ResolvedPath>,
    /// The path or the name by which its shim calls its OCI runtime, if the shim tells.
    pub(crate) oci_runtime: Option<Utf8PathBuf>,
}

/// A path as it was named, and where its links lead.
#[derive(Debug, Clone, PartialEq)]
pub(crate) struct ResolvedPath {
    pub(crate) named: Utf8PathBuf,
    pub(crate) real: Utf8PathBuf,
}

/// Some of what a runtime has put on the node.
#[derive(Debug, Default, PartialEq)]
pub(crate) struct Parts {
    pub(crate) handlers: Vec<Name>,
    /// Programs, or whole directories.
    pub(crate) files: Vec<ResolvedPath>,
    /// A link is in use only by those who go through it, and not by all who use its target.
    pub(crate) links: Vec<Utf8PathBuf>,
}

impl Parts {
    pub(crate) fn are_used_by(&self, workload: &Workload) -> bool {
        let needs_handler = match &workload.handler {
            SandboxHandler::Named(name) => self.handlers.iter().any(|ours| ours.as_str() == name),
            SandboxHandler::Unknown => !self.handlers.is_empty(),
            SandboxHandler::Default => false,
        };
        needs_handler || workload.programs.iter().any(|program| self.hold(program))
    }

    fn hold(&self, program: &ResolvedPath) -> bool {
        let is_in = |file: &ResolvedPath| {
            program.named.starts_with(&file.named) || program.real.starts_with(&file.real)
        };
        self.files.iter().any(is_in)
            || self.links.iter().any(|link| program.named.starts_with(link))
    }
}

/// Replaced revisions, each with the workloads that may run from it. `None` until those are known.
pub(crate) type Retired = BTreeMap<Revision, Option<BTreeSet<String>>>;

/// The live users of a runtime, each with the revisions that its processes were seen to run from.
pub(crate) type Users = BTreeMap<String, BTreeSet<Revision>>;

/// A process that runs from a revision.
pub(crate) struct Sighting {
    pub(crate) revision: Revision,
    /// Its own, and then its parent's.
    pub(crate) command_lines: Vec<String>,
}

/// The revisions that a pod's processes run from. None, unless its sandbox is seen in one.
///
/// gVisor's shim calls the runsc that was current when each container started, so a container that
/// has restarted needs a later revision than its sandbox does.
pub(crate) fn revisions_seen(
    processes: &[Sighting],
    sandbox: &str,
    containers: &[&str],
) -> BTreeSet<Revision> {
    let names = |process: &Sighting, id: &str| {
        process.command_lines.first().is_some_and(|own| own.contains(id))
    };
    if !processes.iter().any(|process| names(process, sandbox)) {
        return BTreeSet::new();
    }
    let belongs = |process: &&Sighting| {
        process.command_lines.iter().any(|line| line.contains(sandbox))
            || containers.iter().any(|container| names(process, container))
    };
    processes.iter().filter(belongs).map(|process| process.revision.clone()).collect()
}

/// The replaced revisions that are still in use.
///
/// A workload keeps the revision that was current when it started, and any that a process of its
/// runs from. So one long-lived pod keeps one revision, however many come after it.
pub(crate) fn still_in_use(retired: &Retired, users: &Users) -> Retired {
    let placed: BTreeSet<&String> = retired.values().flatten().flatten().collect();
    let mut kept = Retired::new();
    for (revision, recorded) in retired {
        let keeps = |id: &String, seen_in: &BTreeSet<Revision>| match recorded {
            _ if !seen_in.is_empty() => seen_in.contains(revision),
            Some(recorded) => recorded.contains(id),
            None => !placed.contains(id),
        };
        let keepers = users.iter().filter(|(id, seen_in)| keeps(id, seen_in));
        let keepers: BTreeSet<String> = keepers.map(|(id, _)| id.clone()).collect();
        if !keepers.is_empty() {
            kept.insert(revision.clone(), Some(keepers));
        }
    }
    kept
}

#[cfg(test)]
mod tests {
    use super::*;

    fn path(named: &str, real: &str) -> ResolvedPath {
        ResolvedPath { named: named.into(), real: real.into() }
    }

    fn workload(handler: SandboxHandler, programs: &[ResolvedPath]) -> Workload {
        Workload {
            id: "id".into(),
            name: "a/b".into(),
            handler,
            programs: programs.to_vec(),
            oci_runtime: None,
        }
    }

    fn whole_runtime() -> Parts {
        Parts {
            handlers: vec!["crun".parse().unwrap()],
            files: vec![path("/opt/s/crun", "/var/opt/s/crun")],
            links: Vec::new(),
        }
    }

    fn revision(number: u32) -> Revision {
        format!("{number:016x}").parse().unwrap()
    }

    fn users(list: &[(&str, &[u32])]) -> Users {
        let seen = |numbers: &[u32]| numbers.iter().copied().map(revision).collect();
        list.iter().map(|(id, numbers)| ((*id).to_owned(), seen(numbers))).collect()
    }

    #[test]
    fn a_pod_with_no_class_uses_the_runtime_whose_binary_it_runs() {
        let runs = |program: ResolvedPath| {
            whole_runtime().are_used_by(&workload(SandboxHandler::Default, &[program]))
        };
        assert!(runs(path("/opt/s/crun/current/crun", "/gone")));
        assert!(runs(path("/usr/local/bin/crun", "/var/opt/s/crun/1/crun")));
        assert!(!runs(path("/opt/s/crun2/current/crun", "/var/opt/s/crun2/1/crun")));
    }

    #[test]
    fn a_pod_of_an_unknown_handler_uses_every_handler() {
        let asks = |handler: SandboxHandler| whole_runtime().are_used_by(&workload(handler, &[]));
        assert!(asks(SandboxHandler::Unknown) && asks(SandboxHandler::Named("crun".into())));
        assert!(!asks(SandboxHandler::Default) && !asks(SandboxHandler::Named("runc".into())));
    }

    #[test]
    fn a_link_is_not_in_use_by_those_who_name_its_target() {
        let link = Parts { links: vec!["/opt/kata".into()], ..Parts::default() };
        let runs = |named: &str| {
            link.are_used_by(&workload(SandboxHandler::Default, &[path(named, "/opt/s/k/1/shim")]))
        };
        assert!(runs("/opt/kata/shim") && !runs("/opt/s/k/current/shim"));
    }

    #[test]
    fn a_container_that_restarted_after_an_upgrade_keeps_that_revision_for_its_pod() {
        let seen = |number, own: &str, parent: &str| Sighting {
            revision: revision(number),
            command_lines: vec![own.to_owned(), parent.to_owned()],
        };
        let processes = [
            seen(1, "shim -id 5a4d", "init"),
            seen(2, "runsc-gofer c0ffee", "shim -id c0ffee"),
            seen(3, "runsc-gofer beef", "shim -id 5a4d"),
            seen(4, "runsc-gofer f00d", "shim -id 07e4"),
        ];
        assert_eq!(revisions_seen(&processes, "5a4d", &["c0ffee"]), [1, 2, 3].map(revision).into());
        // An OCI runtime that is called for a moment says nothing of what started the pod.
        assert!(revisions_seen(&processes, "07e4", &["f00d"]).is_empty());
    }

    #[test]
    fn one_long_lived_pod_keeps_one_revision_through_fifty_upgrades() {
        let mut retired = Retired::new();
        for number in 1..=50 {
            retired.insert(revision(number), None);
            retired = still_in_use(&retired, &users(&[("old", &[])]));
        }
        assert_eq!(Vec::from_iter(retired.keys()), [&revision(1)]);
        assert!(still_in_use(&retired, &users(&[("new", &[])])).is_empty());
    }

    #[test]
    fn a_pod_that_started_during_the_switch_keeps_the_revision_that_it_runs() {
        let just_replaced = Retired::from([(revision(1), None)]);
        let late = users(&[("late", &[2])]);
        assert!(still_in_use(&just_replaced, &late).is_empty());
        let misplaced = Some(BTreeSet::from(["late".to_owned()]));
        let both = Retired::from([(revision(1), misplaced), (revision(2), None)]);
        assert_eq!(Vec::from_iter(still_in_use(&both, &late).keys()), [&revision(2)]);
    }
}
