//! Finds unloaded edits in what a distribution generates containerd's config from.
//!
//! Only the distribution can render these files, so no rehearsal sees such an edit. They are read
//! for the few plain settings that running pods depend on.

use camino::Utf8Path;
use serde::Deserialize;
use shimwright_containerd_config::lines_outside_our_block;
use toml::{Table, Value};

use super::unloaded_edit::UnloadedEdit;

/// The settings that running pods depend on.
pub(super) const VITAL_KEYS: [&str; 10] = [
    "root",
    "state",
    "snapshotter",
    "default_runtime_name",
    "SystemdCgroup",
    "conf_dir",
    "bin_dir",
    "bin_dirs",
    "enable_selinux",
    "netns_mounts_under_state_dir",
];

/// Fails if a template sets one of `VITAL_KEYS` to a value that `dump` has nowhere. `dump` is the
/// config that was last rendered from the template, so such a line has not been loaded.
pub(super) fn in_template(path: &Utf8Path, text: &str, dump: &Table) -> Result<(), UnloadedEdit> {
    // Our own block is skipped, since it changes on purpose.
    let plain = lines_outside_our_block(text).filter(|line| !has_expression(line));
    for (key, value) in plain.filter_map(|line| line.parse::<Table>().ok()).flatten() {
        // A dump may leave out what is off or empty.
        let is_zero = value == Value::Boolean(false) || value.as_str() == Some("");
        if VITAL_KEYS.contains(&key.as_str()) && !is_zero && !has(dump, &key, &value) {
            let setting = format!("`{key}`, which {path} sets,");
            return Err(UnloadedEdit::new(&setting, "what it is", &value.to_string()));
        }
    }
    Ok(())
}

/// Whether a line of a template has something that Go or MicroK8s expands.
pub(super) fn has_expression(line: &str) -> bool {
    line.contains("{{") || line.contains("${")
}

/// Whether `table`, or any table inside it, sets `key` to `value`.
fn has(table: &Table, key: &str, value: &Value) -> bool {
    let mut inner = table.values().filter_map(Value::as_table);
    table.get(key) == Some(value) || inner.any(|inner| has(inner, key, value))
}

/// The settings that the distribution runs with.
pub(super) struct LoadedSettings<'a> {
    /// containerd's config, which is inside the data directory.
    pub(super) config: &'a Utf8Path,
    pub(super) snapshotter: Option<&'a str>,
    pub(super) default_handler: &'a str,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "kebab-case")]
struct StatedSettings {
    data_dir: Option<String>,
    snapshotter: Option<String>,
    default_runtime: Option<String>,
}

/// Compares one of a distribution's own files of settings with those that it runs with.
pub(super) fn in_settings(
    path: &Utf8Path,
    text: &str,
    loaded: &LoadedSettings<'_>,
) -> Result<(), UnloadedEdit> {
    let settings: StatedSettings = serde_saphyr::from_str(text).unwrap_or_default();
    let edit = |key: &str, loaded: &str, next: &str| {
        Err(UnloadedEdit::new(&format!("`{key}`, which {path} sets,"), loaded, next))
    };
    if let Some(next) = settings.data_dir.filter(|next| !loaded.config.starts_with(next)) {
        return edit("data-dir", "what it is", &next);
    }
    let named = [
        ("snapshotter", loaded.snapshotter, settings.snapshotter),
        ("default-runtime", Some(loaded.default_handler), settings.default_runtime),
    ];
    for (key, loaded, next) in named {
        if let (Some(loaded), Some(next)) = (loaded, next)
            && loaded != next
        {
            return edit(key, loaded, &next);
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_vital_line_that_was_never_rendered_counts() {
        let dump = "root = '/a'\n[plugins.cri.containerd]\nsnapshotter = 'zfs'".parse().unwrap();
        let is_safe = |text: &str| in_template("t".into(), text, &dump).is_ok();
        assert!(is_safe(
            "{{ template \"base\" . }}\n[x]\n  snapshotter = \"zfs\" # Ours.\r\nlevel = 'warn'"
        ));
        assert!(is_safe("root = \"{{ .Root }}\"\nstate = \"${SNAP}/run\"\n# root = '/b'"));
        assert!(is_safe(
            "# Shimwright's part begins\nsnapshotter = 'nydus'\n# Shimwright's part ends"
        ));
        assert!(!is_safe("root = '/b'\n{{ template \"base\" . }}"));
    }

    #[test]
    fn k3s_is_held_to_its_data_directory_snapshotter_and_default_runtime() {
        let loaded = LoadedSettings {
            config: "/data/agent/etc/containerd/config.toml".into(),
            snapshotter: Some("overlayfs"),
            default_handler: "runc",
        };
        let is_safe = |text: &str| in_settings("c".into(), text, &loaded).is_ok();
        assert!(is_safe("") && is_safe("data-dir: /data/\nsnapshotter: overlayfs\ntls-san: [a]"));
        for edit in ["data-dir: /other", "snapshotter: stargz", "default-runtime: crun"] {
            assert!(!is_safe(edit), "{edit}");
        }
    }
}
