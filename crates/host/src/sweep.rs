//! Deletes what has no more use.

use std::collections::BTreeMap;

use shimwright_api::{Name, Payload, Revision};

use crate::journal::JOURNAL;
use crate::placement::{CURRENT, files_of};
use crate::record::{Directory, RECORD, Record};
use crate::root::draft;
use crate::{Error, Host};

/// What a sweep has left.
#[derive(Default)]
pub(crate) struct Swept {
    /// The runtimes whose unused files could not all be deleted.
    pub(crate) failures: BTreeMap<Name, Error>,
    /// Whether files stayed because it could not be told if they are in use.
    pub(crate) is_incomplete: bool,
}

impl Swept {
    pub(crate) fn into_result(self) -> Result<(), Error> {
        self.failures.into_values().next().map_or(Ok(()), Err)
    }
}

/// The entries of a runtime's directory that still have a use. `None` if the directory has none.
/// `leftover` is a payload whose `postUninstall` hook is yet to run.
fn entries_to_keep(
    directory: &Directory,
    installed: Option<&Payload>,
    leftover: Option<&Payload>,
) -> Option<Vec<String>> {
    let waiting: Vec<Revision> =
        directory.staged.iter().cloned().chain(leftover.and_then(files_of)).collect();
    if installed.is_none() && waiting.is_empty() {
        return None;
    }
    let live = installed.and_then(files_of);
    let mut kept: Vec<String> =
        directory.retired.keys().chain(&live).map(Revision::to_string).collect();
    if !kept.is_empty() {
        kept.push(CURRENT.to_owned());
    }
    kept.extend(waiting.iter().map(Revision::to_string));
    Some(kept)
}

impl Host {
    /// Deletes the files that `record` has no more use for, whatever left them there. Gives each
    /// runtime for which that failed. An error is about the files that all runtimes share.
    pub(crate) fn sweep(&self, record: &mut Record) -> Result<BTreeMap<Name, Error>, Error> {
        let (mut gone, mut failures) = (Vec::new(), BTreeMap::new());
        for (name, directory) in &record.directories {
            let (installed, leftover) = (record.runtimes.get(name), record.leftovers.get(name));
            let deleted = match entries_to_keep(directory, installed, leftover) {
                Some(kept) => self.root.names(&directory.path).and_then(|entries| {
                    let mut unused = entries.iter().filter(|entry| !kept.contains(entry));
                    unused.try_for_each(|entry| self.root.remove(&directory.path.join(entry)))
                }),
                None => self.root.remove(&directory.path).map(|()| gone.push(name.clone())),
            };
            if let Err(error) = deleted {
                failures.insert(name.clone(), error);
            }
        }
        record.directories.retain(|name, _| !gone.contains(name));
        for path in record.tools.iter().map(AsRef::as_ref).chain([RECORD.into(), JOURNAL.into()]) {
            self.root.remove(&draft(path))?;
        }
        if record.runtimes.is_empty() {
            std::mem::take(&mut record.tools)
                .iter()
                .rev()
                .try_for_each(|it| self.root.remove(it))?;
        }
        let deepest_first = record.created.iter().rev();
        record.created =
            deepest_first.filter(|it| !self.root.remove_if_empty(it)).cloned().collect();
        // What holds only other people's files by now is theirs.
        if record.runtimes.is_empty() && record.directories.is_empty() {
            record.created.clear();
        }
        record.save(&self.root).map(|()| failures)
    }
}
