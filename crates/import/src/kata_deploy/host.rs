//! What kata-deploy sets on a node besides Kata: containerd's own settings, and kernel modules.

use serde_json::{Value, json};
use shimwright_containerd_config::{ConfigValue, tables};
use toml::Table;

use crate::error::Error;
use crate::kata::installation::Kata;
use crate::kata::release::Release;
use crate::kata_deploy::env::words;
use crate::source::Source;
use crate::toml_keys::set;

const DROP_IN: &str = "/containerd/userDropIn";
const DIFFER: &str = "io.containerd.differ.v1.erofs";
const SNAPSHOTTER: &str = "io.containerd.snapshotter.v1.erofs";

pub(super) fn add(source: &mut Source, kata: &Kata, spec: &mut Value) -> Result<(), Error> {
    let mut config = Table::new();
    let mut modules = Vec::new();
    let has_qemu = kata.classes.iter().any(|class| class.flavour.hypervisor == "qemu");
    if has_qemu && source.peek("/deploymentMode") == "job" {
        modules.extend(["vhost_net", "vhost_vsock"]);
    }
    if take_snapshotters(source)?.iter().any(|name| name == "erofs") {
        add_erofs(source, kata.release, &mut config, &mut modules)?;
        spec["requires"]["containerd"] = json!(">=2.2");
    }
    add_drop_in(source, &mut config)?;
    if !config.is_empty() {
        spec["containerd"]["config"] = json!(config.to_string());
    }
    spec["kernelModules"]["fromNode"] = json!(modules);
    Ok(())
}

/// Takes the names of the snapshotters to set up. nydus needs nothing here, since it is installed
/// whenever a class uses it.
fn take_snapshotters(source: &mut Source) -> Result<Vec<String>, Error> {
    const SETUP: &str = "/snapshotter/setup";
    let older = source.text("/env/_experimentalSetupSnapshotter")?.map(|text| words(&text));
    let newer: Option<Vec<String>> = source.take(SETUP)?;
    let names = source.prefer_older(older, SETUP, newer).unwrap_or_default();
    for name in names.iter().filter(|name| !["nydus", "erofs"].contains(&name.as_str())) {
        source.note(SETUP, format_args!("{name} is left out: it is neither nydus nor erofs"));
    }
    Ok(names)
}

/// Adds the settings that kata-deploy of `release` gives erofs. Those at containerd's default are
/// not written, since a containerd that does not know them yet would fail the rehearsal.
fn add_erofs(
    source: &mut Source,
    release: Release,
    config: &mut Table,
    modules: &mut Vec<&'static str>,
) -> Result<(), Error> {
    const MODE: &str = "/snapshotter/erofsSnapshotterMode";
    let mut put = |plugin: &str, key: &str, value: toml::Value| {
        set(config, &["plugins", plugin, key], value);
    };
    modules.push("erofs");
    put("io.containerd.cri.v1.images", "discard_unpacked_layers", false.into());
    put("io.containerd.service.v1.diff-service", "default", vec!["erofs", "walking"].into());
    put(SNAPSHOTTER, "enable_fsverity", true.into());
    put(SNAPSHOTTER, "set_immutable", true.into());
    if release >= Release::new(3, 29) {
        let size = match source.text(MODE)?.as_deref() {
            Some("disk") | None => "10G",
            Some("memory") => "0",
            Some(other) => {
                return Err(source.error(MODE, format!("{other:?} is neither disk nor memory")));
            }
        };
        put(SNAPSHOTTER, "default_size", size.into());
        put(DIFFER, "mkfs_options", vec!["-T0", "--mkfs-time", "--sort=none"].into());
    }
    if source.flag("/snapshotter/erofsDmverity")? == Some(true) {
        modules.extend(["dm_mod", "dm_verity"]);
        put(SNAPSHOTTER, "dmverity_mode", "on".into());
        put(DIFFER, "enable_dmverity", true.into());
    }
    source.leave(
        "/snapshotter",
        &["erofsMergeMode"],
        "max_unmerged_layers stays at containerd's default; to change that, set it in containerd.config",
    );
    Ok(())
}

/// Adds the user's own settings, which override kata-deploy's.
fn add_drop_in(source: &mut Source, config: &mut Table) -> Result<(), Error> {
    let text: String = source.take_or_default(DROP_IN)?;
    let drop_in = text.parse::<Table>().map_err(|mut cause| {
        // The error would otherwise quote the drop-in, which may hold a password.
        cause.set_input(None);
        source.error(DROP_IN, cause)
    })?;
    for (path, value) in tables::leaves(&drop_in) {
        let mut alone = Table::new();
        set(&mut alone, &path, value.clone());
        match ConfigValue::parse_all(&alone.to_string()) {
            Ok(_) => set(config, &path, value.clone()),
            Err(refusal) => source.note(DROP_IN, format_args!("one key is left out: {refusal}")),
        }
    }
    Ok(())
}
