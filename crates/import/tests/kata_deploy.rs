//! kata-deploy's settings in each of their wrappings, and in each of its releases.
#![cfg(test)]

use serde_json::{Value, json};
use shimwright_import::{Error, import};

fn spec(document: &Value) -> Value {
    import(&document.to_string()).unwrap().runtimes.remove(0)["spec"].take()
}

fn notes(document: &Value) -> String {
    let notes = import(&document.to_string()).unwrap().notes;
    String::from_iter(notes.iter().map(|note| format!("{note}\n")))
}

fn one_shim(tag: &str, shim: &str) -> Value {
    json!({"image": {"tag": tag}, "shims": {"disableAll": true, shim: {"enabled": true}}})
}

fn object(api_version: &str, kind: &str, spec: &Value) -> Value {
    json!({"apiVersion": api_version, "kind": kind, "metadata": {"name": "kata"}, "spec": spec})
}

fn daemon_set(container: &Value) -> Value {
    let pod = json!({"nodeSelector": {"pool": "vm"}, "containers": [container]});
    object("apps/v1", "DaemonSet", &json!({"template": {"spec": pod}}))
}

#[test]
fn each_wrapping_gives_what_the_bare_values_give() {
    let tagged = one_shim("3.32.0", "qemu");
    let values = json!({"shims": tagged["shims"]});
    let url = "oci://registry.example.com/kata-deploy";
    let k3s = |spec: Value| object("helm.cattle.io/v1", "HelmChart", &spec);
    let flux = |spec: Value| object("helm.toolkit.fluxcd.io/v2", "HelmRelease", &spec);
    let argo = |spec: Value| object("argoproj.io/v1alpha1", "Application", &spec);
    let source =
        |helm: Value| json!({"chart": "kata-deploy", "targetRevision": "3.32.0", "helm": helm});
    let wrappings = [
        json!({"kata-deploy": tagged, "replicas": 1}),
        json!({"platform": {"alias": tagged}}),
        k3s(json!({"chart": url, "version": "3.32.0", "valuesContent": values.to_string()})),
        k3s(
            json!({"chart": url, "version": "3.32.0", "set": {"shims.disableAll": "true", "shims.qemu.enabled": "true"}}),
        ),
        flux(
            json!({"chart": {"spec": {"chart": "kata-deploy", "version": "3.32.0"}}, "values": values}),
        ),
        flux(
            json!({"chart": {"spec": {"chart": "parent", "version": "1.0.0"}}, "values": {"kata-deploy": tagged}}),
        ),
        argo(json!({"source": source(json!({"values": values.to_string()}))})),
        argo(json!({"sources": [{"chart": "other"}, source(json!({"valuesObject": values}))]})),
    ];
    let bare = spec(&tagged);
    assert_eq!(bare["classes"].as_array().unwrap().len(), 1);
    for wrapping in wrappings {
        assert_eq!(spec(&wrapping), bare, "{wrapping}");
    }
}

#[test]
fn a_daemon_set_gives_what_its_values_give() {
    let image = "quay.io/kata-containers/kata-deploy:3.17.0";
    let env = json!([
        {"name": "NODE_NAME", "valueFrom": {"fieldRef": {"fieldPath": "spec.nodeName"}}},
        {"name": "SHIMS", "value": "qemu"},
        {"name": "SHIMS_AARCH64", "value": "clh"},
        {"name": "COLOUR", "value": "red"},
    ]);
    let installer = daemon_set(&json!({"image": image, "env": env}));
    let values = json!({"image": {"tag": "3.17.0"}, "nodeSelector": {"pool": "vm"}, "env": {"shims": "qemu", "shims_aarch64": "clh"}});
    assert_eq!(spec(&installer), spec(&values));
    assert!(notes(&installer).contains("variables.COLOUR: left out"));
}

#[test]
fn what_is_not_kata_deploys_is_refused() {
    let others = [
        json!({"deploymentMode": "SingleBinary", "replicas": 1}),
        json!({"k8sDistribution": "k3s", "replicas": 1}),
        json!({"shims": {"spin": {"enabled": true}}}),
        json!({"env": {"SHIM_PATH": "/bin"}}),
        json!({"kata-deploy": {"enabled": false}}),
        object(
            "helm.cattle.io/v1",
            "HelmChart",
            &json!({"chart": "loki", "valuesContent": "deploymentMode: job"}),
        ),
        daemon_set(&json!({"image": "example.com/agent:1"})),
        daemon_set(
            &json!({"image": "example.com/kata-deploy:3.17.0", "command": ["bash", "-c", "kata-deploy.sh reset"]}),
        ),
    ];
    for other in others {
        assert!(matches!(import(&other.to_string()), Err(Error::Empty)), "{other}");
    }
}

#[test]
fn values_that_are_kept_elsewhere_are_an_error() {
    let release = json!({"chartRef": {"name": "kata-deploy"}, "valuesFrom": [{"kind": "ConfigMap", "name": "kata"}]});
    let release = object("helm.toolkit.fluxcd.io/v2", "HelmRelease", &release);
    assert!(import(&release.to_string()).unwrap_err().to_string().contains("spec.valuesFrom"));
}

#[test]
fn the_parts_follow_the_release() {
    let tree = spec(&one_shim("3.31.0", "qemu"));
    assert_eq!(tree["artifacts"][0]["from"], "opt/kata-artifacts/opt/kata");
    let tarballs = spec(&one_shim("3.32.0", "qemu-snp"));
    assert_eq!(tarballs["artifacts"][0]["kataShims"], json!(["qemu-snp"]));
    let count_of_arches =
        |tag: &str| spec(&one_shim(tag, "qemu-runtime-rs"))["artifacts"].as_array().unwrap().len();
    assert_eq!(["4.0.0", "4.1.0"].map(count_of_arches), [3, 4]);
    let defaults = spec(&json!({"image": {"tag": "3.32.0"}, "shims": {}})).to_string();
    assert!(!defaults.contains("openvmm") && !defaults.contains("nvidia-cpu"));
}

#[test]
fn only_an_installation_at_opt_kata_gets_links_there() {
    let mut values = one_shim("4.1.0", "qemu");
    let usual = spec(&values);
    assert!(usual["links"].is_array() && usual["files"][0]["kataConfig"].is_null());
    for env in [json!({"multiInstallSuffix": "b"}), json!({"installationPrefix": "/var/lib"})] {
        values["env"] = env;
        let moved = spec(&values);
        assert!(moved["links"].is_null() && moved["files"][0]["kataConfig"] == true, "{moved}");
    }
}

#[test]
fn nodes_keep_the_installations_own_label_from_the_release_whose_pods_select_it() {
    let label = |values: &Value, instance: &str| {
        let key = format!("kata-deploy.katacontainers.io/{instance}");
        spec(values)["scheduling"]["nodeLabels"][key].clone()
    };
    assert!(label(&one_shim("4.0.0", "qemu"), "default").is_null());
    let mut values = one_shim("4.1.0", "qemu");
    assert_eq!(label(&values, "default"), "true");
    values["env"] = json!({"multiInstallSuffix": "b"});
    assert_eq!(label(&values, "b"), "true");
}

#[test]
fn secure_execution_boots_the_nodes_own_image() {
    let image = "/var/lib/kata-containers/kata-containers-se.img";
    let mut values = one_shim("4.4.0", "qemu-se");
    assert_eq!(spec(&values)["classes"][0]["requires"]["devices"][0], image);
    assert!(spec(&values)["files"].to_string().contains(image));
    values["shims"]["qemu-se"]["dropIn"] = json!("hypervisor.qemu.kernel = '/srv/se.img'");
    assert!(!spec(&values).to_string().contains(image));
}

#[test]
fn erofs_and_the_users_drop_in_become_containerds_settings() {
    let mut values = one_shim("4.1.0", "qemu-runtime-rs");
    values["deploymentMode"] = json!("job");
    values["snapshotter"] =
        json!({"setup": ["erofs"], "erofsSnapshotterMode": "memory", "erofsDmverity": true});
    values["containerd"]["userDropIn"] = json!(
        "[plugins.'io.containerd.snapshotter.v1.erofs']\nenable_fsverity = false\n\
         [plugins.'io.containerd.snapshotter.v1.devmapper']\npool_name = 'pool'\n\
         [debug]\nlevel = 'debug'\n"
    );
    let spec = spec(&values);
    let config: toml::Table = spec["containerd"]["config"].as_str().unwrap().parse().unwrap();
    let plugins = &config["plugins"];
    let erofs = &plugins["io.containerd.snapshotter.v1.erofs"];
    assert_eq!(erofs["enable_fsverity"].as_bool(), Some(false));
    assert_eq!(erofs["default_size"].as_str(), Some("0"));
    assert_eq!(
        plugins["io.containerd.snapshotter.v1.devmapper"]["pool_name"].as_str(),
        Some("pool")
    );
    assert!(!config.contains_key("debug") && notes(&values).contains("runtimeLogLevel"));
    assert_eq!(
        spec["kernelModules"]["fromNode"],
        json!(["vhost_net", "vhost_vsock", "erofs", "dm_mod", "dm_verity"])
    );
}

#[test]
fn an_architectures_own_variable_wins_in_any_order_and_a_difference_is_noted() {
    let variable = |name: &str, value: &str| json!({"name": name, "value": value});
    let mut env = vec![
        variable("SHIMS", "qemu"),
        variable("ALLOWED_HYPERVISOR_ANNOTATIONS_X86_64", "qemu:kernel"),
        variable("ALLOWED_HYPERVISOR_ANNOTATIONS", "initrd"),
        variable("SNAPSHOTTER_HANDLER_MAPPING_S390X", "qemu:devmapper"),
        variable("EXPERIMENTAL_FORCE_GUEST_PULL_AARCH64", "qemu"),
        variable("DEFAULT_SHIM_X86_64", "qemu"),
        variable("DEFAULT_SHIM", "clh"),
        variable("debug", "true"),
    ];
    for _ in 0..2 {
        let installer = daemon_set(&json!({"image": "example.com/kata-deploy:3.23.0", "env": env}));
        let text = spec(&installer).to_string();
        assert!(text.contains(r#"enable_annotations = [\"kernel\"]"#), "{text}");
        for absent in ["initrd", "devmapper", "force_guest_pull", "debug"] {
            assert!(!text.contains(absent), "{absent} in {text}");
        }
        let notes = notes(&installer);
        for note in [
            "env.allowedHypervisorAnnotations: qemu on arm64 gets what it has on amd64",
            "env.snapshotterHandlerMapping: qemu on s390x gets",
            "env._experimentalForceGuestPull: qemu on arm64 gets",
            "env.defaultShim: left out: the cluster has one default class",
            "variables.debug: left out",
        ] {
            assert!(notes.contains(note), "{note} in {notes}");
        }
        env.reverse();
    }
}

#[test]
fn a_shim_follows_the_variable_of_the_architecture_that_it_runs_on() {
    let env =
        json!({"shims": "qemu-se", "allowedHypervisorAnnotations_s390x": "qemu-se:kernel_params"});
    let values = json!({"image": {"tag": "3.23.0"}, "env": env});
    assert!(spec(&values)["files"].to_string().contains("kernel_params"));
    assert!(!notes(&values).contains("gets what it has"));
}

#[test]
fn a_chart_with_both_shapes_keeps_what_either_turns_on() {
    let mut values = one_shim("3.24.0", "qemu");
    values["shims"]["qemu"]["containerd"] = json!({"snapshotter": ""});
    values["runtimeClasses"] = json!({"createDefault": true});
    values["env"] = json!({"createDefaultRuntimeClass": "false", "snapshotterHandlerMapping": "qemu:devmapper"});
    let spec = spec(&values);
    assert_eq!(spec["classes"][0]["aliases"], json!(["kata"]));
    assert_eq!(spec["classes"][0]["containerd"]["snapshotter"], "devmapper");
}

#[test]
fn a_mistyped_mode_is_an_error() {
    let values = json!({"shims": {}, "deploymentMode": "Job", "job": {"nodes": ["a"]}});
    assert!(import(&values.to_string()).unwrap_err().to_string().contains("deploymentMode"));
}
