//! The small checks that the rules are written with.

use std::collections::BTreeSet;
use std::ops::RangeInclusive;

use crate::validation::error::SpecError;

/// The message of a rule that is broken. The caller adds which part of the spec broke it.
pub(super) type BrokenRule = &'static str;

pub(super) fn ensure(holds: bool, rule: BrokenRule) -> Result<(), BrokenRule> {
    if holds { Ok(()) } else { Err(rule) }
}

pub(super) fn ensure_length<T>(
    field: &'static str,
    list: &[T],
    allowed: RangeInclusive<usize>,
) -> Result<(), SpecError> {
    let found = list.len();
    if allowed.contains(&found) {
        return Ok(());
    }
    Err(SpecError::Length { field, least: *allowed.start(), most: *allowed.end(), found })
}

pub(super) fn all_differ<T: Ord>(mut items: impl Iterator<Item = T>) -> bool {
    let mut seen = BTreeSet::new();
    items.all(|item| seen.insert(item))
}
