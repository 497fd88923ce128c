//! The files that a release has stored open whole.

use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use shimwright_node_plan::Unreadable;
use shimwright_node_plan::record::format::{parse, text};
use shimwright_node_plan::record::{Inventory, Journal, Record};

const RECORD: &str = include_str!("../fixtures/format-1/record.json");
const JOURNAL: &str = include_str!("../fixtures/format-1/journal.json");
const INVENTORIES: [&str; 2] = [
    include_str!("../fixtures/format-1/inventory-modules.json"),
    include_str!("../fixtures/format-1/inventory-rich.json"),
];

/// The JSON pointer of every object in `value`.
fn objects(value: &Value, pointer: String) -> Vec<String> {
    let children: Vec<_> = match value {
        Value::Object(fields) => {
            fields.iter().map(|(key, child)| (key.replace('/', "~1"), child)).collect()
        }
        Value::Array(items) => {
            items.iter().enumerate().map(|(index, child)| (index.to_string(), child)).collect()
        }
        _ => Vec::new(),
    };
    let mut found = Vec::from_iter(value.is_object().then(|| pointer.clone()));
    for (key, child) in children {
        found.extend(objects(child, format!("{pointer}/{key}")));
    }
    found
}

/// The file opens, and a new field anywhere in it is either refused or written back.
fn check<T: Serialize + DeserializeOwned>(stored: &str) {
    parse::<T>(stored).unwrap();
    let original: Value = serde_json::from_str(stored).unwrap();
    for pointer in objects(&original, String::new()) {
        let mut newer = original.clone();
        newer.pointer_mut(&pointer).unwrap()["fromTheFuture"] = json!(false);
        if let Ok(content) = parse::<T>(&newer.to_string()) {
            let written = text("file".into(), &content).unwrap();
            assert!(written.contains("fromTheFuture"), "dropped from {pointer}");
        }
    }
    let mut newer = original;
    newer["format"] = json!(2);
    assert!(matches!(parse::<T>(&newer.to_string()), Err(Unreadable::Format(2))));
}

#[test]
fn files_of_format_1_open_whole_and_nothing_newer_is_dropped() {
    check::<Record>(RECORD);
    check::<Journal>(JOURNAL);
    INVENTORIES.into_iter().for_each(check::<Inventory>);
}

#[test]
fn a_refusal_names_the_field() {
    let mut record: Value = serde_json::from_str(RECORD).unwrap();
    record["runtimes"]["t0-rich"]["handlers"][0]["probe"] = json!({});
    assert_eq!(
        parse::<Record>(&record.to_string()).unwrap_err().to_string(),
        "it has the unknown field runtimes.t0-rich.handlers[0].probe, from a newer Shimwright; use that one"
    );
}

#[test]
fn a_journal_of_format_1_is_written_back_byte_for_byte() {
    let journal: Journal = parse(JOURNAL).unwrap();
    assert_eq!(text("journal".into(), &journal).unwrap(), JOURNAL.trim_end());
}
