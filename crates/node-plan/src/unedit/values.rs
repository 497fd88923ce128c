//! Checks the result of an undo by the values in a TOML file.

use std::collections::{BTreeMap, BTreeSet};

use shimwright_containerd_config::tables;
use toml::{Table, Value};

/// Each value that is not a table, by its path. Values are compared as text, because NaN differs
/// from itself.
type Leaves<'a> = BTreeMap<Vec<&'a str>, String>;

/// The file before our edit, after it, and as someone has left it since.
pub(super) struct Versions {
    pub(super) before: Table,
    pub(super) after: Table,
    pub(super) now: Table,
}

impl Versions {
    /// Whether any value is still as our edit made it.
    pub(super) fn holds_our_edit(&self) -> bool {
        self.undone() != leaves(&self.now)
    }

    /// Whether `values` are those that the file has now.
    pub(super) fn is_now(&self, values: &Table) -> bool {
        leaves(values) == leaves(&self.now)
    }

    /// Whether `values` lack all of our edit, have all of theirs, and keep all that theirs rests
    /// on.
    pub(super) fn is_undone_in(&self, values: &Table) -> bool {
        leaves(values) == self.undone() && !self.strands_their_edit(values)
    }

    /// The values of `now`, with those that are still ours put back.
    fn undone(&self) -> Leaves<'_> {
        let before = leaves(&self.before);
        let after = leaves(&self.after);
        let mut undone = leaves(&self.now);
        for path in before.keys().chain(after.keys()).collect::<BTreeSet<_>>() {
            if undone.get(path) == after.get(path) {
                match before.get(path) {
                    Some(value) => undone.insert(path.clone(), value.clone()),
                    None => undone.remove(path),
                };
            }
        }
        undone
    }

    /// Whether the other writer's edit needs something that `values` no longer have.
    ///
    /// They may have made our handler the default, or named our snapshotter. Or they may have added
    /// a handler beside the `runc` that we wrote out, without which containerd 1.x then serves no
    /// CRI.
    fn strands_their_edit(&self, values: &Table) -> bool {
        let before = leaves(&self.before);
        let now = leaves(&self.now);
        let left = leaves(values);
        let has_table =
            |leaves: &Leaves<'_>, table: &[&str]| leaves.keys().any(|path| path.starts_with(table));
        let tables = now.keys().flat_map(|path| (1..path.len()).map(|depth| &path[..depth]));
        tables.filter(|table| !has_table(&left, table)).any(|gone| match gone {
            [.., "runtimes", "runc"] => has_table(&left, &gone[..gone.len() - 1]),
            [.., "runtimes" | "proxy_plugins", name] => {
                let quoted = Value::from(*name).to_string();
                left.iter().any(|(path, value)| *value == quoted && before.get(path) != Some(value))
            }
            _ => false,
        })
    }
}

fn leaves(table: &Table) -> Leaves<'_> {
    tables::leaves(table).into_iter().map(|(path, value)| (path, value.to_string())).collect()
}
