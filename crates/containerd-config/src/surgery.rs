//! Inserts and deletes one table in a file, and leaves every other byte as it is.
//!
//! Printing a parsed document again would change its line ends, its final newline and the spelling
//! of repeated keys. So the parser only says where things are, and each result is parsed again and
//! compared with the original.

use std::ops::Range;

use toml::{Table, Value};
use toml_edit::{Document, InlineTable, Item, TableLike};

use crate::config::File;
use crate::render::{self, MARKER};
use crate::{Error, tables};

/// Text that was taken out of a file.
#[derive(Debug, Clone, PartialEq, serde::Serialize, serde::Deserialize)]
pub(crate) struct Cut {
    pub(crate) offset: usize,
    pub(crate) text: String,
}

/// How far a path leads into a document.
pub(crate) struct Walk<'a> {
    /// How many of the path's keys were found as tables.
    pub(crate) depth: usize,
    /// The last of those tables.
    pub(crate) table: &'a dyn TableLike,
    /// The innermost `{ }` on the way, and the depth inside it.
    pub(crate) braces: Option<(&'a InlineTable, usize)>,
}

pub(crate) fn walk<'a>(root: &'a toml_edit::Table, path: &[&str]) -> Walk<'a> {
    let mut walk = Walk { depth: 0, table: root, braces: None };
    for key in path {
        let item = walk.table.get(key);
        let Some(table) = item.and_then(Item::as_table_like) else { break };
        walk.table = table;
        walk.depth += 1;
        if let Some(inline) = item.and_then(Item::as_inline_table).filter(|it| !it.is_dotted()) {
            walk.braces = Some((inline, walk.depth));
        }
    }
    walk
}

impl File {
    /// Adds `entry` at `path`, which must be free.
    pub(crate) fn with(&self, path: &[&str], entry: &Table) -> Result<Self, Error> {
        let document = Document::parse(&self.text).map_err(|_| self.uneditable())?;
        let walk = walk(document.as_table(), path);
        let Some(missing) = path.get(walk.depth) else { return Err(self.uneditable()) };
        if walk.table.contains_key(missing) {
            let key = tables::display(&path[..=walk.depth]);
            return Err(Error::NotATable { file: self.path.clone(), key });
        }
        let mut text = self.text.clone();
        match walk.braces {
            None => append_lines(&mut text, &render::block(path, entry)),
            Some((braces, inside)) => {
                let (dotted, nested) = path[inside..].split_at(walk.depth + 1 - inside);
                let comma = if braces.is_empty() { "" } else { ", " };
                let start = first_entry(&text, braces).ok_or_else(|| self.uneditable())?;
                text.insert_str(start, &(render::pair(dotted, nested, entry) + comma));
            }
        }
        self.checked(text, path, Some(&entry.clone().into()))
    }

    /// Deletes what is at `path`, however it is written.
    pub(crate) fn without(&self, path: &[&str]) -> Result<Self, Error> {
        self.cut(path).map(|(file, _)| file)
    }

    /// Like [`Self::without`], and also gives what was deleted, in order.
    pub(crate) fn cut(&self, path: &[&str]) -> Result<(Self, Vec<Cut>), Error> {
        let mut text = self.text.clone();
        let mut cuts = Vec::new();
        while let Some(piece) = last_piece(&text, path) {
            cuts.push(Cut { offset: piece.start, text: text.drain(piece).collect() });
        }
        Ok((self.checked(text, path, None)?, cuts))
    }

    /// How many of the tables on `path` are there.
    pub(crate) fn tables_on(&self, path: &[&str]) -> usize {
        (1..=path.len())
            .take_while(|depth| tables::get(&self.values, &path[..*depth]).is_some())
            .count()
    }

    /// Deletes the tables on `path` that are empty, but for the first `kept`.
    pub(crate) fn pruned(mut self, path: &[&str], kept: usize) -> Result<Self, Error> {
        for depth in (kept..path.len()).rev() {
            if tables::get_table(&self.values, &path[..=depth]).is_some_and(Table::is_empty) {
                self = self.without(&path[..=depth])?;
            }
        }
        Ok(self)
    }

    /// Accepts `text` if it has `entry` at `path`, and otherwise the values of this file.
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
        let others = |file: &Self| -> Vec<String> {
            let leaves = tables::leaves(&file.values).into_iter();
            leaves.filter(|(key, _)| !key.starts_with(path)).map(|it| format!("{it:?}")).collect()
        };
        let found = tables::get(&edited.values, path);
        if (found == entry || format!("{found:?}") == format!("{entry:?}"))
            && others(&edited) == others(self)
        {
            return Ok(edited);
        }
        Err(self.uneditable())
    }

    pub(crate) fn uneditable(&self) -> Error {
        Error::Uneditable(self.path.clone())
    }
}

/// Appends lines in the file's own style: its line ends, and a final one only if it had one.
pub(crate) fn append_lines(text: &mut String, lines: &str) {
    let line_end = line_end(text);
    let terminated = text.is_empty() || text.ends_with('\n');
    for line in lines.lines() {
        text.extend(if terminated { [line, line_end] } else { [line_end, line] });
    }
}

pub(crate) fn line_end(text: &str) -> &'static str {
    if text.contains("\r\n") { "\r\n" } else { "\n" }
}

fn skip_blanks(text: &str, from: usize) -> usize {
    text.len() - text[from..].trim_start_matches([' ', '\t']).len()
}

pub(crate) fn first_entry(text: &str, braces: &InlineTable) -> Option<usize> {
    Some(skip_blanks(text, braces.span()?.start + 1))
}

/// The last stretch of text that defines something at or under `path`.
fn last_piece(text: &str, path: &[&str]) -> Option<Range<usize>> {
    let document = Document::parse(text).ok()?;
    let (name, parent) = path.split_last()?;
    let walk = walk(document.as_table(), parent);
    let (key, item) = walk.table.get_key_value(name).filter(|_| walk.depth == parent.len())?;
    match walk.braces {
        Some((braces, inside)) => inline_piece(text, braces, &path[inside..]),
        None => last_statement(key, item).map(|statement| whole_lines(text, statement)),
    }
}

/// An entry inside braces, with one of the commas beside it.
fn inline_piece(text: &str, braces: &InlineTable, path: &[&str]) -> Option<Range<usize>> {
    let mut entries = Vec::new();
    for (keys, value) in braces.get_values() {
        let keys: Vec<_> = keys.iter().map(|key| key.get()).collect();
        entries.push((value.span()?.end, keys.starts_with(path)));
    }
    entries.sort_unstable();
    let index = entries.iter().rposition(|(_, wanted)| *wanted)?;
    let end = entries[index].0;
    if let Some(previous) = index.checked_sub(1) {
        return Some(entries[previous].0..end);
    }
    let next = skip_blanks(text, end);
    let end = if text[next..].starts_with(',') { skip_blanks(text, next + 1) } else { end };
    Some(first_entry(text, braces)?..end)
}

/// The last header or `key = value` of an item.
fn last_statement(key: &toml_edit::Key, item: &Item) -> Option<Range<usize>> {
    let of_table = |table: &toml_edit::Table| {
        let has_header = !table.is_implicit() && !table.is_dotted();
        let header = table.span().filter(|_| has_header).map(|span| span.start..span.start);
        let inner = table.iter().filter_map(|(name, item)| last_statement(table.key(name)?, item));
        inner.chain(header).max_by_key(|range| range.start)
    };
    match item {
        Item::None => None,
        Item::Value(value) => Some(key.span()?.start..value.span()?.end),
        Item::Table(table) => of_table(table),
        Item::ArrayOfTables(tables) => tables.iter().last().and_then(of_table),
    }
}

/// Widens a statement to its lines, and to our marker above it: the reverse of [`append_lines`].
pub(crate) fn whole_lines(text: &str, statement: Range<usize>) -> Range<usize> {
    let line_start = |at: usize| text[..at].rfind('\n').map_or(0, |newline| newline + 1);
    let mut start = line_start(statement.start);
    for above in [MARKER, ""] {
        match start.checked_sub(1).map(line_start) {
            Some(previous) if text[previous..start].trim() == above => start = previous,
            _ => break,
        }
    }
    to_end_of_line(text, start..statement.end)
}

/// Widens whole lines by the one line end that goes with them.
pub(crate) fn to_end_of_line(text: &str, Range { start, end }: Range<usize>) -> Range<usize> {
    match text[end..].find('\n') {
        Some(newline) => start..end + newline + 1,
        None => {
            let kept = text[..start].strip_suffix('\n').unwrap_or_default();
            kept.strip_suffix('\r').unwrap_or(kept).len()..text.len()
        }
    }
}
