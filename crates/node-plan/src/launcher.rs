//! The script that gives a handler's binary its `env` and its `path`.
//!
//! containerd has no such setting for one handler. So the daemon's config names a launcher, which
//! sets them and then becomes the binary. A launcher is one of its revision's files, and names only
//! that revision. So it is tried, switched, repaired and kept for old pods as the binary is, and
//! new values need no restart.

use camino::{Utf8Path, Utf8PathBuf};
use shimwright_api::{Handler, Payload};

use crate::files::{NodeFiles, readable_text};
use crate::needs::launched;
use crate::paths::LAUNCHERS;
use crate::placement::Placement;
use crate::program::shell_word;
use crate::refusal::Refusal;

/// The extension of the file, beside a launcher's folder, that holds the path of its binary.
const TARGET: &str = "target";

/// A file that staging writes for a launcher.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct LauncherFile {
    /// Its path inside the revision's directory.
    pub path: Utf8PathBuf,
    /// All that it holds.
    pub text: String,
    /// Its permissions.
    pub mode: u32,
}

/// The files of all of a payload's launchers.
///
/// # Errors
///
/// If a folder of a `path` has a `:` in it on this node.
pub fn files(placement: &Placement, payload: &Payload) -> Result<Vec<LauncherFile>, Refusal> {
    let mut files = Vec::new();
    for handler in launched(payload) {
        let Some(launcher) = placement.binary(handler) else { continue };
        let Some(named) = placement.named_binary(handler) else { continue };
        let binary = placement.staged(&named).unwrap_or(named);
        let folder = Utf8Path::new(LAUNCHERS).join(handler.name.as_str());
        files.push(LauncherFile {
            path: folder.join(launcher.file_name().unwrap_or_default()),
            text: script(placement, handler, &binary)?,
            mode: 0o755,
        });
        let path = folder.with_extension(TARGET);
        files.push(LauncherFile { path, text: binary.into_string(), mode: 0o644 });
    }
    Ok(files)
}

/// The binary that the launcher at `path` runs. `None` if `path` is no launcher. The answer is read
/// from the launcher's own files, so no record is needed.
pub fn target(files: &dyn NodeFiles, path: &Utf8Path) -> Option<Utf8PathBuf> {
    let folder = path.parent()?;
    if !folder.parent()?.ends_with(LAUNCHERS) {
        return None;
    }
    readable_text(files, &folder.with_extension(TARGET)).map(Utf8PathBuf::from)
}

fn script(placement: &Placement, handler: &Handler, binary: &Utf8Path) -> Result<String, Refusal> {
    let variables = placement.own_variables();
    let mut lines = vec!["#!/bin/sh".to_owned()];
    for (name, value) in &handler.env {
        lines.push(format!("export {name}={}", shell_word(&variables.expand(value.as_str()))));
    }
    let mut folders = Vec::new();
    for folder in &handler.path {
        let folder = placement.own_directory().join(variables.expand(folder.as_str()));
        if folder.as_str().contains(':') {
            return Err(Refusal::Unsupported(format!(
                "{folder} cannot be on the PATH of {}, since it has a ':'; use a folder without one",
                handler.name
            )));
        }
        folders.push(folder.into_string());
    }
    if !folders.is_empty() {
        // The `:` is added only if the old `PATH` is set. An empty entry would stand for the
        // working directory, which is a container's bundle.
        lines.push(format!("export PATH={}\"${{PATH:+:$PATH}}\"", shell_word(&folders.join(":"))));
    }
    lines.push(format!("exec {} \"$@\"\n", shell_word(binary.as_str())));
    Ok(lines.join("\n"))
}
