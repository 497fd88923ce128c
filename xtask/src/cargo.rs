//! Runs Cargo.

use std::path::PathBuf;
use std::process::Command;

use shimwright_lab::Run;

use crate::error::Result;

/// How the static binaries are built.
#[derive(Clone, Copy)]
pub(crate) enum Profile {
    /// Optimized.
    Release,
    /// Quickly, and shared with the tests.
    Lab,
}

impl Profile {
    fn name(self) -> &'static str {
        match self {
            Self::Release => "release",
            Self::Lab => "lab",
        }
    }

    /// A Cargo command that links statically. Naming the target keeps that off build scripts.
    pub(crate) fn cargo(self, args: &[&str]) -> Command {
        let target = target();
        let flags = format!("target.{target}.rustflags=['-C', 'target-feature=+crt-static']");
        let mut command = cargo(args);
        // Either would silently replace the flags above.
        command.env_remove("RUSTFLAGS").env_remove("CARGO_ENCODED_RUSTFLAGS");
        command.args(["--locked", "--profile", self.name(), "--target", &target]);
        command.args(["--config", &flags]);
        command
    }

    pub(crate) fn binaries(self) -> Result<PathBuf> {
        Ok(target_directory()?.join(target()).join(self.name()))
    }
}

fn target() -> String {
    format!("{}-unknown-linux-gnu", std::env::consts::ARCH)
}

pub(crate) fn cargo(args: &[&str]) -> Command {
    let mut command = Command::new(std::env::var_os("CARGO").unwrap_or("cargo".into()));
    command.current_dir(crate::workspace()).args(args);
    // `cargo run` sets these for us. Passed on, they make some build scripts run again.
    for (name, _) in std::env::vars_os() {
        let text = name.to_string_lossy();
        if text.starts_with("CARGO_PKG_") || text.starts_with("CARGO_MANIFEST_") {
            command.env_remove(name);
        }
    }
    command
}

pub(crate) fn target_directory() -> Result<PathBuf> {
    let metadata = cargo(&["metadata", "--format-version=1", "--no-deps"]).read()?;
    let mut metadata: serde_json::Value = serde_json::from_str(&metadata)?;
    Ok(serde_json::from_value(metadata["target_directory"].take())?)
}
