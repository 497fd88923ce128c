//! What our handlers take from the node's default one.
#![cfg(test)]

use std::collections::BTreeMap;

use insta::assert_snapshot;
use shimwright_containerd_config::{Config, Dump, Edit, Footprint, Handler, Release, Wanted};

const ROOT: &str = "/etc/containerd/config.toml";
const V1_6: Release = Release::new(1, 6);
const V1_7: Release = Release::new(1, 7);
const V2_1: Release = Release::new(2, 1);
const CRI: &str = "[plugins.'io.containerd.grpc.v1.cri']\n";

/// A config file with these settings of the CRI plugin. In them, RUNC stands for the runc shim's
/// type, and AT for the table of handlers.
fn file(settings: &str) -> String {
    let settings = settings.replace("RUNC", "runtime_type = 'io.containerd.runc.v2'");
    CRI.to_owned() + &settings.replace("AT", "containerd.runtimes")
}

fn load(release: Release, settings: &str, more: &[(&str, &str)]) -> Config {
    let root = format!("version = 2\nimports = ['conf.d/*.toml']\n{}", file(settings));
    let files = more.iter().copied().chain([(ROOT, root.as_str())]);
    let files: BTreeMap<_, _> = files.map(|(path, text)| (path.into(), text.to_owned())).collect();
    Config::load(ROOT.into(), release, &files).unwrap()
}

fn install(config: &Config, handler: Handler) -> Edit {
    config.edit(&Footprint::default(), &Wanted::of(&[handler])).unwrap()
}

/// The handler's entry, without its headers.
fn written(config: &Config, handler: Handler) -> String {
    let text = install(config, handler).changes.remove(0).after.unwrap();
    let entry = text.rsplit("# Added by Shimwright.\n").next().unwrap();
    Vec::from_iter(entry.lines().filter(|line| !line.starts_with('['))).join("\n")
}

fn crun() -> Handler {
    Handler::oci_runtime("crun", "/opt/crun")
}

/// Whether crun gets the systemd driver, on containerd 1.7 and on 2.1.
fn drivers(settings: &str, more: &[(&str, &str)]) -> [bool; 2] {
    [V1_7, V2_1].map(|release| {
        written(&load(release, settings, more), crun()).contains("SystemdCgroup = true")
    })
}

#[test]
fn the_driver_is_read_in_each_spelling_that_containerd_takes() {
    for (options, expected) in [
        ("systemdCgroup = true", [true, true]),
        ("systemdcgroup = true", [true, true]),
        ("SystemdCGroup = true", [false, true]),
        ("systemd_cgroup = true", [false, false]),
        ("systemdCgroup = true, SystemdCgroup = false", [false, true]),
    ] {
        let settings = format!("AT.runc = {{ RUNC, options = {{ {options} }} }}");
        assert_eq!(drivers(&settings, &[]), expected, "{options}");
    }
    assert_eq!(drivers("AT.runc = { RUNC, OPTIONS.SystemdCgroup = true }", &[]), [true, true]);
}

#[test]
fn the_driver_of_containerd_1_may_stand_in_its_older_places() {
    let linux = "runtime_type = 'io.containerd.runtime.v1.linux'";
    for settings in [
        format!("systemd_cgroup = true\nAT.runc = {{ {linux} }}"),
        format!("systemd_cgroup = true\ncontainerd.default_runtime = {{ {linux} }}"),
        "containerd.default_runtime = { RUNC, options.SystemdCgroup = true }".to_owned(),
    ] {
        assert_eq!(drivers(&settings, &[]), [true, false], "{settings}");
    }
}

/// The plugin's own `systemd_cgroup`, with a default handler of the one type that takes it.
fn with_plugin_wide_driver(more_of_handler: &str) -> String {
    let linux = "runtime_type = 'io.containerd.runtime.v1.linux'";
    format!("systemd_cgroup = true\nAT.runc = {{ {linux}{more_of_handler} }}\n")
}

#[test]
fn any_table_of_options_overrides_the_plugins_own_driver() {
    for options in [", options = {}", ", options.Runtime = 'runc'"] {
        assert_eq!(drivers(&with_plugin_wide_driver(options), &[]), [false, false], "{options}");
    }
}

#[test]
fn a_dump_with_empty_options_fits_a_config_with_empty_options_or_none() {
    let dump =
        |settings: &str| -> Dump { format!("version = 2\n{}", file(settings)).parse().unwrap() };
    let printed = with_plugin_wide_driver(", options = {}");
    let after = dump(&format!("{printed}AT.crun.options.BinaryName = '/opt/crun'"));
    for options in ["", ", options = {}"] {
        let edit = install(&load(V1_7, &with_plugin_wide_driver(options), &[]), crun());
        dump(&printed).check(&after, &Footprint::default(), &edit).unwrap();
    }
}

#[test]
fn an_import_replaces_the_driver_on_containerd_1_and_is_merged_with_it_on_2() {
    let root = "AT.runc = { RUNC, options.systemdCgroup = true }";
    let import = format!("version = 2\n{}", file("AT.runc = { RUNC, options.IoUid = 1 }"));
    assert_eq!(drivers(root, &[("/etc/containerd/conf.d/a.toml", &import)]), [false, true]);
}

#[test]
fn where_the_default_handler_has_no_driver_another_or_the_node_decides() {
    let kata =
        "containerd.default_runtime_name = 'kata'\nAT.kata.runtime_type = 'io.containerd.kata.v2'";
    let named =
        |name: &str| format!("{kata}\nAT.{name} = {{ RUNC, options.SystemdCgroup = true }}");
    assert_eq!(drivers(&named("runc"), &[]), [true, true]);
    assert_eq!(drivers(&named("nvidia"), &[]), [true, true]);
    // containerd 2 looks at the handlers in alphabetical order, so it comes to its built-in runc
    // before youki.
    assert_eq!(drivers(&named("youki"), &[]), [true, false]);

    let plain = "containerd.default_runtime_name = 'plain'\nAT.plain = { RUNC }\n\
                 AT.runc = { RUNC, options.SystemdCgroup = true }";
    assert_eq!(drivers(plain, &[]), [false, true]);

    let no_runc = "AT.runc.runtime_type = 'io.containerd.runsc.v1'";
    assert_eq!(drivers(no_runc, &[]), [false, false]);
    assert_eq!(drivers(no_runc, &[("/run/systemd/system/a.service", "")]), [false, true]);
}

const GENEROUS: &str = "containerd.default_runtime_name = 'nvidia'
AT.runc = { RUNC, base_runtime_spec = '/other.json' }
AT.nvidia = { RUNC, base_runtime_spec = '/spec.json', cni_conf_dir = '/cni', cni_max_conf_num = 0, \
cgroup_writable = true, privileged_without_host_devices = true, pod_annotations = ['*'], \
options = { BinaryName = 'nvidia', Root = '/run/nvidia', noPivotRoot = true, IoUid = 7, ShimCgroup = '', systemdCgroup = true } }";

#[test]
fn an_oci_runtime_gets_what_the_default_handler_gives_every_container() {
    let config = load(V2_1, GENEROUS, &[]);
    assert_snapshot!(written(&config, crun()), @r#"
    runtime_type = "io.containerd.runc.v2"
    base_runtime_spec = "/spec.json"
    cni_conf_dir = "/cni"
    privileged_without_host_devices = true
    cgroup_writable = true
    BinaryName = "/opt/crun"
    SystemdCgroup = true
    NoPivotRoot = true
    IoUid = 7
    "#);

    let mut own = crun();
    own.options = "systemdCgroup = false\nIoUid = 0".parse().unwrap();
    let entry = written(&config, own);
    assert!(!entry.contains("SystemdCgroup") && entry.contains("IoUid = 0"), "{entry}");
}

#[test]
fn another_shim_gets_the_network_and_a_base_spec_that_has_no_hooks() {
    let entry = |spec: &str| {
        let config = load(V1_7, GENEROUS, &[("/spec.json", spec)]);
        written(&config, Handler::shim("kata", "/opt/kata", None))
    };
    assert_snapshot!(entry(r#"{"process": {"rlimits": []}, "hooks": {"poststop": []}}"#), @r#"
    runtime_type = "/opt/kata"
    cni_conf_dir = "/cni"
    privileged_without_host_devices = true
    base_runtime_spec = "/spec.json"
    "#);
    assert!(!entry(r#"{"hooks": {"createContainer": [{"path": "/a"}]}}"#).contains("spec.json"));
}

#[test]
fn the_runc_shim_that_containerd_1_6_gives_no_options_inherits_none() {
    let config = load(V1_6, "AT.runc = { RUNC, options.IoUid = 7 }", &[]);
    let shim = Handler::shim("copy", "/opt/shim", Some("io.containerd.runc.v2"));
    assert_eq!(written(&config, shim), r#"runtime_type = "/opt/shim""#);
}

#[test]
fn a_handler_that_does_not_inherit_is_written_as_the_first_release_wrote_it() {
    let mut old = crun();
    old.inherits = false;
    let config = load(V2_1, GENEROUS, &[]);
    assert_snapshot!(written(&config, old.clone()), @r#"
    runtime_type = "io.containerd.runc.v2"
    BinaryName = "/opt/crun"
    SystemdCgroup = false
    "#);
    assert!(install(&config, old).footprint.predates_inheritance("crun"));

    let new = install(&config, crun());
    let traces = new.config.traces(None, &BTreeMap::new(), |_| false).unwrap();
    assert!(
        ![new.footprint, traces.footprint].iter().any(|ours| ours.predates_inheritance("crun"))
    );
}
