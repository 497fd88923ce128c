//! Converts a `CcRuntime` to a spec.

use std::collections::BTreeMap;

use serde_json::{Value, json};
use shimwright_api::Name;

use crate::cc_runtime::config::{CONFIG, ListedClass, at, listed_classes};
use crate::cc_runtime::enclave;
use crate::error::Error;
use crate::kata::class::Class;
use crate::kata::installation::{CATALOG_IMAGE, Kata};
use crate::kata::pull_type::PullType;
use crate::kata::release::Release;
use crate::source::Source;

const SELECTOR: &str = "/spec/ccNodeSelector";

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
        Some("kata") | None => {
            convert_kata(source, Kata { secret, ..Kata::new(name.as_str(), image) })?
        }
        Some("enclave-cc") => enclave::convert(source, &image, secret.as_deref())?,
        Some(other) => {
            return Err(source
                .error("/spec/runtimeName", format!("{other:?} is neither kata nor enclave-cc")));
        }
    };
    // The old operator's default holds only without a selector. An empty one selects every node.
    spec["nodeSelector"]["matchLabels"] = if source.peek(SELECTOR).is_null() {
        json!({"node.kubernetes.io/worker": ""})
    } else {
        json!(source.take::<BTreeMap<String, String>>(&format!("{SELECTOR}/matchLabels"))?)
    };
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

fn convert_kata(source: &mut Source, mut kata: Kata) -> Result<Value, Error> {
    // The confidential-containers operator supports no release of Kata that comes as tarballs. So
    // an image whose tag shows no version holds one tree of files, unless Kata has moved the tag on.
    let has_moved_on =
        kata.image.starts_with("quay.io/kata-containers/") && kata.image.ends_with("latest");
    let assumed = if has_moved_on { Release::NEWEST } else { Release::LAST_TREE };
    kata.release = Release::of_image(&kata.image).unwrap_or(assumed);
    if kata.image.contains("/runtime-payload") {
        let note = format!(
            "is {CATALOG_IMAGE} now: the operator's early payloads are laid out for its own fork of containerd"
        );
        source.note(&at("payloadImage"), note);
        if source.peek(SELECTOR).is_null() {
            source.note(SELECTOR, "is not set, so node.kubernetes.io/worker is used; up to 0.6 the old operator chose by node-role.kubernetes.io/worker");
        }
        kata.image = CATALOG_IMAGE.to_owned();
        kata.release = Release::NEWEST;
    }
    let mut listed = listed_classes(source)?;
    if listed.is_empty() {
        source.note(&at("runtimeClasses"), "it has none, so the old defaults are used; if an overlay adds them, import what `kubectl kustomize` prints");
        for name in ["kata-clh", "kata-qemu", "kata"] {
            listed.push(ListedClass { path: at("runtimeClasses"), name: name.to_owned() });
        }
    }
    // Early releases of that operator list `kata` as a class, though it is an alias of the default
    // class.
    let has_alias = listed.extract_if(.., |class| class.name == "kata").count() > 0;
    let mut default = source.text(&at("defaultRuntimeClassName"))?;
    if default.is_none() && has_alias {
        default = Some("kata-qemu".to_owned());
    }
    if let Some(name) = &default
        && listed.iter().all(|class| class.name != *name)
    {
        listed.push(ListedClass { path: at("defaultRuntimeClassName"), name: name.clone() });
    }
    for ListedClass { path, name } in listed {
        let Some(flavour) = name.strip_prefix("kata-").and_then(|shim| kata.flavour(shim)) else {
            source.take::<Value>(&path)?;
            source.note(
                &path,
                format_args!("{name} is left out: the payload is not known to have that shim"),
            );
            continue;
        };
        let mut class = Class::new(flavour, kata.release, name);
        if default.as_ref() == Some(&class.name) {
            class.aliases.push("kata".to_owned());
        }
        if source.peek(&path).is_object() {
            class.snapshotter = source.text(&format!("{path}/snapshotter"))?;
            class.guest_pull =
                PullType::take(source, &format!("{path}/pulltype"))? == PullType::Guest;
        }
        kata.classes.push(class);
    }
    if kata.classes.is_empty() {
        return Err(source.error(
            &at("runtimeClasses"),
            "none of them is known, so there would be no class; list one such as kata-qemu",
        ));
    }
    kata.debug = source.flag(&at("debug"))?.unwrap_or(false);
    kata.add_notes(source);
    Ok(kata.spec())
}
