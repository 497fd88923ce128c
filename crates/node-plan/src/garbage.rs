//! Decides which of a runtime's revisions still have a use.

use std::collections::{BTreeMap, BTreeSet};

use shimwright_api::{Name, Payload, Revision, ServiceType};

use crate::needs::files_of;
use crate::paths::CURRENT;
use crate::record::{Record, Retired};

/// What stays of a runtime's directory.
#[derive(Debug, PartialEq, Eq)]
pub enum Keep {
    /// The whole directory goes.
    Nothing,
    /// The entries of these names stay, and all others go, whatever left them there.
    Only(BTreeSet<String>),
}

/// What stays of the directory of the runtime `name`.
pub fn entries_to_keep(record: &Record, name: &Name) -> Keep {
    let Some(directory) = record.directories.get(name) else { return Keep::Nothing };
    let installed = record.runtimes.get(name);
    // Two revisions may be needed later: one that was fetched ahead of its turn, and one whose
    // `postUninstall` hook has yet to run.
    let for_hook = record.leftovers.get(name).and_then(files_of);
    let waiting: Vec<&Revision> = directory.staged.iter().chain(&for_hook).collect();
    let has_pods = directory.has_been_default() && !directory.retired.is_empty();
    if installed.is_none() && waiting.is_empty() && !has_pods {
        return Keep::Nothing;
    }
    let live = installed.and_then(files_of);
    let mut kept: BTreeSet<String> =
        directory.retired.keys().chain(&live).map(Revision::to_string).collect();
    if !kept.is_empty() {
        kept.insert(CURRENT.to_owned());
    }
    kept.extend(waiting.into_iter().map(Revision::to_string));
    // The ways back: to the revision before, and from a change that waits for a person's restart.
    let unproven = record.unproven.get(name).and_then(|unproven| unproven.previous.as_ref());
    let last_proven = unproven.and_then(files_of);
    kept.extend(directory.previous.iter().chain(&last_proven).map(Revision::to_string));
    Keep::Only(kept)
}

/// Whether `postUninstall` is to run once a first install of `payload` is undone. An undo stops a
/// one-shot service, but only that hook can take back what the service has done.
pub fn needs_hook_after_undo(payload: &Payload) -> bool {
    payload.hooks.post_uninstall.is_some()
        && payload.services.iter().any(|service| service.kind == ServiceType::Oneshot)
}

/// Marks in `record` each revision that `next` brings as retired, and each hook that an undo would
/// owe.
///
/// Pods may start on a new revision before it is undone. An undo brings `record` back, which then
/// keeps that revision for as long as a process of theirs runs from it.
pub fn prepare_for_undo(record: &mut Record, next: &Record) {
    for (name, installed) in &record.runtimes {
        if let Some(new) = next.runtimes.get(name).and_then(files_of)
            && files_of(installed).as_ref() != Some(&new)
            && let Some(directory) = record.directories.get_mut(name)
        {
            directory.retired.entry(new).or_insert_with(|| Some(BTreeSet::new()));
        }
    }
    for (name, payload) in &next.runtimes {
        if !record.runtimes.contains_key(name) && needs_hook_after_undo(payload) {
            record.leftovers.insert(name.clone(), payload.clone());
        }
    }
    // Pods of no class do not wait for the node's ready label, so they may start under the runtime
    // even during its first install.
    for (name, payload) in &next.runtimes {
        if payload.default_handler().is_some()
            && let Some(directory) = record.directories.get_mut(name)
            && let Some(planned) = next.directories.get(name)
        {
            directory.default_programs.extend(planned.default_programs.iter().cloned());
            if !record.runtimes.contains_key(name) {
                directory.retired.extend(files_of(payload).map(|revision| (revision, None)));
            }
        }
    }
}

/// Something live that may need a revision.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum User {
    /// A pod or a container, by its id. The record names it, and an inspection watches for its end.
    Workload(String),
    /// A process outside any known container, by its pid. It keeps only what it is seen to use, and
    /// nothing tells of its end, so the record does not name it.
    Process(u32),
}

impl User {
    fn id(&self) -> Option<&String> {
        match self {
            Self::Workload(id) => Some(id),
            Self::Process(_) => None,
        }
    }
}

/// A runtime's users, each with the revisions that it was seen to run from or to have mounted.
pub type Users = BTreeMap<User, BTreeSet<Revision>>;

/// A process that runs from a revision.
pub struct Sighting {
    /// The revision that its program is in.
    pub revision: Revision,
    /// Its own command line, and then its parent's.
    pub command_lines: Vec<String>,
}

/// The revisions that a pod's processes run from. The set is empty unless one of `processes` names
/// the pod's sandbox, since only such a process shows which revision started the pod.
///
/// gVisor's shim calls the runsc that was current when each container started, so a container that
/// has restarted needs a later revision than its sandbox does.
pub fn revisions_seen(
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

/// The replaced revisions that a process has mounted anything from, going by its `mountinfo`.
///
/// A line's fourth field is the mount's source, with its links followed. That path starts at the top
/// of its filesystem, which need not be the node's `/`, so only the revision's name is looked for.
pub fn revisions_mounted(retired: &Retired, mountinfo: &str) -> BTreeSet<Revision> {
    let sources = mountinfo.lines().filter_map(|line| line.split(' ').nth(3));
    let names = BTreeSet::from_iter(sources.flat_map(|source| source.split('/')));
    retired.keys().filter(|revision| names.contains(revision.as_str())).cloned().collect()
}

/// The replaced revisions that are still in use.
///
/// A pod keeps the revisions that its processes run from or, if none is seen, the one that was
/// current when it started. So one long-lived pod keeps one revision, however many come after it.
pub fn still_in_use(retired: &Retired, users: &Users) -> Retired {
    let placed: BTreeSet<&String> = retired.values().flatten().flatten().collect();
    let mut kept = Retired::new();
    for (revision, recorded) in retired {
        let keeps = |user: &User, seen_in: &BTreeSet<Revision>| match (user, recorded) {
            (User::Workload(id), Some(recorded)) if seen_in.is_empty() => recorded.contains(id),
            (User::Workload(id), None) if seen_in.is_empty() => !placed.contains(id),
            _ => seen_in.contains(revision),
        };
        let keepers = Vec::from_iter(users.iter().filter(|(user, seen_in)| keeps(user, seen_in)));
        if !keepers.is_empty() {
            let ids = keepers.into_iter().filter_map(|(user, _)| user.id().cloned());
            kept.insert(revision.clone(), Some(ids.collect()));
        }
    }
    kept
}

/// The revisions of an undone install that are still in use. Every pod calls its OCI runtime by way of
/// `current`, whichever revision it started under, so all stay until the last pod has ended.
pub fn still_called(retired: &Retired, users: &Users) -> Retired {
    if users.is_empty() {
        return Retired::new();
    }
    let keepers: BTreeSet<String> = users.keys().filter_map(User::id).cloned().collect();
    retired.keys().map(|revision| (revision.clone(), Some(keepers.clone()))).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn revision(number: u32) -> Revision {
        format!("{number:016x}").parse().unwrap()
    }

    fn users(list: &[(&str, &[u32])]) -> Users {
        let seen = |numbers: &[u32]| numbers.iter().copied().map(revision).collect();
        list.iter().map(|(id, numbers)| (User::Workload((*id).to_owned()), seen(numbers))).collect()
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
    fn a_container_keeps_the_revision_that_it_has_mounted() {
        let retired = Retired::from([1, 2, 3].map(|number| (revision(number), None)));
        let mountinfo = format!(
            "70 60 8:1 /shimwright/a/{}/lib /opt/lib ro - ext4 /dev/sda1 rw\n\
             71 60 8:1 /data /mnt/{} rw - ext4 /dev/sda1 rw\n",
            revision(1),
            revision(2)
        );
        let container = User::Workload("c0ffee".to_owned());
        let users = Users::from([(container, revisions_mounted(&retired, &mountinfo))]);
        assert_eq!(Vec::from_iter(still_in_use(&retired, &users).keys()), [&revision(1)]);
    }

    #[test]
    fn a_process_outside_any_container_keeps_its_revision_and_is_not_recorded() {
        let process = Users::from([(User::Process(7), BTreeSet::from([revision(1)]))]);
        let retired = Retired::from([1, 2].map(|number| (revision(number), None)));
        let kept = still_in_use(&retired, &process);
        assert_eq!(kept, Retired::from([(revision(1), Some(BTreeSet::new()))]));
        assert_eq!(still_in_use(&kept, &process), kept);
        assert!(still_in_use(&kept, &Users::new()).is_empty());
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
