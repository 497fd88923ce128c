//! Whether a probe's container has run under the binary that its class names.

use camino::{Utf8Path, Utf8PathBuf};
use shimwright_api::ProofCheck;

use crate::files::NodeFiles;
use crate::launcher;

/// The daemon has run a container with other programs than its class names.
#[derive(Debug, thiserror::Error)]
#[error("its container ran under {found} in place of {expected}")]
pub struct OtherBinary {
    found: String,
    expected: Utf8PathBuf,
}

/// Checks that `expected` is one of `programs`, the shim and the OCI runtime that the daemon has
/// started the container with. `None` if the daemon shows no program.
///
/// # Errors
///
/// If none of `programs` leads to the same file as `expected`.
pub fn check(
    files: &dyn NodeFiles,
    expected: &Utf8Path,
    programs: &[Utf8PathBuf],
) -> Result<Option<ProofCheck>, OtherBinary> {
    if programs.is_empty() {
        return Ok(None);
    }
    let real = |path: &Utf8Path| files.resolved(path).unwrap_or_else(|| path.to_owned());
    let mut accepted = vec![real(expected)];
    // Under CRI-O only a shim's process shows, and a launcher has become its binary by then.
    if let Some(launched) = launcher::target(files, expected) {
        accepted.push(real(launched.as_path()));
    }
    if programs.iter().any(|program| accepted.contains(&real(program.as_path()))) {
        return Ok(Some(ProofCheck::Binary));
    }
    let found = Vec::from_iter(programs.iter().map(|path| path.as_str())).join(" and ");
    Err(OtherBinary { found, expected: expected.to_owned() })
}
