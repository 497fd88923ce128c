//! The journal's file. While it is there, the change that it describes is not confirmed.

use shimwright_node_plan::paths::JOURNAL;
use shimwright_node_plan::record::{Journal, format};

use crate::interface::error::Error;
use crate::sys::root::Root;
use crate::sys::swap::{delete_temporary_files, keep_old_copy};

pub(crate) fn read_journal(root: &Root) -> Result<Option<Journal>, Error> {
    Ok(format::load(root, JOURNAL.into())?)
}

/// Writes the journal, and keeps a copy of each file that the change will replace.
pub(crate) fn open_journal(root: &Root, journal: &Journal) -> Result<(), Error> {
    root.write(JOURNAL.into(), &format::text(JOURNAL.into(), journal)?)?;
    for swap in journal.swaps() {
        keep_old_copy(root, swap)?;
    }
    Ok(())
}

/// Deletes the change's temporary files and then the journal, after which nothing will be undone.
pub(crate) fn close_journal(root: &Root, journal: &Journal) -> Result<(), Error> {
    for swap in journal.swaps() {
        delete_temporary_files(root, swap)?;
    }
    root.remove(JOURNAL.into())
}
