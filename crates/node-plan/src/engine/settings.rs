//! The settings that payloads ask of the daemons themselves.

use camino::Utf8Path;
use shimwright_api::{ConfigText, Payload};
use shimwright_containerd_config::{Config, ConfigValue, Release};
use shimwright_crio_config as crio;

use crate::builder::Context;
use crate::record::Record;
use crate::refusal::Refusal;

pub(crate) fn for_containerd(payload: &Payload) -> Result<Vec<ConfigValue>, Refusal> {
    let text = payload.containerd.config.as_ref().map_or("", ConfigText::as_str);
    let mut values = ConfigValue::parse_all(text)?;
    if let Some(handler) = payload.default_handler() {
        values.push(ConfigValue::default_handler(handler.name.as_str()));
    }
    if let Some(name) = payload.default_snapshotter() {
        values.push(ConfigValue::default_snapshotter(name.as_str()));
    }
    // containerd must keep its images' layers, since each change of the default snapshotter unpacks
    // them again. That holds for a withdrawn default too, which may come back.
    if payload.containerd.default_snapshotter.is_some() {
        values.push(ConfigValue::keeping_layers());
    }
    Ok(values)
}

pub(crate) fn for_crio(payload: &Payload) -> Result<Vec<crio::Setting>, Refusal> {
    let text = payload.crio.config.as_ref().map_or("", ConfigText::as_str);
    Ok(crio::Setting::parse_all(text)?)
}

/// containerd's config with nothing of ours in it.
pub(crate) fn nodes_own(
    cx: &Context<'_>,
    path: &Utf8Path,
    release: Release,
) -> Result<Config, Refusal> {
    Ok(Config::load(path, release, &cx.files)?.without(&cx.record.config)?)
}

/// What `of_payload` finds in all the runtimes of `record`.
pub(crate) fn of_all<T>(
    record: &Record,
    of_payload: fn(&Payload) -> Result<Vec<T>, Refusal>,
) -> Result<Vec<T>, Refusal> {
    let mut all = Vec::new();
    for payload in record.runtimes.values() {
        all.extend(of_payload(payload)?);
    }
    Ok(all)
}
