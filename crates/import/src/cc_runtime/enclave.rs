//! A `CcRuntime` of enclave-cc, which runs containers in SGX enclaves.

use serde_json::{Map, Value, json};

use crate::cc_runtime::config::{CONFIG, at, listed_classes};
use crate::error::Error;
use crate::source::{Source, literal};

/// The script of the `preInstall` hook. enclave-cc's image holds whole root file systems, with
/// devices and absolute links, which Shimwright would refuse to unpack. So the node's own tar
/// unpacks them, to where the shim's config expects them.
const UNPACK: &str = r#"for archive in "$FROM"/*-instance.tar; do
  bundle=$TO/enclave-cc-`basename "$archive" .tar`
  mkdir -p "$bundle/rootfs/configs"
  tar -xf "$archive" -C "$bundle/rootfs"
  cp "$FROM/config.json" "$bundle"
  [ -z "$DECRYPT_CONFIG" ] || echo "$DECRYPT_CONFIG" | base64 -d > "$bundle/rootfs/configs/decrypt_config.conf"
  [ -z "$OCICRYPT_CONFIG" ] || echo "$OCICRYPT_CONFIG" | base64 -d > "$bundle/rootfs/configs/ocicrypt.conf"
done
"#;
const BUNDLES: &str = "/opt/confidential-containers/share";

pub(super) fn convert(
    source: &mut Source,
    image: &str,
    secret: Option<&str>,
) -> Result<Value, Error> {
    let mut env =
        Map::from_iter([("FROM".to_owned(), json!("$(root)")), ("TO".to_owned(), json!(BUNDLES))]);
    for item in source.items(&at("environmentVariables"))? {
        let is_carried = ["DECRYPT_CONFIG", "OCICRYPT_CONFIG"]
            .iter()
            .any(|variable| source.peek(&item)["name"] == *variable);
        if is_carried {
            source.leave(&item, &["valueFrom"], "a hook takes only plain values");
        }
        if is_carried && let Some(value) = source.text(&format!("{item}/value"))? {
            env.insert(source.require(&format!("{item}/name"))?, literal(&value).into());
            source.note(&item, "is in a hook's env now, which every node can read");
        }
    }
    let mut names = Vec::new();
    for class in listed_classes(source)? {
        source.leave(
            &class.path,
            &["snapshotter", "pulltype"],
            "enclave-cc's shim pulls images itself",
        );
        names.push(class.name);
    }
    if names.is_empty() {
        names.push("enclave-cc".to_owned());
    }
    let name = names.remove(0);
    source.note(
        "",
        "cri_handler = \"cc\" is not written: only the old operator's fork of containerd reads it",
    );
    source.leave(CONFIG, &["defaultRuntimeClassName"], "it names one of Kata's classes");
    Ok(json!({
        "artifacts": [{"image": image, "secretRef": secret, "from": "opt/enclave-cc-artifacts"}],
        "links": [{"path": "/etc/enclave-cc/config.toml", "target": "shim-rune-config.toml", "adopt": true}],
        "runtimeLogLevel": (source.flag(&at("debug"))? == Some(true)).then_some("debug"),
        "hooks": {
            "preInstall": {"command": ["/bin/sh", "-ec", UNPACK], "env": env},
            "postUninstall": {"command": ["/bin/sh", "-ec", r#"rm -rf "$TO"/enclave-cc-*-instance"#], "env": {"TO": BUNDLES}},
        },
        "classes": [{
            "name": name,
            "aliases": names,
            "adopt": true,
            "shim": {"path": "containerd-shim-rune-v2", "type": "io.containerd.rune.v2"},
        }],
    }))
}
