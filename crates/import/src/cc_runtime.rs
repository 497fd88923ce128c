//! The confidential-containers operator's `CcRuntime`.

use std::collections::BTreeMap;

use serde_json::{Value, json};
use shimwright_api::Name;

use crate::kata::{Class, Kata};
use crate::source::Source;
use crate::{Error, enclave};

const CONFIG: &str = "/spec/config";

pub(crate) fn at(field: &str) -> String {
    format!("{CONFIG}/{field}")
}

pub(crate) fn convert(source: &mut Source, name: &Name) -> Result<Value, Error> {
    let image = source.require(&at("payloadImage"))?;
    let secret: Option<String> = source.take(&at("imagePullSecret/name"))?;
    if let Some(secret) = &secret {
        source.note(
            &at("imagePullSecret"),
            format_args!("copy the Secret {secret} to Shimwright's namespace"),
        );
    }
    let mut spec = match source.text("/spec/runtimeName")?.as_deref() {
        Some("kata") | None => kata(source, Kata { secret, ..Kata::new(name.as_str(), image) })?,
        Some("enclave-cc") => enclave::convert(source, &image, secret.as_deref())?,
        Some(other) => {
            return Err(source.error(
                "/spec/runtimeName",
                format_args!("{other:?} is neither kata nor enclave-cc"),
            ));
        }
    };
    let labels = source.take::<BTreeMap<String, String>>("/spec/ccNodeSelector/matchLabels")?;
    spec["nodeSelector"]["matchLabels"] =
        labels.map_or(json!({"node.kubernetes.io/worker": ""}), |it| json!(it));
    spec["scheduling"]["nodeLabels"] =
        json!(source.take::<BTreeMap<String, String>>(&at("installDoneLabel"))?);
    for item in source.items(&at("environmentVariables"))? {
        let Some(variable) = source.text(&format!("{item}/name"))? else { continue };
        let advice = if variable.ends_with("_CONTAINERD") {
            "for a newer containerd, see replaceContainerd"
        } else {
            "no script of the payload is run"
        };
        source.take::<Value>(&item)?;
        source.note(&item, format_args!("{variable} is left out: {advice}"));
    }
    source.leave("/spec", &["ccNodeSelector/matchExpressions"], "the old operator ignores it too");
    source.leave("/spec", &["ccTolerations"], "the installer tolerates every taint");
    let of_pods = [
        "installCmd",
        "uninstallCmd",
        "cleanupCmd",
        "installerVolumes",
        "installerVolumeMounts",
        "imagePullPolicy",
    ];
    source.leave(CONFIG, &of_pods, "the payload is unpacked, and not run");
    source.leave(
        CONFIG,
        &["preInstall", "postUninstall"],
        "no image is run; see snapshotters, replaceContainerd and hooks",
    );
    source.leave(CONFIG, &["uninstallDoneLabel"], "a removal takes the done label off");
    let unread =
        ["installType", "osNativeRepo", "runtimeImage", "guestKernelImage", "guestInitrdImage"];
    source.leave(CONFIG, &unread, "the old operator ignores it too");
    Ok(spec)
}

/// The path of each class that is listed, in either shape, and its name.
pub(crate) fn classes(source: &mut Source) -> Result<Vec<(String, String)>, Error> {
    let mut classes = Vec::new();
    for path in source.items(&at("runtimeClasses"))? {
        classes.push((path.clone(), source.require(&format!("{path}/name"))?));
    }
    for path in source.items(&at("runtimeClassNames"))? {
        let name = source.require(&path)?;
        if classes.iter().all(|it| it.1 != name) {
            classes.push((path, name));
        }
    }
    Ok(classes)
}

fn kata(source: &mut Source, mut kata: Kata) -> Result<Value, Error> {
    // The operator's contract ends with Kata 3.
    kata.is_one_tree |= crate::kata::major_of(&kata.image).is_none();
    if kata.image.contains("/runtime-payload") {
        let note = format!(
            "is {} now: the operator's early payloads are laid out for its own fork of containerd",
            crate::kata::IMAGE
        );
        source.note(&at("payloadImage"), note);
        (kata.image, kata.is_one_tree) = (crate::kata::IMAGE.to_owned(), false);
    }
    let mut listed = classes(source)?;
    if listed.is_empty() {
        source.note(&at("runtimeClasses"), "it has none, so the old defaults are used; if an overlay adds them, import what `kubectl kustomize` prints");
        listed.extend(
            ["kata-clh", "kata-qemu", "kata"].map(|it| (at("runtimeClasses"), it.to_owned())),
        );
    }
    // The earliest lists have the alias among them.
    let has_alias = listed.extract_if(.., |it| it.1 == "kata").count() > 0;
    let default =
        source.text(&at("defaultRuntimeClassName"))?.or(has_alias.then(|| "kata-qemu".to_owned()));
    listed.extend(
        default
            .clone()
            .filter(|name| listed.iter().all(|it| it.1 != *name))
            .map(|it| (at("defaultRuntimeClassName"), it)),
    );
    for (path, name) in listed {
        let Some(flavour) = name.strip_prefix("kata-").and_then(|it| kata.flavour(it)) else {
            source.take::<Value>(&path)?;
            source.note(
                &path,
                format_args!("{name} is left out: the payload is not known to have that shim"),
            );
            continue;
        };
        let mut class = Class::new(flavour, name);
        class.aliases.extend((default.as_ref() == Some(&class.name)).then(|| "kata".to_owned()));
        if source.peek(&path).is_object() {
            class.snapshotter = source.text(&format!("{path}/snapshotter"))?;
            class.guest_pull = source.is_guest_pull(&format!("{path}/pulltype"))?;
        }
        kata.classes.push(class);
    }
    if kata.classes.is_empty() {
        return Err(source.error(&at("runtimeClasses"), "none of them is known"));
    }
    kata.debug = source.flag(&at("debug"))?.unwrap_or(false);
    kata.remark(source);
    Ok(kata.spec())
}
