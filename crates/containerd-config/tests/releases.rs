//! What is written under one release of containerd must load under every other that loads the
//! node's own config.
#![cfg(test)]

use std::collections::BTreeMap;

use camino::Utf8PathBuf;
use shimwright_containerd_config::{Config, Edit, Error, Footprint, Handler, Release, Wanted};

type Disk = BTreeMap<Utf8PathBuf, String>;

const ROOT: &str = "/etc/containerd/config.toml";
const OURS: &str = "/etc/containerd/conf.d/shimwright.toml";
const THEIRS: &str = "/etc/containerd/conf.d/theirs.toml";
const V1_7: Release = Release::new(1, 7);
const V2_1: Release = Release::new(2, 1);
const V2_3: Release = Release::new(2, 3);
const IMPORTS: &str = "imports = ['conf.d/*.toml']";

/// A disk with these files, in which OLD and NEW stand for the CRI plugin's two long ids.
fn disk(files: &[(&str, &str)]) -> Disk {
    let spell = |text: &str| {
        text.replace("OLD", r#"plugins."io.containerd.grpc.v1.cri""#)
            .replace("NEW", r#"plugins."io.containerd.cri.v1.runtime""#)
    };
    files.iter().map(|(path, text)| (path.into(), spell(text))).collect()
}

fn crun() -> Handler {
    Handler::oci_runtime("crun", "/opt/crun")
}

fn edit(
    disk: &Disk,
    release: Release,
    ours: &Footprint,
    wanted: &[Handler],
) -> Result<Edit, Error> {
    Config::load(ROOT.into(), release, disk)?.edit(ours, &Wanted::of(wanted))
}

fn files(edit: &Edit) -> Disk {
    edit.config.files().map(|(path, text)| (path.to_owned(), text.to_owned())).collect()
}

fn install(disk: &Disk, release: Release) -> Disk {
    files(&edit(disk, release, &Footprint::default(), &[crun()]).unwrap())
}

#[test]
fn a_config_that_1_x_can_load_is_edited_as_1_x_needs_it() {
    let importing = format!("version = 2\n{IMPORTS}\n[OLD]\nsandbox_image = 'p'\n");
    let driver = "[OLD.containerd.runtimes.runc.options]\nSystemdCgroup = true\n";
    for own in [
        disk(&[]),
        disk(&[(ROOT, "version = 2\n")]),
        disk(&[(ROOT, &importing)]),
        disk(&[(ROOT, &importing), (THEIRS, driver)]),
    ] {
        for release in [V2_1, V2_3] {
            assert_eq!(install(&own, release), install(&own, V1_7), "{release}");
        }
    }
}

#[test]
fn a_drop_in_states_no_version() {
    for release in [V2_1, V2_3] {
        let written = install(&disk(&[(ROOT, &format!("version = 3\n{IMPORTS}\n"))]), release);
        let drop_in = &written[&Utf8PathBuf::from(OURS)];
        assert!(drop_in.contains("runtimes.crun]") && !drop_in.contains("version"), "{drop_in}");
    }
}

#[test]
fn from_2_3_each_file_is_read_at_its_own_version() {
    let theirs = "version = 2\n[OLD.containerd.runtimes.runc.options]\nSystemdCgroup = true\n";
    let own = disk(&[(ROOT, &format!("version = 4\n{IMPORTS}\n")), (THEIRS, theirs)]);
    let mut written = install(&own, V2_3);
    let drop_in = written.remove(&Utf8PathBuf::from(OURS)).unwrap();
    assert!(drop_in.contains("cri.v1.runtime") && drop_in.contains("SystemdCgroup = true"));
    assert_eq!(written, own);
}

#[test]
fn what_an_earlier_release_wrote_is_mended_with_no_need_of_a_restart() {
    let entry = |id: &str| {
        format!(
            "\n# Added by Shimwright.\n[{id}.containerd.runtimes.crun]\nruntime_type = \"io.containerd.runc.v2\"\n\
             [{id}.containerd.runtimes.crun.options]\nBinaryName = \"/opt/crun\"\nSystemdCgroup = false\n"
        )
    };
    let importing = |version: u8| format!("version = {version}\n{IMPORTS}\n");
    // Each case has the node's own root file, the file with our handler, that file's version if we
    // created it, and the handler's plugin id.
    for (own, file, created, plugin) in [
        (Some("version = 2\n".to_owned()), ROOT, None, "v2"),
        (None, ROOT, Some(3), "v3"),
        (Some(importing(2)), OURS, Some(2), "v2"),
        (Some(importing(3)), OURS, Some(3), "v3"),
    ] {
        let own = disk(&Vec::from_iter(own.as_deref().map(|text| (ROOT, text))));
        let start = format!("version = {}\n", created.unwrap_or(2));
        let mut written = own.clone();
        written
            .extend(disk(&[(file, &(start + &entry(if plugin == "v2" { "OLD" } else { "NEW" })))]));
        let created =
            created.map(|version| format!("createdWithVersion = {version}, ")).unwrap_or_default();
        let footprint: Footprint = toml::from_str(&format!(
            "handlers.crun = '/opt/crun'\n\
             scaffolding = {{ {created}file = '{file}', plugin = '{plugin}', tablesFound = 0, addedRunc = false }}"
        ))
        .unwrap();

        let mended = edit(&written, V2_1, &footprint, &[crun()]).unwrap();
        assert!(!mended.outdates_daemon);
        assert_eq!(files(&mended), install(&own, V2_1));
        assert_eq!(files(&edit(&files(&mended), V2_1, &mended.footprint, &[]).unwrap()), own);
    }
}

#[test]
fn an_adopted_default_handler_keeps_its_cgroup_driver_and_comes_back() {
    for (name, release) in [("crun", V1_7), ("crun", V2_1), ("runc", V1_7)] {
        let root = format!(
            "version = 2\n[OLD.containerd]\ndefault_runtime_name = '{name}'\n\
             [OLD.containerd.runtimes.{name}] # Mine.\n  runtime_type = 'io.containerd.runc.v2'\n\
             [OLD.containerd.runtimes.{name}.options]\n  SystemdCgroup = true\n[debug]\nlevel = 'info'\n"
        );
        let own = disk(&[(ROOT, &root)]);
        let mut handler = Handler::oci_runtime(name, "/opt/crun");
        handler.adopt = true;
        let wanted = [handler];
        let adopted = edit(&own, release, &Footprint::default(), &wanted).unwrap();
        assert!(adopted.config.systemd_cgroup());
        let again = edit(&files(&adopted), release, &adopted.footprint, &wanted).unwrap();
        assert_eq!((&again.changes, &again.footprint), (&Vec::new(), &adopted.footprint));
        assert_eq!(files(&edit(&files(&again), release, &again.footprint, &[]).unwrap()), own);

        let mut meddled = files(&adopted);
        meddled.values_mut().for_each(|text| text.insert_str(0, "# Later.\n"));
        let removed = files(&edit(&meddled, release, &adopted.footprint, &[]).unwrap());
        let values = |disk: &Disk| disk[&Utf8PathBuf::from(ROOT)].parse::<toml::Table>().unwrap();
        assert_eq!(values(&removed), values(&own));
    }
}

#[test]
fn a_handler_that_was_made_the_default_is_not_removed() {
    let own = disk(&[(ROOT, "version = 2\n")]);
    let added = edit(&own, V1_7, &Footprint::default(), &[crun()]).unwrap();
    let default = "[OLD.containerd]\ndefault_runtime_name = 'crun'\n";
    let meddled = disk(&[(ROOT, &(files(&added)[&Utf8PathBuf::from(ROOT)].clone() + default))]);
    let refusal = edit(&meddled, V1_7, &added.footprint, &[]);
    assert!(matches!(refusal, Err(Error::DefaultHandler { .. })));
}
