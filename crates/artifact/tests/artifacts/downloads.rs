//! Downloads from web servers.

use std::path::Path;

use sha2::{Digest as _, Sha512};
use shimwright_artifact::{Digest, Downloader, Error, Keyring, Network, Selection, Store};

use crate::fixtures::{SCRIPT, Scratch, digest};
use crate::server::{DEAD_END, Server, answer};

/// A network that reaches only loopback. It names a proxy, so that the environment's proxy
/// variables have no say.
pub(crate) fn direct() -> Network {
    let mut network = Network::default();
    network.proxy = Some(DEAD_END.host.clone());
    network.no_proxy = vec!["127.0.0.0/8".to_owned()];
    network
}

async fn fetch(
    server: &Server,
    digest: &Digest,
    keyring: &Keyring,
    store: &Path,
) -> Result<Vec<String>, Error> {
    let url = format!("http://{}/tool?signature=hunter2", server.host).parse().unwrap();
    let verified =
        Downloader::new(&direct())?.fetch(&url, digest, keyring, &mut Store::new(store)).await?;
    let scratch = Scratch::new();
    scratch.tree().unpack(verified, &Selection::default()).map(|()| scratch.files())
}

async fn fetch_script(server: &Server, store: &Path) -> Result<Vec<String>, Error> {
    fetch(server, &digest(SCRIPT), &Keyring::default(), store).await
}

#[tokio::test]
async fn a_host_under_a_wildcard_goes_past_the_proxy() {
    let server = Server::start(|request| request.part_of(SCRIPT));
    let mut network = direct();
    network.no_proxy = vec!["*.localhost".to_owned()];
    let url = format!("http://{}/tool", server.host.replace("127.0.0.1", "localhost"));
    let cache = tempfile::tempdir().unwrap();
    let (url, mut store) = (url.parse().unwrap(), Store::new(cache.path()));
    let downloader = Downloader::new(&network).unwrap();
    downloader.fetch(&url, &digest(SCRIPT), &Keyring::default(), &mut store).await.unwrap();
    assert_eq!(server.requests().len(), 1);
}

#[tokio::test]
async fn a_download_is_checked_and_then_shared() {
    let server = Server::start(|request| request.part_of(SCRIPT));
    let cache = tempfile::tempdir().unwrap();
    let wrong =
        fetch(&server, &digest(b"other"), &Keyring::default(), &cache.path().join("a")).await;
    assert!(matches!(wrong, Err(Error::DigestMismatch { .. })));
    server.requests();
    let sha512 = format!("sha512:{}", hex::encode_upper(Sha512::digest(SCRIPT))).parse().unwrap();
    for owner in ["a", "a", "b"] {
        let files = fetch(&server, &sha512, &Keyring::default(), &cache.path().join(owner)).await;
        assert_eq!(files.unwrap(), ["tool=#!/bin/sh\n"]);
    }
    assert_eq!(server.requests().len(), 1);
}

#[tokio::test]
async fn a_download_resumes_where_it_broke_off() {
    let mut script = [Some(7), None, Some(0), Some(0)].into_iter();
    let server =
        Server::start(move |request| match (script.next().flatten(), request.part_of(SCRIPT)) {
            (Some(lost), whole) => whole[..whole.len() - lost].to_vec(),
            (None, _) => answer(404, "", b""),
        });
    let cache = tempfile::tempdir().unwrap();
    let failure = fetch_script(&server, &cache.path().join("a")).await.unwrap_err();
    assert!(failure.is_transient() && !failure.to_string().contains("hunter2"), "{failure}");
    fetch_script(&server, &cache.path().join("a")).await.unwrap();
    let requests = server.requests();
    assert_eq!(
        Vec::from_iter(requests.iter().map(|request| request.header("range"))),
        [None, Some("bytes=3-"), Some("bytes=3-")]
    );
}

#[tokio::test]
async fn a_part_that_an_earlier_process_left_is_resumed() {
    let server = Server::start(|request| request.part_of(SCRIPT));
    let cache = tempfile::tempdir().unwrap();
    let store = cache.path().join("a");
    let name = format!("{}.part", digest(SCRIPT)).replace(':', "-");
    std::fs::create_dir(&store).unwrap();
    std::fs::write(store.join(name), &SCRIPT[..3]).unwrap();
    assert_eq!(fetch_script(&server, &store).await.unwrap(), ["tool=#!/bin/sh\n"]);
    assert_eq!(server.requests()[0].header("range"), Some("bytes=3-"));
}

#[tokio::test]
async fn a_kept_file_that_is_damaged_is_fetched_anew() {
    let servers = [
        Server::start(|request| request.part_of(SCRIPT)),
        Server::start(|_| answer(200, "", SCRIPT)),
    ];
    for (server, damage) in
        servers.iter().flat_map(|server| [(server, "xx"), (server, "longer than the script")])
    {
        let cache = tempfile::tempdir().unwrap();
        let store = cache.path().join("a");
        std::fs::create_dir(&store).unwrap();
        std::fs::write(store.join(digest(SCRIPT).to_string().replace(':', "-")), damage).unwrap();
        assert_eq!(fetch_script(server, &store).await.unwrap(), ["tool=#!/bin/sh\n"]);
    }
}

#[tokio::test]
async fn a_token_reaches_no_hop_of_a_redirect_on_another_host() {
    let storage = Server::start(|request| match request.target() {
        "/first" => answer(307, "location: /second\r\n", b""),
        _ => request.part_of(SCRIPT),
    });
    let moved = format!("location: http://{}/first\r\n", storage.host);
    let server = Server::start(move |request| match request.target() {
        "/here" => answer(302, &moved, b""),
        _ => answer(301, "location: here\r\n", b""),
    });
    let keyring =
        Keyring::from_secret(&[("token".to_owned(), b"hunter2\n".to_vec())].into()).unwrap();
    let cache = tempfile::tempdir().unwrap();
    fetch(&server, &digest(SCRIPT), &keyring, &cache.path().join("a")).await.unwrap();
    assert_eq!(server.requests()[1].header("authorization"), Some("Bearer hunter2"));
    let elsewhere = storage.requests();
    assert!(elsewhere.len() == 2 && !format!("{elsewhere:?}").contains("hunter2"), "{elsewhere:?}");
}

#[tokio::test]
async fn a_short_rate_limit_is_waited_out_and_a_long_one_is_reported() {
    let mut waits = ["1", "", "600"].into_iter();
    let server = Server::start(move |request| match waits.next().unwrap() {
        "" => request.part_of(SCRIPT),
        seconds => answer(429, &format!("retry-after: {seconds}\r\n"), b""),
    });
    let caches = [(); 2].map(|()| tempfile::tempdir().unwrap());
    let start = std::time::Instant::now();
    fetch_script(&server, &caches[0].path().join("a")).await.unwrap();
    assert!(start.elapsed().as_secs() >= 1);
    let refusal = fetch_script(&server, &caches[1].path().join("a")).await.unwrap_err();
    assert!((600..=750).contains(&refusal.retry_after().unwrap().as_secs()), "{refusal}");
    assert_eq!(server.requests().len(), 3);
}

#[tokio::test]
async fn a_proxy_is_used_with_its_password() {
    let proxy = Server::start(|request| request.part_of(SCRIPT));
    let cache = tempfile::tempdir().unwrap();
    let mut network = Network::default();
    network.proxy = Some(format!("http://me:pw@{}", proxy.host));
    let url = "http://files.example/tool".parse().unwrap();
    let mut store = Store::new(&cache.path().join("a"));
    Downloader::new(&network)
        .unwrap()
        .fetch(&url, &digest(SCRIPT), &Keyring::default(), &mut store)
        .await
        .unwrap();
    let seen = proxy.requests().remove(0);
    assert_eq!(
        (seen.target(), seen.header("proxy-authorization")),
        (url.as_str(), Some("Basic bWU6cHc="))
    );
}

#[tokio::test]
async fn a_download_of_no_stated_length_resumes_too() {
    let server = Server::start(|request| match request.header("range") {
        None => [b"HTTP/1.1 200 -\r\n\r\n", &SCRIPT[..3]].concat(),
        Some(_) => request.part_of(SCRIPT),
    });
    fetch_script(&server, &tempfile::tempdir().unwrap().path().join("a")).await.unwrap();
    assert_eq!(server.requests().len(), 2);
}
