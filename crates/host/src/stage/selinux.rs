//! Gives a runtime's files their SELinux labels, and finds those that a relabel has taken.

use std::collections::BTreeMap;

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

type Kinds = BTreeMap<Utf8PathBuf, FileKind>;
/// Files with a wrong label, each with the label that it needs.
pub(crate) type WrongLabels = BTreeMap<Utf8PathBuf, String>;

/// Labels a `revision` that has just been built in a runtime's `directory`. A repair puts it in the
/// place of a live one, so it must work before [`label_runtime`] has seen it.
pub(super) fn label_revision(
    root: &Root,
    directory: &Utf8Path,
    revision: &Utf8Path,
    inventory: &Inventory,
) -> Result<(), Error> {
    let labels = node_labels(root, directory, None);
    if labels == NodeLabels::default() {
        return Ok(());
    }
    correct(root, &wrong_among(root, &labels, kinds_in(revision, inventory)))
}

/// Corrects all of a runtime's [`wrong_labels`].
pub(crate) fn label_runtime(
    node: &Node,
    record: &Record,
    name: &Name,
    payload: &Payload,
    daemon: Option<&Daemon>,
) -> Result<(), Error> {
    let daemon = daemon.map(|daemon| daemon.own.path.as_path());
    correct(&node.root, &wrong_labels(node, record, name, payload, daemon)?)
}

/// Corrects the [`wrong_labels`] of every runtime, before the daemon has started. It gives the first
/// failure, once each runtime has been tried.
pub(crate) fn label_at_boot(node: &Node, record: &Record) -> Result<(), Error> {
    let daemon = daemon_at_boot(record, |path| node.root.exists(path));
    let mut outcome = Ok(());
    for (name, payload) in &record.runtimes {
        let wrong = wrong_labels(node, record, name, payload, daemon);
        outcome = outcome.and(wrong.and_then(|wrong| correct(&node.root, &wrong)));
    }
    outcome
}

/// Looks at the guard's program, and at every revision of a runtime, since pods may still run from
/// an old one. `daemon` is the daemon's own binary.
pub(crate) fn wrong_labels(
    node: &Node,
    record: &Record,
    name: &Name,
    payload: &Payload,
    daemon: Option<&Utf8Path>,
) -> Result<WrongLabels, Error> {
    let root = &node.root;
    let placement = node.place(record, name, payload)?;
    let labels = node_labels(root, &placement.directory, daemon);
    if labels == NodeLabels::default() {
        return Ok(WrongLabels::new());
    }
    let mut kinds = Kinds::new();
    kinds.extend(recorded_program(record).map(|guard| (guard.clone(), FileKind::Program)));
    if let Some(directory) = record.directories.get(name) {
        let directory = root.real(&directory.path).map_err(failed("open", &directory.path))?;
        for entry in root.names(&directory)? {
            let path = directory.join(&entry);
            if entry == CURRENT {
                kinds.insert(path, FileKind::FolderOrLink);
            } else if let Some(inventory) = Inventory::load(root, &path) {
                kinds.extend(kinds_in(&path, &inventory));
            }
        }
        kinds.insert(directory, FileKind::FolderOrLink);
    }
    // A program may be a link. If it leads out of the revision, its file is not ours to label.
    for program in daemons_programs(&placement, payload) {
        if let Ok(file) = root.real(&program)
            && let Some(kind) = kinds.get_mut(&file)
        {
            *kind = FileKind::DaemonsProgram;
        }
    }
    Ok(wrong_among(root, &labels, kinds))
}

fn kinds_in(revision: &Utf8Path, inventory: &Inventory) -> Kinds {
    let mut kinds = Kinds::from([(revision.to_owned(), FileKind::FolderOrLink)]);
    for (path, entry) in &inventory.entries {
        kinds.insert(revision.join(path), FileKind::in_revision(path, entry));
    }
    kinds
}

fn wrong_among(root: &Root, labels: &NodeLabels, kinds: Kinds) -> WrongLabels {
    let mut wrong = WrongLabels::new();
    for (path, kind) in kinds {
        if let Some(label) = labels.correction(kind, root.label(&path).as_deref())
            && root.has_entry(&path)
        {
            wrong.insert(path, label.to_owned());
        }
    }
    wrong
}

fn correct(root: &Root, wrong: &WrongLabels) -> Result<(), Error> {
    wrong.iter().try_for_each(|(path, label)| root.set_label(path, label))
}
