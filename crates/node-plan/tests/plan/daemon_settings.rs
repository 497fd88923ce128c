//! The daemons' own settings.

use serde_json::{Value, json};

use crate::fake_node::{CONFIG, FakeNode, install, remove};

pub(crate) fn with_cdi(is_on: bool) -> Value {
    let config =
        format!("version = 3\n[plugins.'io.containerd.cri.v1.runtime']\nenable_cdi = {is_on}\n");
    json!({"containerd": {"config": config}})
}

fn parsed(node: &FakeNode, path: &str) -> toml::Table {
    node.text(path).unwrap().parse().unwrap()
}

#[test]
fn a_key_goes_where_the_release_reads_it_and_stays_until_its_last_runtime_goes() {
    let mut node = FakeNode::containerd([1, 7, 24]);
    let own = node.text(CONFIG).unwrap().to_owned();
    assert!(node.apply(&install("a", with_cdi(true))).restart().is_some());
    let config = parsed(&node, CONFIG);
    assert_eq!(config["plugins"]["io.containerd.grpc.v1.cri"]["enable_cdi"].as_bool(), Some(true));
    assert_eq!(node.drift(&install("a", with_cdi(true))), None);

    assert!(node.refusal(&install("b", with_cdi(false))).contains("enable_cdi at two values"));
    assert!(node.apply(&install("b", with_cdi(true))).restart().is_none());
    assert!(node.apply(&remove("a")).restart().is_none());
    node.apply(&remove("b"));
    assert_eq!(node.text(CONFIG), Some(own.as_str()));
}

#[test]
fn a_key_of_version_2_moves_to_the_images_plugin() {
    let mut node = FakeNode::containerd([2, 1, 4]);
    node.write(CONFIG, "version = 3\n");
    let config = "[plugins.'io.containerd.grpc.v1.cri']\r\nsandbox_image = 'pause'\r\n";
    node.apply(&install("a", json!({"containerd": {"config": config}})));
    let config = parsed(&node, CONFIG);
    let pinned = &config["plugins"]["io.containerd.cri.v1.images"]["pinned_images"];
    assert_eq!(pinned["sandbox"].as_str(), Some("pause"));
}

#[test]
fn a_repair_of_a_setting_restarts_the_daemon() {
    let mut node = FakeNode::containerd([2, 1, 4]);
    node.apply(&install("a", with_cdi(true)));
    node.write(CONFIG, "version = 2\n");
    assert!(node.apply(&install("a", with_cdi(true))).restart().is_some());
}

#[test]
fn a_key_that_would_lose_pods_is_refused_in_any_spelling() {
    for config in ["root = '/a'", "Root = '/a'", "plugins = 1", "plugins.cri.cni.conf_dir = '/a'"] {
        let change = install("a", json!({"containerd": {"config": config}}));
        assert!(
            FakeNode::containerd([2, 1, 4]).refusal(&change).contains("may not set"),
            "{config}"
        );
    }
    let change = install("a", json!({"crio": {"config": "crio.root = '/a'"}}));
    assert!(FakeNode::crio([1, 33, 0]).refusal(&change).contains("may not set crio.root"));
}

#[test]
fn crio_takes_its_own_settings_and_not_containerds() {
    const DROP_IN: &str = "/etc/crio/crio.conf.d/99-shimwright.conf";
    let mut node = FakeNode::crio([1, 33, 0]);
    assert!(node.refusal(&install("a", with_cdi(true))).contains("only under `containerd`"));
    node.apply(&install("b", json!({"crio": {"config": "crio.runtime.pids_limit = 9"}})));
    assert_eq!(parsed(&node, DROP_IN)["crio"]["runtime"]["pids_limit"].as_integer(), Some(9));
    node.apply(&remove("b"));
    assert_eq!(node.text(DROP_IN), None);
}

const HOSTS: &str = "/etc/containerd/certs.d/docker.io/hosts.toml";

pub(crate) fn with_mirror(mirror: &str) -> Value {
    json!({"containerd": {"registries": [{"host": "docker.io", "mirrors": [mirror]}]}})
}

#[test]
fn only_a_first_config_path_takes_a_restart_and_their_hosts_file_comes_back() {
    let mut node = FakeNode::containerd([1, 7, 24]);
    node.write(HOSTS, "# Theirs.\n");
    assert!(node.apply(&install("a", with_mirror("https://one"))).restart().is_some());
    assert!(node.apply(&install("a", with_mirror("https://two"))).restart().is_none());
    assert!(parsed(&node, HOSTS)["host"].get("https://two").is_some());
    assert_eq!(node.drift(&install("a", with_mirror("https://two"))), None);
    assert!(
        node.refusal(&install("b", with_mirror("https://one"))).contains("the registry docker.io")
    );
    node.apply(&remove("a"));
    assert_eq!(node.text(HOSTS), Some("# Theirs.\n"));
}

#[test]
fn containerd_2_gets_a_config_path_of_one_folder_unless_that_would_hide_another() {
    let listed = "version = 3\n[plugins.'io.containerd.cri.v1.images'.registry]\n\
        config_path = '/etc/containerd/certs.d:/etc/docker/certs.d'\n";
    let mirror = install("a", with_mirror("https://one"));
    for own in ["version = 3\n", listed] {
        let mut node = FakeNode::containerd([2, 1, 4]);
        node.write(CONFIG, own);
        node.apply(&mirror);
        let config = parsed(&node, CONFIG);
        let registry = &config["plugins"]["io.containerd.cri.v1.images"]["registry"];
        assert_eq!(registry["config_path"].as_str(), Some("/etc/containerd/certs.d"));
        assert_eq!(node.drift(&mirror), None);
        node.apply(&remove("a"));
        assert_eq!(node.text(CONFIG), Some(own));
    }

    let mut node = FakeNode::containerd([2, 1, 4]);
    node.write(CONFIG, listed);
    node.write("/etc/docker/certs.d/r.example/ca.crt", "CA");
    assert!(node.refusal(&mirror).contains("/etc/docker/certs.d is in use"));
}

#[test]
fn a_ca_bundle_is_trusted_for_the_registry_and_its_mirrors_and_goes_with_them() {
    const BUNDLE: &str = "/etc/containerd/certs.d/docker.io/shimwright-ca.crt";
    let mut fields = with_mirror("https://one");
    fields["containerd"]["registries"][0]["caBundle"] =
        json!("\u{feff}-----BEGIN CERTIFICATE-----\r\n  AAAA\r\n");
    let mut node = FakeNode::containerd([1, 7, 24]);
    node.apply(&install("a", fields));
    assert!(node.text(BUNDLE).unwrap().ends_with("\n-----BEGIN CERTIFICATE-----\nAAAA\n"));
    let hosts = parsed(&node, HOSTS);
    assert_eq!(hosts["ca"].as_str(), Some(BUNDLE));
    assert_eq!(hosts["host"]["https://one"]["ca"].as_str(), Some(BUNDLE));
    node.apply(&remove("a"));
    assert_eq!((node.text(HOSTS), node.text(BUNDLE)), (None, None));
}

#[test]
fn a_hosts_file_that_someone_has_changed_stays() {
    let mut node = FakeNode::containerd([2, 1, 4]);
    node.apply(&install("a", with_mirror("https://one")));
    node.write(HOSTS, "# Newer.\n");
    node.apply(&remove("a"));
    assert_eq!(node.text(HOSTS), Some("# Newer.\n"));
}

#[test]
fn mirrors_in_the_config_rule_a_hosts_file_out() {
    let mut node = FakeNode::containerd([1, 7, 24]);
    node.write(CONFIG, "[plugins.cri.registry.mirrors.a]\nendpoint = ['https://b']\n");
    assert!(node.refusal(&install("a", with_mirror("https://one"))).contains("registry.mirrors"));
}

#[test]
fn the_default_snapshotter_moves_only_where_images_keep_their_layers() {
    let native = install("a", json!({"containerd": {"defaultSnapshotter": "native"}}));
    let mut node = FakeNode::containerd([2, 1, 4]);
    node.apply(&native);
    // With no `runtimes` table, containerd 2 would not migrate the key from the older id.
    let config = parsed(&node, CONFIG);
    assert_eq!(
        config["plugins"]["io.containerd.cri.v1.images"]["snapshotter"].as_str(),
        Some("native")
    );
    assert_eq!(node.drift(&native), None);

    let mut node = FakeNode::containerd([1, 7, 24]);
    node.write(CONFIG, "[plugins.cri.containerd]\ndiscard_unpacked_layers = true\n");
    assert!(node.refusal(&native).contains("cannot be unpacked for native"));
}
