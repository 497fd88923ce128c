//! Which tests a command line asks for.

use std::collections::BTreeSet;

use libtest_mimic::Arguments;
use shimwright_lab::RealRuntime;

use crate::harness::{Needs, Test};
use crate::suites;

/// The tests to run, of which there is at least one, and the options to run them with.
pub struct Selection {
    pub(crate) tests: Vec<&'static Test>,
    pub(crate) arguments: Arguments,
}

/// A command line that would test less than it seems to.
#[derive(Debug, PartialEq, thiserror::Error)]
pub enum SelectionError {
    /// This part of the filter matches no test.
    #[error("no end-to-end test matches {0:?}; `cargo xtask e2e --list` names them all")]
    NoMatch(String),
    /// The options leave nothing of what the filter matches.
    #[error("these options leave no end-to-end test to run")]
    NothingLeft,
}

impl Selection {
    /// Reads the options of `cargo test`'s harness. The filter may have commas between its parts.
    ///
    /// With no filter, the slow tests are listed but not run. `--ignored` runs only those.
    ///
    /// # Errors
    ///
    /// Fails if a part of the filter matches no test, or the options leave no test to run.
    pub fn parse(words: Vec<String>) -> Result<Self, SelectionError> {
        let mut arguments = Arguments::from_iter(std::iter::once("e2e".to_owned()).chain(words));
        let mut tests = select(suites::all().collect(), &arguments)?;
        tests.sort_by_key(|test| test.needs);
        // The filter has been applied here. libtest-mimic would take it as one part, and match
        // nothing.
        arguments.filter = None;
        arguments.ignored = false;
        Ok(Self { tests, arguments })
    }

    /// The tests' names, if `--list` asks for them in place of a run.
    pub fn listing(&self) -> Option<Vec<&'static str>> {
        self.arguments.list.then(|| self.tests.iter().map(|test| test.name()).collect())
    }

    /// Whether [`crate::Product::last_release`] must be given.
    pub fn needs_last_release(&self) -> bool {
        self.tests.iter().any(|test| test.needs == Needs::LastRelease)
    }

    /// The runtimes that these tests need built.
    pub fn real_runtimes(&self) -> BTreeSet<RealRuntime> {
        let to_run = self.tests.iter().filter(|test| !test.is_skipped());
        to_run.filter_map(|test| test.real_runtime).collect()
    }
}

fn select<'a>(
    mut tests: Vec<&'a Test>,
    arguments: &Arguments,
) -> Result<Vec<&'a Test>, SelectionError> {
    let matches = |test: &Test, part: &str| {
        // An empty part is in every name, so it is compared exactly. A stray comma must not select
        // everything.
        if arguments.exact || part.is_empty() {
            test.name() == part
        } else {
            test.name().contains(part)
        }
    };
    if let Some(filter) = &arguments.filter {
        for part in filter.split(',') {
            if !tests.iter().any(|test| matches(test, part)) {
                return Err(SelectionError::NoMatch(part.to_owned()));
            }
        }
        tests.retain(|test| filter.split(',').any(|part| matches(test, part)));
    } else if !(arguments.list || arguments.ignored || arguments.include_ignored) {
        tests.retain(|test| !test.is_slow);
    }
    if arguments.ignored {
        tests.retain(|test| test.is_slow);
    }
    tests.retain(|test| !arguments.skip.iter().any(|part| matches(test, part)));
    // `--bench` leaves nothing to run, since no test is a benchmark.
    if tests.is_empty() || arguments.bench {
        return Err(SelectionError::NothingLeft);
    }
    Ok(tests)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn names(line: &[&str]) -> Result<Vec<&'static str>, SelectionError> {
        let test = |path| Test {
            path,
            body: |_scene| Ok(()),
            needs: Needs::OwnNodes,
            real_runtime: None,
            is_slow: false,
        };
        let mut tests = Vec::from(["drift::repairs", "drift::adopts", "removal::waits"].map(test));
        tests.push(test("real::youki").with(RealRuntime::Youki));
        let arguments = Arguments::from_iter(["e2e"].iter().chain(line));
        let selected = select(tests.iter().collect(), &arguments)?;
        Ok(selected.into_iter().map(Test::name).collect())
    }

    #[test]
    fn each_part_of_a_filter_adds_its_tests() {
        assert_eq!(names(&[]).unwrap().len(), 3);
        assert_eq!(names(&["waits,adopts"]).unwrap(), ["drift::adopts", "removal::waits"]);
        assert_eq!(names(&["drift", "--skip=adopts"]).unwrap(), ["drift::repairs"]);
    }

    #[test]
    fn a_slow_build_is_listed_but_run_only_by_name() {
        assert!(!names(&[]).unwrap().contains(&"real::youki"));
        assert!(names(&["--list"]).unwrap().contains(&"real::youki"));
        assert_eq!(names(&["real"]).unwrap(), ["real::youki"]);
        assert_eq!(names(&["--ignored"]).unwrap(), ["real::youki"]);
        assert_eq!(names(&["--include-ignored"]).unwrap().len(), 4);
    }

    #[test]
    fn a_part_that_matches_nothing_is_named() {
        let no_match = |part: &str| Err(SelectionError::NoMatch(part.to_owned()));
        assert_eq!(names(&["dirft"]), no_match("dirft"));
        assert_eq!(names(&["drift,remvoal"]), no_match("remvoal"));
        assert_eq!(names(&["drift,"]), no_match(""));
        assert_eq!(names(&["drift", "--exact"]), no_match("drift"));
    }

    #[test]
    fn options_may_not_leave_nothing() {
        assert_eq!(names(&["waits", "--skip=removal"]), Err(SelectionError::NothingLeft));
        assert_eq!(names(&["drift", "--ignored"]), Err(SelectionError::NothingLeft));
    }
}
