//! The order in which nodes get their turns.

use std::collections::BTreeMap;
use std::time::Instant;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use k8s_openapi::jiff::Timestamp;
use serde_json::{Value, json};
use shimwright_api::{
    Assignment, Equipment, EquipmentKind, Message, NodeInstallation, NodeInstallationSpec,
    NodeRuntimeSpec, Phase, Proven, Reason, RuntimeReport,
};
use shimwright_node_state::fleet::{Node, Reservations, Runtime, plan};
use shimwright_node_state::installer::InstallerState;

/// The nodes of each wave, until no more start. A node whose name starts with `x` fails, and one
/// whose name starts with `p` has pods in the way.
fn waves(rollout: Value, nodes: &[(&str, &[(&str, &str)])]) -> Vec<String> {
    waves_of(json!({"rollout": rollout, "classes": [{"name": "a", "existing": {}}]}), nodes)
}

fn labels_of(more: &[(&str, &str)]) -> BTreeMap<String, String> {
    more.iter()
        .chain(&[("kubernetes.io/os", "linux")])
        .map(|(key, value)| ((*key).to_owned(), (*value).to_owned()))
        .collect()
}

fn waves_of(spec: Value, nodes: &[(&str, &[(&str, &str)])]) -> Vec<String> {
    let mut runtime = Runtime::new("a".parse().unwrap(), Ok(serde_json::from_value(spec).unwrap()));
    runtime.has_finalizer = true;
    let labels: Vec<_> = nodes.iter().map(|(name, more)| (*name, labels_of(more))).collect();
    let runtimes = [runtime];
    let mut done = BTreeMap::new();
    let mut waves = Vec::new();
    loop {
        let mut nodes: Vec<_> =
            labels.iter().map(|(name, labels)| Node::new(name, labels, true, "boot")).collect();
        nodes.iter_mut().for_each(|node| node.installation = done.get(node.name));
        let started =
            plan(&runtimes, &nodes, &[], &Reservations::default(), Timestamp::UNIX_EPOCH).nodes;
        let wave: Vec<_> = started
            .into_iter()
            .filter_map(|writes| {
                Some(carry_out(writes.name, NodeInstallationSpec::new(writes.assignments?)))
            })
            .collect();
        if wave.is_empty() {
            return waves;
        }
        waves.push(wave.iter().map(|(node, _)| node.as_str()).collect::<Vec<_>>().join(" "));
        done.extend(wave);
    }
}

fn carry_out(node: &str, spec: NodeInstallationSpec) -> (String, NodeInstallation) {
    let mut installer = InstallerState::new(None, "boot".parse().unwrap());
    let assignment = installer.begin(&spec, Instant::now())[0].assignment;
    match &node[..1] {
        "p" => installer.blocked(assignment, &[], Message::clipped("pods"), Instant::now()),
        "x" => installer.failed(assignment, Reason::ProofFailed, Message::clipped("no")),
        _ => installer.succeeded(assignment, Instant::now()),
    }
    let mut installation = NodeInstallation::new(node, spec);
    installation.status = Some(installer.status());
    (node.to_owned(), installation)
}

fn plain(names: &str) -> Vec<(&str, &[(&str, &str)])> {
    names.split(' ').map(|name| (name, &[][..])).collect()
}

#[test]
fn waves_double_up_to_the_budget() {
    let nodes = plain("a b c d e f g h i j k l m");
    assert_eq!(
        waves(json!({"maxUnavailable": 5}), &nodes),
        ["a", "b c", "d e f g", "h i j k l", "m"]
    );
    assert_eq!(waves(json!({"maxUnavailable": "20%"}), &nodes)[2], "d e f");
}

#[test]
fn each_architecture_has_a_canary_and_the_control_plane_goes_last_alone() {
    let arm = &[("kubernetes.io/arch", "arm64")][..];
    let control = &[("node-role.kubernetes.io/control-plane", "")][..];
    let nodes = [("a", control), ("b", control), ("c", &[]), ("d", &[]), ("e", arm), ("f", arm)];
    assert_eq!(waves(json!({"maxUnavailable": "100%"}), &nodes), ["c e", "d f", "a", "b"]);
}

#[test]
fn one_topology_domain_is_finished_before_the_next() {
    let east = &[("zone", "east")][..];
    let west = &[("zone", "west")][..];
    let nodes = [("a", west), ("b", east), ("c", west), ("d", east)];
    assert_eq!(
        waves(json!({"maxUnavailable": 4, "topologyKey": "zone"}), &nodes),
        ["b", "d", "a c"]
    );
}

#[test]
fn a_rollout_stops_at_max_failures_or_when_it_is_paused() {
    let nodes = plain("x1 x2 x3 y");
    assert_eq!(waves(json!({"maxUnavailable": 4}), &nodes), ["x1"]);
    assert_eq!(waves(json!({"maxUnavailable": 4, "maxFailures": 2}), &nodes), ["x1", "x2"]);
    assert_eq!(waves(json!({"paused": true}), &nodes), [""; 0]);
}

#[test]
fn a_node_that_waits_for_pods_keeps_its_place() {
    assert_eq!(waves(json!({"maxUnavailable": 4}), &plain("p1 p2 p3")), ["p1"]);
    assert_eq!(waves(json!({"maxUnavailable": 2}), &plain("a b p1 p2 p3")), ["a", "b p1", "p2"]);
}

#[test]
fn nodes_with_other_classes_have_their_own_canary() {
    let snp = &[("tee", "snp")][..];
    let tdx = &[("tee", "tdx")][..];
    let class = |name: &str| json!({"name": name, "existing": {}, "nodeSelector": {"matchLabels": {"tee": name}}});
    let spec = json!({"rollout": {"maxUnavailable": 4}, "classes": [class("snp"), class("tdx")]});
    assert_eq!(waves_of(spec, &[("a", snp), ("b", snp), ("c", tdx), ("d", tdx)]), ["a c", "b d"]);
}

#[test]
fn two_runtimes_with_one_link_never_share_a_node() {
    let runtime = |name: &str, pool: &str| {
        let spec = json!({
            "nodeSelector": {"matchLabels": {pool: "yes"}},
            "files": [{"path": "a", "content": ""}],
            "links": [{"path": "/opt/kata", "target": "."}],
            "classes": [{"name": name, "existing": {}}],
        });
        let mut runtime =
            Runtime::new(name.parse().unwrap(), Ok(serde_json::from_value(spec).unwrap()));
        runtime.has_finalizer = true;
        runtime
    };
    let runtimes = [runtime("first", "vm"), runtime("second", "tee")];
    let assigned = |pools: [&[(&str, &str)]; 2]| {
        let labels = pools.map(labels_of);
        let nodes =
            [Node::new("a", &labels[0], true, "boot"), Node::new("b", &labels[1], true, "boot")];
        let plan = plan(&runtimes, &nodes, &[], &Reservations::default(), Timestamp::UNIX_EPOCH);
        let assignments = plan.nodes.into_iter().flat_map(|writes| writes.assignments).flatten();
        assignments.map(|assignment| assignment.name.to_string()).collect::<Vec<_>>()
    };
    let vm = ("vm", "yes");
    let tee = ("tee", "yes");
    assert_eq!(assigned([&[vm], &[tee]]), ["first", "second"]);
    assert_eq!(assigned([&[vm, tee], &[]]), ["first"]);
}

#[test]
fn two_runtimes_share_a_node_only_if_they_want_a_setting_at_one_value() {
    let runtime = |name: &str, pool: &str, value: &str| {
        let spec = json!({
            "nodeSelector": {"matchLabels": {pool: "yes"}},
            "sysctls": {"vm.max_map_count": value},
        });
        Runtime::new(name.parse().unwrap(), Ok(serde_json::from_value(spec).unwrap()))
    };
    let labels = labels_of(&[("vm", "yes")]);
    let conflicts = |runtimes: &[Runtime], installation: Option<&NodeInstallation>| {
        let nodes = [Node { installation, ..Node::new("n", &labels, true, "boot") }];
        let forecasts =
            shimwright_node_state::fleet::forecast(runtimes, &nodes, &[], Timestamp::UNIX_EPOCH);
        Vec::from_iter(forecasts.into_iter().map(|forecast| forecast.conflict.unwrap_or_default()))
    };
    let clash = |holder: &str, loser: &str| {
        format!(
            "on n, the NodeRuntimes {holder} and {loser} want the sysctl vm.max_map_count at two values; make them agree, or keep their nodes apart"
        )
    };
    assert_eq!(conflicts(&[runtime("a", "vm", "1"), runtime("b", "vm", "1")], None), ["", ""]);
    assert_eq!(conflicts(&[runtime("a", "tee", "1"), runtime("b", "vm", "2")], None), ["", ""]);
    let opposed = [runtime("a", "vm", "1"), runtime("b", "vm", "2")];
    assert_eq!(conflicts(&opposed, None), [String::new(), clash("a", "b")]);

    // The runtime that the node has already wins, even against an earlier one.
    let spec: NodeRuntimeSpec =
        serde_json::from_value(json!({"sysctls": {"vm.max_map_count": "2"}})).unwrap();
    let assignment =
        Assignment::new("b".parse().unwrap(), spec.payload().unwrap(), Time(Timestamp::UNIX_EPOCH));
    let installation = NodeInstallation::new("n", NodeInstallationSpec::new(vec![assignment]));
    assert_eq!(conflicts(&opposed, Some(&installation)), [clash("b", "a"), String::new()]);
}

#[test]
fn two_spellings_of_a_module_are_one_claim() {
    let loading = |name: &str, module: &str| {
        let mapping = json!({"regexp": ".", "image": "m:$(kernel)", "load": [{"name": module}]});
        let spec = json!({"kernelModules": {"mappings": [mapping]}});
        Runtime::new(name.parse().unwrap(), Ok(serde_json::from_value(spec).unwrap()))
    };
    let runtimes = [loading("one", "a-b"), loading("other", "a_b")];
    let labels = labels_of(&[]);
    let nodes = [Node::new("n", &labels, true, "boot")];
    let forecasts =
        shimwright_node_state::fleet::forecast(&runtimes, &nodes, &[], Timestamp::UNIX_EPOCH);
    assert_eq!(forecasts[0].conflict, None);
    let conflict = forecasts[1].conflict.as_ref().unwrap();
    assert!(conflict.contains("the module a_b belongs to the NodeRuntime one"), "{conflict}");
}

#[test]
fn a_forecast_has_the_waves_that_the_rollout_has() {
    let spec = json!({"rollout": {"maxUnavailable": 3, "drain": "Node"}, "requires": {"containerd": ">=1.7"},
        "artifacts": [{"image": "a:1"}], "classes": [{"name": "a", "ociRuntime": {"path": "a"}}]});
    let runtimes = [Runtime::new("a".parse().unwrap(), Ok(serde_json::from_value(spec).unwrap()))];
    let labels = labels_of(&[]);
    let nodes = ["a", "b", "c", "d", "e", "f", "g", "down", "old"].map(|name| {
        let mut node = Node::new(name, &labels, name != "down", "boot");
        node.container_runtime =
            if name == "old" { "containerd://1.6.20~ds1" } else { "containerd://2.1.4-k3s1" };
        node
    });
    let forecast =
        shimwright_node_state::fleet::forecast(&runtimes, &nodes, &[], Timestamp::UNIX_EPOCH)
            .remove(0);
    let order = forecast
        .changes
        .iter()
        .map(|change| format!("{}{}", change.node, change.wave.unwrap_or(0)));
    assert_eq!(Vec::from_iter(order).join(" "), "a1 b2 c2 d3 e3 f3 g4 down0");
    assert!(forecast.changes.iter().all(|change| change.restarts));
    assert_eq!(forecast.ineligible["old"], "containerd 1.6.20 is not >=1.7");
}

#[test]
fn a_forecast_has_a_restart_for_a_node_that_lacks_its_revisions_defaults() {
    let spec = json!({"containerd": {"defaultSnapshotter": "native"}});
    let spec: NodeRuntimeSpec = serde_json::from_value(spec).unwrap();
    let mut payload = spec.payload().unwrap();
    let assignment =
        Assignment::new("a".parse().unwrap(), payload.clone(), Time(Timestamp::UNIX_EPOCH));
    payload.defaults_withdrawn = true;
    let mut report = RuntimeReport::new(&assignment, Phase::FailedToInstall);
    report.proven = Some(Proven::of(&payload));
    let mut installation = NodeInstallation::new("n", NodeInstallationSpec::new(vec![assignment]));
    installation.status.get_or_insert_default().runtimes.push(report);
    let labels = labels_of(&[]);
    let nodes =
        [Node { installation: Some(&installation), ..Node::new("n", &labels, true, "boot") }];
    let runtimes = [Runtime::new("a".parse().unwrap(), Ok(spec))];
    let forecasts =
        shimwright_node_state::fleet::forecast(&runtimes, &nodes, &[], Timestamp::UNIX_EPOCH);
    assert_eq!(Vec::from_iter(forecasts[0].changes.iter().map(|change| change.restarts)), [true]);
}

#[test]
fn a_forecast_knows_a_missing_device_in_any_revision_that_requires_it() {
    let requiring = |devices: &[&str]| -> NodeRuntimeSpec {
        let classes = json!([{"name": "a", "existing": {}}]);
        serde_json::from_value(json!({"requires": {"devices": devices}, "classes": classes}))
            .unwrap()
    };
    let tried = requiring(&["/dev/kvm"]).payload().unwrap();
    let assignment = Assignment::new("a".parse().unwrap(), tried, Time(Timestamp::UNIX_EPOCH));
    let mut report = RuntimeReport::new(&assignment, Phase::Ineligible);
    report.finished_turn = Some(assignment.turn.clone());
    report.missing = Some(Box::new(Equipment::new(EquipmentKind::Device, &["/dev/kvm"])));
    let mut installation = NodeInstallation::new("n", NodeInstallationSpec::new(vec![assignment]));
    installation.status.get_or_insert_default().runtimes.push(report);
    let labels = labels_of(&[]);
    let nodes =
        [Node { installation: Some(&installation), ..Node::new("n", &labels, true, "boot") }];

    let why_ineligible = |devices: &[&str]| {
        let runtimes = [Runtime::new("a".parse().unwrap(), Ok(requiring(devices)))];
        let mut forecasts =
            shimwright_node_state::fleet::forecast(&runtimes, &nodes, &[], Timestamp::UNIX_EPOCH);
        forecasts[0].ineligible.remove("n")
    };
    assert_eq!(why_ineligible(&["/dev/sev", "/dev/kvm"]).unwrap(), "the node has no /dev/kvm");
    assert_eq!(why_ineligible(&["/kvm"]), None);
}
