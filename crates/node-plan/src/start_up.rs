//! Reads the files from which a distribution or a kubelet is started: units, files of variables,
//! lists of flags and YAML.

use std::collections::BTreeMap;

use camino::{Utf8Path, Utf8PathBuf};

use crate::distribution::Distribution;
use crate::files::{NodeFiles, cannot, text};
use crate::paths::UNITS;
use crate::refusal::Refusal;

/// Where systemd finds units. A file in an earlier folder hides one of its name in a later one.
const UNIT_FOLDERS: [&str; 4] =
    [UNITS, "/usr/local/lib/systemd/system", "/usr/lib/systemd/system", "/lib/systemd/system"];

/// All lines that may hold the flags of what `units` start. A later line wins over an earlier one.
pub(crate) fn start_up_lines(
    files: &dyn NodeFiles,
    row: Distribution,
    units: &[&str],
) -> Result<Vec<String>, Refusal> {
    let mut lines = Vec::new();
    if let Some(settings) = row.settings {
        for file in settings_files(files, settings.into())? {
            lines.extend(lines_of(files, &file)?);
        }
    }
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

/// A YAML file of k3s's or RKE2's settings, and then its drop-ins, in the order in which they are loaded.
pub(crate) fn settings_files(
    files: &dyn NodeFiles,
    main: &Utf8Path,
) -> Result<Vec<Utf8PathBuf>, Refusal> {
    let folder = drop_in_folder(main);
    let mut names = files.list(&folder).map_err(cannot("list", &folder))?;
    names.sort();
    let mut paths = vec![main.to_owned()];
    for drop_in in names.into_iter().map(|name| folder.join(name)) {
        let extension = drop_in.extension().unwrap_or_default().to_lowercase();
        if matches!(extension.as_str(), "yaml" | "yml") && !files.is_folder(&drop_in) {
            paths.push(drop_in);
        }
    }
    Ok(paths)
}

pub(crate) fn drop_in_folder(settings: &Utf8Path) -> Utf8PathBuf {
    format!("{settings}.d").into()
}

pub(crate) fn unit_file(files: &dyn NodeFiles, unit: &str) -> Option<Utf8PathBuf> {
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
                    // The units of k3s and RKE2 name their files by `%N`, the unit's own name.
                    let file = value.replace("%N", unit.trim_end_matches(".service"));
                    let file = Utf8Path::new(file.trim().trim_start_matches('-'));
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
