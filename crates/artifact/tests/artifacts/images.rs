//! Images, from a registry that hands out tokens.

use std::collections::BTreeMap;

use serde_json::{Value, json};
use shimwright_artifact::{Architecture, Downloader, Error, Keyring, Network, Selection, Store};
use tar::EntryType::{Char, Directory, Link, Regular, Symlink};

use crate::downloads::direct;
use crate::fixtures::{SCRIPT, Scratch, archive, digest};
use crate::server::{Server, answer};

/// A registry's content: each document, by the last part of its URL.
#[derive(Default)]
struct Registry {
    documents: BTreeMap<String, Vec<u8>>,
}

impl Registry {
    fn add(&mut self, bytes: &[u8]) -> Value {
        self.documents.insert(digest(bytes).to_string(), bytes.to_vec());
        json!({"digest": digest(bytes).to_string()})
    }

    /// Adds a manifest or an index, and moves the tag `1` to it.
    fn tag(&mut self, mut document: Value) -> Value {
        document["schemaVersion"] = json!(2);
        self.documents.insert("1".to_owned(), document.to_string().into());
        self.add(document.to_string().as_bytes())
    }

    fn image(&mut self, architecture: &str, layers: &[Vec<u8>]) -> Value {
        let platform = json!({"os": "linux", "architecture": architecture});
        let mut config = self.add(platform.to_string().as_bytes());
        config["mediaType"] = json!("application/vnd.oci.image.config.v1+json");
        let layers: Vec<_> = layers.iter().map(|layer| self.add(layer)).collect();
        let mut descriptor = self.tag(json!({"config": config, "layers": layers}));
        descriptor["platform"] = platform;
        descriptor
    }

    /// Starts the registry. Each token that it hands out is good for one request.
    fn serve(self) -> Server {
        let mut token = 0;
        Server::start(move |request| match (request.target(), request.header("authorization")) {
            ("/login?service=lab&scope=repository%3Ateam%2Fa%3Apull", Some("Basic bWU6cHc=")) => {
                answer(200, "", json!({"access_token": token.to_string()}).to_string().as_bytes())
            }
            (target, Some(sent)) if sent == format!("Bearer {token}") => {
                token += 1;
                self.documents
                    .get(target.rsplit('/').next().unwrap())
                    .map_or(answer(404, "", b""), |document| request.part_of(document))
            }
            _ => {
                let realm = format!("http://{}/login", request.header("host").unwrap());
                answer(
                    401,
                    &format!("www-authenticate: Bearer realm=\"{realm}\",service=\"lab\"\r\n"),
                    b"",
                )
            }
        })
    }
}

async fn pull_by_way_of(
    mut network: Network,
    server: &Server,
    password: &str,
    architecture: Architecture<'_>,
) -> Result<Vec<String>, Error> {
    network.plain_http.push(server.host.clone());
    let mut keyring = Keyring::default();
    keyring.add(&server.host, "me".to_owned(), password.to_owned());
    let cache = tempfile::tempdir().unwrap();
    let scratch = Scratch::new();
    let mut repository =
        Downloader::new(&network)?.repository(&format!("{}/team/a:1", server.host), &keyring);
    let pinned = repository.resolve().await?;
    let verified =
        repository.pull(&pinned, architecture, &mut Store::new(&cache.path().join("a"))).await?;
    let mut tree = scratch.tree();
    tree.unpack(verified, &Selection::default())?;
    tree.finish().map(|()| scratch.files())
}

async fn pull(server: &Server, architecture: Architecture<'_>) -> Result<Vec<String>, Error> {
    pull_by_way_of(direct(), server, "pw", architecture).await
}

fn one_file(content: &str) -> [Vec<u8>; 1] {
    [archive(&[(Regular, "file", content)])]
}

#[tokio::test]
async fn an_image_under_a_new_name_is_asked_for_and_a_new_tag_must_have_the_digest() {
    let release = |content| {
        let mut registry = Registry::default();
        let image = registry.image("amd64", &one_file(content));
        let index = registry.tag(json!({"manifests": [image]}));
        let digests =
            [index, image].map(|entry| entry["digest"].as_str().unwrap().parse().unwrap());
        (registry.serve(), digests)
    };
    let (first, [index, image]) = release("1");
    let (mirror, _) = release("1");
    let (next, _) = release("2");
    let open = |server: &Server| {
        let mut network = direct();
        let mut keyring = Keyring::default();
        network.plain_http.push(server.host.clone());
        keyring.add(&server.host, "me".to_owned(), "pw".to_owned());
        Downloader::new(&network)
            .unwrap()
            .repository(&format!("{}/team/a:1", server.host), &keyring)
    };
    let cache = tempfile::tempdir().unwrap();
    let pull = async |server| {
        let mut store = Store::new(&cache.path().join("a"));
        open(server).pull(&index, Architecture::Only("amd64"), &mut store).await
    };
    pull(&first).await.unwrap();
    first.requests();
    pull(&first).await.unwrap();
    assert!(first.requests().is_empty());
    assert!(pull(&next).await.unwrap_err().is_not_found());
    pull(&mirror).await.unwrap();
    assert!(mirror.requests().iter().all(|request| !request.target().contains("/blobs/")));

    let refusal = open(&next).ensure_new_tag_has(&index, "example.com/a:0").await;
    assert!(matches!(refusal, Err(Error::DigestMismatch { .. })), "{refusal:?}");
    open(&next).ensure_new_tag_has(&index, "example.com/a:1").await.unwrap();
    for digest in [&index, &image] {
        open(&mirror).ensure_new_tag_has(digest, "example.com/a:0").await.unwrap();
    }
}

#[tokio::test]
async fn layers_hide_and_delete_what_is_beneath_them() {
    let lower = archive(&[
        (Regular, "kept", "lower"),
        (Regular, "replaced", "lower"),
        (Link, "twin", "replaced"),
        (Regular, "deleted/file", "lower"),
        (Regular, "opaque/old", "lower"),
        (Regular, "merged/old", "lower"),
        (Regular, "was-folder/file", "lower"),
        (Regular, "was-file", "lower"),
        (Regular, "again/old", "lower"),
    ]);
    let middle = archive(&[
        (Regular, "./replaced", "middle"),
        (Regular, ".wh.deleted", ""),
        (Regular, ".wh.again", ""),
        (Regular, "opaque/new", "middle"),
        (Regular, "opaque/.wh..wh..opq", ""),
        (Directory, "merged", ""),
        (Regular, "was-folder", "middle"),
        (Regular, "was-file/file", "middle"),
    ]);
    let upper = archive(&[(Regular, "again/new", "upper"), (Symlink, "merged/absolute", "/kept")]);
    let mut registry = Registry::default();
    registry.image("amd64", &[lower, middle, archive(&[]), upper]);
    assert_eq!(
        pull(&registry.serve(), Architecture::Only("amd64")).await.unwrap().join(" "),
        "again/new=upper kept=lower merged/absolute=lower merged/old=lower opaque/new=middle replaced=middle twin=lower was-file/file=middle was-folder=middle"
    );
}

#[tokio::test]
async fn an_index_gives_each_architecture_its_own_image() {
    let mut registry = Registry::default();
    let mut manifests = ["unknown", "amd64", "amd64", "arm64"]
        .map(|architecture| registry.image(architecture, &one_file(architecture)));
    manifests[1] = registry.image("amd64", &one_file("for newer processors"));
    manifests[1]["platform"]["variant"] = json!("v3");
    registry.tag(json!({"manifests": manifests}));
    let server = registry.serve();
    for architecture in ["amd64", "arm64"] {
        assert_eq!(
            pull(&server, Architecture::Only(architecture)).await.unwrap(),
            [format!("file={architecture}")]
        );
    }
    assert!(matches!(
        pull(&server, Architecture::Preferably("s390x")).await,
        Err(Error::NoPlatform(_))
    ));
}

#[tokio::test]
async fn a_lone_image_of_another_architecture_is_taken_only_on_request() {
    let mut registry = Registry::default();
    registry.image("arm64", &one_file("data"));
    let server = registry.serve();
    assert!(matches!(pull(&server, Architecture::Only("amd64")).await, Err(Error::NoPlatform(_))));
    assert_eq!(pull(&server, Architecture::Preferably("amd64")).await.unwrap(), ["file=data"]);
}

#[tokio::test]
async fn a_layer_that_is_a_program_keeps_its_title() {
    let mut registry = Registry::default();
    let mut layer = registry.add(SCRIPT);
    layer["annotations"] = json!({"org.opencontainers.image.title": "tool"});
    registry.tag(json!({"layers": [layer]}));
    assert_eq!(
        pull(&registry.serve(), Architecture::Only("amd64")).await.unwrap(),
        ["tool=#!/bin/sh\n"]
    );
}

#[tokio::test]
async fn each_titled_layer_of_an_artifact_is_a_file() {
    let mut registry = Registry::default();
    let layers =
        [("tool", SCRIPT), ("etc/tool.toml", b"a = 1"), ("empty", b"")].map(|(title, content)| {
            let mut layer = registry.add(content);
            layer["annotations"] = json!({"org.opencontainers.image.title": title});
            layer
        });
    registry.tag(json!({"layers": layers}));
    assert_eq!(
        pull(&registry.serve(), Architecture::Only("amd64")).await.unwrap(),
        ["empty=", "etc/tool.toml=a = 1", "tool=#!/bin/sh\n"]
    );
}

#[tokio::test]
async fn every_layer_that_containerd_takes_is_taken() {
    let unpadded = archive(&[(Regular, "unpadded", "12345")])[..512 + 5].to_vec();
    let mut header = tar::Header::new_old();
    header.set_size(3);
    header.set_mode(0o644);
    let mut without_magic = tar::Builder::new(Vec::new());
    without_magic.append_data(&mut header, "old", &b"old"[..]).unwrap();
    let top = archive(&[(Char, "dev/null", ""), (Link, "twin", "unpadded")]);
    let mut registry = Registry::default();
    registry
        .image("amd64", &[unpadded.clone(), Vec::new(), without_magic.into_inner().unwrap(), top]);
    assert_eq!(
        pull(&registry.serve(), Architecture::Only("amd64")).await.unwrap(),
        ["old=old", "twin=12345", "unpadded=12345"]
    );

    let mut registry = Registry::default();
    registry.image("amd64", &[unpadded[..512 + 4].to_vec()]);
    let cut_short = pull(&registry.serve(), Architecture::Only("amd64")).await;
    assert!(matches!(cut_short, Err(Error::Damaged(_))), "{cut_short:?}");
}

#[tokio::test]
async fn a_signature_on_a_later_page_of_referrers_counts() {
    let signed = "sha256:f1565d520eaf7ddd2fc26bce69e4454ce5bbdc3b2dda9745514a80bb8b78e5b3";
    let mut registry = Registry::default();
    let mut bundle = registry.add(include_bytes!("../fixtures/bundle.json"));
    bundle["mediaType"] = json!("application/vnd.dev.sigstore.bundle.v0.3+json");
    let referrer = registry.tag(json!({"layers": [bundle]}));
    registry.tag(json!({"manifests": [referrer]}));
    let server = Server::start(move |request| match request.target().rsplit('/').next().unwrap() {
        name if name == signed => {
            answer(200, "link: </v2/a/1>; rel=\"next\"\r\n", br#"{"schemaVersion": 2}"#)
        }
        name => registry
            .documents
            .get(name)
            .map_or(answer(404, "", b""), |found| request.part_of(found)),
    });
    let mut network = direct();
    let cache = tempfile::tempdir().unwrap();
    network.plain_http.push(server.host.clone());
    let mut repository = Downloader::new(&network)
        .unwrap()
        .repository(&format!("{}/a:1", server.host), &Keyring::default());
    let key = include_str!("../fixtures/cosign.pub");
    repository.verify(&signed.parse().unwrap(), key, &mut Store::new(cache.path())).await.unwrap();
}

#[tokio::test]
async fn a_layer_that_was_swapped_is_refused() {
    let mut registry = Registry::default();
    registry.image("amd64", &one_file("good"));
    registry
        .documents
        .insert(digest(&one_file("good")[0]).to_string(), one_file("evil")[0].clone());
    assert!(matches!(
        pull(&registry.serve(), Architecture::Only("amd64")).await,
        Err(Error::DigestMismatch { .. })
    ));
}

#[tokio::test]
async fn a_mirror_that_lacks_the_image_is_passed_over_and_gets_no_password() {
    let mut registry = Registry::default();
    registry.image("amd64", &one_file("data"));
    let server = registry.serve();
    let mirror = Server::start(|_| answer(401, "www-authenticate: Basic realm=\"m\"\r\n", b""));
    let mut network = direct();
    network.mirrors.push(format!("{}={}/copy", server.host, mirror.host).parse().unwrap());
    network.plain_http.push(mirror.host.clone());
    let pull = async |password| {
        pull_by_way_of(network.clone(), &server, password, Architecture::Only("amd64")).await
    };
    assert_eq!(pull("pw").await.unwrap(), ["file=data"]);
    let asked = mirror.requests();
    assert_eq!(asked[0].target(), "/v2/copy/team/a/manifests/1");
    assert!(asked.iter().all(|request| request.header("authorization").is_none()));

    let refusal = pull("hunter2").await.unwrap_err().to_string();
    assert!(
        [&mirror.host, &server.host, "secretRef"].iter().all(|words| refusal.contains(words)),
        "{refusal}"
    );
    assert!(!refusal.contains("hunter2"));
}

#[tokio::test]
async fn a_registry_that_is_busy_does_not_make_an_image_unsigned() {
    let [bare, busy] = [404, 429].map(|status| {
        Server::start(move |request| {
            answer(if request.target().contains("/referrers/") { status } else { 404 }, "", b"")
        })
    });
    let verify = async |origin: &Server| {
        let mut network = direct();
        network.plain_http = vec![bare.host.clone(), busy.host.clone()];
        network.mirrors.push(format!("{}={}", origin.host, bare.host).parse().unwrap());
        let image = format!("{}/a:1", origin.host);
        let cache = tempfile::tempdir().unwrap();
        let mut repository =
            Downloader::new(&network).unwrap().repository(&image, &Keyring::default());
        let key = include_str!("../fixtures/cosign.pub");
        repository.verify(&digest(SCRIPT), key, &mut Store::new(cache.path())).await.unwrap_err()
    };
    assert!(matches!(verify(&bare).await, Error::Unsigned { .. }));
    assert!(verify(&busy).await.is_transient());
}
