//! A user's terminal, for the tests that go only through the `shimwright` command, kubectl and Helm.

use std::path::Path;

use shimwright_lab::{Lab, eventually};
use tempfile::TempDir;

use crate::scene::Scene;
use crate::{Result, expect};

/// A terminal in a folder of its own. The programs in that folder are on its PATH.
pub(crate) struct Shell<'a> {
    lab: &'a Lab,
    folder: TempDir,
}

/// How a script ended.
pub(crate) struct Ended {
    pub(crate) code: i32,
    /// The script's standard output and standard error, interleaved.
    pub(crate) printed: String,
}

impl<'a> Shell<'a> {
    /// A terminal in an empty folder.
    pub(crate) fn new(scene: &Scene<'a>) -> Result<Self> {
        Ok(Self { lab: scene.lab, folder: tempfile::tempdir()? })
    }

    /// A terminal that has the work tree's `shimwright` command.
    pub(crate) fn with_command(scene: &Scene<'a>) -> Result<Self> {
        let shell = Self::new(scene)?;
        std::os::unix::fs::symlink(&scene.product.cli, shell.folder().join("shimwright"))?;
        Ok(shell)
    }

    pub(crate) fn folder(&self) -> &Path {
        self.folder.path()
    }

    pub(crate) fn try_run(&self, script: &str) -> Result<Ended> {
        let output = self.lab.bash(script, self.folder()).current_dir(self.folder()).output()?;
        Ok(Ended {
            code: output.status.code().unwrap_or(-1),
            printed: String::from_utf8(output.stdout)?,
        })
    }

    /// Runs a script that must succeed, and returns what it printed.
    pub(crate) fn run(&self, script: &str) -> Result<String> {
        self.run_ending_with(script, 0)
    }

    /// Runs a script that must end with `expected`, and returns what it printed.
    pub(crate) fn run_ending_with(&self, script: &str, expected: i32) -> Result<String> {
        let Ended { code, printed } = self.try_run(script)?;
        let seen = format!("`{script}` ended with {code}, and not {expected}:\n{printed}");
        expect(code == expected, seen).map(|()| printed)
    }

    /// Runs a script again and again, until it ends with `code` and prints `words`.
    pub(crate) fn wait_for(&self, script: &str, code: i32, words: &str) -> Result {
        Ok(eventually(script, || {
            let ended = self.try_run(script)?;
            expect(ended.code == code && ended.printed.contains(words), ended.printed)
        })?)
    }
}
