//! Settings, registries and host files on a node that has lost its record.

use std::collections::BTreeMap;

use serde_json::{Value, json};
use shimwright_containerd_config::{Config, Release};
use shimwright_node_plan::Change;
use shimwright_node_plan::record::Record;
use shimwright_node_plan::record::salvaged::{FoundHandler, FoundRuntime};
use shimwright_node_plan::salvage::lost_settings::{self, STAND_IN};

use crate::daemon_settings::with_cdi;
use crate::default_handler::as_default;
use crate::fake_node::{CONFIG, FakeNode, install, name, remove};
use crate::host_files::{RULES, host_file, node_with_rules};

const HOSTS: &str = "/etc/containerd/certs.d/docker.io/hosts.toml";

/// Makes the record anew from the node's config, as the host does. Only `a` may have handlers.
fn lose_record(node: &mut FakeNode) {
    let files = &node.state.files;
    let config = Config::load(CONFIG.into(), Release::new(1, 7), files).unwrap();
    let traces = config.traces(None, files, |_| false).unwrap();
    let mut record = Record { config: traces.footprint, ..Record::default() };
    if !traces.wanted.handlers.is_empty() {
        let found = FoundRuntime {
            revision: Some(node.record.runtimes["a"].revision()),
            handlers: traces.wanted.handlers.iter().map(FoundHandler::of_containerd).collect(),
            ..FoundRuntime::default()
        };
        let payload = found.payload("/".into(), &BTreeMap::new(), None).unwrap();
        record.runtimes.insert(name("a"), payload);
        record.directories.clone_from(&node.record.directories);
        record.directories.get_mut("a").unwrap().default_programs.clear();
    }
    lost_settings::salvage(&mut record, &config, &traces.wanted.values, files).unwrap();
    node.record = record;
}

/// Makes a change, and gives its warnings.
fn apply(node: &mut FakeNode, change: &Change) -> String {
    let warnings = lost_settings::warnings(&node.record, change);
    lost_settings::reunite(&mut node.record.runtimes, change).unwrap();
    node.apply(change);
    warnings.join("\n")
}

fn with_setting_and_mirrors() -> Value {
    let mirrors = ["https://two", "https://one"];
    let mut fields = with_cdi(true);
    fields["containerd"]["registries"] =
        json!([{"host": "docker.io", "mirrors": mirrors, "caBundle": "PEM"}]);
    fields
}

fn assert_has_no_settings(node: &FakeNode) {
    let config = node.text(CONFIG).unwrap();
    assert!(!config.contains("enable_cdi") && !config.contains("config_path"), "{config}");
    assert_eq!(node.text(HOSTS), None);
}

#[test]
fn settings_of_no_known_runtime_stay_and_are_named_until_their_stand_in_is_removed() {
    let mut node = FakeNode::containerd([1, 7, 24]);
    node.apply(&install("a", with_setting_and_mirrors()));
    let installed = node.state.clone();
    lose_record(&mut node);

    let warnings = apply(&mut node, &remove("a"));
    assert!(warnings.contains("enable_cdi") && warnings.contains("docker.io"), "{warnings}");
    assert_eq!(node.state, installed);
    assert!(apply(&mut node, &remove(STAND_IN)).contains("record was lost"));
    assert_has_no_settings(&node);
}

#[test]
fn a_manifest_gets_its_settings_back_with_no_restart() {
    let wanted = install("a", with_setting_and_mirrors());
    let mut node = FakeNode::containerd([1, 7, 24]);
    node.apply(&wanted);
    lose_record(&mut node);

    lost_settings::reunite(&mut node.record.runtimes, &wanted).unwrap();
    assert!(node.apply(&wanted).restart().is_none());
    assert_eq!(Vec::from_iter(node.record.runtimes.keys()), [&name("a")]);
    assert_eq!(apply(&mut node, &remove("a")), "");
    assert_has_no_settings(&node);
}

#[test]
fn someones_key_under_our_header_stays() {
    let mut node = FakeNode::containerd([1, 7, 24]);
    node.apply(&install("a", with_cdi(true)));
    let theirs = "enable_cdi = true\nenable_unprivileged_icmp = true";
    let edited = node.text(CONFIG).unwrap().replace("enable_cdi = true", theirs);
    node.write(CONFIG, &edited);
    lose_record(&mut node);
    apply(&mut node, &remove(STAND_IN));
    assert_has_no_settings(&node);
    assert!(node.text(CONFIG).unwrap().contains("enable_unprivileged_icmp"));
}

#[test]
fn a_default_class_is_found_and_goes_with_its_runtime() {
    let mut node = FakeNode::containerd([1, 7, 24]);
    node.apply(&install("a", as_default("a")));
    lose_record(&mut node);
    assert!(node.record.has_default_handler() && node.record.directories["a"].has_been_default());
    apply(&mut node, &remove("a"));
    assert!(!node.text(CONFIG).unwrap().contains("default_runtime_name"));
}

#[test]
fn a_default_that_replaced_the_nodes_own_is_ours_again_with_its_manifest() {
    let mut node = FakeNode::containerd([1, 7, 24]);
    let own = "[plugins.'io.containerd.grpc.v1.cri'.containerd]\ndefault_runtime_name = 'runc'\n";
    node.write(CONFIG, &format!("version = 2\n{own}"));
    node.apply(&install("a", as_default("a")));
    lose_record(&mut node);
    assert!(apply(&mut node, &install("a", as_default("a"))).contains("record was lost"));
    apply(&mut node, &remove("a"));
    assert!(!node.text(CONFIG).unwrap().contains("default_runtime_name"));
}

#[test]
fn a_host_file_whose_original_is_lost_is_named() {
    let wanted = host_file("a", RULES, "ours");
    let mut node = node_with_rules();
    node.apply(&wanted);
    assert!(lost_settings::warnings(&node.record, &remove("a")).is_empty());
    lose_record(&mut node);
    apply(&mut node, &wanted);
    assert!(apply(&mut node, &remove("a")).contains(RULES));
}
