//! Where handlers go in each kind of config, and what is refused.
#![cfg(test)]

use std::collections::BTreeMap;
use std::error::Error as _;

use insta::assert_snapshot;
use shimwright_containerd_config::{
    Config, Dump, Edit, Error, Footprint, Handler, Release, Wanted,
};

const ROOT: &str = "/etc/containerd/config.toml";
const V1_6: Release = Release::new(1, 6);
const V1_7: Release = Release::new(1, 7);
const V2_1: Release = Release::new(2, 1);
const V2_3: Release = Release::new(2, 3);

/// Loads files in which OLD and NEW stand for the CRI plugin's two long ids.
fn load(release: Release, files: &[(&str, &str)]) -> Result<Config, Error> {
    let files: BTreeMap<_, _> = files.iter().map(|(path, text)| (path.into(), ids(text))).collect();
    Config::load(ROOT.into(), release, &files)
}

fn ids(text: &str) -> String {
    text.replace("OLD", r#"plugins."io.containerd.grpc.v1.cri""#)
        .replace("NEW", r#"plugins."io.containerd.cri.v1.runtime""#)
}

fn crun() -> Handler {
    Handler::oci_runtime("crun", "/opt/crun")
}

fn install(release: Release, files: &[(&str, &str)], handler: Handler) -> Result<Edit, Error> {
    load(release, files)?.edit(&Footprint::default(), &Wanted::of(&[handler]))
}

/// The one file that installing writes. Also checks that removal restores every file.
fn written(release: Release, files: &[(&str, &str)], handler: Handler) -> String {
    let added = install(release, files, handler).unwrap();
    let removed = added.config.edit(&added.footprint, &Wanted::default()).unwrap();
    assert!(removed.config.files().eq(load(release, files).unwrap().files()));
    let [change] = &added.changes[..] else { panic!("{:?}", added.changes) };
    format!("--- {}\n{}", change.path, change.after.as_deref().unwrap())
}

#[test]
fn a_first_handler_on_1_x_keeps_runc() {
    assert_snapshot!(written(V1_7, &[(ROOT, "version = 2\n[OLD]\nsandbox_image = 'p'\n")], crun()));
}

#[test]
fn the_table_follows_the_version_and_the_handlers_that_are_there() {
    let runc = |id: &str| format!("[{id}.containerd.runtimes.runc]\nruntime_type = 'r'\n");
    for (release, text, id) in [
        (V1_6, String::new(), "plugins.cri"),
        (V1_7, "version = 1".to_owned(), "plugins.cri"),
        (V1_7, format!("version = 2\n{}", runc("NEW")), "OLD"),
        (V2_1, runc("plugins.cri"), "NEW"),
        (V2_1, "version = 2".to_owned(), "OLD"),
        (V2_1, format!("version = 2\n{}", runc("NEW")), "NEW"),
        (V2_1, format!("version = 3\n{}", runc("OLD")), "NEW"),
        (V2_3, runc("plugins.cri"), "plugins.cri"),
        (V2_3, "version = 4".to_owned(), "NEW"),
    ] {
        let header = ids(&format!("[{id}.containerd.runtimes.crun]"));
        let written = written(release, &[(ROOT, &text)], crun());
        assert!(written.contains(&header), "{release}: {written}");
    }
}

#[test]
fn a_missing_file_is_created_and_deleted_again() {
    assert_snapshot!([V1_6, V2_1].map(|release| written(release, &[], crun())).concat());
}

const IMPORTING: [(&str, &str); 3] = [
    (ROOT, "version = 2\nimports = ['conf.d/*.toml']\n[OLD]\nsandbox_image = 'p'\n"),
    (
        "/etc/containerd/conf.d/a.toml",
        "[OLD.containerd.runtimes.runc.options]\nSystemdCgroup = true\n",
    ),
    ("/etc/containerd/conf.d/b.toml", "oom_score = 1\n"),
];

#[test]
fn on_1_x_the_import_that_wins_is_edited() {
    assert_snapshot!(written(V1_7, &IMPORTING, crun()));
}

#[test]
fn on_2_x_an_imported_directory_gets_a_drop_in() {
    let root = (ROOT, "version = 3\nimports = ['conf.d/*.toml']\n");
    let theirs = (
        "/etc/containerd/conf.d/a.toml",
        "[NEW.containerd.runtimes.runc.options]\nSystemdCgroup = true\n",
    );
    assert_snapshot!(written(V2_1, &[root, theirs], crun()));
}

#[test]
fn inline_tables_are_extended_in_place() {
    let text = "version = 2\n[OLD]\ncontainerd = { snapshotter = 'native' } # mine\n";
    assert_snapshot!(written(V1_7, &[(ROOT, text)], crun()));
}

#[test]
fn a_shim_is_named_in_the_way_that_each_release_honours() {
    let mut kata = Handler::shim("kata", "/opt/shim", Some("io.containerd.kata.v2"));
    kata.privileged_without_host_devices = true;
    kata.pod_annotations = vec!["io.katacontainers.*".to_owned()];
    kata.options = "ConfigPath = 'a\\b'\nn = 1\nt = { l = [1.5] }".parse().unwrap();
    let root = [(ROOT, "version = 2\n[OLD.containerd.runtimes.runc]\n")];
    assert_snapshot!([V1_6, V1_7].map(|release| written(release, &root, kata.clone())).concat());
}

/// Installs crun, lets `meddle` rewrite the file, and returns what removal leaves.
fn removed_after(meddle: impl Fn(&str) -> String) -> String {
    let added = install(V1_7, &[(ROOT, "version = 2\n")], crun()).unwrap();
    let meddled =
        load(V1_7, &[(ROOT, &meddle(added.changes[0].after.as_deref().unwrap()))]).unwrap();
    let removed = meddled.edit(&added.footprint, &Wanted::default()).unwrap();
    removed.config.files().map(|(_, text)| text).collect()
}

#[test]
fn a_later_edit_survives_removal() {
    let left = removed_after(|text| format!("{text}# mine\n[debug]\nlevel = 'info'\n"));
    assert_eq!(left, "version = 2\n# mine\n[debug]\nlevel = 'info'\n");
}

#[test]
fn our_runc_stays_while_someone_elses_handler_needs_it() {
    let left = removed_after(|text| format!("{text}[OLD.containerd.runtimes.nvidia]\n"));
    assert!(left.contains("runtimes.runc]") && !left.contains("crun"), "{left}");
}

#[test]
fn a_file_that_another_tool_reformatted_is_still_cleaned() {
    let left = removed_after(|text| {
        let reprinted = text.parse::<toml::Table>().unwrap().to_string();
        reprinted + "[OLD.containerd.runtimes]\n[plugins]\n"
    });
    assert_eq!(left.trim(), "version = 2");
}

#[test]
fn a_handler_that_someone_has_replaced_is_no_longer_ours() {
    assert!(
        removed_after(|text| text.replace("/opt/crun", "/usr/bin/crun")).contains("/usr/bin/crun")
    );
}

#[test]
fn a_refusal_names_the_file_and_the_cause() {
    let refusal = |text: &str| install(V1_7, &[(ROOT, text)], crun()).unwrap_err().to_string();
    let systemd =
        [(ROOT, "version = 2\nOLD.containerd.runtimes.runc.options.SystemdCgroup = true")];
    let runc_shim = Handler::shim("copy", "/opt/shim", Some("io.containerd.runc.v2"));
    let refusals = [
        refusal("version = 2\n[a\n"),
        refusal("version = 5"),
        refusal("disabled_plugins = ['cri']"),
        refusal("imports = ['../gone.toml']"),
        refusal("[[plugins]]"),
        refusal("[plugins.cri.containerd.runtimes.crun]"),
        refusal(&"#".repeat(2 << 20)),
        install(V2_1, &[], Handler::oci_runtime("runc", "/a")).unwrap_err().to_string(),
        install(V1_6, &systemd, runc_shim).unwrap_err().to_string(),
    ];
    assert_snapshot!(refusals.join("\n"));
}

#[test]
fn the_parsers_error_is_kept_as_a_source_without_the_config() {
    let text = "password = 'hunter2' oops";
    let of_config = load(V1_7, &[(ROOT, text)]).unwrap_err();
    let of_dump = text.parse::<Dump>().unwrap_err();
    for source in [of_config.source().unwrap(), of_dump.source().unwrap()] {
        assert!(!format!("{source} {source:?}").contains("hunter2"), "{source:?}");
    }
}

#[test]
fn a_dump_may_differ_by_our_handlers_alone() {
    let edit = install(V1_7, &[(ROOT, "version = 2")], crun()).unwrap();
    let dump = |runtimes: &str| -> Dump {
        ids(&format!("version = 2\n[OLD.containerd.runtimes]\n{runtimes}")).parse().unwrap()
    };
    let before = dump("runc = { runtime_type = 'r', options = { IoUid = 0 } }");
    let check = |after: &str| {
        before.check(&dump(after), &Footprint::default(), &edit).map_err(|error| error.to_string())
    };
    let runc = "runc.runtime_type = 'r'\n";
    let crun = "crun.options.BinaryName = '/opt/crun'\n";
    assert_eq!(check(&[runc, crun].concat()), Ok(()));
    assert!(check(crun).unwrap_err().ends_with("runtimes.runc.runtime_type"));
    assert!(check(runc).unwrap_err().contains("would not load the handler crun"));
}

#[test]
fn on_2_x_a_first_handler_does_not_wake_a_snapshotter_setting() {
    let text =
        written(V2_1, &[(ROOT, "version = 2\n[OLD.containerd]\nsnapshotter = 'zfs'\n")], crun());
    assert!(text.contains(&ids("[NEW.containerd.runtimes.crun]")), "{text}");
}

#[test]
fn an_adopted_handler_is_replaced_wherever_it_was() {
    let theirs = "version = 2\n[OLD.containerd.runtimes.crun]\nruntime_type = 'theirs'\n";
    let files = [(ROOT, "version = 2\nimports = ['/d/*.toml']\n"), ("/d/theirs.toml", theirs)];
    let mut handler = crun();
    assert!(matches!(install(V2_1, &files, handler.clone()), Err(Error::HandlerTaken { .. })));
    handler.adopt = true;
    let config = install(V2_1, &files, handler).unwrap().config;
    let text: String = config.files().map(|(_, text)| text).collect();
    assert!(text.contains("/opt/crun") && !text.contains("'theirs'"), "{text}");
}
