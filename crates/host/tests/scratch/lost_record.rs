//! Removal once `/var/lib/shimwright` is lost.

use std::os::unix::fs::symlink;

use serde_json::{Value, json};
use shimwright_host::Change;

use crate::{Scratch, apply};

const CONFIG: &str = "/etc/containerd/config.toml";
/// containerd's config with our handlers in it.
const EDITED: &str = include_str!("../fixtures/format-1/config.toml");
/// The same config before we edited it.
const OWN: &str = include_str!("../fixtures/format-1/config.before.toml");

async fn remove(scratch: &Scratch, names: &[&str]) {
    let changes: Vec<_> = names.iter().map(|name| Change::Remove(name.parse().unwrap())).collect();
    apply(&scratch.host.clone().offline(), &changes).await.unwrap();
}

async fn remove_all(scratch: &Scratch) {
    let names = scratch.host.known_runtimes().unwrap();
    remove(scratch, &Vec::from_iter(names.iter().map(|name| name.as_str()))).await;
}

/// The node that the fixtures of format 1 were taken from, without its record. That release kept no
/// copy of the record.
fn node_of_format_1() -> Scratch {
    let scratch = Scratch::new();
    let record: Value =
        serde_json::from_str(include_str!("../fixtures/format-1/record.json")).unwrap();
    scratch.write(CONFIG, EDITED);
    let unit = "/etc/systemd/system/shimwright-snapshotter-nydus.service";
    scratch.write(unit, include_str!("../fixtures/format-1/shimwright-snapshotter-nydus.service"));
    symlink(unit, scratch.path(&unit.replace("system/", "system/multi-user.target.wants/")))
        .unwrap();
    for tool in record["tools"].as_array().unwrap() {
        scratch.write(tool.as_str().unwrap(), "");
    }
    for directory in record["directories"].as_object().unwrap().values() {
        let path = directory["path"].as_str().unwrap();
        let inventory = include_str!("../fixtures/format-1/inventory-rich.json");
        scratch.write(&format!("{path}/0123456789abcdef/.shimwright-inventory.json"), inventory);
        symlink("0123456789abcdef", scratch.path(&format!("{path}/current"))).unwrap();
        for (link, target) in directory["links"].as_object().unwrap() {
            symlink(target.as_str().unwrap(), scratch.path(link)).unwrap();
        }
    }
    scratch
}

#[tokio::test]
async fn with_no_copy_of_the_record_all_is_found_on_the_node() {
    let scratch = node_of_format_1();
    remove_all(&scratch).await;
    assert_eq!(scratch.read(CONFIG), OWN);
    assert_eq!(scratch.files(), [CONFIG]);
}

#[tokio::test]
async fn with_no_copy_of_the_record_the_runtimes_that_stay_are_not_touched() {
    let scratch = node_of_format_1();
    let mut staying = scratch.files();
    staying.retain(|path| !path.contains("t0-shim"));
    remove(&scratch, &["t0-shim-1-7"]).await;
    let mut left = scratch.files();
    left.retain(|path| !path.starts_with("/var/lib/shimwright") && !path.ends_with(".record.json"));
    assert_eq!(left, staying);
    let mut expected: toml::Table = EDITED.parse().unwrap();
    let runtimes = &mut expected["plugins"]["io.containerd.grpc.v1.cri"]["containerd"]["runtimes"];
    runtimes.as_table_mut().unwrap().remove("t0-shim-1-7").unwrap();
    assert_eq!(scratch.read(CONFIG).parse::<toml::Table>().unwrap(), expected);
}

#[tokio::test]
async fn cri_o_keeps_the_other_handlers_of_our_drop_in() {
    let scratch = Scratch::new();
    let drop_in = "/etc/crio/crio.conf.d/99-shimwright.conf";
    let entry = |name: &str| {
        format!(
            "[crio.runtime.runtimes.{name}]\nruntime_type = 'oci'\nruntime_root = '/run/shimwright-{name}'\n\
             monitor_env = ['A=$$B']\nruntime_path = '/usr/bin/{name}'\n"
        )
    };
    scratch.write(drop_in, &(entry("one") + &entry("two")));
    remove(&scratch, &["one"]).await;
    assert_eq!(scratch.read(drop_in).parse::<toml::Table>(), entry("two").parse());
    remove_all(&scratch).await;
    assert_eq!(scratch.files(), [""; 0]);
}

#[tokio::test]
async fn the_copy_of_the_record_knows_what_the_node_cannot_show() {
    let scratch = Scratch::new();
    let payload = json!({
        "files": [{"path": "a", "content": "a"}],
        "links": [{"path": "/srv/made/for/shimwright/link", "target": "a"}],
    });
    let install = Change::Install("a".parse().unwrap(), serde_json::from_value(payload).unwrap());
    apply(&scratch.host, &[install]).await.unwrap();
    std::fs::remove_dir_all(scratch.path("/var/lib/shimwright")).unwrap();
    remove_all(&scratch).await;
    assert_eq!(scratch.files(), [""; 0]);
}

#[tokio::test]
async fn a_setting_is_named_while_its_runtime_is_not_known_and_goes_with_the_last() {
    let scratch = node_of_format_1();
    let setting =
        "\n# Added by Shimwright.\n[timeouts]\n\"io.containerd.timeout.shim.load\" = \"9s\"\n";
    scratch.write(CONFIG, &format!("{EDITED}{setting}"));
    let removal = Change::Remove("t0-shim-1-7".parse().unwrap());
    let results = scratch.host.clone().offline().apply(&[removal]).await.unwrap();
    let warnings = results[0].as_ref().unwrap().warnings.join("\n");
    assert!(warnings.contains("shim.load"), "{warnings}");
    assert!(scratch.read(CONFIG).contains("shim.load"));
    remove_all(&scratch).await;
    assert!(!scratch.read(CONFIG).contains("shim.load"));
}
