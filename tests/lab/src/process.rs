//! Runs programs, tells whether this process is root, and prints progress.

use std::io::Write;
use std::process::{Child, Command, Output, Stdio};

use crate::error::{LabError, Result};

/// Ways to run a command, with errors that quote the command.
pub trait Run {
    /// Runs the command with `input`, and returns what it printed.
    ///
    /// # Errors
    ///
    /// Fails if the command cannot be started, or exits with a failure.
    fn feed(&mut self, input: &[u8]) -> Result<String>;

    /// Starts the command, and does not wait for it.
    ///
    /// # Errors
    ///
    /// Fails if the command cannot be started.
    fn start(&mut self) -> Result<Child>;

    /// Runs the command on this process's terminal.
    ///
    /// # Errors
    ///
    /// Fails if the command cannot be started, or exits with a failure.
    fn show(&mut self) -> Result;

    /// Runs the command, and returns what it printed.
    ///
    /// # Errors
    ///
    /// Fails if the command cannot be started, or exits with a failure.
    fn read(&mut self) -> Result<String> {
        self.feed(&[])
    }

    /// Runs the command, and discards what it printed.
    ///
    /// # Errors
    ///
    /// Fails if the command cannot be started, or exits with a failure.
    fn run(&mut self) -> Result {
        self.read().map(drop)
    }
}

impl Run for Command {
    fn feed(&mut self, input: &[u8]) -> Result<String> {
        let mut child =
            self.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).start()?;
        let stdin = child.stdin.take();
        std::thread::scope(|scope| {
            // A failed write is ignored. A program that stops reading says why through its exit
            // status.
            scope.spawn(|| stdin.map(|mut pipe| pipe.write_all(input)));
            finish(self, child)
        })
    }

    fn start(&mut self) -> Result<Child> {
        self.spawn().map_err(|cause| LabError::Start { command: quote(self), cause })
    }

    fn show(&mut self) -> Result {
        let child = self.start()?;
        finish(self, child).map(drop)
    }
}

fn finish(command: &Command, child: Child) -> Result<String> {
    let Output { status, stdout, stderr } = (child.wait_with_output())
        .map_err(|cause| LabError::Start { command: quote(command), cause })?;
    if !status.success() {
        let stderr = String::from_utf8_lossy(&stderr).trim_end().to_owned();
        return Err(LabError::Command { command: quote(command), status, stderr });
    }
    Ok(String::from_utf8_lossy(&stdout).into_owned())
}

fn quote(command: &Command) -> String {
    let words = std::iter::once(command.get_program()).chain(command.get_args());
    words.map(|word| word.to_string_lossy()).collect::<Vec<_>>().join(" ")
}

/// Whether a program of this name is on the PATH.
pub(crate) fn is_installed(program: &str) -> bool {
    let path = std::env::var_os("PATH").unwrap_or_default();
    std::env::split_paths(&path).any(|dir| dir.join(program).is_file())
}

/// Whether this process runs as root, which a lab needs.
pub fn is_root() -> bool {
    nix::unistd::geteuid().is_root()
}

/// Tells the user what is taking time.
pub fn progress(step: impl std::fmt::Display) {
    eprintln!("==> {step}");
}
