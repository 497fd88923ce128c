//! Which server is given which credential, and by which route a registry is asked.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use serde_json::{Value, json};
use shimwright_artifact::{Downloader, Error, Keyring, Location, NodeNetwork, Source};

use crate::downloads::direct;
use crate::server::{DEAD_END, Request, Server, answer};

const MANIFEST: &[u8] = br#"{"schemaVersion": 2}"#;

/// A registry that serves any manifest for the token `good`, and whose challenge names a scope of
/// its own. `grant` chooses the token that a login gets.
fn registry(grant: fn(&Request) -> Option<&'static str>) -> Server {
    Server::start(move |request| match (request.target(), request.header("authorization")) {
        (target, _) if target.starts_with("/token") => match grant(request) {
            Some(token) => answer(200, "", json!({"access_token": token}).to_string().as_bytes()),
            None => answer(401, "", b""),
        },
        (_, Some("Bearer good")) => answer(200, "", MANIFEST),
        (_, Some(_)) => answer(403, "", b""),
        (_, None) => answer(
            401,
            "www-authenticate: Bearer realm=\"/token\",service=\"s\",scope=\"repository:virtual/a:pull\"\r\n",
            b"",
        ),
    })
}

/// Resolves a tag at `server`. Each of `credentials` is the entry of a separate Docker config.
async fn resolve(server: &Server, credentials: &[Value]) -> Result<(), Error> {
    let mut network = direct();
    let mut keyring = Keyring::default();
    network.plain_http.push(server.host.clone());
    for credential in credentials {
        let config = json!({"auths": {&server.host: credential}}).to_string();
        keyring.append(Keyring::from_docker_config(&config)?);
    }
    let image = format!("{}/a:1", server.host);
    Downloader::new(&network)?.repository(&image, &keyring).resolve().await.map(drop)
}

fn password(password: &str) -> Value {
    json!({"username": "me", "password": password})
}

#[tokio::test]
async fn each_credential_is_tried_in_turn() {
    let server = registry(|request| match request.header("authorization")? {
        "Basic bWU6cHc=" => Some("good"),
        "Basic bWU6b3RoZXI=" => Some("of another team"),
        _ => None,
    });
    resolve(&server, &["expired", "other", "pw"].map(password)).await.unwrap();
    let refusal = resolve(&server, &["expired", "other"].map(password)).await;
    assert!(matches!(refusal, Err(Error::Refused(_))), "{refusal:?}");
}

#[tokio::test]
async fn a_credential_that_has_expired_does_not_hide_a_public_image() {
    let server = registry(|request| request.header("authorization").is_none().then_some("good"));
    resolve(&server, &[password("expired")]).await.unwrap();
    let asked =
        "/token?service=s&scope=repository%3Avirtual%2Fa%3Apull&scope=repository%3Aa%3Apull";
    assert_eq!(server.requests()[1].target(), asked);
}

#[tokio::test]
async fn an_identity_token_is_exchanged() {
    let server = registry(|request| {
        let form = "grant_type=refresh_token&client_id=shimwright&service=s\
            &scope=repository%3Avirtual%2Fa%3Apull+repository%3Aa%3Apull&refresh_token=a%2Bb";
        (request.header("body") == Some(form)).then_some("good")
    });
    // This is the entry that `az acr login` stores.
    resolve(&server, &[json!({"auth": "MDAwOg==", "identitytoken": "a+b"})]).await.unwrap();
}

#[tokio::test]
async fn a_registry_behind_a_redirect_gets_an_anonymous_token_and_no_credential() {
    let behind = registry(|_| Some("good"));
    let moved = format!("location: http://{}/v2/a/manifests/1\r\n", behind.host);
    let gateway = Server::start(move |request| match request.header("authorization") {
        Some("Basic bWU6cHc=") => answer(307, &moved, b""),
        _ => answer(401, "www-authenticate: Basic realm=\"g\"\r\n", b""),
    });
    resolve(&gateway, &[password("pw")]).await.unwrap();
    assert!(!format!("{:?}", behind.requests()).contains("Basic"));
}

#[tokio::test]
async fn the_nodes_sources_are_asked_from_the_node_as_its_config_says() {
    let [untrusted, mirror] = [(); 2].map(|()| Server::start(|_| answer(200, "", MANIFEST)));
    let sources = [(&untrusted, false), (&mirror, true)].map(|(server, serves_tags)| {
        let mut source = Source::new(Location::of(&format!("{}/a", server.host)));
        source.is_plain_http = true;
        source.serves_tags = serves_tags;
        source.stands_for = Some("r.example".to_owned());
        source.headers.push(("x-team".to_owned(), "ours".to_owned()));
        source
    });
    let mut node = NodeNetwork::default();
    let entries = Arc::new(AtomicUsize::new(0));
    // Nothing on the node's loopback goes through its proxy.
    node.environment.insert("HTTP_PROXY".to_owned(), DEAD_END.host.clone());
    let counter = Arc::clone(&entries);
    node.enter = Some(Arc::new(move || {
        counter.fetch_add(1, Ordering::SeqCst);
        Ok(())
    }));
    let downloader = Downloader::new(&direct()).unwrap();
    downloader
        .repository_on(&node, &sources, "r.example/a:1", &Keyring::default())
        .resolve()
        .await
        .unwrap();
    let asked = mirror.requests().remove(0);
    assert_eq!(
        (asked.target(), asked.header("x-team")),
        ("/v2/a/manifests/1?ns=r.example", Some("ours"))
    );
    assert_eq!((untrusted.requests().len(), entries.load(Ordering::SeqCst)), (0, 1));
}
