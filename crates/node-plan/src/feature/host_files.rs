//! A runtime's text files outside its own directory.

use std::collections::BTreeSet;
use std::io;

use camino::{Utf8Path, Utf8PathBuf};
use shimwright_api::{HostFile, Name, Payload};

use super::contract::{Demand, Feature, NeededFact};
use super::loss::Loss;
use crate::boot_files::BootFile;
use crate::builder::{Context, PlanBuilder};
use crate::change::Change;
use crate::file_state::FileState;
use crate::files::cannot;
use crate::placement::install_root;
use crate::record::{Engine, HeldFile, Record, Step, Swap};
use crate::refusal::Refusal;

pub(super) struct HostFiles;

impl Feature for HostFiles {
    fn plan(&self, cx: &Context<'_>, out: &mut PlanBuilder) -> Result<(), Refusal> {
        let mut released = BTreeSet::new();
        for (path, held) in &mut out.plan.next.host_files {
            for change in cx.changes {
                if held.runtimes.remove(change.name()) {
                    released.insert(path.clone());
                }
            }
        }
        for change in cx.changes {
            for file in change.payload().into_iter().flat_map(|payload| &payload.host_files) {
                hold(cx, out, change.name(), file)?;
            }
        }
        for path in released {
            put_back(cx, out, path)?;
        }
        Ok(())
    }

    fn needed_facts<'a>(&self, _record: &'a Record, _change: &'a Change) -> Vec<NeededFact<'a>> {
        Vec::new()
    }

    fn demands(&self, payload: &Payload) -> Vec<Demand> {
        let demand = |file: &HostFile| Demand {
            subject: subject(&file.plain_path()),
            value: format!("{:o} {}", file.mode_bits(), file.content),
        };
        payload.host_files.iter().map(demand).collect()
    }

    fn watch(&self, cx: &Context<'_>, _planned: &PlanBuilder) -> Result<Vec<Utf8PathBuf>, Refusal> {
        let payloads = cx.changes.iter().filter_map(|change| change.payload());
        let files = payloads.flat_map(|payload| &payload.host_files);
        Ok(files.map(|file| Utf8PathBuf::from(file.plain_path())).collect())
    }

    fn boot_files(&self) -> &'static [BootFile] {
        &[]
    }

    fn loss_with_record(&self) -> Option<Loss> {
        Some(Loss {
            rank: 2,
            what: "host files",
            found_as_wanted: Some(found_as_wanted),
            ownerless: None,
        })
    }

    fn joins_a_withdrawal(&self) -> bool {
        false
    }
}

fn subject(path: &str) -> String {
    format!("the host file {path}")
}

/// The runtime's host files that the node already had, with the same text and mode.
fn found_as_wanted(record: &Record, runtime: &Name, _installed: &Payload) -> Vec<String> {
    let mut found = Vec::new();
    for (path, held) in &record.host_files {
        let is_same = held.own.as_ref().is_some_and(|own| own.is_like(&held.ours));
        if is_same && held.runtimes.contains(runtime) {
            found.push(subject(path.as_str()));
        }
    }
    found
}

/// Notes in the next record that `runtime` wants `file`, and plans to write the file unless the
/// node has it already.
fn hold(
    cx: &Context<'_>,
    out: &mut PlanBuilder,
    runtime: &Name,
    file: &HostFile,
) -> Result<(), Refusal> {
    let path = real_path(cx, &out.plan.next, file)?;
    let now = state_of(cx, &path)?;
    let ours = FileState { text: file.content.to_string(), mode: file.mode_bits(), owner: None };
    let held = out.plan.next.host_files.entry(path.clone()).or_insert_with(|| HeldFile {
        runtimes: BTreeSet::new(),
        ours: ours.clone(),
        own: now.clone(),
    });
    // Two different paths can lead to one file through links. Demands compare only the paths, so
    // this conflict is found here.
    if let Some(other) = held.runtimes.first()
        && held.ours != ours
    {
        let runtimes = [other.clone(), runtime.clone()];
        return Err(Refusal::Clash { subject: subject(path.as_str()), runtimes });
    }
    held.runtimes.insert(runtime.clone());
    held.ours = ours.clone();
    let owner = held.own.as_ref().and_then(|own| own.owner.clone());
    let is_planned = out.plan.swaps().any(|swap| swap.path() == path);
    if !is_planned && !now.as_ref().is_some_and(|now| now.is_like(&ours)) {
        let after = Some(FileState { owner, ..ours });
        out.add_setting(Step::Swap(Swap::HostFile { path, before: now, after }));
    }
    Ok(())
}

/// Gives the node its own file back, if no runtime wants `path` any more and nobody has changed it.
fn put_back(cx: &Context<'_>, out: &mut PlanBuilder, path: Utf8PathBuf) -> Result<(), Refusal> {
    let files = &mut out.plan.next.host_files;
    if files.get(&path).is_some_and(|held| !held.runtimes.is_empty()) {
        return Ok(());
    }
    let Some(held) = files.remove(&path) else { return Ok(()) };
    let now = match state_of(cx, &path) {
        Err(Refusal::NotText(_)) => return Ok(()),
        found => found?,
    };
    if now.as_ref().is_some_and(|now| now.is_like(&held.ours)) {
        out.add_setting(Step::Swap(Swap::HostFile { path, before: now, after: held.own }));
    }
    Ok(())
}

fn state_of(cx: &Context<'_>, path: &Utf8Path) -> Result<Option<FileState>, Refusal> {
    cx.files.file_state(path).map_err(|cause| match cause.kind() {
        io::ErrorKind::InvalidData => Refusal::NotText(path.to_owned()),
        _ => cannot("read", path)(cause),
    })
}

/// Where the file's path leads on this node, if a file may be written there.
fn real_path(cx: &Context<'_>, next: &Record, file: &HostFile) -> Result<Utf8PathBuf, Refusal> {
    let plain = Utf8PathBuf::from(file.plain_path());
    let Some(real) = cx.files.resolved(&plain) else { return Err(Refusal::NotText(plain)) };
    let inside = |tree: &Utf8Path| -> Option<Utf8PathBuf> {
        Some(real.strip_prefix(cx.files.resolved(tree)?).ok()?.to_owned())
    };
    // A protected path may itself be a link, so the file is also judged by its name through each.
    let trees = HostFile::PROTECTED_PATHS.iter().copied().map(Utf8Path::new);
    let other_names = trees.filter_map(|tree| Some(tree.join(inside(tree)?)));
    let mut names = [plain, real.clone()].into_iter().chain(other_names);
    let is_protected = names.any(|name| HostFile::is_protected(name.as_str()))
        || protected_on_node(cx, next).iter().any(|tree| inside(tree).is_some());
    if is_protected {
        return Err(Refusal::ProtectedPath { path: file.path.clone(), real: real.clone() });
    }
    Ok(real.clone())
}

/// The paths that are protected on this node, and not on every node.
fn protected_on_node(cx: &Context<'_>, next: &Record) -> Vec<Utf8PathBuf> {
    let mut paths =
        Vec::from_iter(install_root(cx.facts.machine.install_root.as_deref(), cx.files).ok());
    paths.extend(next.directories.values().map(|directory| directory.path.clone()));
    let links = next.runtimes.values().flat_map(|payload| &payload.links);
    paths.extend(links.map(|link| Utf8PathBuf::from(link.path.as_str())));
    for engine in cx.facts.engine.iter().chain(&cx.record.engine) {
        match engine {
            Engine::Containerd { config, .. } => paths.push(config.clone()),
            Engine::Crio { config, drop_ins, .. } => {
                paths.extend([config.clone(), drop_ins.clone()])
            }
        }
    }
    paths
}
