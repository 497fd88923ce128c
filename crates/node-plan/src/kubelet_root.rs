//! The kubelet's root directory, going by the files from which the kubelet is started.
//!
//! Those are units, files of variables, lists of flags and YAML. All of them put a flag's value
//! right after its name, so they are read alike, as words.

use camino::{Utf8Path, Utf8PathBuf};

use crate::distribution::{self, Distribution};
use crate::files::NodeFiles;
use crate::refusal::Refusal;
use crate::start_up::{start_up_lines, unit_file};

/// The flag as the kubelet itself spells it.
const ROOT_FLAG: &str = "--root-dir";

/// The root directory that the kubelet gets at its next start. `stated_config` is the daemon's
/// config, if the user has named one.
///
/// # Errors
///
/// If a file cannot be read, or gives the flag a value that only a running kubelet would show.
pub fn in_files(
    files: &dyn NodeFiles,
    stated_config: Option<&Utf8Path>,
) -> Result<Utf8PathBuf, Refusal> {
    let row = distribution_of(files, stated_config);
    // No distribution's variables or flags clash with another's, so those of all are known here.
    let variables = distribution::all().flat_map(|known| known.kubelet_variables.iter().copied());
    let mut root_flags = vec![ROOT_FLAG];
    root_flags.extend(distribution::all().filter_map(|known| known.kubelet_root_flag));
    let mut lines = Vec::from_iter(variables.map(str::to_owned));
    let units = match row.kubelet_unit {
        Some(own) => vec![own],
        None => row.units.to_vec(),
    };
    lines.extend(start_up_lines(files, row, &units)?);
    // A unit may have a space inside an argument as this escape.
    let text = lines.join("\n").replace(r"\x20", " ");
    let is_separator = |letter: char| letter.is_whitespace() || "=\"',[]".contains(letter);
    let words = Vec::from_iter(text.split(is_separator).filter(|word| !word.is_empty()));
    if let Some(value) = last_value(&words, &root_flags) {
        return absolute_path(&words, value);
    }
    if let Some(moved) = row.kubelet_root_moves_with
        && let Some(value) = last_value(&words, &[moved.flag])
    {
        return Ok(absolute_path(&words, value)?.join(moved.folder));
    }
    Ok(row.kubelet_root.into())
}

/// The node's distribution. Its unit counts too, since one that has never run has no config yet.
fn distribution_of(files: &dyn NodeFiles, stated_config: Option<&Utf8Path>) -> Distribution {
    let has_unit =
        |row: Distribution| row.units.iter().any(|unit| unit_file(files, unit).is_some());
    distribution::at_rest(stated_config, |config| {
        files.has(config) || distribution::all().any(|row| config == row.config && has_unit(row))
    })
}

fn last_value<'a>(words: &[&'a str], names: &[&str]) -> Option<&'a str> {
    words.windows(2).rfind(|pair| names.contains(&pair[0])).map(|pair| pair[1])
}

/// A flag's value, which may start with a variable that `words` set.
fn absolute_path(words: &[&str], value: &str) -> Result<Utf8PathBuf, Refusal> {
    let (first, rest) = value.split_at(value.find('/').unwrap_or(value.len()));
    let name = first.strip_prefix('$').map(|name| name.trim_matches(['{', '}']));
    let start = name.and_then(|name| last_value(words, &[name])).unwrap_or(first);
    let path = format!("{start}{rest}");
    if !path.starts_with('/') || path.contains(['$', '%']) {
        return Err(Refusal::Unsupported(format!(
            "$(kubeletRoot) is not known, since the node's files give the kubelet's root as {value}; write that as an absolute path"
        )));
    }
    Ok(Utf8Path::new(&path).components().collect())
}
