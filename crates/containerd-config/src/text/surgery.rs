//! Inserts or deletes one table in a file.

use toml::{Table, Value};
use toml_edit::Document;

use super::file::File;
use super::lines::append_lines;
use super::render;
use super::spans::{last_definition, walk};
use crate::error::Error;
use crate::tables;

/// Text that was taken out of a file, and the offset that it had. Footprints store this.
#[derive(Debug, Clone, PartialEq, serde::Serialize, serde::Deserialize)]
pub struct Cut {
    /// Where the text began, in bytes.
    pub offset: usize,
    /// The text.
    pub text: String,
}

/// The result of [`File::cut`].
pub(crate) struct Deletion {
    pub(crate) file: File,
    /// The deleted text, in the order in which it was taken out.
    pub(crate) cuts: Vec<Cut>,
}

impl File {
    /// The file with `entry` added at `path`, where nothing may be yet.
    pub(crate) fn with_table(&self, path: &[&str], entry: &Table) -> Result<Self, Error> {
        let document = self.document()?;
        let walk = walk(document.as_table(), path);
        let Some(missing) = path.get(walk.depth) else { return Err(self.uneditable()) };
        if walk.table.contains_key(missing) {
            let key = tables::display(&path[..=walk.depth]);
            return Err(Error::NotATable { file: self.path.clone(), key });
        }
        let text = match walk.braces {
            None => {
                let mut text = self.text.clone();
                append_lines(&mut text, &render::block(path, entry));
                text
            }
            // TOML lets no header add to an inline table, so the entry must go inside the braces.
            Some(braces) => {
                let (dotted, nested) = path[braces.depth..].split_at(walk.depth + 1 - braces.depth);
                let pair = render::pair(dotted, nested, entry);
                braces.with_first(&self.text, &pair).ok_or_else(|| self.uneditable())?
            }
        };
        self.checked(text, path, Some(&entry.clone().into()))
    }

    /// The file without what is at `path`, however that is written.
    pub(crate) fn without(&self, path: &[&str]) -> Result<Self, Error> {
        Ok(self.cut(path)?.file)
    }

    /// Like [`Self::without`], but also returns the deleted text.
    pub(crate) fn cut(&self, path: &[&str]) -> Result<Deletion, Error> {
        let mut text = self.text.clone();
        let mut cuts = Vec::new();
        while let Some(range) = last_definition(&text, path) {
            cuts.push(Cut { offset: range.start, text: text.drain(range).collect() });
        }
        Ok(Deletion { file: self.checked(text, path, None)?, cuts })
    }

    /// Deletes the empty tables on `path`, from the innermost. The outermost `kept` tables stay.
    pub(crate) fn pruned(mut self, path: &[&str], kept: usize) -> Result<Self, Error> {
        for depth in (kept..path.len()).rev() {
            if tables::get_table(&self.values, &path[..=depth]).is_some_and(Table::is_empty) {
                self = self.without(&path[..=depth])?;
            }
        }
        Ok(self)
    }

    /// Parses the edited `text`, and checks that it has `entry` at `path` and this file's values
    /// everywhere else. Every edit ends here, so a wrong splice is refused and never written.
    pub(crate) fn checked(
        &self,
        text: String,
        path: &[&str],
        entry: Option<&Value>,
    ) -> Result<Self, Error> {
        let edited = Self::parse(self.path.clone(), text).map_err(|error| match error {
            Error::Parse { .. } => self.uneditable(),
            other => other,
        })?;
        // Values are compared as text, because NaN differs from itself.
        let other_values = |file: &Self| -> Vec<String> {
            let leaves = tables::leaves(&file.values).into_iter();
            let others = leaves.filter(|(key, _)| !key.starts_with(path));
            others.map(|leaf| format!("{leaf:?}")).collect()
        };
        let found = tables::get(&edited.values, path);
        let has_entry = found == entry || format!("{found:?}") == format!("{entry:?}");
        if has_entry && other_values(&edited) == other_values(self) {
            return Ok(edited);
        }
        Err(self.uneditable())
    }

    /// The file, parsed so that each item knows its place in the text.
    pub(crate) fn document(&self) -> Result<Document<&str>, Error> {
        // The parser's error is dropped, because it would quote the config, which may hold a
        // password.
        Document::parse(self.text.as_str()).map_err(|_| self.uneditable())
    }

    pub(super) fn uneditable(&self) -> Error {
        Error::Uneditable(self.path.clone())
    }
}
