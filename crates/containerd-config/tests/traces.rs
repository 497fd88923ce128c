//! An edit whose footprint is lost can still be taken back, or kept as it is.
#![cfg(test)]

use std::collections::BTreeMap;

use camino::Utf8PathBuf;
use shimwright_containerd_config::{
    Config, FileChange, Footprint, Generator, Handler, Release, Snapshotter, Wanted,
};

type Disk = BTreeMap<Utf8PathBuf, String>;

const ROOT: &str = "/etc/containerd/config.toml";
const THEIRS: &str = "version = 2\n[debug]\n[plugins.'io.containerd.grpc.v1.cri'.containerd.runtimes.theirs]\n\
                      runtime_type = '/usr/bin/their-shim'\n";

fn everything() -> Wanted {
    let mut shim = Handler::shim("vm", "/opt/shim", Some("io.containerd.vm.v2"));
    shim.snapshotter = Some("remote".to_owned());
    shim.pod_annotations = vec!["vm.*".to_owned()];
    let mut wanted = Wanted::of(&[Handler::oci_runtime("crun", "/usr/bin/crun"), shim]);
    wanted.snapshotters.push(Snapshotter::new("remote", "/run/remote.sock"));
    wanted.log_level = Some("debug".to_owned());
    wanted
}

fn write(disk: &mut Disk, changes: Vec<FileChange>) {
    for FileChange { path, after, .. } in changes {
        match after {
            Some(text) => disk.insert(path, text),
            None => disk.remove(&path),
        };
    }
}

#[test]
fn all_that_was_added_is_found_by_its_comments() {
    for text in ["version = 2\n", THEIRS, "version = 3\nimports = ['conf.d/*.toml']\n", ""] {
        for release in [Release::new(1, 7), Release::new(2, 1), Release::new(2, 3)] {
            let own = Disk::from([(ROOT.into(), text.to_owned())]);
            let mut disk = own.clone();
            let load = |disk: &Disk| Config::load(ROOT.into(), release, disk).unwrap();
            write(
                &mut disk,
                load(&own).edit(&Footprint::default(), &everything()).unwrap().changes,
            );

            let config = load(&disk);
            let traces = config.traces(None, &disk, |_| false).unwrap();
            assert_eq!(config.edit(&traces.footprint, &traces.wanted).unwrap().changes, []);
            write(&mut disk, config.edit(&traces.footprint, &Wanted::default()).unwrap().changes);
            assert_eq!(disk, own, "{release}");
        }
    }
}

#[test]
fn without_comments_a_handler_is_found_by_its_path() {
    let disk = Disk::from([(ROOT.into(), THEIRS.to_owned())]);
    let config = Config::load(ROOT.into(), Release::new(1, 7), &disk).unwrap();
    let found = |folder: &str| {
        config.traces(None, &disk, |path| path.starts_with(folder)).unwrap().wanted.handlers.len()
    };
    assert_eq!([found("/usr/bin/"), found("/opt/")], [1, 0]);
}

#[test]
fn a_template_that_we_created_is_found_and_deleted() {
    let root = "/k3s/agent/etc/containerd/config.toml";
    let own = Disk::from([(root.into(), THEIRS.to_owned())]);
    let config = Config::load(root.into(), Release::new(1, 7), &own).unwrap();
    let wanted = Wanted::of(&everything().handlers[..1]);
    let mut disk = own.clone();
    let added = config.edit_generated(&Generator::K3s, &Footprint::default(), &wanted, &own);
    write(&mut disk, added.unwrap().changes);
    let traces = config.traces(Some(&Generator::K3s), &disk, |_| false).unwrap();
    let changes = traces.footprint.withdraw(&disk).unwrap();
    write(&mut disk, changes);
    assert_eq!(disk, own);
}
