//! Snapshotters and the log level, which go outside the table of handlers.
#![cfg(test)]

use std::collections::BTreeMap;

use insta::assert_snapshot;
use shimwright_containerd_config::{
    Config, Edit, Error, Footprint, Generator, Handler, Release, Snapshotter, Wanted,
};

const ROOT: &str = "/etc/containerd/config.toml";
const K3S: &str = "/k3s/agent/etc/containerd/config.toml";
const THEIRS: &str = "version = 2
[debug]
  level = '' # quiet
[plugins.'io.containerd.grpc.v1.cri'.containerd]
  discard_unpacked_layers = true
[plugins.'io.containerd.grpc.v1.cri'.containerd.runtimes.runc]
";

fn wanted() -> Wanted {
    let mut handler = Handler::shim("vm", "/opt/shim", Some("io.containerd.vm.v2"));
    handler.snapshotter = Some("remote".to_owned());
    let mut snapshotter = Snapshotter::new("remote", "/run/remote.sock");
    snapshotter.root = Some("/var/lib/remote".to_owned());
    let mut wanted = Wanted::of(&[handler]);
    wanted.snapshotters = vec![snapshotter];
    wanted.log_level = Some("debug".to_owned());
    wanted
}

fn edit(
    root: &str,
    (major, minor): (u32, u32),
    text: &str,
    ours: &Footprint,
    wanted: &Wanted,
) -> Result<Edit, Error> {
    let files = BTreeMap::from([(root.into(), text.to_owned())]);
    let config = Config::load(root.into(), Release::new(major, minor), &files)?;
    match Generator::of(root.into(), &files)? {
        Some(generator) => config.edit_generated(&generator, ours, wanted, &files),
        None => config.edit(ours, wanted),
    }
}

fn written(root: &str, release: (u32, u32), text: &str) -> Result<String, Error> {
    let changes = edit(root, release, text, &Footprint::default(), &wanted())?.changes;
    Ok(changes
        .into_iter()
        .map(|change| format!("--- {} on {release:?}\n{}\n", change.path, change.after.unwrap()))
        .collect())
}

#[test]
fn a_snapshotter_is_wired_in_for_every_config_version() {
    let configs = [
        ((1, 7), ""),
        ((1, 7), THEIRS),
        ((2, 1), THEIRS),
        ((2, 1), "version = 3\nimports = ['d/*.toml']\n"),
        ((2, 3), "version = 4\n"),
    ];
    assert_snapshot!(String::from_iter(
        configs.map(|(release, text)| written(ROOT, release, text).unwrap())
    ));
}

#[test]
fn a_footprint_keeps_its_stored_form() {
    let theirs = "version = 2\ndebug.level = 'info'\n\
                  [plugins.'io.containerd.grpc.v1.cri'.containerd.runtimes.runc]\nruntime_type = 'r'\n";
    let mut runc = Handler::oci_runtime("runc", "/opt/runc");
    runc.adopt = true;
    let mut wanted = Wanted::of(&[runc]);
    wanted.log_level = Some("debug".to_owned());
    let stored = serde_json::json!({
        "handlers": {"runc": "/opt/runc"},
        "inheriting": ["runc"],
        "scaffolding": {
            "file": ROOT, "createdWithVersion": null, "plugin": "v2", "tablesFound": 0, "addedRunc": false,
        },
        "settings": [
            {"file": ROOT, "path": ["debug", "level"], "value": "debug", "replaced": "'info'", "tablesFound": 1},
        ],
        "displaced": [{
            "file": ROOT, "plugin": "v2", "name": "runc", "entry": {"runtime_type": "r"}, "length": 33,
            "cuts": [
                {"offset": 96, "text": "runtime_type = 'r'\n"},
                {"offset": 33, "text": "[plugins.'io.containerd.grpc.v1.cri'.containerd.runtimes.runc]\n"},
            ],
        }],
    });
    let added = edit(ROOT, (1, 7), theirs, &Footprint::default(), &wanted).unwrap();
    assert_eq!(serde_json::to_value(&added.footprint).unwrap(), stored);
    assert_eq!(serde_json::from_value::<Footprint>(stored).unwrap(), added.footprint);
}

#[test]
fn a_value_that_someone_has_changed_since_stays_theirs() {
    let added = edit(ROOT, (1, 7), THEIRS, &Footprint::default(), &wanted()).unwrap();
    let meddled = added.changes[0].after.as_ref().unwrap().replace("\"debug\"", "'trace'");
    let removed = edit(ROOT, (1, 7), &meddled, &added.footprint, &Wanted::default()).unwrap();
    assert_eq!(removed.changes[0].after, Some(THEIRS.replace("''", "'trace'")));
}

#[test]
fn a_template_takes_only_what_it_does_not_define() {
    let plain = "version = 2\n[plugins.'io.containerd.grpc.v1.cri'.containerd.runtimes.runc]\n";
    assert!(written(K3S, (1, 7), plain).unwrap().contains("[proxy_plugins.remote]"));
    let refusal = written(K3S, (1, 7), THEIRS).unwrap_err().to_string();
    assert!(
        refusal.contains("disable_snapshot_annotations") && refusal.contains("to false"),
        "{refusal}"
    );
}

#[test]
fn what_cannot_work_is_refused() {
    assert!(matches!(written(ROOT, (1, 6), THEIRS), Err(Error::HandlerSnapshotter(_))));
    let taken = written(ROOT, (2, 1), "version = 3\n[proxy_plugins.remote]\naddress = '/theirs'");
    assert!(matches!(taken, Err(Error::SettingTaken { .. })));
}

#[test]
fn a_snapshotter_that_was_made_the_default_is_not_removed() {
    let added = edit(ROOT, (1, 7), THEIRS, &Footprint::default(), &wanted()).unwrap();
    let text = added.changes[0].after.as_ref().unwrap();
    let text = text.replace("  discard_unpacked", "  snapshotter = 'remote'\n  discard_unpacked");
    let refusal = edit(ROOT, (1, 7), &text, &added.footprint, &Wanted::default()).unwrap_err();
    assert!(matches!(refusal, Error::SnapshotterInUse { .. }), "{refusal}");
}
