//! Requirements on programs and hardware.

use serde_json::json;
use shimwright_api::{Equipment, EquipmentKind};
use shimwright_node_plan::eligibility::{Capabilities, LiveCapabilities};

use crate::fake_node::payload;

fn node_without(missing_equipment: Vec<Equipment>) -> Capabilities {
    let running = LiveCapabilities { missing_equipment, ..LiveCapabilities::default() };
    Capabilities { kernel: "6.1".to_owned(), containerd: None, running: Some(running) }
}

#[test]
fn a_lack_is_named() {
    for (requires, message) in [
        (json!({"programs": ["rsync"]}), "the node has no program rsync"),
        (json!({"pciVendors": ["10de"]}), "the node has no PCI device of the vendor 10de"),
        (json!({"anyDevice": ["/dev/kvm", "/dev/mshv"]}), "the node has no /dev/kvm or /dev/mshv"),
    ] {
        let payload = payload(json!({"requires": requires}));
        let required = Equipment::required_by(&payload.requires);
        let refusal = node_without(required).ensure_runtime_fits(&payload).unwrap_err();
        assert_eq!(refusal.to_string(), message);
        node_without(Vec::new()).ensure_runtime_fits(&payload).unwrap();
    }
}

#[test]
fn a_class_that_lacks_a_program_is_left_out_alone() {
    let binary = json!({"ociRuntime": {"path": "/a"}});
    let both = payload(json!({"handlers": [
        {"name": "a", "binary": binary},
        {"name": "b", "binary": binary, "requires": {"programs": ["rsync"]}},
    ]}));
    let node = node_without(vec![Equipment::new(EquipmentKind::Program, &["rsync"])]);
    let narrowed = node.narrow(both).unwrap().payload;
    assert!(narrowed.handler("a").is_some() && narrowed.handler("b").is_none());
}
