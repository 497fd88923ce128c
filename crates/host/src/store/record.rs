//! The record's file, and its copy in the install root, from which a lost record comes back.
//!
//! The copy is there while a runtime is installed. It is read only when the record is lost.

use camino::{Utf8Path, Utf8PathBuf};
use shimwright_node_plan::paths::RECORD;
use shimwright_node_plan::record::{Record, format};
use shimwright_node_plan::salvage::record_copy::{self, CopyPlace, is_outdated};

use crate::interface::error::Error;
use crate::node::context::Node;
use crate::sys::root::{Root, draft};

/// The record's copy, in the install root.
const SPARE: &str = ".record.json";

/// Writes the record and its copy, each only if it differs.
pub(crate) fn save_record(root: &Root, record: &Record) -> Result<(), Error> {
    let text = record.text()?;
    if text != root.text(RECORD.into())? {
        match &text {
            Some(text) => root.write(RECORD.into(), text)?,
            None => root.remove(RECORD.into())?,
        }
    }
    update_spare(root, record, text.as_deref())
}

/// Creates directories. Each missing level is first saved in the record, so that it can be removed
/// again even if the installer dies here.
pub(crate) fn create_directories(
    root: &Root,
    record: &mut Record,
    paths: &[Utf8PathBuf],
) -> Result<(), Error> {
    let levels = paths.iter().flat_map(|path| path.ancestors());
    record.created.extend(levels.filter(|level| !root.exists(level)).map(Utf8Path::to_owned));
    save_record(root, record)?;
    for path in paths {
        root.create_directory(path)?;
    }
    Ok(())
}

/// Makes the copy say `text`, which is the record's, or deletes it once no runtime needs it.
fn update_spare(root: &Root, record: &Record, text: Option<&str>) -> Result<(), Error> {
    for CopyPlace { install_root, is_needed } in record_copy::places(record) {
        let path = install_root.join(SPARE);
        match text {
            Some(text) if is_needed => write_if_changed(root, &path, text),
            _ => root.remove(&draft(&path)).and_then(|()| root.remove(&path))?,
        }
    }
    Ok(())
}

/// Writes the record's copy. A failure is only logged, since a full or read-only install root must
/// not fail a change that has been made.
fn write_if_changed(root: &Root, path: &Utf8Path, text: &str) {
    let is_current = root.text(path).is_ok_and(|found| found.as_deref() == Some(text));
    if !is_current
        && path.parent().is_some_and(|top| root.exists(top))
        && let Err(error) = root.write(path, text)
    {
        tracing::warn!(%error, "cannot keep a copy of the record");
    }
}

/// The record, or its copy if it is lost. It writes nothing.
pub(crate) fn read_record(node: &Node) -> Result<Record, Error> {
    if let Some(record) = format::load(&node.root, RECORD.into())? {
        return Ok(record);
    }
    let Some(path) = spare_path(node) else { return Ok(Record::default()) };
    let spare = format::load::<Record>(&node.root, &path)?;
    Ok(spare.filter(|spare| !is_outdated(&node.root, spare)).unwrap_or_default())
}

/// Puts a lost record back, or else brings its copy up to date. The caller holds the lock.
pub(crate) fn restore_record(node: &Node) -> Result<(), Error> {
    let record = read_record(node)?;
    if node.root.exists(RECORD) {
        return update_spare(&node.root, &record, record.text()?.as_deref());
    }
    if record == Record::default() {
        return spare_path(node).map_or(Ok(()), |outdated| node.root.remove(&outdated));
    }
    tracing::warn!("{RECORD} was lost; putting it back from its copy");
    save_record(&node.root, &record)
}

fn spare_path(node: &Node) -> Option<Utf8PathBuf> {
    Some(node.install_root().ok()?.join(SPARE))
}
