//! A pattern that remembers what it has admitted, since every node's orders repeat the same texts.

use std::collections::VecDeque;
use std::sync::{Mutex, PoisonError};

use regex_lite::Regex;

const REMEMBERED: usize = 64;

pub(crate) struct Form {
    pattern: Regex,
    admitted: Mutex<VecDeque<String>>,
}

impl Form {
    #[allow(clippy::expect_used, reason = "the pattern is a constant")]
    pub(crate) fn new(pattern: &'static str) -> Self {
        Self { pattern: Regex::new(pattern).expect("a valid pattern"), admitted: Mutex::default() }
    }

    pub(crate) fn admits(&self, text: &str) -> bool {
        let mut admitted = self.admitted.lock().unwrap_or_else(PoisonError::into_inner);
        if admitted.iter().any(|it| it == text) {
            return true;
        }
        let is_match = self.pattern.is_match(text);
        if is_match {
            admitted.truncate(REMEMBERED - 1);
            admitted.push_front(text.to_owned());
        }
        is_match
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_text_gets_the_same_answer_each_time_and_few_are_kept() {
        let form = Form::new("^[0-9]+$");
        for number in (0..1000).flat_map(|it| [it, it, 0]) {
            assert!(form.admits(&number.to_string()) && !form.admits(&format!("{number}x")));
        }
        assert_eq!(form.admitted.lock().unwrap().len(), REMEMBERED);
    }
}
