//! A handler's `env` and `path`.

use camino::Utf8PathBuf;
use serde_json::{Value, json};
use shimwright_api::{Arch, Payload};
use shimwright_node_plan::facts::Machine;
use shimwright_node_plan::files::MemoryFiles;
use shimwright_node_plan::launcher;
use shimwright_node_plan::needs::files_of;
use shimwright_node_plan::placement::Placement;
use shimwright_node_plan::record::Record;
use shimwright_node_plan::variables::expansions;

fn payload(binary: &str, env: Value, path: Value) -> Payload {
    let binary = json!({"shim": {"path": binary}});
    let handler = json!({"name": "a", "binary": binary, "env": env, "path": path});
    serde_json::from_value(json!({"handlers": [handler]})).unwrap()
}

fn place(payload: &Payload) -> Placement {
    let machine = Machine::new(Arch::Amd64, "6.1");
    let name = "own".parse().unwrap();
    Placement::new(&machine, &MemoryFiles::default(), &Record::default(), &name, payload).unwrap()
}

#[test]
fn a_launcher_keeps_text_as_text_and_names_only_its_own_revision() {
    let env = json!({"A": "it's `b` $c\n", "B": "$(root)/d"});
    let payload = payload("bin/shim", env, json!(["bin", "/e f"]));
    let placement = place(&payload);
    let own = placement.own_directory();
    let files = launcher::files(&placement, &payload).unwrap();
    let expected = format!(
        "#!/bin/sh\nexport A='it'\\''s `b` $c\n'\nexport B='{own}/d'\n\
         export PATH='{own}/bin:/e f'\"${{PATH:+:$PATH}}\"\nexec '{own}/bin/shim' \"$@\"\n"
    );
    assert_eq!(files[0].text, expected);

    let mut node = MemoryFiles::default();
    node.texts.extend(files.into_iter().map(|file| (own.join(file.path), file.text)));
    node.links.insert(placement.directory.join("current"), own.clone());
    let in_config = placement.binary(&payload.handlers[0]).unwrap();
    assert_eq!(in_config, "/opt/shimwright/own/current/.shimwright-launchers/a/shim");
    assert_eq!(launcher::target(&node, &in_config), Some(own.join("bin/shim")));
    assert_eq!(launcher::target(&node, &own.join("bin/shim")), None::<Utf8PathBuf>);
}

#[test]
fn a_launcher_takes_a_directory() {
    let [none, one] = [json!({}), json!({"A": "1"})].map(|env| payload("/a", env, json!([])));
    assert!(files_of(&none).is_none() && files_of(&one).is_some());
}

#[test]
fn a_handler_that_is_left_out_has_its_launcher_ready() {
    let whole = payload("/a", json!({"A": "$(kernel)"}), json!([]));
    let narrowed = whole.clone().meeting(|_| false);
    let files = |payload: &Payload| launcher::files(&place(payload), payload).unwrap();
    assert_eq!(files(&narrowed), files(&whole));
    assert_eq!(expansions(&narrowed, &place(&narrowed).variables), ["6.1"]);
}
