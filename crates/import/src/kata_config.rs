//! OpenShift's `KataConfig`.

use std::collections::BTreeMap;

use serde_json::{Value, json};
use shimwright_api::{LogLevel, Name, Requirement};

use crate::Error;
use crate::kata::{self, Class, Kata};
use crate::source::Source;

pub(crate) fn convert(source: &mut Source, name: &Name) -> Result<Value, Error> {
    let mut kata = Kata::new(name.as_str(), kata::IMAGE.to_owned());
    kata.classes.extend(kata.flavour("qemu").map(|it| Class::new(it, "kata".to_owned())));
    if source.flag("/spec/enablePeerPods")? == Some(true) {
        kata.classes
            .extend(kata.flavour("remote").map(|it| Class::new(it, "kata-remote".to_owned())));
    }
    // Its nodes have CRI-O, which pulls in the guest by itself.
    kata.classes.iter_mut().for_each(|it| it.snapshotter = None);
    source.note("", format_args!("Kata comes from {}, and is not Red Hat's build", kata::IMAGE));
    kata.remark(source);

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
