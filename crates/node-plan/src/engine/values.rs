//! A payload's values, as either daemon's config has them.

use shimwright_api::{OptionValue, Options, Text};

use crate::placement::Placement;
use crate::record::Record;

/// The daemon has one log level, so the most verbose that any runtime asks for wins.
pub(super) fn log_level(record: &Record) -> Option<String> {
    let levels = record.runtimes.values().filter_map(|payload| payload.runtime_log_level);
    levels.max().map(|level| level.to_string())
}

pub(super) fn texts(placement: &Placement, texts: &[Text]) -> Vec<String> {
    texts.iter().map(|text| placement.variables.expand(text.as_str())).collect()
}

pub(super) fn options(placement: &Placement, options: &Options) -> toml::Table {
    table(placement.variables.expand_options(options))
}

fn table(options: Options) -> toml::Table {
    options.0.into_iter().map(|(key, option)| (key, value(option))).collect()
}

fn value(option: OptionValue) -> toml::Value {
    match option {
        OptionValue::Boolean(flag) => flag.into(),
        OptionValue::Integer(number) => number.into(),
        OptionValue::Float(number) => number.into(),
        OptionValue::String(text) => text.into(),
        OptionValue::Array(items) => toml::Value::Array(items.into_iter().map(value).collect()),
        OptionValue::Table(inner) => table(inner).into(),
    }
}
