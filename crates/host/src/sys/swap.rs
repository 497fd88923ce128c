//! Replaces one file or link in one step, and puts it back.

use camino::{Utf8Path, Utf8PathBuf};
use shimwright_node_plan::record::{DraftPlace, Swap};
use shimwright_node_plan::unedit::unedit;

use super::host_file::{swap_host_file, undo_host_file};
use super::root::{Root, draft};
use crate::interface::error::Error;

/// Makes a swap, unless someone has written its file since it was planned.
pub(crate) fn make_swap(root: &Root, swap: &Swap) -> Result<(), Error> {
    match swap {
        Swap::File { path, before, .. } if root.text(path)? != *before => {
            Err(Error::ConcurrentEdit(path.clone()))
        }
        Swap::File { after, .. } => write_text(root, swap, after.as_deref()),
        Swap::Link { path, after, .. } => point_link(root, path, after.as_deref()),
        Swap::MoveAside { path, to } => root.rename(path, to),
        Swap::HostFile { path, before, after } => {
            swap_host_file(root, path, before.as_ref(), after.as_ref())
        }
    }
}

/// Undoes a swap, whether or not it was made. What someone else has written since stays.
pub(crate) fn undo_swap(root: &Root, swap: &Swap) -> Result<(), Error> {
    let old_copy = old_copy_of(root, swap);
    match swap {
        Swap::File { path, before, after, .. } if root.text(path)? != *after => {
            undo_beneath_edit(root, swap, before.as_deref(), after.as_deref().unwrap_or_default())
        }
        Swap::File { path, before, .. } if before.is_some() && root.text(&old_copy)? == *before => {
            root.rename(&old_copy, &root.real(path).unwrap_or(path.clone()))
        }
        Swap::File { before, .. } => write_text(root, swap, before.as_deref()),
        // The link was never made. What is at its path may be the file that it was to replace, and
        // stays.
        Swap::Link { path, after, .. } if root.link(path) != *after => Ok(()),
        Swap::Link { path, before, .. } => point_link(root, path, before.as_deref()),
        Swap::MoveAside { path, to } if root.has_entry(to) && !root.has_entry(path) => {
            root.rename(to, path)
        }
        Swap::MoveAside { .. } => Ok(()),
        Swap::HostFile { path, before, after } => {
            undo_host_file(root, path, before.as_ref(), after.as_ref())
        }
    }
}

/// Gives the swap's old file a second name, so that an undo needs no free space.
pub(crate) fn keep_old_copy(root: &Root, swap: &Swap) -> Result<(), Error> {
    match swap {
        Swap::File { path, before: Some(_), .. } => root.hard_link(path, &old_copy_of(root, swap)),
        _ => Ok(()),
    }
}

pub(crate) fn delete_temporary_files(root: &Root, swap: &Swap) -> Result<(), Error> {
    root.remove(&old_copy_of(root, swap))?;
    root.remove(&draft_of(root, swap))
}

/// Undoes a swap whose file does not hold our text: the swap was never made, or someone has written
/// the file since.
fn undo_beneath_edit(
    root: &Root,
    swap: &Swap,
    before: Option<&str>,
    after: &str,
) -> Result<(), Error> {
    let path = swap.path();
    let Some(now) = root.text(path)? else { return Ok(()) };
    if Some(now.as_str()) == before {
        return Ok(());
    }
    match unedit(before.unwrap_or_default(), after, &now) {
        Some(theirs) if theirs == now => Ok(()),
        Some(theirs) => write_text(root, swap, Some(&theirs)),
        // The two edits cannot be told apart. A working node matters more than the other edit, so
        // the old text comes back, and theirs is kept in another file.
        None => {
            let aside = draft_of(root, swap).with_extension("shimwright-conflict");
            tracing::warn!(%path, %aside, "someone rewrote the file during the change; setting theirs aside");
            root.write(&aside, &now)?;
            write_text(root, swap, before)
        }
    }
}

fn write_text(root: &Root, swap: &Swap, text: Option<&str>) -> Result<(), Error> {
    let path = swap.path();
    match text {
        Some(text) => root.write_by_way_of(&draft_of(root, swap), path, text.as_bytes(), None),
        // A link that leads to the file is someone else's, and stays.
        None => root.remove(&root.real(path).unwrap_or(path.to_owned())),
    }
}

fn point_link(root: &Root, link: &Utf8Path, target: Option<&Utf8Path>) -> Result<(), Error> {
    match target {
        Some(target) => root.set_link(link, target),
        None => root.remove(link),
    }
}

fn old_copy_of(root: &Root, swap: &Swap) -> Utf8PathBuf {
    draft_of(root, swap).with_extension("shimwright-old")
}

fn draft_of(root: &Root, swap: &Swap) -> Utf8PathBuf {
    let Swap::File { path, draft: place, .. } = swap else { return draft(swap.path()) };
    let beside = draft(&root.real(path).unwrap_or(path.clone()));
    match (place, beside.ancestors().nth(2), beside.file_name()) {
        (DraftPlace::Above, Some(above), Some(name)) => above.join(name),
        _ => beside,
    }
}
