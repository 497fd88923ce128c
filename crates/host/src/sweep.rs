//! Deletes what has no more use.

use std::collections::BTreeSet;

use shimwright_cri::Sandbox;

use crate::journal::JOURNAL;
use crate::placement::{CURRENT, files_of};
use crate::record::{RECORD, Record};
use crate::root::draft;
use crate::{Error, Host};

impl Host {
    /// Deletes the files that `record` has no more use for, whatever left them there.
    ///
    /// `sandboxes` is `None` if they cannot be listed, and then replaced revisions stay.
    pub(crate) fn sweep(
        &self,
        record: &mut Record,
        sandboxes: Option<&[Sandbox]>,
    ) -> Result<(), Error> {
        let mut gone = Vec::new();
        for (name, directory) in &mut record.directories {
            let payload = record.runtimes.get(name);
            let waiting = directory
                .staged
                .iter()
                .cloned()
                .chain(record.leftovers.get(name).and_then(files_of));
            let waiting: Vec<_> = waiting.collect();
            if payload.is_none() && waiting.is_empty() {
                self.root.remove(&directory.path)?;
                gone.push(name.clone());
                continue;
            }
            if let Some(sandboxes) = sandboxes {
                let users = sandboxes.iter().filter(|it| {
                    payload.is_some_and(|payload| payload.handler(&it.handler).is_some())
                });
                let alive: BTreeSet<_> = users.map(|it| it.id.to_string()).collect();
                directory
                    .retired
                    .retain(|_, then| !then.get_or_insert(alive.clone()).is_disjoint(&alive));
            }
            let live = payload.and_then(files_of);
            let revisions = directory.retired.keys().chain(&live).map(|it| it.as_str());
            let mut kept: Vec<_> = revisions.collect();
            kept.extend(kept.first().map(|_| CURRENT));
            kept.extend(waiting.iter().map(|it| it.as_str()));
            for entry in self.root.names(&directory.path)? {
                if !kept.contains(&entry.as_str()) {
                    self.root.remove(&directory.path.join(entry))?;
                }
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
        record.save(&self.root)
    }
}
