//! Installed files that are no longer as they were staged.

use std::fs::{self, Permissions};
use std::os::unix::fs::{MetadataExt, PermissionsExt, symlink};
use std::path::Path;

use serde_json::{Value, json};
use shimwright_api::{Payload, RuntimeRevision};
use shimwright_host::{Change, Restart};

use crate::downloads::{PROGRAM, keep_download, name, served, whole};
use crate::{Scratch, apply};

const TOOL: &str = "/opt/shimwright/tool/current/tool";
const INVENTORY: &str = "/opt/shimwright/tool/current/.shimwright-inventory.json";
const CHECKSUMS: &str = "/opt/shimwright/tool/current/.shimwright-checksums.json";

/// A node with the runtime installed. The server answers only once, so a second download would
/// fail.
async fn installed() -> (Scratch, Payload) {
    let scratch = Scratch::new();
    let mut payload = served(PROGRAM, vec![whole(PROGRAM)]);
    scratch.write("/etc/key", "old");
    let files = json!([{"path": "etc/a", "content": "a"}, {"path": "key", "copyFrom": "/etc/key"}]);
    payload.files = serde_json::from_value(files).unwrap();
    apply(&scratch.host, &[Change::Install(name(), payload.clone())]).await.unwrap();
    (scratch, payload)
}

/// How the runtime has drifted, if it has.
async fn drift(scratch: &Scratch, payload: &Payload) -> Option<String> {
    let expected = RuntimeRevision { name: name(), revision: payload.revision() };
    scratch.host.inspect(&[expected]).await.unwrap().drifted.remove(&name())
}

/// Takes away what the first release did not write: the checksums, and the notes of where the
/// downloads came from.
fn make_as_the_first_release_did(scratch: &Scratch) {
    fs::remove_file(scratch.path(CHECKSUMS)).unwrap();
    let mut inventory: Value = serde_json::from_str(&scratch.read(INVENTORY)).unwrap();
    let downloads = inventory["origin"]["downloads"].as_array_mut().unwrap();
    downloads.retain(|file| !file.as_str().unwrap().contains(".from-"));
    scratch.write(INVENTORY, &inventory.to_string());
}

/// Overwrites the program with zeros, and keeps its size.
fn zero(path: &Path) {
    fs::write(path, vec![0; PROGRAM.len()]).unwrap();
}

#[tokio::test]
async fn every_kind_of_damage_is_noticed_and_a_repair_or_a_retry_mends_it() {
    let (scratch, payload) = installed().await;
    let damages: [fn(&Path); 6] = [
        zero,
        |tool| fs::write(tool, "").unwrap(),
        |tool| fs::set_permissions(tool, Permissions::from_mode(0o777)).unwrap(),
        |tool| {
            fs::set_permissions(tool.with_file_name("etc"), Permissions::from_mode(0o700)).unwrap()
        },
        |tool| {
            let other = tool.with_file_name("other");
            fs::copy(tool, &other).unwrap();
            zero(&other);
            fs::rename(other, tool).unwrap();
        },
        |tool| fs::remove_file(tool).and_then(|()| symlink("/bin/sh", tool)).unwrap(),
    ];
    for (index, damage) in damages.into_iter().enumerate() {
        for is_retry in [false, true] {
            assert_eq!(drift(&scratch, &payload).await, None);
            damage(&scratch.path(TOOL));
            assert!(drift(&scratch, &payload).await.is_some(), "damage {index} is not noticed");
            keep_download(&scratch, PROGRAM);
            if is_retry {
                apply(&scratch.host, &[Change::Install(name(), payload.clone())]).await.unwrap();
            } else {
                scratch.host.repair(&name(), Restart::Forbidden).await.unwrap();
            }
            assert_eq!(scratch.read(TOOL), PROGRAM);
        }
    }
    assert_eq!(drift(&scratch, &payload).await, None);
}

#[tokio::test]
async fn a_revision_with_no_checksums_gets_them_without_a_download_and_stays_in_place() {
    for has_download in [false, true] {
        let (scratch, payload) = installed().await;
        let inode = || scratch.path(TOOL).metadata().unwrap().ino();
        let before = inode();
        make_as_the_first_release_did(&scratch);
        scratch.write("/etc/key", "new");
        if has_download {
            keep_download(&scratch, PROGRAM);
        }
        scratch.host.download_recorded(&name()).await.unwrap();
        scratch.host.repair(&name(), Restart::Forbidden).await.unwrap();
        assert_eq!(inode(), before);
        assert_eq!(drift(&scratch, &payload).await, None);
        zero(&scratch.path(TOOL));
        assert!(drift(&scratch, &payload).await.is_some());
    }
}

#[tokio::test]
async fn damage_from_before_there_were_checksums_is_found_by_the_kept_download() {
    let (scratch, payload) = installed().await;
    make_as_the_first_release_did(&scratch);
    zero(&scratch.path(TOOL));
    keep_download(&scratch, PROGRAM);
    assert!(drift(&scratch, &payload).await.is_some());
    scratch.host.repair(&name(), Restart::Forbidden).await.unwrap();
    assert_eq!(scratch.read(TOOL), PROGRAM);
}
