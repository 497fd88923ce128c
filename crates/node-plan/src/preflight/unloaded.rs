//! Finds other people's edits that a restart would load, and that bear on running pods.
//!
//! No undo takes such an edit back, since it is in the file before our change and after it.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Debug;

use camino::Utf8Path;
use shimwright_containerd_config::tables::{get, text};
use toml::Table;

use super::loaded::{LoadedContainerd, LoadedHandler};
use super::unloaded_edit::UnloadedEdit;
use crate::arguments::Arguments;
use crate::record::Version;

/// The result of a comparison, which fails with the first setting that a restart would change.
type Comparison = Result<(), UnloadedEdit>;

fn same<T: PartialEq + Debug>(setting: &str, loaded: T, next: T) -> Comparison {
    if loaded == next {
        return Ok(());
    }
    Err(UnloadedEdit::new(setting, &format!("{loaded:?}"), &format!("{next:?}")))
}

/// The handlers that a comparison is about.
pub(super) struct ComparedHandlers {
    /// The handlers that running pods asked for by name.
    pub(super) in_use: BTreeSet<String>,
    /// The handlers that we write or take out, and so change on purpose.
    pub(super) ours: BTreeSet<String>,
    /// Whether we set the default handler, or put it back.
    pub(super) is_default_ours: bool,
}

/// Compares what the running containerd has loaded with what a rehearsed one has.
pub(super) fn in_cri_settings(
    old: &LoadedContainerd,
    new: &LoadedContainerd,
    handlers: &ComparedHandlers,
) -> Comparison {
    if !handlers.is_default_ours {
        same("the default handler", &old.default_handler, &new.default_handler)?;
    }
    same("the CNI config folder", &old.cni_config_folder, &new.cni_config_folder)?;
    same("the CNI plugin folders", &old.cni_plugin_folders, &new.cni_plugin_folders)?;
    same("enable_selinux", old.enable_selinux, new.enable_selinux)?;
    same(
        "netns_mounts_under_state_dir",
        old.netns_mounts_under_state_dir,
        new.netns_mounts_under_state_dir,
    )?;
    let needed = handlers.in_use.iter().chain([&old.default_handler]);
    for name in needed.filter(|name| !handlers.ours.contains(*name)) {
        match (old.handlers.get(name), new.handlers.get(name)) {
            (Some(old), Some(new)) => in_handler(name, old, new)?,
            (Some(_), None) => return Err(dropped(name)),
            (None, _) => {}
        }
    }
    Ok(())
}

fn dropped(handler: &str) -> UnloadedEdit {
    UnloadedEdit::new(&format!("the handler {handler}, which pods use,"), "defined", "missing")
}

fn in_handler(name: &str, loaded: &LoadedHandler, next: &LoadedHandler) -> Comparison {
    let setting = |key: &str| format!("{key} of the handler {name}");
    same(&setting("runtime_type"), &loaded.runtime_type, &next.runtime_type)?;
    same(&setting("runtime_path"), &loaded.runtime_path, &next.runtime_path)?;
    same(&setting("snapshotter"), &loaded.snapshotter, &next.snapshotter)?;
    in_other_spellings(name, loaded, next)?;
    for key in ["BinaryName", "Root"] {
        let text = |handler: &LoadedHandler| handler.options[key].as_str().unwrap_or("").to_owned();
        same(&setting(key), text(loaded), text(next))?;
    }
    let is_systemd = |handler: &LoadedHandler| handler.options["SystemdCgroup"] == true;
    same(&setting("the cgroup driver's SystemdCgroup"), is_systemd(loaded), is_systemd(next))
}

/// Compares the options of [`in_handler`] that a config spells in another case. containerd reads
/// those too. Which spellings count depends on its release, so none may change.
fn in_other_spellings(name: &str, loaded: &LoadedHandler, next: &LoadedHandler) -> Comparison {
    let is_other_spelling = |key: &str| {
        let mut usual = ["BinaryName", "Root", "SystemdCgroup"].into_iter();
        usual.any(|option| option != key && option.eq_ignore_ascii_case(key))
    };
    let shown = |handler: &LoadedHandler, key: &str| match handler.options.get(key) {
        Some(value) => value.to_string(),
        None => "nothing".to_owned(),
    };
    let tables = [loaded, next].into_iter().filter_map(|handler| handler.options.as_object());
    for key in tables.flat_map(serde_json::Map::keys).map(String::as_str) {
        if is_other_spelling(key) && loaded.options.get(key) != next.options.get(key) {
            let setting = format!("{key} of the handler {name}");
            return Err(UnloadedEdit::new(&setting, &shown(loaded, key), &shown(next, key)));
        }
    }
    Ok(())
}

/// How the running daemon was started.
pub(super) enum DaemonCommandLine<'a> {
    Known(&'a Arguments),
    /// A distribution has blanked the command line, so its flags cannot be read.
    Hidden,
}

/// A path in containerd's config that a flag can overrule.
struct PathSetting<'a> {
    /// The flag's names. The first is the setting's name in messages.
    flag: &'a [&'a str],
    loaded: &'a str,
    next: Option<&'a str>,
    default: &'a str,
}

/// Compares where containerd keeps its pods and where it listens. A rehearsal has paths of its own,
/// so the next ones are read from `config dump`, unless a flag overrules that.
pub(super) fn in_places(
    loaded: &LoadedContainerd,
    dump: &Table,
    command_line: &DaemonCommandLine<'_>,
    is_same_path: impl Fn(&Utf8Path, &Utf8Path) -> bool,
) -> Comparison {
    let address = text(dump, &["plugins", "io.containerd.server.v1.grpc", "address"])
        .or(text(dump, &["grpc", "address"]));
    let settings = [
        PathSetting {
            flag: &["root"],
            loaded: &loaded.root,
            next: text(dump, &["root"]),
            default: "/var/lib/containerd",
        },
        PathSetting {
            flag: &["state"],
            loaded: &loaded.state,
            next: text(dump, &["state"]),
            default: "/run/containerd",
        },
        PathSetting {
            flag: &["address", "a"],
            loaded: &loaded.address,
            next: address,
            default: "/run/containerd/containerd.sock",
        },
    ];
    for PathSetting { flag, loaded, next, default } in settings {
        let Some(next) = next else { continue };
        if loaded.is_empty() {
            continue;
        }
        let is_overruled = match command_line {
            DaemonCommandLine::Known(arguments) => arguments.value(flag).is_some(),
            DaemonCommandLine::Hidden => next == default,
        };
        if !is_overruled && !is_same_path(loaded.into(), next.into()) {
            return same(&format!("`{}`", flag[0]), loaded, next);
        }
    }
    Ok(())
}

/// Compares the default snapshotter, which holds the running containers' files. containerd 2 does
/// not tell its name, only its folder: `image_store`.
pub(super) fn in_snapshotter(
    loaded: &LoadedContainerd,
    image_store: Option<&str>,
    dump: &Table,
    next: &str,
) -> Comparison {
    if let Some(name) = &loaded.snapshotter {
        return same("the default snapshotter", name.as_str(), next);
    }
    let Some(store) = image_store.filter(|store| !store.is_empty()) else { return Ok(()) };
    let plugin = format!("io.containerd.snapshotter.v1.{next}");
    let own_root = text(dump, &["proxy_plugins", next, "exports", "root"])
        .or(text(dump, &["plugins", &plugin, "root_path"]));
    let is_there = match own_root {
        Some(root) => Utf8Path::new(store) == Utf8Path::new(root),
        None => Utf8Path::new(store).file_name() == Some(&plugin),
    };
    if is_there {
        return Ok(());
    }
    let loaded = format!("the one in {store}");
    Err(UnloadedEdit::new("the default snapshotter", &loaded, own_root.unwrap_or(next)))
}

/// Fails for an older major release on the disk: containerd 1 cannot talk to the shims of 2.
pub(super) fn in_containerds_release(running: Version, on_disk: Version) -> Comparison {
    if running.major() <= on_disk.major() {
        return Ok(());
    }
    Err(UnloadedEdit::new("containerd itself", &running.to_string(), &on_disk.to_string()))
}

/// Fails for another minor release on the disk: CRI-O removes every pod when it starts as one.
pub(super) fn in_crios_release(running: Version, on_disk: Version) -> Comparison {
    if running.release() == on_disk.release() {
        return Ok(());
    }
    Err(UnloadedEdit::new("CRI-O itself", &running.to_string(), &on_disk.to_string()))
}

/// The settings of CRI-O that bear on running pods, by their table and key.
const CRIO_SETTINGS: [(&[&str], &str); 8] = [
    (&["crio"], "root"),
    (&["crio"], "runroot"),
    (&["crio"], "imagestore"),
    (&["crio"], "storage_driver"),
    (&["crio", "runtime"], "cgroup_manager"),
    (&["crio", "runtime"], "default_runtime"),
    (&["crio", "runtime"], "namespaces_dir"),
    (&["crio", "network"], "network_dir"),
];

/// Parses what `crio config` prints. That shows a setting at its default as a comment. Those of
/// `CRIO_SETTINGS` are uncommented, so that a setting that someone has deleted counts as a change.
pub(super) fn crio_settings(printed: &str) -> Table {
    let is_setting =
        |line: &&str| CRIO_SETTINGS.iter().any(|(_, key)| line.starts_with(&format!("{key} = ")));
    let lines =
        printed.lines().map(|line| line.strip_prefix("# ").filter(is_setting).unwrap_or(line));
    Vec::from_iter(lines).join("\n").parse().or_else(|_| printed.parse()).unwrap_or_default()
}

/// Whether a flag or a variable of CRI-O's sets `key`, whatever its config says.
pub(super) fn overrules_crio(
    arguments: &Arguments,
    environment: &BTreeMap<String, String>,
    key: &str,
) -> bool {
    let flag =
        if key == "network_dir" { "cni-config-dir".to_owned() } else { key.replace('_', "-") };
    let short = match key {
        "root" => Some("r"),
        "storage_driver" => Some("s"),
        _ => None,
    };
    let variable = format!("CONTAINER_{}", flag.to_uppercase().replace('-', "_"));
    let names = Vec::from_iter(short.into_iter().chain([flag.as_str()]));
    arguments.value(&names).is_some() || environment.contains_key(&variable)
}

/// Compares the running CRI-O's config with the next one. `is_overruled` says whether a flag or a
/// variable of the daemon's sets a key.
pub(super) fn in_crio(
    loaded: &Table,
    next: &Table,
    handlers: &ComparedHandlers,
    is_overruled: impl Fn(&str) -> bool,
    is_same_path: impl Fn(&Utf8Path, &Utf8Path) -> bool,
) -> Comparison {
    const BUILT_IN: [&str; 2] = ["crun", "runc"];
    for (table, key) in CRIO_SETTINGS {
        let path = [table, &[key]].concat();
        if let (Some(old), Some(new)) = (text(loaded, &path), text(next, &path))
            && !is_overruled(key)
            && !(old.starts_with('/') && is_same_path(old.into(), new.into()))
        {
            same(&format!("`{key}`"), old, new)?;
        }
    }
    for name in handlers.in_use.difference(&handlers.ours) {
        let is_in = |config: &Table| get(config, &["crio", "runtime", "runtimes", name]).is_some();
        if is_in(loaded) && !is_in(next) && !BUILT_IN.contains(&name.as_str()) {
            return Err(dropped(name));
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    /// A containerd with these handlers, of which runc is the default.
    fn containerd(handlers: &[&str]) -> LoadedContainerd {
        let handler = |name: &&str| ((*name).to_owned(), LoadedHandler::default());
        LoadedContainerd {
            address: "/run/containerd/containerd.sock".to_owned(),
            default_handler: "runc".to_owned(),
            handlers: handlers.iter().map(handler).collect(),
            ..LoadedContainerd::default()
        }
    }

    fn handlers(in_use: &[&str], ours: &[&str]) -> ComparedHandlers {
        let set = |names: &[&str]| names.iter().map(|name| (*name).to_owned()).collect();
        ComparedHandlers { in_use: set(in_use), ours: set(ours), is_default_ours: false }
    }

    fn words(line: &str) -> Arguments {
        Arguments(line.split_whitespace().map(str::to_owned).collect())
    }

    fn said(comparison: Comparison) -> String {
        comparison.err().map(|edit| edit.to_string()).unwrap_or_default()
    }

    #[test]
    fn a_handler_may_go_only_if_no_pod_uses_it() {
        let (loaded, next) = (containerd(&["runc", "nvidia"]), containerd(&["runc"]));
        let with = |in_use: &[&str]| in_cri_settings(&loaded, &next, &handlers(in_use, &[]));
        assert_eq!(with(&[]), Ok(()));
        assert!(said(with(&["nvidia"])).contains("nvidia, which pods use"));
    }

    #[test]
    fn the_default_handler_may_change_only_if_we_adopt_it() {
        let loaded = containerd(&["runc"]);
        let mut next = loaded.clone();
        next.handlers.get_mut("runc").unwrap().options = json!({"BinaryName": "/new"});
        let with = |ours: &[&str]| in_cri_settings(&loaded, &next, &handlers(&[], ours));
        assert_eq!(with(&["runc"]), Ok(()));
        assert!(said(with(&[])).starts_with("BinaryName of the handler runc would change"));
    }

    #[test]
    fn an_option_counts_in_any_case() {
        let with =
            |options: serde_json::Value| LoadedHandler { options, ..LoadedHandler::default() };
        let plain = LoadedHandler::default();
        assert_eq!(
            said(in_handler("runc", &plain, &with(json!({"systemdCgroup": true})))),
            "systemdCgroup of the handler runc would change from nothing to true"
        );
        for options in [json!({"binaryname": "/crun"}), json!({"root": "/run/other"})] {
            let edited = with(options);
            assert!(in_handler("runc", &edited, &plain).is_err(), "{edited:?}");
            assert_eq!(in_handler("runc", &edited, &edited), Ok(()));
        }
        assert_eq!(in_handler("runc", &plain, &with(json!({"noNewKeyring": true}))), Ok(()));
    }

    #[test]
    fn a_flag_or_a_variable_of_crio_overrules_its_config() {
        let environment =
            BTreeMap::from([("CONTAINER_CNI_CONFIG_DIR".to_owned(), "/a".to_owned())]);
        let is_overruled = |key: &str| overrules_crio(&words("-s zfs"), &environment, key);
        assert!(is_overruled("storage_driver") && is_overruled("network_dir"));
        assert!(!is_overruled("root"));
    }

    #[test]
    fn a_new_root_counts_unless_a_flag_overrules_it() {
        let loaded = LoadedContainerd { root: "/data".to_owned(), ..containerd(&[]) };
        let check = |dump: &str, command_line: DaemonCommandLine<'_>| {
            said(in_places(&loaded, &dump.parse().unwrap(), &command_line, |one, other| {
                one == other
            }))
        };
        let default = "root = '/var/lib/containerd'";
        assert_eq!(check("root = '/data/'", DaemonCommandLine::Known(&words(""))), "");
        assert_eq!(
            check(default, DaemonCommandLine::Known(&words(""))),
            r#"`root` would change from "/data" to "/var/lib/containerd""#
        );
        assert_eq!(check(default, DaemonCommandLine::Known(&words("--root /data"))), "");
        assert_eq!(check(default, DaemonCommandLine::Hidden), "");
        assert_ne!(check("root = '/other'", DaemonCommandLine::Hidden), "");
        assert_ne!(check("grpc.address = '/other.sock'", DaemonCommandLine::Known(&words(""))), "");
    }

    #[test]
    fn containerd_2_shows_its_snapshotter_by_where_it_keeps_images() {
        let check = |store: &str, dump: &str, next: &str| {
            in_snapshotter(&LoadedContainerd::default(), Some(store), &dump.parse().unwrap(), next)
        };
        let overlay = "/var/lib/containerd/io.containerd.snapshotter.v1.overlayfs";
        assert!(check(overlay, "", "overlayfs").is_ok() && check(overlay, "", "native").is_err());
        assert!(check("/soci", "proxy_plugins.soci.exports.root = '/soci'", "soci").is_ok());
        assert!(check("/soci", "", "overlayfs").is_err());
    }

    #[test]
    fn containerd_may_not_go_back_to_1_and_crio_may_change_only_its_patch() {
        let old = Version([1, 7, 0]);
        let patched = Version([1, 7, 9]);
        let new = Version([2, 1, 0]);
        assert!(in_containerds_release(old, new).is_ok());
        assert!(in_containerds_release(new, old).is_err());
        assert!(in_crios_release(old, patched).is_ok());
        assert!(in_crios_release(old, Version([1, 8, 0])).is_err());
    }

    #[test]
    fn crio_is_held_to_its_store_and_to_the_handlers_in_use() {
        let loaded = "[crio]\nroot = '/a'\n[crio.runtime.runtimes.kata]".parse().unwrap();
        let check = |next: &str, in_use: &[&str], overruled: &str| {
            let next = crio_settings(next);
            let handlers = handlers(in_use, &[]);
            said(in_crio(
                &loaded,
                &next,
                &handlers,
                |key| key == overruled,
                |one, other| one == other,
            ))
        };
        assert_eq!(check("crio.root = '/a/'", &["crun"], ""), "");
        assert!(check("crio.root = '/b'", &[], "").starts_with("`root` would change"));
        assert!(check("[crio]\n# root = '/default'", &[], "").ends_with(r#"to "/default""#));
        assert_eq!(check("crio.root = '/b'", &[], "root"), "");
        assert!(check("", &["kata"], "").contains("kata, which pods use"));
    }
}
