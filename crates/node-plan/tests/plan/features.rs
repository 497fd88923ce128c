//! What the features answer together: the facts to observe, the paths to watch, and the boot files.

use std::collections::{BTreeMap, BTreeSet};
use std::convert::Infallible;

use serde_json::json;
use shimwright_api::Arch;
use shimwright_node_plan::Change;
use shimwright_node_plan::facts::{Facts, KernelModules, Machine};
use shimwright_node_plan::observer::{Observer, gather};
use shimwright_node_plan::record::Record;
use shimwright_node_plan::salvage::lost_settings;

use crate::daemon_settings::with_mirror;
use crate::fake_node::{
    CONFIG, FakeNode, KERNEL, install, name, remove, with_handler, with_snapshotter,
};
use crate::host_files::{RULES, host_file, node_with_rules};
use crate::node_modules::{load_and_block, node_with_modules};
use crate::services::with_services;
use crate::sysctls::{node_with_sysctls, port_range};

/// A kernel that has every sysctl that it is asked for.
struct AnyKernel;

impl Observer for AnyKernel {
    type Error = Infallible;

    fn is_live(&self) -> bool {
        true
    }

    fn machine(&self) -> Result<Machine, Infallible> {
        Ok(Machine::new(Arch::Amd64, KERNEL))
    }

    fn modules(&self) -> Result<Option<KernelModules>, Infallible> {
        Ok(Some(KernelModules::default()))
    }

    fn sysctls(
        &self,
        names: BTreeSet<&str>,
    ) -> Result<Option<BTreeMap<String, String>>, Infallible> {
        Ok(Some(names.into_iter().map(|sysctl| (sysctl.to_owned(), "0".to_owned())).collect()))
    }
}

fn facts_for(record: &Record, change: &Change) -> Facts {
    gather(&AnyKernel, record, None, None, &[change]).unwrap()
}

fn assert_watches(mut node: FakeNode, change: &Change, paths: &[&str]) {
    let watched = node.plan(change).unwrap().watch;
    for path in paths {
        assert!(watched.iter().any(|found| found.as_str() == *path), "{path} in {watched:?}");
    }
}

#[test]
fn a_handler_alone_has_nothing_read_from_the_kernel() {
    let facts = facts_for(&Record::default(), &install("a", with_handler("a", "1")));
    assert!(facts.modules.is_none() && facts.sysctls.is_none());
}

#[test]
fn the_sysctls_of_both_sides_of_a_change_are_observed() {
    let mut node = node_with_sysctls();
    node.apply(&port_range("a", "1024 65000"));
    let facts = facts_for(&node.record, &install("a", json!({"sysctls": {"vm.swappiness": "1"}})));
    let observed = Vec::from_iter(facts.sysctls.unwrap().into_keys());
    assert_eq!(observed, ["net.ipv4.ip_local_port_range", "vm.swappiness"]);
    assert!(facts.modules.is_none());
}

#[test]
fn modules_are_observed_for_a_block_and_for_its_removal() {
    let mut node = node_with_modules();
    assert!(facts_for(&node.record, &load_and_block("a")).modules.is_some());
    node.apply(&load_and_block("a"));
    assert!(facts_for(&node.record, &remove("a")).modules.is_some());
}

#[test]
fn each_kind_of_change_has_its_files_watched() {
    let containerd = || FakeNode::containerd([2, 1, 4]);
    assert_watches(containerd(), &install("a", with_handler("a", "1")), &[CONFIG]);
    assert_watches(node_with_rules(), &host_file("a", RULES, "ours"), &[RULES]);
    assert_watches(
        node_with_sysctls(),
        &port_range("a", "1024 65000"),
        &["/etc/sysctl.d/zz-shimwright-a.conf"],
    );
    assert_watches(
        node_with_modules(),
        &load_and_block("a"),
        &["/etc/modules-load.d/00-shimwright-a.conf", "/etc/modprobe.d/00-shimwright-a.conf"],
    );
    assert_watches(
        containerd(),
        &install("a", with_mirror("https://one")),
        &["/etc/containerd/certs.d/docker.io/hosts.toml"],
    );
    assert_watches(
        containerd(),
        &install("a", with_snapshotter("a", "1")),
        &["/etc/systemd/system/shimwright-snapshotter-nydus.service", "/run/nydus.sock"],
    );
    assert_watches(
        containerd(),
        &install("a", with_services("1")),
        &[
            "/etc/systemd/system/shimwright-service-a.worker.service",
            "/etc/systemd/system/multi-user.target.wants/shimwright-service-a.worker.service",
            "/run/shimwright-service-a.worker",
        ],
    );
}

#[test]
fn each_boot_file_shows_its_runtime_with_the_record_lost() {
    let mut node = node_with_modules();
    node.state.sysctls = node_with_sysctls().state.sysctls;
    node.apply(&load_and_block("a"));
    node.apply(&port_range("b", "1024 65000"));
    let mut owners = Vec::new();
    for kind in lost_settings::boot_files() {
        for path in node.state.files.texts.keys().filter(|path| path.starts_with(kind.folder)) {
            owners.extend(kind.owner(path.file_name().unwrap()));
        }
    }
    assert_eq!(owners, ["a", "a", "b"].map(name));
}

#[test]
fn the_warning_of_a_lost_record_names_each_kind_that_is_not_put_back() {
    let mut record = Record::default();
    lost_settings::note_loss(&mut record).unwrap();
    insta::assert_snapshot!(lost_settings::warnings(&record, &remove("a")).join("\n"), @"the node's record was lost, so check these against the manifest by hand: values that were replaced in containerd's config, a registry's earlier hosts.toml, host files and sysctls. What the node had there is not known, and is not put back");
}
