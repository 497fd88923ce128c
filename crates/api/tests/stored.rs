//! The objects that release 0.1.0 stored open whole, and keep their revisions.
#![cfg(test)]

use std::path::Path;

use serde_json::{Value, json};
use shimwright_api::{NodeInstallationSpec, NodeInstallationStatus, NodeRuntime, Payload, Reading};

/// The stored objects of one kind, from a cluster at rest and from one in mid-upgrade.
fn stored(kind: &str) -> Vec<Value> {
    let release = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures/0.1.0");
    let mut objects = Vec::new();
    for state in ["settled", "mid-change"] {
        let file = release.join(state).join(kind).with_extension("json");
        let list: Value = serde_json::from_slice(&std::fs::read(file).unwrap()).unwrap();
        objects.extend(list["items"].as_array().unwrap().clone());
    }
    assert!(!objects.is_empty());
    objects
}

#[test]
fn a_node_runtime_keeps_its_status_and_its_revision() {
    for object in stored("noderuntimes") {
        let runtime: NodeRuntime = serde_json::from_value(object.clone()).unwrap();
        let status = runtime.status.unwrap();
        assert_eq!(json!(status), object["status"]);
        let payload = runtime.spec.payload().unwrap().pinned(&status.images);
        assert_eq!(Some(payload.revision()), status.revision);
    }
}

#[test]
fn a_node_installation_is_written_back_as_it_was_read() {
    for object in stored("nodeinstallations") {
        let Reading { readable: spec, unreadable } =
            NodeInstallationSpec::read(object["spec"].clone());
        assert_eq!((json!(spec), unreadable), (object["spec"].clone(), Vec::new()));
        assert!(
            spec.runtimes
                .iter()
                .all(|assignment| assignment.payload.revision() == assignment.revision)
        );
        let Reading { readable: status, unreadable } =
            NodeInstallationStatus::read(object["status"].clone());
        assert_eq!((json!(status), unreadable), (object["status"].clone(), Vec::new()));
    }
}

#[test]
fn a_proven_revision_is_read_whole() {
    for object in stored("controllerrevisions") {
        let payload: Payload = serde_json::from_value(object["data"].clone()).unwrap();
        assert_eq!(json!(payload), object["data"]);
    }
}
