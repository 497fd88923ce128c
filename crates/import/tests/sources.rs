//! Each installer's manifests, in their older and newer shapes.
#![cfg(test)]

use serde_json::Value;
use shimwright_import::import;

/// The name and the text of each file in `tests/sources`.
fn sources() -> impl Iterator<Item = (String, String)> {
    let folder = std::fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/sources")).unwrap();
    folder.map(|entry| entry.unwrap().path()).map(|path| {
        (
            path.file_stem().unwrap().to_str().unwrap().to_owned(),
            std::fs::read_to_string(path).unwrap(),
        )
    })
}

#[test]
fn each_source_gives_its_runtimes_and_notes() {
    for (name, text) in sources() {
        let imported = import(&text).unwrap();
        let notes = String::from_iter(imported.notes.iter().map(|note| format!("# {note}\n")));
        let runtimes = imported
            .runtimes
            .iter()
            .map(|runtime| format!("---\n{}", serde_saphyr::to_string(runtime).unwrap()));
        insta::assert_snapshot!(name, notes + &String::from_iter(runtimes));
    }
}

/// The JSON pointer of each scalar in `value`.
fn leaves(value: &Value, path: String) -> Vec<String> {
    match value {
        Value::Object(fields) => fields
            .iter()
            .flat_map(|(key, field)| leaves(field, format!("{path}/{}", key.replace('/', "~1"))))
            .collect(),
        Value::Array(items) => items
            .iter()
            .enumerate()
            .flat_map(|(index, item)| leaves(item, format!("{path}/{index}")))
            .collect(),
        _ => vec![path],
    }
}

#[test]
fn no_field_is_dropped_in_silence() {
    let documents = sources()
        .flat_map(|(_, text)| serde_saphyr::from_str_multiple::<Value, Vec<_>>(&text).unwrap());
    for document in documents {
        let Ok(before) = import(&document.to_string()) else { continue };
        for path in leaves(&document, String::new()) {
            let mut edited = document.clone();
            match edited.pointer_mut(&path).unwrap() {
                Value::Bool(flag) => *flag ^= true,
                Value::String(text) if text.is_empty() => continue,
                Value::String(text) => text.push('x'),
                other => *other = 7.into(),
            }
            let field = path.replace('/', ".").replace("~1", "/").replace(".items.0", "");
            let is_named = before
                .notes
                .iter()
                .map(|note| note.field.replace('[', ".").replace(']', ""))
                .any(|noted| !noted.is_empty() && field[1..].starts_with(&noted));
            let is_wrapper = document["kind"] == "List" && !path.starts_with("/items");
            let matters = import(&edited.to_string()).ok().as_ref() != Some(&before);
            assert!(
                matters || is_named || is_wrapper || path.ends_with("apiVersion"),
                "{path} of {document}"
            );
        }
    }
}

#[test]
fn the_defaults_of_kata_deploy_fit_in_one_runtime() {
    let imported = import("{shims: {}, debug: true}").unwrap();
    assert_eq!(imported.runtimes[0]["spec"]["classes"].as_array().unwrap().len(), 25);
}

#[test]
fn a_syntax_error_names_its_line_and_quotes_no_other() {
    let message = import("password: hunter2\nlist: [}\n").err().unwrap().to_string();
    assert!(message.contains("line 2") && !message.contains("hunter2"), "{message}");
}

#[test]
fn a_refusal_names_the_cause() {
    let onload = |plugin: &str| {
        format!("{{apiVersion: onload.amd.com/v1alpha1, kind: Onload, metadata: {{name: a}}, spec: {{devicePlugin: {plugin},
            onload: {{userImage: a, kernelMappings: [{{regexp: a, kernelModuleImage: a}}]}}}}}}")
    };
    let inputs = [
        "kind: Pod".to_owned(),
        onload("{mountOnload: true}"),
        onload("{maxPodsPerNode: many}"),
        onload("{maxPodsPerNode: 0}"),
        format!("{}\n---\n{}", onload("{}"), onload("{}")),
        onload("{}").replace("regexp: a,", "regexp: a, sfc: false,"),
        onload("{}").replace("kernelModuleImage: a", "kernelModuleImage: 'a:${KERNEL_XYZ}'"),
        "{shims: {}, nodeSelector: kata=true}".to_owned(),
        "{shims: [qemu]}".to_owned(),
        "{env: {shims: qemu, pullTypeMapping: 'qemu:guestpull'}}".to_owned(),
        "{shims: {disableAll: true}}".to_owned(),
        "{shims: {}, image: {tag: 3.20}}".to_owned(),
    ];
    insta::assert_snapshot!(inputs.map(|input| import(&input).unwrap_err().to_string()).join("\n"));
}

#[test]
fn what_loses_or_is_mistyped_is_named() {
    let values = "{nodeselector: {role: ''}, debug: true, image: {tag: latest}, shims: {qemu: {supportedArches: [riscv64]}},
        env: {debug: 'false', shims: qemu, snapshotterHandlerMapping: 'qemo:nydus'}}";
    insta::assert_snapshot!(
        Vec::from_iter(import(values).unwrap().notes.iter().map(ToString::to_string)).join("\n")
    );
}
