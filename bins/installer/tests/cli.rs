//! The command line, on scratch roots with no containerd.
#![cfg(test)]

use std::fs;
use std::path::Path;
use std::process::Command;

use shimwright_api::{DryRunReport, DryRunRequest, parse_manifests};
use tempfile::TempDir;

const CRUN: &str = "\
apiVersion: shimwright.dev/v1alpha1
kind: NodeRuntime
metadata: {name: crun}
spec:
  classes:
    - {name: crun, ociRuntime: {path: /usr/bin/crun}}
";
const CONFIG: &str = "# Ours.\nversion = 2\n";

struct Ran {
    code: i32,
    stdout: String,
    stderr: String,
}

fn scratch(manifest: &str) -> TempDir {
    let directory = tempfile::tempdir().unwrap();
    fs::create_dir_all(directory.path().join("root/etc/containerd")).unwrap();
    fs::write(config(directory.path()), CONFIG).unwrap();
    fs::write(directory.path().join("crun.yaml"), manifest).unwrap();
    directory
}

fn config(scratch: &Path) -> std::path::PathBuf {
    scratch.join("root/etc/containerd/config.toml")
}

fn run(scratch: &TempDir, args: &[&str]) -> Ran {
    run_with_variables(scratch, args, Vec::new())
}

fn run_with_variables(scratch: &TempDir, args: &[&str], variables: Vec<(String, String)>) -> Ran {
    let output = Command::new(env!("CARGO_BIN_EXE_shimwright-installer"))
        .current_dir(scratch)
        .arg("--host-root=root")
        .args(args)
        .envs(variables)
        .output()
        .unwrap();
    let text =
        |bytes| String::from_utf8(bytes).unwrap().replace(scratch.path().to_str().unwrap(), "");
    Ran {
        code: output.status.code().unwrap(),
        stdout: text(output.stdout),
        stderr: text(output.stderr),
    }
}

#[test]
fn plan_prints_a_unified_diff_and_writes_nothing() {
    let scratch = scratch(CRUN);
    let ran = run(&scratch, &["plan", "-f", "crun.yaml"]);
    assert_eq!(ran.code, 0, "{}", ran.stderr);
    insta::assert_snapshot!(ran.stdout);
    assert_eq!(fs::read_to_string(config(scratch.path())).unwrap(), CONFIG);
    assert_eq!(fs::read_dir(scratch.path().join("root")).unwrap().count(), 1);
}

#[test]
fn plan_takes_several_files_and_folders_and_refuses_one_name_twice() {
    let scratch = scratch(CRUN);
    let folder = scratch.path().join("more");
    fs::create_dir(&folder).unwrap();
    fs::write(folder.join("youki.yaml"), CRUN.replace("crun", "youki")).unwrap();
    fs::write(folder.join("kustomization.yaml"), "resources: [youki.yaml]").unwrap();
    let ran = run(&scratch, &["plan", "-f", "crun.yaml", "more"]);
    let has_both = ran.stdout.contains("runtimes.crun") && ran.stdout.contains("runtimes.youki");
    assert!(ran.code == 0 && has_both, "{}{}", ran.stdout, ran.stderr);

    fs::write(folder.join("again.yaml"), CRUN).unwrap();
    let ran = run(&scratch, &["plan", "-f", "crun.yaml", "-f", "more"]);
    assert!(ran.code == 2 && ran.stderr.contains("more/again.yaml"), "{}", ran.stderr);
}

#[test]
fn plan_has_a_json_form() {
    insta::assert_snapshot!(run(&scratch(CRUN), &["plan", "-f", "crun.yaml", "-o", "json"]).stdout);
}

/// Runs the agent's dry run of `manifest` on a root with this config, and checks that it stays.
fn agents_dry_run(manifest: &str, own_config: &str) -> DryRunReport {
    let scratch = scratch(manifest);
    fs::write(config(scratch.path()), own_config).unwrap();
    let manifest = parse_manifests(manifest).unwrap().remove(0);
    let variables = DryRunRequest::new(manifest.name, Some(manifest.payload)).to_variables();
    let args = ["agent", "--node-name=n1", "--log-level=info", DryRunRequest::FLAG];
    let ran = run_with_variables(&scratch, &args, variables);
    assert_eq!((ran.code, ran.stdout.lines().count()), (0, 1), "{}", ran.stderr);
    assert_eq!(fs::read_to_string(config(scratch.path())).unwrap(), own_config);
    assert_eq!(fs::read_dir(scratch.path().join("root")).unwrap().count(), 1);
    serde_json::from_str(&ran.stdout).unwrap()
}

#[test]
fn the_agents_dry_run_shows_the_edit_and_not_the_password_beside_it() {
    let login = "[plugins.\"io.containerd.grpc.v1.cri\".registry.configs.\"example.com\".auth]\npassword = \"hunter2\"\n";
    let report = agents_dry_run(CRUN, &[CONFIG, login].concat());
    assert!(report.files[0].diff.contains("BinaryName = \"/usr/bin/crun\""), "{report:?}");
    assert!(!format!("{report:?}").contains("hunter2"), "{report:?}");
}

#[test]
fn a_dry_run_before_the_first_install_gives_a_unit_the_nodes_cgroup_driver() {
    let service = "  services:\n    - {name: helper, command: [/usr/bin/helper, 'systemd=$(systemdCgroup)']}\n";
    let runc = "plugins.\"io.containerd.grpc.v1.cri\".containerd.runtimes.runc";
    for is_systemd in [true, false] {
        let own_config = format!(
            "{CONFIG}[{runc}]\nruntime_type = \"io.containerd.runc.v2\"\n[{runc}.options]\nSystemdCgroup = {is_systemd}\n"
        );
        let report = agents_dry_run(&[CRUN, service].concat(), &own_config);
        let argument = format!("systemd={is_systemd}");
        assert!(report.files.iter().any(|file| file.diff.contains(&argument)), "{report:?}");
    }
}

#[test]
fn a_bad_manifest_exits_with_2_and_names_the_field() {
    let ran = run(
        &scratch(&CRUN.replace("spec:", "spec:\n  artefacts: []")),
        &["apply", "-f", "crun.yaml"],
    );
    assert_eq!(ran.code, 2);
    assert!(ran.stderr.contains("artefacts"), "{}", ran.stderr);
}

#[test]
fn bad_usage_exits_with_2() {
    let scratch = scratch(CRUN);
    for args in [&["remove"][..], &["remove", "../etc"], &["apply", "-f", "missing.yaml"]] {
        assert_eq!(run(&scratch, args).code, 2, "{args:?}");
    }
}

#[test]
fn apply_with_no_containerd_to_rehearse_on_exits_with_1_and_changes_nothing() {
    let scratch = scratch(CRUN);
    let ran = run(&scratch, &["apply", "-f", "crun.yaml"]);
    assert_eq!(ran.code, 1);
    assert!(ran.stderr.contains("install that first"), "{}", ran.stderr);
    assert_eq!(fs::read_to_string(config(scratch.path())).unwrap(), CONFIG);
}

#[test]
fn a_clean_root_has_nothing_to_show_or_remove() {
    let scratch = scratch(CRUN);
    for args in [&["status"][..], &["remove", "--all"]] {
        let ran = run(&scratch, args);
        assert_eq!((ran.code, ran.stdout.as_str()), (0, "No runtimes are installed.\n"));
    }
}

#[test]
fn a_record_from_a_newer_release_is_refused() {
    let scratch = scratch(CRUN);
    let state = scratch.path().join("root/var/lib/shimwright");
    fs::create_dir_all(&state).unwrap();
    fs::write(state.join("record.json"), r#"{"format": 99}"#).unwrap();
    let ran = run(&scratch, &["remove", "crun"]);
    assert_eq!(ran.code, 1);
    assert!(ran.stderr.contains("newer Shimwright"), "{}", ran.stderr);
}

#[test]
fn a_password_in_a_mirror_is_refused_and_not_printed() {
    let ran = run(&scratch(CRUN), &["status", "--registry-mirror=a=me:hunter2@b"]);
    assert!(ran.code == 2 && !ran.stderr.contains("hunter2"), "{}", ran.stderr);
}

#[test]
fn a_root_that_is_being_baked_may_have_proc_and_run_mounted() {
    let scratch = scratch(CRUN);
    let add = |path: &str| {
        let path = scratch.path().join("root").join(path);
        fs::create_dir_all(path.parent().unwrap()).and_then(|()| fs::write(path, "")).unwrap();
    };
    add("proc/sys/kernel/random/boot_id");
    assert_eq!(run(&scratch, &["plan", "-f", "crun.yaml"]).code, 0);
    add("run/systemd/private");
    assert!(run(&scratch, &["plan", "-f", "crun.yaml"]).stderr.contains("cannot ask"));
    assert_eq!(run(&scratch, &["plan", "-f", "crun.yaml", "--at-rest"]).code, 0);
}
