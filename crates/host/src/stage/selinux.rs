//! Gives a runtime's files their SELinux labels, and finds those that a relabel has taken.

use std::collections::BTreeSet;

use camino::{Utf8Path, Utf8PathBuf};
use shimwright_api::{Name, Payload};
use shimwright_node_plan::facts::Daemon;
use shimwright_node_plan::paths::CURRENT;
use shimwright_node_plan::record::{Inventory, Record};
use shimwright_node_plan::selinux::{FileKind, NodeLabels, daemon_at_boot, daemons_programs};

use crate::guard::install::recorded_program;
use crate::interface::error::Error;
use crate::node::context::Node;
use crate::sys::root::{Root, failed};
use crate::sys::selinux::node_labels;

/// Labels a `revision` that has just been built in a runtime's `directory`. A repair puts it in the
/// place of a live one, so it must work before [`label_runtime`] has seen it.
pub(super) fn label_revision(
    root: &Root,
    directory: &Utf8Path,
    revision: &Utf8Path,
) -> Result<(), Error> {
    let labels = node_labels(root, directory, None);
    if labels == NodeLabels::default() {
        return Ok(());
    }
    each_in_revision(
        root,
        revision,
        &mut |path, kind| match correction(root, &labels, path, kind) {
            Some(label) => root.set_label(path, label),
            None => Ok(()),
        },
    )
}

/// Corrects each wrong label of a runtime's.
pub(crate) fn label_runtime(
    node: &Node,
    record: &Record,
    name: &Name,
    payload: &Payload,
    daemon: Option<&Daemon>,
) -> Result<(), Error> {
    let daemon = daemon.map(|daemon| daemon.own.path.as_path());
    each_wrong_label(node, record, name, payload, daemon, |path, label| {
        node.root.set_label(path, label)
    })
}

/// Corrects the wrong labels of every runtime, before the daemon has started. It gives the first
/// failure, once each runtime has been tried.
pub(crate) fn label_at_boot(node: &Node, record: &Record) -> Result<(), Error> {
    let daemon = daemon_at_boot(record, |path| node.root.exists(path));
    let correct = |path: &Utf8Path, label: &str| node.root.set_label(path, label);
    let mut outcome = Ok(());
    for (name, payload) in &record.runtimes {
        outcome = outcome.and(each_wrong_label(node, record, name, payload, daemon, correct));
    }
    outcome
}

/// The first of a runtime's paths, in their order, that has a wrong label. `daemon` is the daemon's
/// own binary.
pub(crate) fn first_mislabelled(
    node: &Node,
    record: &Record,
    name: &Name,
    payload: &Payload,
    daemon: Option<&Utf8Path>,
) -> Result<Option<Utf8PathBuf>, Error> {
    let mut first: Option<Utf8PathBuf> = None;
    each_wrong_label(node, record, name, payload, daemon, |path, _| {
        if first.as_deref().is_none_or(|first| path < first) {
            first = Some(path.to_owned());
        }
        Ok(())
    })?;
    Ok(first)
}

/// Gives `visit` each path with a wrong label, and the label that it needs. Looks at the guard's
/// program, and at every revision of a runtime, since pods may still run from an old one.
fn each_wrong_label(
    node: &Node,
    record: &Record,
    name: &Name,
    payload: &Payload,
    daemon: Option<&Utf8Path>,
    mut visit: impl FnMut(&Utf8Path, &str) -> Result<(), Error>,
) -> Result<(), Error> {
    let root = &node.root;
    let placement = node.place(record, name, payload)?;
    let labels = node_labels(root, &placement.directory, daemon);
    if labels == NodeLabels::default() {
        return Ok(());
    }
    // A program may be a link. If it leads out of the revision, its file is not ours to label, and
    // is never looked at below.
    let named = daemons_programs(&placement, payload);
    let programs: BTreeSet<Utf8PathBuf> =
        named.iter().filter_map(|program| root.real(program).ok()).collect();
    let mut look_at = |path: &Utf8Path, kind: FileKind| {
        let kind = if programs.contains(path) { FileKind::DaemonsProgram } else { kind };
        match correction(root, &labels, path, kind) {
            Some(label) => visit(path, label),
            None => Ok(()),
        }
    };
    if let Some(guard) = recorded_program(record) {
        look_at(guard, FileKind::Program)?;
    }
    let Some(directory) = record.directories.get(name) else { return Ok(()) };
    let directory = root.real(&directory.path).map_err(failed("open", &directory.path))?;
    look_at(&directory, FileKind::FolderOrLink)?;
    for entry in root.names(&directory)? {
        let path = directory.join(&entry);
        if entry == CURRENT {
            look_at(&path, FileKind::FolderOrLink)?;
        } else {
            each_in_revision(root, &path, &mut look_at)?;
        }
    }
    Ok(())
}

/// Gives `visit` all that a revision's inventory lists, and the revision's directory, until it fails.
/// A directory with no inventory is no revision.
fn each_in_revision(
    root: &Root,
    revision: &Utf8Path,
    visit: &mut dyn FnMut(&Utf8Path, FileKind) -> Result<(), Error>,
) -> Result<(), Error> {
    let mut outcome = Ok(());
    let inventory = Inventory::scan(root, revision, |path, entry| {
        if outcome.is_ok() {
            outcome = visit(&revision.join(&path), FileKind::in_revision(&path, &entry));
        }
    });
    outcome?;
    if inventory.is_some() { visit(revision, FileKind::FolderOrLink) } else { Ok(()) }
}

/// The label that `path` needs, if it is there and has a wrong one.
fn correction<'a>(
    root: &Root,
    labels: &'a NodeLabels,
    path: &Utf8Path,
    kind: FileKind,
) -> Option<&'a str> {
    let label = labels.correction(kind, root.label(path).as_deref())?;
    root.has_entry(path).then_some(label)
}
