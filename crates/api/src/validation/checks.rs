//! The small checks that the rules are written with.

use std::collections::BTreeSet;

/// The message of a rule that is broken. The caller adds which part of the spec broke it.
pub(super) type BrokenRule = &'static str;

pub(super) fn ensure(holds: bool, rule: BrokenRule) -> Result<(), BrokenRule> {
    if holds { Ok(()) } else { Err(rule) }
}

pub(super) fn all_differ<T: Ord>(mut items: impl Iterator<Item = T>) -> bool {
    let mut seen = BTreeSet::new();
    items.all(|item| seen.insert(item))
}
