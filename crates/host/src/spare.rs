//! A copy of the record in the install root, from which a lost one comes back.
//!
//! It is there while a runtime is installed. Nothing else rests on it.

use std::collections::BTreeSet;

use camino::{Utf8Path, Utf8PathBuf};

use crate::placement::{CURRENT, files_of};
use crate::record::{RECORD, Record};
use crate::root::{Root, draft};
use crate::{Error, Host, stored};

const SPARE: &str = ".record.json";
/// The folder of the guard's program, in the install root.
pub(crate) const TOOLS: &str = ".bin";

impl Record {
    /// Makes the copy say `text`, which is this record's, or deletes it once no runtime needs it.
    pub(crate) fn update_spare(&self, root: &Root, text: Option<&str>) -> Result<(), Error> {
        let mut in_use = BTreeSet::new();
        let mut known = BTreeSet::new();
        for (name, directory) in &self.directories {
            known.extend(directory.path.parent());
            if self.runtimes.contains_key(name) {
                in_use.extend(directory.path.parent());
            }
        }
        let folders = self.tools.iter().filter_map(|tool| tool.parent());
        for top in folders.filter(|folder| folder.ends_with(TOOLS)).filter_map(Utf8Path::parent) {
            known.insert(top);
            if !self.runtimes.is_empty() {
                in_use.insert(top);
            }
        }
        for top in known {
            let path = top.join(SPARE);
            match text {
                Some(text) if in_use.contains(top) => write_if_changed(root, &path, text),
                _ => root.remove(&draft(&path)).and_then(|()| root.remove(&path))?,
            }
        }
        Ok(())
    }

    /// An older installer changes the node and leaves the copy as it was.
    fn is_outdated(&self, root: &Root) -> bool {
        let directories = self.directories.values().map(|directory| &directory.path);
        let has_moved_on = self.directories.iter().any(|(name, directory)| {
            let recorded = self.runtimes.get(name).and_then(files_of);
            let live = root.link(&directory.path.join(CURRENT));
            recorded.zip(live).is_some_and(|(recorded, live)| live != recorded.as_str())
        });
        has_moved_on || !directories.chain(&self.tools).any(|path| root.exists(path))
    }
}

/// A full or read-only install root must not fail a change that has been made.
fn write_if_changed(root: &Root, path: &Utf8Path, text: &str) {
    let is_current = root.text(path).is_ok_and(|found| found.as_deref() == Some(text));
    if !is_current
        && path.parent().is_some_and(|top| root.exists(top))
        && let Err(error) = root.write(path, text)
    {
        tracing::warn!(%error, "cannot keep a copy of the record");
    }
}

impl Host {
    /// The record, or its copy if it is lost. It writes nothing.
    pub(crate) fn record(&self) -> Result<Record, Error> {
        if let Some(record) = stored::load(&self.root, RECORD.into())? {
            return Ok(record);
        }
        let Some(path) = self.spare_path() else { return Ok(Record::default()) };
        let spare = stored::load::<Record>(&self.root, &path)?;
        Ok(spare.filter(|spare| !spare.is_outdated(&self.root)).unwrap_or_default())
    }

    /// Puts a lost record back, or else brings its copy up to date. The caller holds the lock.
    pub(crate) fn restore_record(&self) -> Result<(), Error> {
        let record = self.record()?;
        if self.root.exists(RECORD) {
            return record.update_spare(&self.root, record.text()?.as_deref());
        }
        if record == Record::default() {
            return self.spare_path().map_or(Ok(()), |outdated| self.root.remove(&outdated));
        }
        tracing::warn!("{RECORD} was lost; putting it back from its copy");
        record.save(&self.root)
    }

    fn spare_path(&self) -> Option<Utf8PathBuf> {
        Some(self.install_root().ok()?.join(SPARE))
    }
}
