//! `spec.version`, which is for people.

use serde_json::json;

use crate::cluster::Cluster;

/// Each served revision's version and count of nodes.
fn served(cluster: &Cluster) -> Vec<String> {
    let versions = cluster.status.versions.iter();
    versions
        .map(|served| format!("{} on {}", served.version.as_ref().unwrap(), served.nodes))
        .collect()
}

#[test]
fn a_new_version_alone_gives_no_turn() {
    let mut cluster = Cluster::installed(&["a", "b"], json!({"version": "1"}));
    let before = cluster.node("a").installation.clone();
    cluster.spec["version"] = json!("1.0");
    cluster.settle();
    assert_eq!(cluster.node("a").installation, before);
    assert_eq!(served(&cluster), ["1.0 on 2"]);
    assert!(cluster.readiness().1.starts_with("version 1.0: "), "{:?}", cluster.readiness());
}

#[test]
fn a_node_on_an_earlier_revision_keeps_that_revisions_version() {
    let mut cluster = Cluster::installed(&["a", "b", "c"], json!({"version": "1"}));
    cluster.spec["version"] = json!("2");
    cluster.upgrade("second");
    assert_eq!(served(&cluster), ["1 on 3"]);
    cluster.node("a").finish();
    cluster.settle();
    assert_eq!(served(&cluster), ["1 on 2", "2 on 1"]);
    cluster.roll_out();
    assert_eq!(served(&cluster), ["2 on 3"]);
}
