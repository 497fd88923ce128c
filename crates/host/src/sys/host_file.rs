//! Replaces a host file whole, and puts it back.

use std::io::ErrorKind;

use camino::Utf8Path;
use shimwright_node_plan::file_state::FileState;
use shimwright_node_plan::files::NodeFiles;

use super::root::{Root, draft, failed};
use crate::interface::error::Error;

/// Takes the file from `before` to `after`, unless someone has written it since it was planned.
pub(super) fn swap_host_file(
    root: &Root,
    path: &Utf8Path,
    before: Option<&FileState>,
    after: Option<&FileState>,
) -> Result<(), Error> {
    if root.file_state(path).map_err(failed("read", path))?.as_ref() != before {
        return Err(Error::ConcurrentEdit(path.to_owned()));
    }
    write(root, path, after)
}

/// Brings `before` back, whether or not the swap was made. What someone else has written stays.
pub(super) fn undo_host_file(
    root: &Root,
    path: &Utf8Path,
    before: Option<&FileState>,
    after: Option<&FileState>,
) -> Result<(), Error> {
    let now = match root.file_state(path) {
        Err(error) if error.kind() == ErrorKind::InvalidData => return Ok(()),
        found => found.map_err(failed("read", path))?,
    };
    let is_like = |side: Option<&FileState>| match (&now, side) {
        (Some(now), Some(side)) => now.is_like(side),
        (now, side) => now.is_none() && side.is_none(),
    };
    // An undo that was cut short may have brought back the text, and not yet the owner.
    if now.as_ref() != before && (is_like(after) || is_like(before)) {
        write(root, path, before)?;
    }
    Ok(())
}

fn write(root: &Root, path: &Utf8Path, state: Option<&FileState>) -> Result<(), Error> {
    let Some(state) = state else { return root.remove(path) };
    root.write_by_way_of(&draft(path), path, state.text.as_bytes(), Some(state.mode))?;
    // The new file has the owner of the one that it replaced, which is nearly always right.
    let written = root.file_state(path).map_err(failed("read", path))?;
    match &state.owner {
        Some(owner) if written.as_ref() != Some(state) => root.set_owner(path, owner, state.mode),
        _ => Ok(()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_undo_brings_back_the_text_and_the_mode_unless_someone_has_written_the_file() {
        let directory = tempfile::tempdir().unwrap();
        let root = Root::open(directory.path()).unwrap();
        let path = Utf8Path::new("/file");
        root.write(path, "own").unwrap();
        let own = root.file_state(path).unwrap();
        let ours = FileState { text: "ours".to_owned(), mode: 0o755, owner: None };

        swap_host_file(&root, path, own.as_ref(), Some(&ours)).unwrap();
        assert!(root.file_state(path).unwrap().unwrap().is_like(&ours));
        undo_host_file(&root, path, own.as_ref(), Some(&ours)).unwrap();
        assert_eq!(root.file_state(path).unwrap(), own);

        root.write(path, "theirs").unwrap();
        assert!(swap_host_file(&root, path, own.as_ref(), Some(&ours)).is_err());
        undo_host_file(&root, path, own.as_ref(), Some(&ours)).unwrap();
        assert_eq!(root.text(path).unwrap().unwrap(), "theirs");
    }
}
