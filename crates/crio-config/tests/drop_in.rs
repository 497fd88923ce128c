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
fn an_oci_runtime_inherits_the_monitor_and_a_shim_does_not() {
    let mut kata = Handler::shim("kata", "/opt/containerd-shim-kata-v2");
    kata.config_file = Some("/opt/kata.toml".to_owned());
    kata.privileged_without_host_devices = true;
    kata.allowed_annotations = vec!["io.kubernetes.cri-o.Devices".to_owned()];
    kata.options.insert("runtime_pull_image".to_owned(), true.into());
    assert_snapshot!(config(&[NODE]).unwrap().drop_in(&[youki(), kata], Some("debug")).unwrap());
}

#[test]
fn a_later_file_decides_the_cgroup_driver() {
    let [cgroupfs, systemd] =
        ["cgroupfs", "systemd"].map(|it| format!("crio.runtime.cgroup_manager = '{it}'"));
    assert!(config(&[]).unwrap().systemd_cgroup());
    assert!(!config(&[&systemd, &cgroupfs]).unwrap().systemd_cgroup());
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
    assert_snapshot!(refusals.map(|it| it.to_string()).join("\n"));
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
