//! The kubelet's root directory, going by the files from which the kubelet is started.
//!
//! Those are units, files of variables, lists of flags and YAML. All of them put a flag's value
//! right after its name, so they are read alike, as words.

use std::collections::BTreeMap;

use camino::{Utf8Path, Utf8PathBuf};

use crate::distribution::{self, Distribution};
use crate::files::{NodeFiles, cannot, files_under, text};
use crate::paths::UNITS;
use crate::refusal::Refusal;

/// Where systemd finds units. A file in an earlier folder hides one of its name in a later one.
const UNIT_FOLDERS: [&str; 4] =
    [UNITS, "/usr/local/lib/systemd/system", "/usr/lib/systemd/system", "/lib/systemd/system"];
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
    lines.extend(start_up_lines(files, row)?);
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

/// All lines that may hold the kubelet's flags. A later line wins over an earlier one.
fn start_up_lines(files: &dyn NodeFiles, row: Distribution) -> Result<Vec<String>, Refusal> {
    let mut lines = Vec::new();
    if let Some(settings) = row.settings {
        lines.extend(lines_of(files, settings.into())?);
        for drop_in in files_under(files, Utf8Path::new(&format!("{settings}.d")))? {
            if matches!(drop_in.extension(), Some("yaml" | "yml")) {
                lines.extend(lines_of(files, &drop_in)?);
            }
        }
    }
    let units = match row.kubelet_unit {
        Some(own) => vec![own],
        None => row.units.to_vec(),
    };
    for unit in units {
        lines.extend(unit_lines(files, unit)?);
        for openrc in ["/etc/init.d", "/etc/conf.d"] {
            let path = Utf8Path::new(openrc).join(unit.trim_end_matches(".service"));
            lines.extend(lines_of(files, &path)?);
        }
    }
    if let Some(flags) = row.kubelet_flags {
        lines.extend(lines_of(files, flags.into())?);
    }
    Ok(lines)
}

fn unit_file(files: &dyn NodeFiles, unit: &str) -> Option<Utf8PathBuf> {
    UNIT_FOLDERS.iter().map(|folder| Utf8Path::new(folder).join(unit)).find(|path| files.has(path))
}

/// A unit's variables, then those of its files, and then its command.
fn unit_lines(files: &dyn NodeFiles, unit: &str) -> Result<Vec<String>, Refusal> {
    let mut drop_ins = BTreeMap::new();
    for folder in UNIT_FOLDERS {
        let folder = Utf8PathBuf::from(format!("{folder}/{unit}.d"));
        for name in files.list(&folder).map_err(cannot("list", &folder))? {
            let path = folder.join(&name);
            if path.extension() == Some("conf") {
                drop_ins.entry(name).or_insert(path);
            }
        }
    }
    let mut variables = Vec::new();
    let mut from_files = Vec::new();
    let mut command = String::new();
    for path in unit_file(files, unit).into_iter().chain(drop_ins.into_values()) {
        for line in lines_of(files, &path)? {
            let Some((key, value)) = line.split_once('=') else { continue };
            match key.trim() {
                "Environment" => variables.push(value.to_owned()),
                "EnvironmentFile" => {
                    let file = Utf8Path::new(value.trim().trim_start_matches('-'));
                    if file.is_absolute() {
                        from_files.extend(lines_of(files, file)?);
                    }
                }
                "ExecStart" => command = value.to_owned(),
                _ => {}
            }
        }
    }
    Ok([variables, from_files, vec![command]].concat())
}

/// A file's lines without its comments. A line that ends in a backslash is joined with the next.
fn lines_of(files: &dyn NodeFiles, path: &Utf8Path) -> Result<Vec<String>, Refusal> {
    let text = text(files, path)?.unwrap_or_default();
    let lines = text.trim_start_matches('\u{feff}').lines().map(str::trim);
    let lines = lines.filter(|line| !line.starts_with(['#', ';']));
    let lines = lines.map(|line| line.split_once(" #").map_or(line, |(before, _)| before));
    let joined = Vec::from_iter(lines).join("\n").replace("\\\n", " ");
    Ok(joined.lines().map(str::to_owned).collect())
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
