//! Sets one value in a table that may be someone else's, and leaves every other byte as it is.

use toml::{Table, Value};
use toml_edit::{Document, Item};

use crate::config::File;
use crate::render::{self, MARKER};
use crate::surgery::{append_lines, first_entry, line_end, walk, whole_lines};
use crate::{Error, tables};

/// The innermost table on `path` that is not written as dotted keys, and its depth.
fn section<'a>(root: &'a toml_edit::Table, path: &[&str]) -> (usize, &'a toml_edit::Table) {
    let inner =
        path.iter().scan(root, |table, key| table.get(key)?.as_table().inspect(|it| *table = it));
    (1..).zip(inner).filter(|(_, it)| !it.is_dotted()).last().unwrap_or((0, root))
}

impl File {
    /// Puts `value` at `path`. It also gives the text of the value that this replaced, if any.
    pub(crate) fn with_value(
        &self,
        path: &[&str],
        value: &Value,
    ) -> Result<(Self, Option<String>), Error> {
        let rendered = render::value(value).to_string();
        let (key, parent) = path.split_last().ok_or_else(|| self.uneditable())?;
        let alone = Table::from_iter([((*key).to_owned(), value.clone())]);
        match value {
            Value::Table(entry) => return Ok((self.with(path, entry)?, None)),
            _ if self.tables_on(path) == path.len() => {
                return self.with_text_at(path, &rendered).map(|(file, old)| (file, Some(old)));
            }
            _ if self.tables_on(parent) < parent.len() => {
                return Ok((self.with(parent, &alone)?, None));
            }
            _ => {}
        }
        let document = Document::parse(&self.text).map_err(|_| self.uneditable())?;
        let pair = |from: usize| format!("{} = {rendered}", tables::display(&path[from..]));
        let mut text = self.text.clone();
        match (walk(document.as_table(), parent).braces, section(document.as_table(), parent)) {
            (Some((braces, inside)), _) => {
                let start = first_entry(&text, braces).ok_or_else(|| self.uneditable())?;
                text.insert_str(start, &(pair(inside) + if braces.is_empty() { "" } else { ", " }));
            }
            (None, (1.., table)) if table.is_implicit() => {
                append_lines(&mut text, &render::block(parent, &alone))
            }
            (None, (depth, table)) => {
                let ends =
                    table.get_values().into_iter().filter_map(|(_, it)| Some(it.span()?.end));
                let last = ends
                    .max()
                    .or(table.span().map(|it| it.start))
                    .ok_or_else(|| self.uneditable())?;
                let end = text[last..].find(['\r', '\n']).map_or(text.len(), |it| last + it);
                text.insert_str(end, &["", MARKER, &pair(depth)].join(line_end(&text)));
            }
        }
        Ok((self.checked(text, path, Some(value))?, None))
    }

    /// Writes the value at `path` as `new`, and gives how it was written.
    pub(crate) fn with_text_at(&self, path: &[&str], new: &str) -> Result<(Self, String), Error> {
        let document = Document::parse(&self.text).map_err(|_| self.uneditable())?;
        let item = path.iter().try_fold(document.as_item(), |item, key| item.get(key));
        let span = item
            .and_then(Item::as_value)
            .and_then(toml_edit::Value::span)
            .ok_or_else(|| self.uneditable())?;
        let value = new.parse().map_err(|_| self.uneditable())?;
        let mut text = self.text.clone();
        text.replace_range(span.clone(), new);
        Ok((self.checked(text, path, Some(&value))?, self.text[span].to_owned()))
    }

    /// Deletes what is at `path`, and the header that we wrote for it if that is then bare.
    pub(crate) fn without_value(&self, path: &[&str]) -> Result<Self, Error> {
        let (file, parent) = (self.without(path)?, &path[..path.len() - 1]);
        let document = Document::parse(&file.text).map_err(|_| self.uneditable())?;
        let (depth, table) = section(document.as_table(), parent);
        let is_bare =
            depth == parent.len() && !table.is_implicit() && table.get_values().is_empty();
        let lines =
            table.span().filter(|_| is_bare).map(|it| whole_lines(&file.text, it.start..it.start));
        let Some(lines) = lines.filter(|it| file.text[it.clone()].contains(MARKER)) else {
            return Ok(file);
        };
        let mut text = file.text.clone();
        text.replace_range(lines, "");
        file.checked(text, path, None)
    }
}
