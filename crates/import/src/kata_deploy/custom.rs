//! `customRuntimes`: a shim's config with a drop-in, under a RuntimeClass that the user wrote.

use std::collections::BTreeMap;

use serde_json::Value;
use shimwright_api::pointer;

use crate::error::Error;
use crate::kata::class::Class;
use crate::kata::installation::{INSTANCE_LABEL_PREFIX, Kata, READY_LABEL};
use crate::kata::pull_type::PullType;
use crate::source::Source;

pub(super) fn add(source: &mut Source, kata: &mut Kata) -> Result<(), Error> {
    if source.flag("/customRuntimes/enabled")? != Some(true) {
        source.leave("/customRuntimes", &["runtimes"], "customRuntimes is not enabled");
    }
    for key in source.keys("/customRuntimes/runtimes")? {
        let at =
            |field: &str| format!("/customRuntimes/runtimes/{}/{field}", pointer::escape(&key));
        let base: String = source.require(&at("baseConfig"))?;
        let flavour = kata.flavour(&base).ok_or_else(|| {
            source.error(&at("baseConfig"), format!("{base} is not a known shim"))
        })?;
        let text: String = source.require(&at("runtimeClass"))?;
        let document: Value = serde_saphyr::from_str(&text)
            .map_err(|error| source.error(&at("runtimeClass"), error))?;
        source.put(&at("runtimeClass"), document);
        let of_class = |field: &str| at(&format!("runtimeClass/{field}"));
        source.take::<Value>(&of_class("apiVersion"))?;
        source.take::<Value>(&of_class("kind"))?;

        let mut class =
            Class::new(flavour, kata.release, source.require(&of_class("metadata/name"))?);
        class.handler = source.take(&of_class("handler"))?;
        if source.flag(&at("inheritBaseOverhead"))? == Some(false) {
            class.overhead.clear();
        }
        class
            .overhead
            .extend(source.take_or_default::<BTreeMap<_, _>>(&of_class("overhead/podFixed"))?);
        class.labels = source.take_or_default(&of_class("scheduling/nodeSelector"))?;
        // A node gets these labels only once Kata is installed, so selecting on them would keep
        // Kata off every node.
        class.labels.retain(|key, _| key != READY_LABEL && !key.starts_with(INSTANCE_LABEL_PREFIX));
        class.tolerations = source.take_or_default(&of_class("scheduling/tolerations"))?;
        source.leave(
            &at("runtimeClass"),
            &["metadata"],
            "a class that is taken over keeps its labels and annotations",
        );
        class.drop_in = source.take(&at("dropIn"))?;
        class.snapshotter = source.text(&at("containerd/snapshotter"))?;
        class.guest_pull = PullType::take(source, &at("crio/pullType"))? == PullType::Guest;
        if let Some(base) = kata.classes.iter().find(|other| other.flavour.name == base) {
            class.settings.clone_from(&base.settings);
        }
        kata.classes.push(class);
    }
    Ok(())
}
