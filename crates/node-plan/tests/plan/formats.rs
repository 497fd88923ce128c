//! The files that a release has stored open whole.

use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use shimwright_node_plan::Unreadable;
use shimwright_node_plan::record::format::{parse, text};
use shimwright_node_plan::record::{Entry, Inventory, Journal, Record, listing};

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
}

/// An inventory, once it has been read and written again.
fn inventory_written_back(stored: &str) -> Result<Value, Unreadable> {
    let mut written = Vec::new();
    let mut writer = listing::Writer::begin(&mut written).unwrap();
    let inventory = listing::read::<Entry, Inventory>(stored.as_bytes(), |path, entry| {
        writer.push(&path, &entry).unwrap();
    })?;
    writer.finish(&inventory).unwrap();
    Ok(serde_json::from_slice(&written).unwrap())
}

#[test]
fn an_inventory_of_format_1_is_written_back_whole_and_nothing_newer_is_dropped() {
    for stored in INVENTORIES {
        let original: Value = serde_json::from_str(stored).unwrap();
        assert_eq!(inventory_written_back(stored).unwrap(), original);
        for pointer in objects(&original, String::new()) {
            let mut newer = original.clone();
            newer.pointer_mut(&pointer).unwrap()["fromTheFuture"] = json!(false);
            match inventory_written_back(&newer.to_string()) {
                Ok(written) => assert_eq!(written, newer),
                Err(cause) => assert!(!matches!(cause, Unreadable::Damaged(_)), "{pointer}"),
            }
        }
    }
}

#[test]
fn a_damaged_inventory_is_told_from_a_newer_one() {
    for damaged in ["", "[]", r#"{"entries": {}}"#, r#"{"format": 1, "entries": {"a": "folder""#] {
        let result = inventory_written_back(damaged);
        assert!(matches!(result, Err(Unreadable::Damaged(_))), "{damaged}");
    }
    for newer in [r#"{"format": 1}"#, r#"{"format": 1, "entries": []}"#] {
        assert!(matches!(inventory_written_back(newer), Err(Unreadable::Value(_))), "{newer}");
    }
    let newer = inventory_written_back(r#"{"entries": {"a": 1}, "format": 2}"#);
    assert!(matches!(newer, Err(Unreadable::Format(2))));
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

/// A record with only this field, once it has been read and written again.
fn written_back(field: &str, value: &Value) -> Value {
    let record: Record = parse(&json!({"format": 1, field: value}).to_string()).unwrap();
    let written: Value = serde_json::from_str(&text("record".into(), &record).unwrap()).unwrap();
    written[field].clone()
}

#[test]
fn every_generator_keeps_its_stored_form() {
    for generator in [json!("k3s"), json!("microK8s"), json!("k0s"), json!({"image": "/copy"})] {
        let engine = json!({
            "kind": "containerd",
            "release": {"major": 1, "minor": 7},
            "config": "/config.toml",
            "generator": generator,
        });
        assert_eq!(written_back("engine", &engine), engine);
    }
}

#[test]
fn every_part_of_a_footprint_keeps_its_stored_form() {
    let template = json!({"template": {"path": "/template", "created": true}});
    let file = json!({"file": "/ours.toml"});
    for (plugin, carrier) in [("v1", &template), ("v2", &file), ("v3", &file)] {
        let footprint = json!({
            "handlers": {"runc": "/opt/runc"},
            "inheriting": ["runc"],
            "scaffolding": {
                "file": "/a", "createdWithVersion": 2, "plugin": plugin, "tablesFound": 3, "addedRunc": true,
            },
            "settings": [
                {"file": "/b", "path": ["debug", "level"], "value": "debug", "replaced": "'info'", "tablesFound": 1},
            ],
            "carrier": carrier,
            "displaced": [{
                "file": "/c", "plugin": plugin, "name": "runc", "entry": {"runtime_type": "r"}, "length": 33,
                "cuts": [{"offset": 96, "text": "runtime_type = 'r'\n"}],
            }],
        });
        assert_eq!(written_back("config", &footprint), footprint);
    }
}

#[test]
fn an_optional_field_with_a_stored_form_may_be_left_out() {
    let record = json!({
        "format": 1,
        "engine": {"kind": "containerd", "release": {"major": 2, "minor": 1}, "config": "/config.toml"},
        "unproven": {"crun": {"daemon": {"pid": 1, "started": 2}}},
    });
    parse::<Record>(&record.to_string()).unwrap();
}
