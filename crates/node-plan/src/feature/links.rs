//! A runtime's symbolic links outside its own directory.

use std::collections::{BTreeMap, BTreeSet};

use camino::{Utf8Path, Utf8PathBuf};
use shimwright_api::Payload;

use super::contract::{Demand, Feature, NeededFact};
use super::loss::Loss;
use crate::boot_files::BootFile;
use crate::builder::{Context, PlanBuilder};
use crate::change::Change;
use crate::facts::Daemon;
use crate::files::NodeFiles;
use crate::placement::Placement;
use crate::record::{Manager, Record, Swap};
use crate::refusal::Refusal;

pub(super) struct Links;

/// The links that a payload asks for.
#[derive(Default)]
struct Wanted {
    /// The target of each link, by the link's path.
    targets: BTreeMap<Utf8PathBuf, Utf8PathBuf>,
    /// The links that may take the place of something that is someone else's.
    adopting: BTreeSet<Utf8PathBuf>,
}

impl Feature for Links {
    fn plan(&self, cx: &Context<'_>, out: &mut PlanBuilder) -> Result<(), Refusal> {
        for change in cx.changes {
            let wanted = wanted_by(cx, change)?;
            ensure_no_other_runtime_has(&wanted, &out.plan.next, change)?;
            let old = match out.plan.next.directories.get_mut(change.name()) {
                Some(directory) => std::mem::replace(&mut directory.links, wanted.targets.clone()),
                None => BTreeMap::new(),
            };
            let going = old.keys().filter(|path| !wanted.targets.contains_key(*path));
            for path in going.chain(wanted.targets.keys()) {
                for swap in swaps_for(cx.files, path, old.get(path), &wanted)? {
                    ensure_it_can_be_put_back(cx, change, &swap)?;
                    out.add_link(swap);
                }
            }
        }
        Ok(())
    }

    fn needed_facts<'a>(&self, _record: &'a Record, _change: &'a Change) -> Vec<NeededFact<'a>> {
        Vec::new()
    }

    /// Runtimes cannot share a link even if they agree on it, so the plan refuses the second one.
    fn demands(&self, _payload: &Payload) -> Vec<Demand> {
        Vec::new()
    }

    fn watch(&self, cx: &Context<'_>, _planned: &PlanBuilder) -> Result<Vec<Utf8PathBuf>, Refusal> {
        let mut paths = Vec::new();
        for change in cx.changes {
            paths.extend(wanted_by(cx, change)?.targets.into_keys());
        }
        Ok(paths)
    }

    fn boot_files(&self) -> &'static [BootFile] {
        &[]
    }

    /// The host finds the links again, since they lead into the install root.
    fn loss_with_record(&self) -> Option<Loss> {
        None
    }

    fn joins_a_withdrawal(&self) -> bool {
        true
    }
}

fn wanted_by(cx: &Context<'_>, change: &Change) -> Result<Wanted, Refusal> {
    let mut wanted = Wanted::default();
    let Some(payload) = change.payload() else { return Ok(wanted) };
    let placement = cx.place(cx.record, change.name(), payload)?;
    for link in &payload.links {
        let path = placement.inside(link.path.as_str());
        ensure_outside_install_root(cx.files, &placement, &path)?;
        if link.adopt {
            wanted.adopting.insert(path.clone());
        }
        wanted.targets.insert(path, placement.inside(link.target.as_str()));
    }
    Ok(wanted)
}

/// Refuses a link inside any runtime's directory. It would be swept away with an old revision, or
/// end up among another runtime's files.
fn ensure_outside_install_root(
    files: &dyn NodeFiles,
    placement: &Placement,
    link: &Utf8Path,
) -> Result<(), Refusal> {
    let real_parent = |path: &Utf8Path| files.resolved(path.parent()?);
    if let Some(install_root) = real_parent(&placement.directory)
        && let Some(folder) = real_parent(link)
        && folder.starts_with(&install_root)
        && folder != install_root
    {
        return Err(Refusal::LinkInInstallRoot { link: link.to_owned(), install_root });
    }
    Ok(())
}

fn ensure_no_other_runtime_has(
    wanted: &Wanted,
    next: &Record,
    change: &Change,
) -> Result<(), Refusal> {
    let others = next.directories.iter().filter(|(name, _)| *name != change.name());
    let mut theirs = others.flat_map(|(_, directory)| directory.links.keys());
    match theirs.find(|path| wanted.targets.contains_key(*path)) {
        Some(path) => Err(Refusal::Taken(path.clone())),
        None => Ok(()),
    }
}

/// Refuses to move someone else's files aside where only a person can restart the node. There the
/// proof comes after the journal is gone, and only the journal knows how to put those files back. A
/// repair may move them, since it has no earlier state to go back to.
fn ensure_it_can_be_put_back(
    cx: &Context<'_>,
    change: &Change,
    swap: &Swap,
) -> Result<(), Refusal> {
    let service = cx.facts.daemon.as_ref().and_then(Daemon::service);
    if let Swap::MoveAside { path, .. } = swap
        && service.is_some_and(|service| service.manager == Manager::Person)
        && !Change::are_repair(&[change], cx.record)
    {
        return Err(Refusal::AdoptionWithNoUndo(path.clone()));
    }
    Ok(())
}

/// The swaps for one path. `recorded` is the target that we last gave a link there.
fn swaps_for(
    files: &dyn NodeFiles,
    path: &Utf8Path,
    recorded: Option<&Utf8PathBuf>,
    wanted: &Wanted,
) -> Result<Vec<Swap>, Refusal> {
    let before = files.link_target(path);
    let after = wanted.targets.get(path).cloned();
    let is_ours_or_free = match &before {
        Some(target) => recorded == Some(target) || before == after,
        None => !files.has(path),
    };
    if is_ours_or_free {
        return Ok(vec![Swap::Link { path: path.to_owned(), before, after }]);
    }
    // Someone has put their own thing where our link was, and a removal leaves that alone.
    if after.is_none() {
        return Ok(Vec::new());
    }
    if !wanted.adopting.contains(path) {
        return Err(Refusal::Taken(path.to_owned()));
    }
    let to = Utf8PathBuf::from(format!("{path}.before-shimwright"));
    if files.has(&to) || files.link_target(&to).is_some() {
        return Err(Refusal::Taken(to));
    }
    Ok(vec![
        Swap::MoveAside { path: path.to_owned(), to },
        Swap::Link { path: path.to_owned(), before: None, after },
    ])
}
