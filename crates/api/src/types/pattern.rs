//! A regular expression that remembers the texts that it has matched.
//!
//! The cache is here for the operator. It parses and keeps every node's NodeInstallation, and all
//! of them repeat the same names, digests and paths. Without the cache it would keep a copy of each
//! for every node, and matching them again would take over half of its processor time as it starts
//! with 5,000 nodes. The cache never changes an answer.

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex, PoisonError};

use regex_lite::Regex;

/// Enough for the texts of one type in all the runtimes of a node. A full cache is emptied.
const CACHE_SIZE: usize = 1024;

pub(super) struct CachedPattern {
    regex: Regex,
    matches: Mutex<BTreeSet<Arc<str>>>,
}

impl CachedPattern {
    #[allow(clippy::expect_used, reason = "the pattern is a constant")]
    pub(super) fn new(pattern: &'static str) -> Self {
        Self { regex: Regex::new(pattern).expect("a valid pattern"), matches: Mutex::default() }
    }

    /// The shared copy of `text`, if the pattern matches it.
    pub(super) fn matched(&self, text: &str) -> Option<Arc<str>> {
        let mut matches = self.matches.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(known) = matches.get(text) {
            return Some(Arc::clone(known));
        }
        if !self.regex.is_match(text) {
            return None;
        }
        if matches.len() == CACHE_SIZE {
            matches.clear();
        }
        let new = Arc::<str>::from(text);
        matches.insert(Arc::clone(&new));
        Some(new)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_text_gets_the_same_answer_each_time_and_few_are_kept() {
        let digits = CachedPattern::new("^[0-9]+$");
        for number in (0..3 * CACHE_SIZE).flat_map(|number| [number, number, 0]) {
            let text = number.to_string();
            assert_eq!(digits.matched(&text).as_deref(), Some(text.as_str()));
            assert_eq!(digits.matched(&format!("{number}x")), None);
        }
        assert!(digits.matches.lock().unwrap().len() <= CACHE_SIZE);
    }

    #[test]
    fn equal_texts_share_one_copy() {
        let digits = CachedPattern::new("^[0-9]+$");
        assert!(Arc::ptr_eq(&digits.matched("1").unwrap(), &digits.matched("1").unwrap()));
    }
}
