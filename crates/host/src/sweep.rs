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
        for (name, directory) in &mut record.directories {
            let Some(payload) = record.runtimes.get(name) else {
                self.root.remove(&directory.path)?;
                continue;
            };
            if let Some(sandboxes) = sandboxes {
                let users = sandboxes.iter().filter(|it| payload.handler(&it.handler).is_some());
                let alive: BTreeSet<_> = users.map(|it| it.id.to_string()).collect();
                directory
                    .retired
                    .retain(|_, then| !then.get_or_insert(alive.clone()).is_disjoint(&alive));
            }
            let live = files_of(payload);
            let revisions = directory.retired.keys().chain(&live).map(|it| it.as_str());
            let mut kept: Vec<_> = revisions.collect();
            kept.extend(kept.first().map(|_| CURRENT));
            for entry in self.root.names(&directory.path)? {
                if !kept.contains(&entry.as_str()) {
                    self.root.remove(&directory.path.join(entry))?;
                }
            }
        }
        record.directories.retain(|name, _| record.runtimes.contains_key(name));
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
        if record.runtimes.is_empty() {
            record.created.clear();
        }
        record.save(&self.root)
    }
}
