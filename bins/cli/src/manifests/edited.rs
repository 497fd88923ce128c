//! Writes edited files back, each in its own encoding.

use std::fs;
use std::io::{self, Write};
use std::os::unix::fs::{MetadataExt, fchown};
use std::path::PathBuf;

use shimwright_inputs::{Input, is_stdin};
use tempfile::NamedTempFile;

use crate::error::Error;
use crate::manifests::artifacts::redacted;
use crate::output::sanitize;
use crate::yaml::{self, Edit, Outline};

/// An input, and the text that it is to have.
pub(crate) struct Edited<'a> {
    pub(crate) input: &'a Input,
    pub(crate) text: String,
}

impl<'a> Edited<'a> {
    /// Makes the edits in memory. If they cannot be made safely, the error lists them for the user.
    pub(crate) fn new(input: &'a Input, edits: &[Edit]) -> Result<Self, Error> {
        if let Some(text) = yaml::apply(&input.text, edits) {
            return Ok(Self { input, text });
        }
        let outline = Outline::of(&input.text).unwrap_or_default();
        let mut list = String::new();
        for Edit { pointer, value, .. } in edits {
            let line = outline.line_of(pointer).unwrap_or(1);
            let field = pointer.rsplit('/').next().unwrap_or_default();
            let value = sanitize(&redacted(value), 4);
            list += &format!("\n  near line {line}, {field}: {value}");
        }
        Err(Error::Unplaceable(input.path.clone(), list))
    }

    /// The new text, with the encoding and the byte-order mark of the old.
    fn bytes(&self) -> Vec<u8> {
        let marked = format!("\u{feff}{}", self.text);
        match self.input.bytes.as_slice() {
            [0xff, 0xfe, ..] => marked.encode_utf16().flat_map(u16::to_le_bytes).collect(),
            [0xfe, 0xff, ..] => marked.encode_utf16().flat_map(u16::to_be_bytes).collect(),
            [0xef, 0xbb, 0xbf, ..] => marked.into_bytes(),
            _ => self.text.clone().into_bytes(),
        }
    }

    /// Writes the new file beside the old one. Gives that draft, and the path that it is to take.
    fn draft(&self) -> io::Result<(NamedTempFile, PathBuf)> {
        // A link stays a link.
        let path = self.input.path.canonicalize()?;
        let metadata = path.metadata()?;
        if !metadata.is_file() {
            return Err(io::Error::other("it is not a plain file; give it as `-f -`"));
        }
        // Downloads may have taken minutes, and an edit from that time must not be lost.
        if fs::read(&path)? != self.input.bytes {
            return Err(io::Error::other("it has been edited meanwhile; run the command again"));
        }
        let mut draft = NamedTempFile::new_in(path.parent().unwrap_or(&path))?;
        draft.write_all(&self.bytes())?;
        // Only root may give a file away, and anyone else's draft is good enough as their own.
        drop(fchown(draft.as_file(), Some(metadata.uid()), Some(metadata.gid())));
        draft.as_file().set_permissions(metadata.permissions())?;
        draft.as_file().sync_all()?;
        Ok((draft, path))
    }
}

/// Replaces the files whose text has changed. Each is written in full before any is renamed into
/// place, so a full disk or a folder that is read-only changes none of them.
pub(crate) fn write_all(files: &[Edited<'_>]) -> Result<(), Error> {
    let mut drafts = Vec::new();
    for file in files {
        if file.text != file.input.text && !is_stdin(&file.input.path) {
            let draft = file.draft();
            drafts.push(draft.map_err(|cause| Error::Write(file.input.path.clone(), cause))?);
        }
    }
    for (draft, path) in drafts {
        if let Err(failure) = draft.persist(&path) {
            return Err(Error::Write(path, failure.error));
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_that_was_edited_meanwhile_keeps_all_files_as_they_are() {
        let folder = tempfile::tempdir().unwrap();
        let inputs = ["a", "b"].map(|name| {
            let path = folder.path().join(name);
            fs::write(&path, "old").unwrap();
            Input::named(path.to_str().unwrap(), "old".to_owned())
        });
        fs::write(&inputs[1].path, "the user's").unwrap();
        let edited = inputs.each_ref().map(|input| Edited { input, text: "new".to_owned() });
        assert!(write_all(&edited).unwrap_err().to_string().contains("edited meanwhile"));
        let texts = inputs.each_ref().map(|input| fs::read_to_string(&input.path).unwrap());
        assert_eq!(texts, ["old", "the user's"]);
        assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 2);
    }
}
