//! Finds where a table or a key stands in a file's text.

use std::ops::Range;

use toml_edit::{Document, InlineTable, Item, TableLike};

use super::lines::whole_lines;

/// How far a path leads into a document.
pub(crate) struct Walk<'a> {
    /// How many of the path's keys were found as tables.
    pub(crate) depth: usize,
    /// The last of those tables.
    pub(crate) table: &'a dyn TableLike,
    /// The innermost `{ }` on the way, if there is one.
    pub(crate) braces: Option<Braces<'a>>,
}

/// An inline table on a path.
#[derive(Clone, Copy)]
pub(crate) struct Braces<'a> {
    table: &'a InlineTable,
    /// How many of the path's keys lead to the inline table. The others are inside it.
    pub(super) depth: usize,
}

/// Follows `path` for as long as it leads through tables.
pub(crate) fn walk<'a>(root: &'a toml_edit::Table, path: &[&str]) -> Walk<'a> {
    let mut walk = Walk { depth: 0, table: root, braces: None };
    for key in path {
        let item = walk.table.get(key);
        let Some(table) = item.and_then(Item::as_table_like) else { break };
        walk.table = table;
        walk.depth += 1;
        if let Some(inline) = item.and_then(Item::as_inline_table)
            && !inline.is_dotted()
        {
            walk.braces = Some(Braces { table: inline, depth: walk.depth });
        }
    }
    walk
}

impl Braces<'_> {
    /// `text` with `pair`, a `key = value`, as the first entry inside the braces.
    pub(super) fn with_first(self, text: &str, pair: &str) -> Option<String> {
        let (before, after) = text.split_at(self.start_of_entries(text)?);
        let comma = if self.table.is_empty() { "" } else { ", " };
        Some([before, pair, comma, after].concat())
    }

    fn start_of_entries(self, text: &str) -> Option<usize> {
        Some(skip_blanks(text, self.table.span()?.start + 1))
    }

    /// The last entry at or under `path`, with one of the commas beside it. `path` starts inside
    /// the braces.
    fn last_entry(self, text: &str, path: &[&str]) -> Option<Range<usize>> {
        struct Entry {
            end: usize,
            is_under_path: bool,
        }

        let mut entries = Vec::new();
        for (keys, value) in self.table.get_values() {
            let keys: Vec<_> = keys.iter().map(|key| key.get()).collect();
            entries.push(Entry { end: value.span()?.end, is_under_path: keys.starts_with(path) });
        }
        entries.sort_unstable_by_key(|entry| entry.end);
        let index = entries.iter().rposition(|entry| entry.is_under_path)?;
        let end = entries[index].end;
        if let Some(previous) = index.checked_sub(1) {
            return Some(entries[previous].end..end);
        }
        let next = skip_blanks(text, end);
        let end = if text[next..].starts_with(',') { skip_blanks(text, next + 1) } else { end };
        Some(self.start_of_entries(text)?..end)
    }
}

fn skip_blanks(text: &str, from: usize) -> usize {
    text.len() - text[from..].trim_start_matches([' ', '\t']).len()
}

/// The last stretch of text that defines something at or under `path`.
pub(super) fn last_definition(text: &str, path: &[&str]) -> Option<Range<usize>> {
    let document = Document::parse(text).ok()?;
    let (name, parent) = path.split_last()?;
    let walk = walk(document.as_table(), parent);
    if walk.depth < parent.len() {
        return None;
    }
    let (key, item) = walk.table.get_key_value(name)?;
    match walk.braces {
        Some(braces) => braces.last_entry(text, &path[braces.depth..]),
        None => last_statement(key, item).map(|statement| whole_lines(text, statement)),
    }
}

/// The last header or `key = value` of an item. A header is given as an empty range at its start.
fn last_statement(key: &toml_edit::Key, item: &Item) -> Option<Range<usize>> {
    let of_table = |table: &toml_edit::Table| {
        let has_header = !table.is_implicit() && !table.is_dotted();
        let header =
            if has_header { table.span().map(|span| span.start..span.start) } else { None };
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
