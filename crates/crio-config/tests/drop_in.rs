//! What the drop-in says, and what is refused.
#![cfg(test)]

use insta::assert_snapshot;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use shimwright_crio_config::{Config, Error, Handler};

const NODE: &str = "
[crio.runtime]
default_runtime = 'main'
[crio.runtime.runtimes.main]
runtime_path = '/usr/libexec/crio/crun'
monitor_path = '/usr/libexec/crio/conmon'
monitor_cgroup = 'pod'
runtime_root = '/run/crun'
allowed_annotations = ['io.containers.trace-syscall']
platform_runtime_paths = {'wasi/wasm32' = '/usr/bin/crun-wasm'}
container_min_memory = '2MiB'
container_create_timeout = 60
no_sync_log = true
exec_cpu_affinity = 'first'
privileged_without_host_devices = false
Seccomp_Profile = '/etc/crio/seccomp.json'
default_annotations = {'run.oci.systemd.subgroup' = ''}
";

fn config(files: &[&str]) -> Result<Config, Error> {
    let mut config = Config::default();
    files.iter().try_for_each(|text| config.add("/etc/crio/crio.conf".into(), text))?;
    Ok(config)
}

fn youki() -> Handler {
    Handler::oci_runtime("youki", "/opt/youki")
}

#[test]
fn a_handler_inherits_what_suits_its_kind() {
    let mut kata = Handler::shim("kata", "/opt/containerd-shim-kata-v2");
    kata.config_file = Some("/opt/kata.toml".to_owned());
    kata.privileged_without_host_devices = true;
    kata.allowed_annotations = vec!["io.kubernetes.cri-o.Devices".to_owned()];
    kata.options.insert("runtime_pull_image".to_owned(), true.into());
    assert_snapshot!(config(&[NODE]).unwrap().drop_in(&[youki(), kata], Some("debug")).unwrap());
}

/// The table that `youki` gets on a node.
fn entry_on(node: &Config) -> toml::Value {
    let drop_in: toml::Table = node.drop_in(&[youki()], None).unwrap().parse().unwrap();
    drop_in["crio"]["runtime"]["runtimes"]["youki"].clone()
}

#[test]
fn with_no_default_named_the_releases_own_handler_is_inherited() {
    let runc = "[crio.runtime.runtimes.runc]\ncontainer_min_memory = '20MiB'";
    let built_in = entry_on(&config(&[runc]).unwrap());
    assert_eq!(built_in["container_min_memory"].as_str(), Some("500KiB"));
    assert!(built_in["monitor_env"][0].as_str().unwrap().starts_with("PATH=/usr/local/sbin:"));
    let mut oldest = Config::with_runc_built_in();
    oldest.add("/etc/crio/crio.conf".into(), runc).unwrap();
    assert_eq!(entry_on(&oldest)["container_min_memory"].as_str(), Some("20MiB"));
}

#[test]
fn conmon_is_found_whatever_kind_the_default_handler_is() {
    let with_default = |table: &str| {
        let default = "[crio.runtime]\ndefault_runtime = 'other'\n[crio.runtime.runtimes.other]";
        let entry = entry_on(&config(&[NODE, &format!("{default}\n{table}")]).unwrap());
        ["runtime_type", "monitor_path"].map(|key| entry[key].as_str().unwrap().to_owned())
    };
    assert_eq!(with_default("runtime_type = 'vm'"), ["oci", "/usr/libexec/crio/conmon"]);
    let conmon_rs = "runtime_type = 'pod'\nmonitor_path = '/bin/conmonrs'";
    assert_eq!(with_default(conmon_rs), ["pod", "/bin/conmonrs"]);
}

#[test]
fn the_first_releases_drop_in_stays_until_a_handler_changes() {
    let old = r#"# Written by Shimwright, which will undo any edit, and also remove it.
[crio.runtime.runtimes.youki]
runtime_type = "oci"
runtime_root = "/run/shimwright-youki"
monitor_path = "/usr/libexec/crio/conmon"
monitor_cgroup = "pod"
runtime_path = "/opt/youki"
"#;
    let node = config(&[NODE]).unwrap();
    assert_eq!(node.drop_in_after(Some(old), &[youki()], None).unwrap(), old);
    let more = [youki(), Handler::oci_runtime("next", "/opt/next")];
    let renewed = node.drop_in_after(Some(old), &more, None).unwrap();
    assert_eq!(renewed.matches("seccomp_profile").count(), 2);
}

#[test]
fn a_current_drop_in_follows_a_change_of_the_default_handler() {
    let plain = config(&[&NODE[..NODE.find("runtime_root").unwrap()]]).unwrap();
    let present = plain.drop_in(&[youki()], None).unwrap();
    let node = config(&[NODE]).unwrap();
    let next = node.drop_in_after(Some(&present), &[youki()], None).unwrap();
    assert!(!present.contains("seccomp_profile") && next.contains("seccomp_profile"));
}

#[test]
fn a_later_file_decides_the_cgroup_driver() {
    let [cgroupfs, systemd] =
        ["cgroupfs", "systemd"].map(|name| format!("crio.runtime.cgroup_manager = '{name}'"));
    assert!(config(&[]).unwrap().systemd_cgroup());
    assert!(!config(&[&systemd, &cgroupfs]).unwrap().systemd_cgroup());
    let respelt = "[CRIO.Runtime]\nCgroup_Manager = 'cgroupfs'";
    assert!(!config(&[&systemd, respelt]).unwrap().systemd_cgroup());
}

#[test]
fn a_refusal_names_the_cause() {
    let node = config(&[NODE]).unwrap();
    let drop_in = node.drop_in(&[youki()], None).unwrap();
    let check = |after: &[&str]| node.check(&config(after).unwrap(), &[], &[youki()]);
    check(&[NODE, &drop_in]).unwrap();
    let refusals = [
        config(&["\n[crio"]).unwrap_err(),
        config(&[&" ".repeat(2 << 20)]).unwrap_err(),
        node.drop_in(&[Handler::oci_runtime("main", "/a")], None).unwrap_err(),
        node.drop_in(&[Handler::oci_runtime("crun", "/a")], None).unwrap_err(),
        node.drop_in(&[youki(), youki()], None).unwrap_err(),
        check(&[NODE]).unwrap_err(),
        check(&[NODE, &drop_in, "crio.runtime.selinux = true"]).unwrap_err(),
        check(&[NODE, &drop_in, "[crio.runtime.runtimes.main]"]).unwrap_err(),
    ];
    assert_snapshot!(refusals.map(|refusal| refusal.to_string()).join("\n"));
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn any_text_stays_one_value(name in "(?s)x.*", key in "(?s)x.*", text in "(?s).*") {
        let mut handler = Handler::oci_runtime(&name, &text);
        handler.options.insert(key.clone(), text.clone().into());
        let node = config(&[NODE]).unwrap();
        let drop_in = node.drop_in(std::slice::from_ref(&handler), None).unwrap();
        let parsed: toml::Table = drop_in.parse().unwrap();
        prop_assert_eq!(parsed["crio"]["runtime"]["runtimes"][&name][&key].as_str(), Some(&*text));
        node.check(&config(&[NODE, &drop_in]).unwrap(), &[], &[handler]).unwrap();
    }
}

#[test]
fn the_default_handler_goes_only_if_the_node_defines_it_too() {
    let ours = [Handler::oci_runtime("youki", "/opt/youki")];
    let mut config = Config::default();
    config.add("/crio.conf".into(), "crio.runtime.default_runtime = 'youki'").unwrap();
    assert!(config.ensure_default_outlasts(&ours, &ours).is_ok());
    assert!(config.ensure_default_outlasts(&ours, &[]).is_err());
    config.add("/theirs.conf".into(), "[crio.runtime.runtimes.youki]").unwrap();
    assert!(config.ensure_default_outlasts(&ours, &[]).is_ok());
}
