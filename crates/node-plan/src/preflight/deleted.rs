//! Finds settings that someone has deleted from what a distribution generates containerd's config
//! from.
//!
//! The old text of those files is gone, but the config that was rendered from them is still there.
//! A setting in that config which nothing would render again has been deleted.

use std::collections::BTreeSet;

use camino::{Utf8Path, Utf8PathBuf};
use shimwright_containerd_config::{Generator, lines_outside_our_block};
use toml::{Table, Value};

use super::generated::{VITAL_KEYS, has_expression};
use super::unloaded_edit::UnloadedEdit;
use crate::distribution::Distribution;
use crate::files::{NodeFiles, text};
use crate::refusal::Refusal;
use crate::start_up::{drop_in_folder, settings_files, start_up_lines};

/// The values that containerd has anyway, so that deleting them changes nothing.
const DEFAULTS: [(&str, &str); 4] = [
    ("snapshotter", "overlayfs"),
    ("default_runtime_name", "runc"),
    ("bin_dir", "/opt/cni/bin"),
    ("conf_dir", "/etc/cni/net.d"),
];
/// The keys that k3s renders from a flag of its own, each with that flag.
const KEYS_FROM_FLAGS: [(&str, &str); 2] =
    [("snapshotter", "snapshotter"), ("default_runtime_name", "default-runtime")];
/// The names by which k3s and RKE2 take their data directory.
const DATA_DIRECTORY: [&str; 4] = ["data-dir", "d", "K3S_DATA_DIR", "RKE2_DATA_DIR"];

/// Where a distribution's files are.
pub(super) struct Sources<'a> {
    pub(super) files: &'a dyn NodeFiles,
    pub(super) row: Distribution,
    pub(super) generator: &'a Generator,
    /// containerd's config, as it was last rendered.
    pub(super) config: &'a Utf8Path,
    /// The service that starts the distribution.
    pub(super) unit: &'a str,
}

/// The first deleted setting that running pods depend on. `handlers` are those that pods need, and
/// that are not ours.
pub(super) fn find(
    sources: &Sources<'_>,
    handlers: &BTreeSet<String>,
    has_changed: impl Fn(&Utf8Path) -> bool,
) -> Result<Option<UnloadedEdit>, Refusal> {
    let files = sources.files;
    // A deleted file has no time of its own, so the time of its folder counts.
    let is_edited = |path: &Utf8PathBuf| {
        if files.has(path) { has_changed(path) } else { path.parent().is_some_and(&has_changed) }
    };
    let templates = sources.generator.sources(sources.config);
    let are_templates_edited = templates.iter().any(is_edited);
    let are_settings_edited = sources.settings_paths()?.iter().any(is_edited);
    if !are_templates_edited && !are_settings_edited {
        return Ok(None);
    }

    let rendered = text(files, sources.config)?.unwrap_or_default();
    let mut rendered = plain_settings(&rendered);
    rendered.retain(|setting| setting.handler().is_none_or(|name| handlers.contains(name)));
    let mut lines = Vec::new();
    for path in &templates {
        let template = text(files, path)?.unwrap_or_default();
        lines.extend(lines_outside_our_block(&template).map(str::to_owned));
    }
    lines.retain(|line| !line.trim_start().starts_with('#'));
    let template = Template { lines };
    if are_templates_edited && let Some(edit) = template.lost_setting(&rendered, sources) {
        return Ok(Some(edit));
    }
    if sources.row.settings.is_none() {
        return Ok(None);
    }

    // All the text that could still give a rendered setting its value.
    let stated = format!("{}\n{}", sources.start_up_text()?, template.lines.join("\n"));
    if are_settings_edited && let Some(edit) = sources.lost_data_directory(&stated) {
        return Ok(Some(edit));
    }
    Ok(lost_flag(&rendered, &stated))
}

impl Sources<'_> {
    /// The distribution's file of settings, its drop-ins, and their folder.
    fn settings_paths(&self) -> Result<Vec<Utf8PathBuf>, Refusal> {
        let Some(main) = self.row.settings else { return Ok(Vec::new()) };
        let mut paths = settings_files(self.files, main.into())?;
        paths.push(drop_in_folder(main.into()));
        Ok(paths)
    }

    /// All the text that may give the distribution a flag: its settings, its service, and the
    /// scripts and other files of settings that those name.
    fn start_up_text(&self) -> Result<String, Refusal> {
        let own = start_up_lines(self.files, self.row, &[self.unit])?.join("\n");
        let mut texts = vec![own.clone()];
        for path in words(&own).into_iter().map(Utf8Path::new) {
            let folder = path.parent().and_then(Utf8Path::file_name);
            let may_hold_flags = matches!(path.extension(), Some("yaml" | "yml" | "sh"))
                || matches!(folder, Some("bin" | "sbin"));
            if path.is_absolute() && may_hold_flags {
                // A file of settings has its drop-ins beside it, wherever it is.
                let named =
                    settings_files(self.files, path).unwrap_or_else(|_| vec![path.to_owned()]);
                // A compiled program is no text, so it fails to be read.
                texts.extend(named.iter().filter_map(|file| self.files.read(file).ok().flatten()));
            }
        }
        Ok(texts.join("\n"))
    }

    /// Finds a data directory in use that is not the usual one, and that `stated` does not name.
    fn lost_data_directory(&self, stated: &str) -> Option<UnloadedEdit> {
        // The config is `agent/etc/containerd/config.toml` in that directory.
        let loaded = self.config.ancestors().nth(4)?;
        let usual = Utf8Path::new(self.row.config).ancestors().nth(4)?;
        let real = self.files.resolved(loaded);
        let is_loaded = |path: &str| self.files.resolved(Utf8Path::new(path)) == real;
        if is_loaded(usual.as_str()) || states(stated, &DATA_DIRECTORY, is_loaded) {
            return None;
        }
        Some(UnloadedEdit::new(
            "`data-dir`, which is set no more,",
            loaded.as_str(),
            usual.as_str(),
        ))
    }
}

/// Finds one of `KEYS_FROM_FLAGS` that was rendered with a value which `stated` does not give it.
fn lost_flag(rendered: &[Setting], stated: &str) -> Option<UnloadedEdit> {
    for setting in rendered {
        if setting.handler().is_none()
            && !setting.is_default()
            && let Some((key, flag)) =
                KEYS_FROM_FLAGS.into_iter().find(|(key, _)| setting.key == *key)
            && let Some(loaded) = setting.value.as_str()
            && !states(stated, &[key, flag], |value| value == loaded)
        {
            let setting = format!("`{flag}`, which is set no more,");
            return Some(UnloadedEdit::new(&setting, loaded, "its default"));
        }
    }
    None
}

/// Whether `text` gives one of `names` the value that is loaded, or a variable that may hold it.
/// Flags, variables, YAML and TOML all put a value right after its name.
fn states(text: &str, names: &[&str], is_loaded: impl Fn(&str) -> bool) -> bool {
    words(text).windows(2).any(|pair| {
        let (name, value) = (pair[0].trim_start_matches('-'), pair[1]);
        // TOML may have a key's tables before it.
        let name = name.rsplit('.').next().unwrap_or(name);
        names.contains(&name) && (value.contains('$') || is_loaded(value))
    })
}

fn words(text: &str) -> Vec<&str> {
    let is_separator = |letter: char| letter.is_whitespace() || "=:\"',{}\\".contains(letter);
    text.split(is_separator).filter(|word| !word.is_empty()).collect()
}

/// One line of the rendered config.
struct Setting {
    /// The path of the header above the line.
    table: Vec<String>,
    key: String,
    value: Value,
}

impl Setting {
    /// The handler that the setting belongs to, if any.
    fn handler(&self) -> Option<&str> {
        self.table.iter().skip_while(|part| *part != "runtimes").nth(1).map(String::as_str)
    }

    fn is_default(&self) -> bool {
        match &self.value {
            Value::String(value) => {
                value.is_empty() || DEFAULTS.contains(&(self.key.as_str(), value.as_str()))
            }
            value => *value == Value::Boolean(false),
        }
    }

    fn is_vital(&self) -> bool {
        let of_handler = ["runtime_type", "runtime_path", "BinaryName", "Root"];
        let key = self.key.as_str();
        VITAL_KEYS.contains(&key) || (self.handler().is_some() && of_handler.contains(&key))
    }
}

/// The settings of a rendered config that are not ours, and that take one line each.
fn plain_settings(rendered: &str) -> Vec<Setting> {
    let mut table = Vec::new();
    let mut settings = Vec::new();
    for line in lines_outside_our_block(rendered) {
        if let Some(header) = header_of(line) {
            table = header;
        } else if let Some((mut path, value)) = path_and_value(line)
            && let Some(key) = path.pop()
        {
            settings.push(Setting { table: table.clone(), key, value });
        }
    }
    settings
}

/// The path of a line that is a table's header.
fn header_of(line: &str) -> Option<Vec<String>> {
    if !line.trim_start().starts_with('[') {
        return None;
    }
    path_and_value(line).map(|(path, _)| path)
}

/// The dotted path in a line of TOML, and what is at its end.
fn path_and_value(line: &str) -> Option<(Vec<String>, Value)> {
    let mut path = Vec::new();
    let mut value = Value::Table(line.parse::<Table>().ok()?);
    while let Some((key, inner)) = value.as_table().and_then(|table| table.iter().next()) {
        path.push(key.clone());
        value = inner.clone();
    }
    Some((path, value))
}

/// The lines of a distribution's templates that are not ours, without comments.
struct Template {
    lines: Vec<String>,
}

impl Template {
    /// Finds a vital one of the `rendered` settings that the template would not render again.
    fn lost_setting(&self, rendered: &[Setting], sources: &Sources<'_>) -> Option<UnloadedEdit> {
        let has = |word: &str| self.lines.iter().any(|line| mentions(line, word));
        // With no template k3s renders its built-in one, which a template may also include.
        let has_base =
            self.lines.is_empty() || self.lines.iter().any(|line| line.contains("\"base\""));
        let has_own_handlers = has_base || has("ExtraRuntimes");
        for setting in rendered {
            let is_built_in = match setting.handler() {
                None | Some("runc") => has_base,
                Some(name) => has_own_handlers && sources.generator.may_define(name),
            };
            if is_built_in || !setting.is_vital() || setting.is_default() {
                continue;
            }
            if !self.may_render(setting) || setting.handler().is_some_and(|name| !has(name)) {
                let owner = setting.handler().map(|name| format!(" of the handler {name}"));
                let (key, owner, config) =
                    (&setting.key, owner.unwrap_or_default(), sources.config);
                let name = format!("`{key}`{owner}, which the template of {config} sets no more,");
                return Some(UnloadedEdit::new(&name, &setting.value.to_string(), "its default"));
            }
        }
        None
    }

    /// Whether a line has the setting's key, in its table or under a header that only the
    /// distribution can expand.
    fn may_render(&self, setting: &Setting) -> bool {
        let mut may_be_in_table = setting.table.is_empty();
        for line in &self.lines {
            if line.contains('[') && has_expression(line) {
                may_be_in_table = true;
            } else if let Some(header) = header_of(line) {
                may_be_in_table = header == setting.table;
            }
            if may_be_in_table && mentions(line, &setting.key) {
                return true;
            }
        }
        false
    }
}

/// Whether `line` has `name` as a whole word.
fn mentions(line: &str, name: &str) -> bool {
    let is_separator = |letter: char| !letter.is_alphanumeric() && !"_-".contains(letter);
    line.split(is_separator).any(|word| word == name)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::distribution::K3S;
    use crate::files::MemoryFiles;

    const SETTINGS: &str = "/etc/rancher/k3s/config.yaml";
    const UNIT: &str = "/etc/systemd/system/edge.service";
    const TEMPLATE: &str = "/var/lib/rancher/k3s/agent/etc/containerd/config.toml.tmpl";
    const MOVED: &str = "/data/agent/etc/containerd/config.toml";
    const BASE: &str = "{{ template \"base\" . }}\n";

    fn node(texts: &[(&str, &str)]) -> MemoryFiles {
        let mut files = MemoryFiles::default();
        for &(path, text) in texts {
            files.texts.insert(path.into(), text.to_owned());
        }
        files
    }

    /// What is said of a k3s whose pods use runc, kata and nvidia, once `changed` has changed.
    fn said(files: &MemoryFiles, config: &str, changed: &str) -> String {
        let sources = Sources {
            files,
            row: K3S,
            generator: &Generator::K3s,
            config: Utf8Path::new(config),
            unit: "edge.service",
        };
        let handlers = BTreeSet::from(["runc", "kata", "nvidia"].map(str::to_owned));
        let found = find(&sources, &handlers, |path| path.as_str() == changed).unwrap();
        found.map(|edit| edit.to_string()).unwrap_or_default()
    }

    fn said_of_template(rendered: &str, template: &str) -> String {
        said(&node(&[(K3S.config, rendered), (TEMPLATE, template)]), K3S.config, TEMPLATE)
    }

    #[test]
    fn a_snapshotter_that_nothing_sets_any_more_was_deleted() {
        let with = |path: &str, text: &str, changed: &str| {
            let rendered = (K3S.config, "[plugins.cri.containerd]\nsnapshotter = 'zfs'");
            let script = ("/opt/start.sh", "exec k3s agent --snapshotter=zfs");
            let files = node(&[rendered, script, (SETTINGS, "# snapshotter: zfs"), (path, text)]);
            said(&files, K3S.config, changed)
        };
        assert_eq!(
            with(UNIT, "ExecStart=k3s agent --node-label disk=zfs", SETTINGS),
            "`snapshotter`, which is set no more, would change from zfs to its default"
        );
        assert_ne!(with(UNIT, "", "/etc/rancher/k3s"), "", "the folder of drop-ins is gone");
        assert_eq!(with(UNIT, "", "/etc/other"), "", "nothing has changed");
        for (path, text) in [
            (SETTINGS, "snapshotter: zfs"),
            ("/etc/rancher/k3s/config.yaml.d/50.yaml", r#"{"snapshotter":"zfs"}"#),
            (UNIT, "ExecStart=k3s agent \\\n '--snapshotter' \\\n 'zfs'"),
            (UNIT, "ExecStart=k3s agent --snapshotter ${KIND}"),
            (UNIT, "ExecStart=/opt/start.sh"),
            (TEMPLATE, "[plugins.cri.containerd]\nsnapshotter = 'zfs'"),
        ] {
            assert_eq!(with(path, text, SETTINGS), "", "{text}");
        }
    }

    #[test]
    fn a_moved_data_directory_must_still_be_named_or_linked() {
        let with = |text: &str| said(&node(&[(SETTINGS, text)]), MOVED, SETTINGS);
        assert_eq!(with("data-dir: /data/"), "");
        assert!(with("tls-san: [a]").ends_with("from /data to /var/lib/rancher/k3s"));
        let mut linked = node(&[(SETTINGS, "")]);
        linked.links.insert("/var/lib/rancher/k3s".into(), "/data".into());
        assert_eq!(said(&linked, MOVED, SETTINGS), "");
    }

    #[test]
    fn a_data_directory_may_be_named_in_any_file_that_the_unit_leads_to() {
        for (unit, path, text) in [
            ("EnvironmentFile=-/etc/default/%N", "/etc/default/edge", "K3S_DATA_DIR=/data"),
            ("ExecStart=k3s agent -c /etc/k3s.yaml", "/etc/k3s.yaml.d/50.yaml", "data-dir: /data"),
        ] {
            let files = node(&[(SETTINGS, "tls-san: [a]"), (UNIT, unit), (path, text)]);
            assert_eq!(said(&files, MOVED, SETTINGS), "", "{unit}");
        }
    }

    #[test]
    fn a_whole_template_must_still_have_each_vital_key_in_its_table() {
        let runc = "[cri.runtimes.runc.options]\n";
        let other = "[cri.runtimes.other.options]\nSystemdCgroup = true\n";
        let rendered =
            format!("[cri]\nsnapshotter = 'overlayfs'\n{runc}SystemdCgroup = true\n{other}");
        let kept = format!("{runc}SystemdCgroup = {{{{ .SystemdCgroup }}}}");
        assert_eq!(said_of_template(&rendered, &kept), "");
        let deleted =
            said_of_template(&rendered, &format!("{runc}# SystemdCgroup = true\n{other}"));
        assert!(deleted.starts_with("`SystemdCgroup` of the handler runc"), "{deleted}");
        assert_eq!(said_of_template(&rendered, BASE), "");
    }

    #[test]
    fn a_handler_in_use_may_leave_a_template_only_if_it_is_ours_or_built_in() {
        let handler = |name: &str| format!("[cri.runtimes.{name}]\nruntime_type = 'shim'\n");
        let kata = handler("kata");
        assert_eq!(said_of_template(&kata, &format!("{BASE}{kata}")), "");
        assert!(said_of_template(&kata, BASE).contains("of the handler kata"));
        let ours = format!("# Shimwright's part begins\n{kata}# Shimwright's part ends\n");
        for rendered in [ours, handler("nvidia"), handler("unused")] {
            assert_eq!(said_of_template(&rendered, BASE), "", "{rendered}");
        }
        let folder = "/var/lib/rancher/k3s/agent/etc/containerd";
        assert_ne!(said(&node(&[(K3S.config, kata.as_str())]), K3S.config, folder), "");
    }
}
