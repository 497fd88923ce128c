//! What is in use, going by what containers really run. Unknown means in use, and the dead never count.

mod rules;
pub(crate) mod workloads;

use std::collections::BTreeSet;

use camino::Utf8PathBuf;
use shimwright_api::{Handler, Name, Payload, Revision};

pub(crate) use self::rules::Workload;
use self::rules::{Parts, Sighting, Users};
use self::workloads::resolve;
use crate::bundle::Bundle;
use crate::keeper::Keeper;
use crate::placement::{Placement, files_of};
use crate::process::Process;
use crate::record::Record;
use crate::socket::Socket;
use crate::{Change, Error, Host};

impl Host {
    /// A running pod needs its handler to restart a container, and its programs' paths to be
    /// entered, to be stopped, and to survive a restart of the daemon.
    pub(crate) async fn ensure_nothing_in_use_goes(
        &self,
        record: &Record,
        change: &Change,
    ) -> Result<(), Error> {
        let (Some(old), Some(socket)) = (record.runtimes.get(change.name()), &self.socket) else {
            return Ok(());
        };
        let placement = self.place(record, change.name(), old)?;
        let going = self.parts_that_go(&placement, old, change.payload());
        // A machine that only loads modules may never have run a container runtime.
        let has_no_containers = going.handlers.is_empty() && !self.root.exists(&socket.0);
        if going == Parts::default() || has_no_containers {
            return Ok(());
        }
        let users = workloads::find(&self.root, socket, |found| going.are_used_by(found)).await?;
        let names: BTreeSet<String> = users.into_iter().map(|user| user.name).collect();
        let pods = Vec::from_iter(names);
        if pods.is_empty() {
            Ok(())
        } else if going.handlers.is_empty() {
            Err(Error::FilesInUse { pods })
        } else {
            Err(Error::PodsRunning { handlers: going.handlers, pods })
        }
    }

    fn parts_that_go(&self, placement: &Placement, old: &Payload, new: Option<&Payload>) -> Parts {
        let is_ours =
            |path: &Utf8PathBuf| files_of(old).is_some() && path.starts_with(&placement.directory);
        let goes = |handler: &&Handler| {
            let Some(binary) = placement.binary(handler) else { return false };
            let successor = new.and_then(|new| new.handler(handler.name.as_str()));
            let Some(new_binary) = successor.and_then(|next| placement.binary(next)) else {
                return true;
            };
            let supplies_snapshotter = |payload: &Payload| {
                let wanted = handler.containerd.snapshotter.as_ref();
                payload.snapshotters.iter().any(|supplied| Some(&supplied.name) == wanted)
            };
            is_ours(&binary) && new_binary != binary
                || supplies_snapshotter(old) && !new.is_some_and(supplies_snapshotter)
        };
        let binaries = |payload: &Payload| -> Vec<Utf8PathBuf> {
            payload.handlers.iter().filter_map(|handler| placement.binary(handler)).collect()
        };
        let links = |payload: &Payload| -> Vec<Utf8PathBuf> {
            payload.links.iter().map(|link| placement.inside(link.path.as_str())).collect()
        };
        let mut files = match new {
            Some(new) => without(binaries(old), &binaries(new)),
            None => vec![placement.directory.clone()],
        };
        files.retain(is_ours);
        Parts {
            handlers: old.handlers.iter().filter(goes).map(|going| going.name.clone()).collect(),
            files: files.iter().map(|file| resolve(&self.root, file)).collect(),
            links: without(links(old), &new.map(links).unwrap_or_default()),
        }
    }

    /// Drops from the record each replaced revision that no live workload keeps.
    pub(crate) async fn release_retired(&self, record: &mut Record) -> Result<(), Error> {
        for (name, directory) in &mut record.directories {
            if directory.retired.is_empty() {
                continue;
            }
            let users = match (&self.socket, record.runtimes.get(name)) {
                (Some(socket), Some(payload)) => {
                    self.users_of(socket, payload, &directory.path).await?
                }
                _ => Users::new(),
            };
            directory.retired = rules::still_in_use(&directory.retired, &users);
        }
        Ok(())
    }

    async fn users_of(
        &self,
        socket: &Socket,
        payload: &Payload,
        directory: &Utf8PathBuf,
    ) -> Result<Users, Error> {
        let directory = resolve(&self.root, directory);
        let handlers: Vec<Name> = payload.handlers.iter().map(|own| own.name.clone()).collect();
        let whole = Parts { handlers, files: vec![directory.clone()], links: Vec::new() };
        // A pod that could do with the node's other runc still has the state that ours wrote.
        let calls_it = |workload: &Workload| {
            let called = workload.oci_runtime.as_ref();
            let program = called.and_then(|name| self.root.programs_named(name.as_str()).next());
            program.is_some_and(|path| resolve(&self.root, &path).real.starts_with(&directory.real))
        };
        let is_user = |workload: &Workload| whole.are_used_by(workload) || calls_it(workload);
        let found = workloads::find(&self.root, socket, is_user).await?;
        let containers = self.containers_and_sandboxes(socket).await?;
        let processes = Vec::from_iter(Process::all().filter_map(|process| {
            let revision = revision_run_by(process, &directory.real)?;
            let with_parent = process.lineage().take(2).map(|process| process.text("cmdline"));
            Some(Sighting { revision, command_lines: with_parent.collect() })
        }));
        let seen_in = |user: Workload| {
            let own = containers.iter().filter(|(_, sandbox)| *sandbox == user.id);
            let own = Vec::from_iter(own.map(|(container, _)| container.as_str()));
            let revisions = rules::revisions_seen(&processes, &user.id, &own);
            (user.id, revisions)
        };
        let mut users: Users = found.into_iter().map(seen_in).collect();
        if socket.status(&self.root).await?.containerd.is_none() {
            users.extend(shims_run_from(&directory.real));
        }
        Ok(users)
    }

    /// The id of each of containerd's containers that is in a pod, with that of its sandbox.
    async fn containers_and_sandboxes(
        &self,
        socket: &Socket,
    ) -> Result<Vec<(String, String)>, Error> {
        let Some(containerd) = socket.status(&self.root).await?.containerd else {
            return Ok(Vec::new());
        };
        let bundles = Bundle::all(&self.root, &containerd)?.into_iter();
        let ids = |bundle: Bundle| {
            let sandbox = bundle.owner(&self.root)?.sandbox;
            Some((bundle.task.container, sandbox))
        };
        Ok(bundles.filter_map(ids).collect())
    }
}

fn without(mut paths: Vec<Utf8PathBuf>, staying: &[Utf8PathBuf]) -> Vec<Utf8PathBuf> {
    paths.retain(|path| !staying.contains(path));
    paths
}

/// Under CRI-O each container may have a shim of its own, which does not name its pod. It lives until
/// its container is deleted, even long after the pod has ended, and needs its files for that.
fn shims_run_from(directory: &Utf8PathBuf) -> Users {
    let user = |keeper: Keeper| {
        let revision = revision_run_by(keeper.process, directory)?;
        Some((format!("process {}", keeper.process.pid), BTreeSet::from([revision])))
    };
    Keeper::all().into_iter().filter_map(user).collect()
}

/// The revision in a runtime's `directory` that a process was started from, if any.
fn revision_run_by(process: Process, directory: &Utf8PathBuf) -> Option<Revision> {
    process.executable().ok()?.strip_prefix(directory).ok()?.iter().next()?.parse().ok()
}
