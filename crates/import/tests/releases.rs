//! What each installer's older releases had in their images, and left to their defaults.
#![cfg(test)]

use serde_json::{Value, json};
use shimwright_import::import;

const IMAGE: &str = "quay.io/kata-containers/kata-deploy";

fn spec(document: &Value) -> Value {
    import(&document.to_string()).unwrap().runtimes.remove(0)["spec"].take()
}

/// The shim of each class, separated by spaces.
fn shims(document: &Value) -> String {
    let spec = spec(document);
    let classes = spec["classes"].as_array().unwrap().iter();
    let names = classes.map(|class| class["name"].as_str().unwrap().trim_start_matches("kata-"));
    Vec::from_iter(names).join(" ")
}

fn defaults(tag: &str) -> Value {
    json!({"image": {"reference": IMAGE, "tag": tag}})
}

fn listing(tag: &str, shims: &str) -> Value {
    json!({"image": {"tag": tag}, "env": {"shims": shims}})
}

fn daemon_set(tag: &str) -> Value {
    let pod = json!({"containers": [{"image": format!("{IMAGE}:{tag}")}]});
    json!({"apiVersion": "apps/v1", "kind": "DaemonSet", "spec": {"template": {"spec": pod}}})
}

fn cc_runtime(image: &str) -> Value {
    let classes = json!([{"name": "kata-qemu-snp", "snapshotter": "nydus"}]);
    json!({
        "apiVersion": "confidentialcontainers.org/v1beta1",
        "kind": "CcRuntime",
        "metadata": {"name": "coco"},
        "spec": {"config": {"payloadImage": image, "runtimeClasses": classes}},
    })
}

#[test]
fn the_defaults_of_every_release_make_a_valid_runtime() {
    let of_kata_3 = (0..=32).map(|minor| format!("3.{minor}.0"));
    for tag in of_kata_3.chain(["2.5.2", "4.0.0", "4.1.0"].map(str::to_owned)) {
        for document in [defaults(&tag), daemon_set(&tag)] {
            assert!(shims(&document).split(' ').any(|shim| shim == "qemu"), "{document}");
        }
    }
}

#[test]
fn a_release_gets_its_own_default_shims() {
    assert_eq!(shims(&daemon_set("2.5.2")), "clh fc qemu");
    assert_eq!(shims(&daemon_set("3.1.3")), "clh dragonball fc qemu");
    let of_3_2 = "clh dragonball fc qemu qemu-nvidia-gpu qemu-sev qemu-snp qemu-tdx";
    assert_eq!(shims(&daemon_set("stable")), of_3_2);
    assert_eq!(shims(&defaults("3.17.0")), shims(&daemon_set("3.17.0")));
    // No shim had a snapshotter by default until the chart got its newer shape.
    assert!(!spec(&defaults("3.22.0")).to_string().contains("snapshotter"));
    assert!(spec(&defaults("3.29.0"))["snapshotters"].is_array());
}

#[test]
fn a_shim_whose_files_the_image_lacks_is_left_out_with_a_note() {
    let lacking = [
        ("2.5.2", "dragonball"),
        ("3.8.0", "qemu-nvidia-gpu"),
        ("3.19.0", "qemu-sev"),
        ("3.22.0", "qemu-cca"),
        ("3.23.0", "stratovirt"),
        ("3.29.0", "clh-runtime-rs"),
        ("3.30.0", "cloud-hypervisor"),
    ];
    for (tag, shim) in lacking {
        let values = listing(tag, &format!("qemu {shim}"));
        assert_eq!(shims(&values), "qemu", "{tag}");
        let notes = import(&values.to_string()).unwrap().notes;
        assert!(notes.iter().any(|note| note.field == format!("shims.{shim}")), "{notes:?}");
    }
}

#[test]
fn tdx_gets_the_nodes_own_files_where_its_config_has_placeholders() {
    let (qemu, firmware) = ("/usr/bin/qemu-system-x86_64", "/usr/share/ovmf/OVMF.fd");
    let releases = [("3.13.0", vec![qemu, firmware]), ("3.26.0", vec![qemu]), ("3.27.0", vec![])];
    for (tag, paths) in releases {
        let spec = spec(&listing(tag, "qemu-tdx"));
        for path in [qemu, firmware] {
            for part in [&spec["files"], &spec["classes"][0]["requires"]] {
                assert_eq!(part.to_string().contains(path), paths.contains(&path), "{tag} {path}");
            }
        }
    }
}

#[test]
fn azure_linux_keeps_its_build_of_cloud_hypervisor() {
    let has_own_build = |tag: &str| {
        let mut values = listing(tag, "clh");
        values["env"]["hostOS"] = json!("cbl-mariner");
        spec(&values).to_string().contains("\"$(root)/bin/cloud-hypervisor-glibc")
    };
    assert_eq!(["3.17.0", "3.32.0"].map(has_own_build), [true, false]);
}

#[test]
fn a_gpu_class_is_set_up_as_its_release_did() {
    let class = |tag: &str| spec(&listing(tag, "qemu-nvidia-gpu-snp"))["classes"][0].take();
    let (older, newer) = (class("3.24.0"), class("3.29.0"));
    assert!(older["nodeSelector"]["matchLabels"].is_null());
    assert_eq!(older["containerd"]["podAnnotations"][1], "cdi.k8s.io/*");
    assert_eq!(newer["nodeSelector"]["matchLabels"]["nvidia.com/cc.ready.state"], "true");
    assert_eq!(newer["containerd"]["podAnnotations"], json!(["io.katacontainers.*"]));
}

#[test]
fn the_tag_beside_a_digest_tells_the_release() {
    let digest = format!("sha256:{:064}", 1);
    let values = json!({"image": {"reference": format!("{IMAGE}@{digest}"), "tag": "3.17.0"}});
    let expected =
        json!({"image": format!("{IMAGE}:3.17.0@{digest}"), "from": "opt/kata-artifacts/opt/kata"});
    assert_eq!(spec(&values)["artifacts"], json!([expected]));
}

#[test]
fn nydus_comes_from_the_imported_image_once_that_has_it() {
    let is_own = |tag: &str| {
        let image = format!("example.com/kata-deploy:{tag}");
        spec(&cc_runtime(&image))["artifacts"][1]["image"] == image
    };
    assert_eq!(["3.21.0", "3.22.0", "mine"].map(is_own), [false, true, false]);
}

#[test]
fn katas_latest_tag_has_tarballs_even_in_a_cc_runtime() {
    let spec = spec(&cc_runtime(&format!("{IMAGE}:latest")));
    assert_eq!(spec["artifacts"][0]["kataShims"], json!(["qemu-snp"]));
}

#[test]
fn a_confidential_class_with_no_label_requires_what_its_release_of_kata_looks_for() {
    let devices = |tag: &str, class: &str| {
        let mut runtime = cc_runtime(&format!("{IMAGE}:{tag}"));
        runtime["spec"]["config"]["runtimeClasses"][0]["name"] = json!(class);
        spec(&runtime)["classes"][0]["requires"]["devices"].take()
    };
    assert_eq!(
        devices("3.27.0", "kata-qemu-snp"),
        json!(["/dev/kvm", "/dev/sev", "/sys/module/kvm_amd/parameters/sev_snp"])
    );
    assert_eq!(
        devices("3.27.0", "kata-qemu-tdx"),
        json!(["/dev/kvm", "/sys/module/kvm_intel/parameters/tdx"])
    );
    assert_eq!(devices("3.3.0", "kata-qemu-tdx"), json!(["/dev/kvm"]));
    assert_eq!(devices("3.27.0", "kata-qemu-coco-dev"), json!(["/dev/kvm"]));
}

#[test]
fn a_cc_runtimes_empty_selector_selects_every_node() {
    let mut runtime = cc_runtime(&format!("{IMAGE}:3.23.0"));
    runtime["spec"]["ccNodeSelector"] = json!({});
    assert!(spec(&runtime)["nodeSelector"].is_null());
}

#[test]
fn a_shims_program_is_the_one_that_its_handler_was_named_for() {
    let program = |name: &str, handler: &str| {
        let shim = json!({
            "apiVersion": "runtime.spinkube.dev/v1alpha1",
            "kind": "Shim",
            "metadata": {"name": name},
            "spec": {
                "fetchStrategy": {"anonHttp": {"location": "https://example.com/spin.tar.gz"}},
                "runtimeClass": {"handler": handler},
            },
        });
        spec(&shim)["classes"][0]["shim"]["path"].take()
    };
    assert_eq!(program("wasm", "spin-v2"), "containerd-shim-spin-v2");
    assert_eq!(program("spin-v2", "spin"), "containerd-shim-spin-v2");
}

#[test]
fn a_shim_follows_the_nodes_cgroup_driver_unless_it_names_one() {
    let cases = [
        (json!({}), json!({"SystemdCgroup": "$(systemdCgroup)"}), "is added"),
        (json!({"SystemdCgroup": "false"}), json!({"SystemdCgroup": false}), "is kept"),
        (json!({"systemd_cgroup": "true"}), json!({"systemd_cgroup": true}), "is kept"),
    ];
    for (given, expected, words) in cases {
        let shim = json!({
            "apiVersion": "runtime.spinkube.dev/v1alpha1",
            "kind": "Shim",
            "metadata": {"name": "spin-v2"},
            "spec": {
                "fetchStrategy": {"anonHttp": {"location": "https://example.com/spin.tar.gz"}},
                "containerdRuntimeOptions": given,
            },
        });
        assert_eq!(spec(&shim)["classes"][0]["containerd"]["options"], expected);
        let notes = import(&shim.to_string()).unwrap().notes;
        assert!(notes.iter().any(|note| note.message.contains(words)), "{notes:?}");
    }
}
