//! Sets or deletes one value in a table that may be someone else's.

use toml::{Table, Value};
use toml_edit::Item;

use super::file::File;
use super::lines::{append_lines, line_end, whole_lines};
use super::render::{self, MARKER};
use super::spans::walk;
use crate::error::Error;
use crate::tables;

/// A file in which one value has been set.
pub(crate) struct ValueEdit {
    pub(crate) file: File,
    /// The earlier value as it was written, if there was one.
    pub(crate) replaced: Option<String>,
}

/// The innermost table on a path that is not written as dotted keys.
struct Section<'a> {
    table: &'a toml_edit::Table,
    /// How many of the path's keys lead to the table. Zero for the top of the file.
    depth: usize,
}

impl<'a> Section<'a> {
    fn on(root: &'a toml_edit::Table, path: &[&str]) -> Self {
        let mut section = Self { table: root, depth: 0 };
        let mut table = root;
        for (index, key) in path.iter().enumerate() {
            let Some(inner) = table.get(key).and_then(Item::as_table) else { break };
            table = inner;
            if !table.is_dotted() {
                section = Self { table, depth: index + 1 };
            }
        }
        section
    }

    /// The end of the line that holds the section's last value, or else its header.
    fn end_of_last_line(&self, text: &str) -> Option<usize> {
        let values = self.table.get_values().into_iter();
        let last_value = values.filter_map(|(_, value)| Some(value.span()?.end)).max();
        let last = last_value.or(self.table.span().map(|header| header.start))?;
        Some(text[last..].find(['\r', '\n']).map_or(text.len(), |length| last + length))
    }
}

impl File {
    /// Puts `value` at `path`.
    pub(crate) fn with_value(&self, path: &[&str], value: &Value) -> Result<ValueEdit, Error> {
        let file = match value {
            Value::Table(entry) => self.with_table(path, entry)?,
            _ if self.depth_of(path) == path.len() => {
                return self.with_text_at(path, &render::value(value).to_string());
            }
            _ => self.with_new_key(path, value)?,
        };
        Ok(ValueEdit { file, replaced: None })
    }

    fn with_new_key(&self, path: &[&str], value: &Value) -> Result<Self, Error> {
        let (key, parent) = path.split_last().ok_or_else(|| self.uneditable())?;
        let alone = Table::from_iter([((*key).to_owned(), value.clone())]);
        if self.depth_of(parent) < parent.len() {
            return self.with_table(parent, &alone);
        }
        let document = self.document()?;
        let rendered = render::value(value);
        let pair_from = |depth: usize| format!("{} = {rendered}", tables::display(&path[depth..]));
        let section = Section::on(document.as_table(), parent);
        let mut text = self.text.clone();
        if let Some(braces) = walk(document.as_table(), parent).braces {
            let inserted = braces.with_first(&text, &pair_from(braces.depth));
            text = inserted.ok_or_else(|| self.uneditable())?;
        } else if section.depth > 0 && section.table.is_implicit() {
            // The table has no header, and exists only through those of its subtables. So TOML
            // still allows a header for it.
            append_lines(&mut text, &render::block(parent, &alone));
        } else {
            let end = section.end_of_last_line(&text).ok_or_else(|| self.uneditable())?;
            text.insert_str(end, &["", MARKER, &pair_from(section.depth)].join(line_end(&text)));
        }
        self.checked(text, path, Some(value))
    }

    /// Replaces the text of the value at `path` with `new`, which is a value in TOML.
    pub(crate) fn with_text_at(&self, path: &[&str], new: &str) -> Result<ValueEdit, Error> {
        let document = self.document()?;
        let item = path.iter().try_fold(document.as_item(), |item, key| item.get(key));
        let span = item
            .and_then(Item::as_value)
            .and_then(toml_edit::Value::span)
            .ok_or_else(|| self.uneditable())?;
        // The parser's error is dropped, because it would quote the value, which may be a password.
        let value = new.parse().map_err(|_| self.uneditable())?;
        let mut text = self.text.clone();
        text.replace_range(span.clone(), new);
        let file = self.checked(text, path, Some(&value))?;
        Ok(ValueEdit { file, replaced: Some(self.text[span].to_owned()) })
    }

    /// Deletes what is at `path`. If that empties a table whose header we wrote, the header goes
    /// too.
    pub(crate) fn without_value(&self, path: &[&str]) -> Result<Self, Error> {
        let file = self.without(path)?;
        let parent = &path[..path.len() - 1];
        let document = file.document()?;
        let Section { table, depth } = Section::on(document.as_table(), parent);
        let is_bare =
            depth == parent.len() && !table.is_implicit() && table.get_values().is_empty();
        if is_bare && let Some(header) = table.span() {
            let lines = whole_lines(&file.text, header.start..header.start);
            if file.text[lines.clone()].contains(MARKER) {
                let mut text = file.text.clone();
                text.replace_range(lines, "");
                return file.checked(text, path, None);
            }
        }
        Ok(file)
    }
}
