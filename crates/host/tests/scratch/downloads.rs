//! Downloads, which run without the node's lock, and what they leave on the node.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::time::{Duration, SystemTime};

use serde_json::json;
use sha2::{Digest, Sha256};
use shimwright_api::{Name, Payload, Reason};
use shimwright_host::{Change, Restart};

use crate::{Scratch, apply};

pub(crate) const PROGRAM: &str = "#!/bin/sh\n# The program.\n";
const NEXT: &str = "#!/bin/sh\n# The next one.\n";

pub(crate) fn name() -> Name {
    "tool".parse().unwrap()
}

fn answer(status: u16, length: u64, body: &str) -> String {
    format!("HTTP/1.1 {status} -\r\nconnection: close\r\ncontent-length: {length}\r\n\r\n{body}")
}

/// A successful HTTP response with all of `body`.
pub(crate) fn whole(body: &str) -> String {
    answer(200, body.len() as u64, body)
}

/// The payload of `program`, from a server that gives these answers in turn, and then none.
pub(crate) fn served(program: &str, answers: Vec<String>) -> Payload {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}/tool", listener.local_addr().unwrap());
    std::thread::spawn(move || {
        for answer in answers {
            let (mut stream, _) = listener.accept().unwrap();
            let mut lines =
                BufReader::new(stream.try_clone().unwrap()).lines().map_while(Result::ok);
            lines.find(String::is_empty);
            stream.write_all(answer.as_bytes()).unwrap();
            // Waits for the client to hang up, so that an answer that is cut short stalls the
            // download.
            lines.count();
        }
    });
    let digest = format!("sha256:{}", hex::encode(Sha256::digest(program)));
    serde_json::from_value(json!({"artifacts": [{"url": url, "digest": digest}]})).unwrap()
}

fn cached(scratch: &Scratch) -> Vec<String> {
    scratch.files().into_iter().filter(|path| path.starts_with("/var/cache")).collect()
}

#[tokio::test]
async fn after_a_download_neither_a_change_nor_another_download_asks_the_server() {
    let scratch = Scratch::new();
    let payload = served(PROGRAM, vec![whole(PROGRAM)]);
    scratch.host.download(&name(), &payload).await.unwrap();
    scratch.host.expire_downloads();
    apply(&scratch.host, &[Change::Install(name(), payload.clone())]).await.unwrap();
    assert_eq!(scratch.read("/opt/shimwright/tool/current/tool"), PROGRAM);
    scratch.host.download(&name(), &payload).await.unwrap();
    assert_eq!(cached(&scratch), [""; 0]);
}

#[tokio::test]
async fn a_stalled_download_holds_up_no_repair_and_leaves_nothing_when_dropped() {
    let scratch = Scratch::new();
    let installed = served(PROGRAM, vec![whole(PROGRAM), whole(PROGRAM)]);
    apply(&scratch.host, &[Change::Install(name(), installed)]).await.unwrap();
    std::fs::remove_file(scratch.path("/opt/shimwright/tool/current/tool")).unwrap();

    let stalling = served(NEXT, vec![answer(200, NEXT.len() as u64, &NEXT[..3])]);
    let has_begun = || cached(&scratch).iter().any(|path| path.ends_with(".part"));
    let repair = async {
        while !has_begun() {
            tokio::time::sleep(Duration::from_millis(5)).await;
        }
        scratch.host.download_recorded(&name()).await.unwrap();
        scratch.host.repair(&name(), Restart::Forbidden).await.unwrap();
        scratch.host.expire_downloads();
        assert!(has_begun());
    };
    let name = name();
    tokio::select! {
        result = scratch.host.download(&name, &stalling) => panic!("it ended with {result:?}"),
        () = repair => {}
    }
    assert_eq!(scratch.read("/opt/shimwright/tool/current/tool"), PROGRAM);
    assert!(cached(&scratch).iter().all(|path| !path.contains("tool.")), "{:?}", cached(&scratch));
}

/// Puts `program` among the runtime's downloads. A running node would have kept it there, but a
/// root at rest, as in these tests, keeps none.
pub(crate) fn keep_download(scratch: &Scratch, program: &str) {
    let digest = hex::encode(Sha256::digest(program));
    scratch.write(&format!("/var/cache/shimwright/tool/sha256-{digest}"), program);
}

#[tokio::test]
async fn a_kept_download_stands_in_for_its_own_url_and_for_no_other() {
    let scratch = Scratch::new();
    let install = async |payload: &Payload| {
        keep_download(&scratch, PROGRAM);
        apply(&scratch.host, &[Change::Install(name(), payload.clone())]).await
    };
    let mut first = served(PROGRAM, vec![whole(PROGRAM)]);
    install(&first).await.unwrap();
    first.debug = true;
    install(&first).await.unwrap();

    let next_release = served(PROGRAM, vec![whole(NEXT), whole(NEXT)]);
    assert_eq!(install(&next_release).await.unwrap_err().reason(), Reason::DigestMismatch);
    keep_download(&scratch, PROGRAM);
    let failure = scratch.host.download(&name(), &next_release).await.unwrap_err();
    assert_eq!(failure.reason(), Reason::DigestMismatch);

    install(&served(PROGRAM, vec![whole(PROGRAM)])).await.unwrap();
    assert_eq!(scratch.read("/opt/shimwright/tool/current/tool"), PROGRAM);
}

#[tokio::test]
async fn a_download_that_can_never_succeed_leaves_nothing() {
    let scratch = Scratch::new();
    let payload = served(PROGRAM, vec![whole(NEXT)]);
    let failure = scratch.host.download(&name(), &payload).await.unwrap_err();
    assert_eq!(failure.reason(), Reason::DigestMismatch);
    assert_eq!(scratch.files(), [""; 0]);
}

#[tokio::test]
async fn what_a_broken_download_got_goes_if_no_retry_comes() {
    let scratch = Scratch::new();
    let payload = served(PROGRAM, vec![answer(404, 0, "")]);
    let failure = scratch.host.download(&name(), &payload).await.unwrap_err();
    assert_eq!(failure.reason(), Reason::DownloadFailed);
    scratch.host.expire_downloads();
    let receipt =
        std::fs::File::open(scratch.path("/var/cache/shimwright/tool.incoming/receipt.json"));
    receipt.unwrap().set_modified(SystemTime::now() - Duration::from_secs(3600)).unwrap();
    scratch.host.expire_downloads();
    assert_eq!(scratch.files(), [""; 0]);
}

#[tokio::test]
async fn a_revision_that_a_newer_installer_staged_is_neither_overwritten_nor_removed() {
    let scratch = Scratch::new();
    let install = Change::Install(name(), served(PROGRAM, vec![whole(PROGRAM), whole(PROGRAM)]));
    apply(&scratch.host, std::slice::from_ref(&install)).await.unwrap();
    let inventory = "/opt/shimwright/tool/current/.shimwright-inventory.json";
    let newer = scratch.read(inventory).replacen('{', r#"{"checksums": {},"#, 1);
    scratch.write(inventory, &newer);
    for change in [install, Change::Remove(name())] {
        let refusal = apply(&scratch.host, &[change]).await.unwrap_err().to_string();
        assert!(refusal.contains("unknown field checksums"), "{refusal}");
        assert_eq!(scratch.read(inventory), newer);
    }
}

#[tokio::test]
async fn the_downloads_of_a_runtime_that_the_node_does_not_have_go_with_a_recovery() {
    let scratch = Scratch::new();
    keep_download(&scratch, PROGRAM);
    scratch.host.recover().await.unwrap();
    assert!(!scratch.path("/var/cache/shimwright").exists());
}
