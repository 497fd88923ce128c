//! OpenShift's `KataConfig`.

use std::collections::BTreeMap;

use serde_json::{Value, json};
use shimwright_api::{LogLevel, Name, Requirement};

use crate::error::Error;
use crate::kata::class::Class;
use crate::kata::installation::{CATALOG_IMAGE, Kata};
use crate::source::Source;

pub(crate) fn convert(source: &mut Source, name: &Name) -> Result<Value, Error> {
    let mut kata = Kata::new(name.as_str(), CATALOG_IMAGE.to_owned());
    add_class(&mut kata, "qemu", "kata");
    if source.flag("/spec/enablePeerPods")? == Some(true) {
        add_class(&mut kata, "remote", "kata-remote");
    }
    source.note("", format_args!("Kata comes from {CATALOG_IMAGE}, and is not Red Hat's build"));
    kata.add_notes(source);

    const POOL: &str = "/spec/kataConfigPoolSelector";
    let mut labels: BTreeMap<String, String> =
        source.take_or_default(&format!("{POOL}/matchLabels"))?;
    labels.insert("node-role.kubernetes.io/worker".to_owned(), String::new());
    source.note(POOL, "selects among workers; where the masters take pods too, edit nodeSelector");
    if source.flag("/spec/checkNodeEligibility")? == Some(true) {
        labels.insert("feature.node.kubernetes.io/runtime.kata".to_owned(), "true".to_owned());
    }
    let expressions = source.take::<Vec<Requirement>>(&format!("{POOL}/matchExpressions"))?;
    let mut spec = kata.spec();
    spec["nodeSelector"] = json!({"matchLabels": labels, "matchExpressions": expressions});
    spec["runtimeLogLevel"] = json!(source.take::<LogLevel>("/spec/logLevel")?);
    Ok(spec)
}

fn add_class(kata: &mut Kata, shim: &str, name: &str) {
    if let Some(flavour) = kata.flavour(shim) {
        let mut class = Class::new(flavour, kata.release, name.to_owned());
        // OpenShift's nodes run CRI-O, which needs no snapshotter to pull images in the guest.
        class.snapshotter = None;
        // This is the overhead that OpenShift's own operator sets, and that the users' quotas were
        // sized for.
        class.overhead.insert("memory".to_owned(), json!("350Mi"));
        kata.classes.push(class);
    }
}
