//! Takes out of a config what ties the daemon to the real node, so that the rest can be rehearsed.

use camino::{Utf8Path, Utf8PathBuf};
use shimwright_containerd_config::{Edit, tables};
use toml::{Table, Value};

use crate::files::{NodeFiles, readable_text};
use crate::record::Swap;

/// Snapshotters that need a pool or a file system of their own, which a rehearsal does not have.
const NODE_BOUND_SNAPSHOTTERS: [&str; 5] = ["blockfile", "btrfs", "devmapper", "erofs", "zfs"];
/// The snapshotter that stands in for one that needs the real node.
const WORKS_ANYWHERE: &str = "native";

/// Plugins whose settings need a thin pool or a kernel module. A change may bring those, but only
/// after its rehearsal. From 2.0, containerd serves nothing once one of these fails to load.
const NODE_BOUND_PLUGINS: [&str; 3] = [
    "io.containerd.differ.v1.erofs",
    "io.containerd.snapshotter.v1.devmapper",
    "io.containerd.snapshotter.v1.erofs",
];

/// What a rehearsal does with a snapshotter that is bound to the node.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum SnapshotterChoice {
    /// Replace it. The running daemon has shown that its settings work.
    Portable,
    /// Keep it. The config was edited since the daemon started, and a stand-in would hide a mistake
    /// in the snapshotter's settings.
    AsConfigured,
}

/// The plugins that `edit` configures, and that must run without their settings in a rehearsal. The
/// dump still checks those settings, and the proof tries them.
pub fn unconfigured_plugins(edit: &Edit) -> Vec<&'static str> {
    NODE_BOUND_PLUGINS.into_iter().filter(|id| edit.configures_plugin(id)).collect()
}

/// Those of a change's `links` that a rehearsal can show. An overlay cannot rename a folder, so a
/// path whose owner's files are moved aside stays as it is.
pub fn links_to_show(links: &[Swap]) -> Vec<Swap> {
    let is_moved_aside = |swap: &Swap| {
        links.iter().any(|link| matches!(link, Swap::MoveAside { path, .. } if path == swap.path()))
    };
    links.iter().filter(|link| !is_moved_aside(link)).cloned().collect()
}

/// A config file's text for the rehearsal, or `None` if it can be used as it is. The settings of
/// the plugins in `unconfigured` are taken out.
pub fn containerd_config(
    text: &str,
    snapshotter: SnapshotterChoice,
    unconfigured: &[&str],
) -> Option<String> {
    let original: Table = text.parse().ok()?;
    let mut config = original.clone();
    // The rehearsal sees the node's cgroups read-only, and must not join the live daemon's.
    config.remove("cgroup");
    if let Some(Value::Table(plugins)) = config.get_mut("plugins") {
        for id in unconfigured {
            plugins.remove(*id);
        }
    }
    if snapshotter == SnapshotterChoice::Portable
        && let Some(Value::Table(plugins)) = config.get_mut("plugins")
    {
        for (_, plugin) in plugins.iter_mut() {
            replace_snapshotter(plugin);
            if let Some(containerd) = plugin.get_mut("containerd") {
                replace_snapshotter(containerd);
            }
        }
    }
    if config == original { None } else { Some(config.to_string()) }
}

fn replace_snapshotter(table: &mut Value) {
    if let Some(Value::String(name)) = table.get_mut("snapshotter")
        && NODE_BOUND_SNAPSHOTTERS.contains(&name.as_str())
    {
        WORKS_ANYWHERE.clone_into(name);
    }
}

/// The paths that a config names, such as a base spec's or a certificate's.
pub fn named_paths(text: &str) -> Vec<Utf8PathBuf> {
    let mut pending = vec![Value::Table(text.parse().unwrap_or_default())];
    let mut paths = Vec::new();
    while let Some(value) = pending.pop() {
        match value {
            Value::Table(table) => pending.extend(table.into_iter().map(|(_, inner)| inner)),
            Value::Array(items) => pending.extend(items),
            Value::String(text) if text.starts_with('/') => paths.push(Utf8PathBuf::from(text)),
            _ => {}
        }
    }
    paths
}

/// Whether `path` is in one of the kernel's file systems, which a rehearsal mounts for itself.
pub fn is_in_kernel_tree(path: &Utf8Path) -> bool {
    ["/dev", "/proc", "/sys"].iter().any(|tree| path.starts_with(tree))
}

/// The node's devices that the CRI-O config files `sources` name. CRI-O looks for each as it reads
/// its config, so a rehearsal needs a stand-in for each.
pub fn devices_to_show(files: &dyn NodeFiles, sources: &[Utf8PathBuf]) -> Vec<Utf8PathBuf> {
    let texts = sources.iter().filter_map(|path| readable_text(files, path));
    let mut devices = Vec::from_iter(texts.flat_map(|text| crio_devices(&text)));
    devices.retain(|device| {
        device.starts_with("/dev") && !device.as_str().contains("..") && files.has(device)
    });
    devices
}

fn crio_devices(text: &str) -> Vec<Utf8PathBuf> {
    let config: Table = text.parse().unwrap_or_default();
    let listed = tables::get(&config, &["crio", "runtime", "additional_devices"]);
    let entries = listed.and_then(Value::as_array).into_iter().flatten();
    // Each entry is `path on the node:path in the container:permissions`.
    entries.filter_map(|entry| entry.as_str()?.split(':').next()).map(Utf8PathBuf::from).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::files::MemoryFiles;

    #[test]
    fn only_the_cgroup_and_a_node_bound_snapshotter_are_taken_out() {
        let config = "version = 2\n[cgroup]\npath = '/runtime'\n\
            [plugins.old.containerd]\nsnapshotter = 'zfs'\n[plugins.new]\nsnapshotter = 'erofs'\n";
        insta::assert_snapshot!(containerd_config(config, SnapshotterChoice::Portable, &[]).unwrap(), @r#"
        version = 2

        [plugins.old.containerd]
        snapshotter = "native"

        [plugins.new]
        snapshotter = "native"
        "#);
        let named = |name: &str| format!("[plugins.new]\nsnapshotter = '{name}'\n");
        assert_eq!(containerd_config(&named("typo"), SnapshotterChoice::Portable, &[]), None);
        assert_eq!(containerd_config(&named("zfs"), SnapshotterChoice::AsConfigured, &[]), None);
    }

    #[test]
    fn a_pool_that_is_still_to_be_made_is_left_out() {
        let config = "[plugins.'io.containerd.snapshotter.v1.devmapper']\npool_name = 'pool'\n";
        let portable = containerd_config(config, SnapshotterChoice::Portable, &NODE_BOUND_PLUGINS);
        assert!(!portable.unwrap().contains("pool"));
    }

    #[test]
    fn only_those_of_crios_devices_that_the_node_has_get_a_stand_in() {
        let config = "crio.runtime.additional_devices = \
            ['/dev/fuse', '/dev/sdc:/dev/xvdc:rwm', '/dev/absent', '/etc/crio.conf']";
        let mut files = MemoryFiles::default();
        for (path, text) in [("/etc/crio.conf", config), ("/dev/fuse", ""), ("/dev/sdc", "")] {
            files.texts.insert(path.into(), text.to_owned());
        }
        assert_eq!(devices_to_show(&files, &["/etc/crio.conf".into()]), ["/dev/fuse", "/dev/sdc"]);
    }

    #[test]
    fn a_link_that_takes_the_place_of_someone_elses_folder_is_not_shown() {
        let link =
            |path: &str| Swap::Link { path: path.into(), before: None, after: Some("1".into()) };
        let aside = Swap::MoveAside { path: "/opt/kata".into(), to: "/opt/kata.old".into() };
        let links = [aside, link("/opt/kata"), link("/opt/a/current")];
        assert_eq!(links_to_show(&links), [link("/opt/a/current")]);
    }
}
