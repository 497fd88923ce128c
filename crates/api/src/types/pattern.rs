//! A regular expression that remembers the last texts that it matched.
//!
//! The cache is here for the operator's start. The operator then parses every node's
//! NodeInstallation, and all of them repeat the same names, digests and paths. Without the cache,
//! matching those again takes over half of the operator's processor time at 5,000 nodes. The cache
//! never changes an answer.

use std::collections::VecDeque;
use std::sync::{Mutex, PoisonError};

use regex_lite::Regex;

/// Enough for the texts of one type in a few runtimes, and few enough to search one by one.
const CACHE_SIZE: usize = 64;

pub(super) struct CachedPattern {
    regex: Regex,
    recent_matches: Mutex<VecDeque<String>>,
}

impl CachedPattern {
    #[allow(clippy::expect_used, reason = "the pattern is a constant")]
    pub(super) fn new(pattern: &'static str) -> Self {
        Self {
            regex: Regex::new(pattern).expect("a valid pattern"),
            recent_matches: Mutex::default(),
        }
    }

    pub(super) fn is_match(&self, text: &str) -> bool {
        let mut recent_matches = self.recent_matches.lock().unwrap_or_else(PoisonError::into_inner);
        if recent_matches.iter().any(|matched| matched == text) {
            return true;
        }
        let is_match = self.regex.is_match(text);
        if is_match {
            recent_matches.truncate(CACHE_SIZE - 1);
            recent_matches.push_front(text.to_owned());
        }
        is_match
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_text_gets_the_same_answer_each_time_and_few_are_kept() {
        let digits = CachedPattern::new("^[0-9]+$");
        for number in (0..1000).flat_map(|number| [number, number, 0]) {
            assert!(digits.is_match(&number.to_string()));
            assert!(!digits.is_match(&format!("{number}x")));
        }
        assert_eq!(digits.recent_matches.lock().unwrap().len(), CACHE_SIZE);
    }
}
