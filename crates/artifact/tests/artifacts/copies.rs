//! Copies into a registry that hands out tokens.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard};

use serde_json::{Value, json};
use sha2::{Digest as _, Sha512};
use shimwright_artifact::{
    Architecture, CopiedFile, Copier, CopyError, CopySettings, Digest, Downloader, Error,
    ExistingTag, Keyring, Repository, Selection, Store, Verified,
};
use tar::EntryType::Regular;

use crate::downloads::direct;
use crate::fixtures::{SCRIPT, Scratch, archive, digest};
use crate::packages::package;
use crate::server::{Request, Server, answer};

const CHALLENGE: &str = "www-authenticate: Bearer realm=\"/token\"\r\n";

#[derive(Default)]
struct State {
    /// Each manifest and blob, by the path of its URL.
    documents: BTreeMap<String, Vec<u8>>,
    /// The one valid token. It expires as each upload begins.
    token: u32,
    /// Where uploads are to be sent, if that is not here.
    storage: Option<String>,
    /// Blobs whose next upload gets no answer.
    breaks: Vec<String>,
}

impl State {
    fn respond(&mut self, request: &Request) -> Vec<u8> {
        let (path, query) = request.target().split_once('?').unwrap_or((request.target(), ""));
        let sent = request.header("authorization").unwrap_or_default();
        if path == "/token" {
            let access = if query.contains("push") { "push" } else { "pull" };
            let grant = json!({"token": format!("{}-{access}", self.token)}).to_string();
            let status = if sent == "Basic bWU6cHc=" { 200 } else { 401 };
            return answer(status, "", grant.as_bytes());
        }
        let may_push = sent == format!("Bearer {}-push", self.token);
        let may_pull = may_push || sent == format!("Bearer {}-pull", self.token);
        match (request.method(), self.documents.get(path).cloned()) {
            _ if !may_pull => answer(401, CHALLENGE, b""),
            ("GET", Some(document)) => answer(200, "", &document),
            ("HEAD", Some(document)) => {
                let whole = answer(200, "", &document);
                whole[..whole.len() - document.len()].to_vec()
            }
            ("GET" | "HEAD", None) => answer(404, "", b""),
            _ if !may_push => answer(401, CHALLENGE, b""),
            ("POST", _) => {
                self.token += 1;
                let location = self.storage.as_deref().unwrap_or("1?state=s");
                answer(202, &format!("location: {location}\r\n"), b"")
            }
            _ => self.store(path, query, request.header("body").unwrap().as_bytes()),
        }
    }

    fn store(&mut self, path: &str, query: &str, body: &[u8]) -> Vec<u8> {
        let own = digest(body).to_string();
        if let Some(blobs) = path.strip_suffix("/uploads/1") {
            if self.breaks.pop_if(|broken| *broken == own).is_some() {
                return Vec::new();
            }
            assert_eq!(query, format!("state=s&digest={}", own.replace(':', "%3A")));
            self.documents.insert(format!("{blobs}/{own}"), body.to_vec());
            return answer(201, "", b"");
        }
        let (repository, _reference) = path.split_once("/manifests/").unwrap();
        let manifest: Value = serde_json::from_slice(body).unwrap();
        let lacks = |list: &str, kind: &str| {
            manifest[list].as_array().into_iter().flatten().any(|entry| {
                let digest = entry["digest"].as_str().unwrap();
                !self.documents.contains_key(&format!("{repository}/{kind}/{digest}"))
            })
        };
        if lacks("layers", "blobs") || lacks("manifests", "manifests") {
            return answer(400, "", br#"{"errors": [{"message": "blob unknown"}]}"#);
        }
        self.documents.insert(path.to_owned(), body.to_vec());
        self.documents.insert(format!("{repository}/manifests/{own}"), body.to_vec());
        answer(201, "", b"")
    }
}

/// A registry with no referrers API, for the user `me`.
struct Registry {
    server: Server,
    state: Arc<Mutex<State>>,
}

impl Registry {
    fn start() -> Self {
        let state = Arc::new(Mutex::new(State::default()));
        let shared = Arc::clone(&state);
        Self {
            server: Server::start(move |request| shared.lock().unwrap().respond(request)),
            state,
        }
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap()
    }

    /// Adds a blob to the repository `a`, and returns its descriptor.
    fn blob(&self, bytes: &[u8]) -> Value {
        let digest = digest(bytes).to_string();
        self.state().documents.insert(format!("/v2/a/blobs/{digest}"), bytes.to_vec());
        json!({"digest": digest, "size": bytes.len()})
    }

    /// Adds a manifest to the repository `a`, laid out as a copy that was parsed and written again
    /// would not be. Returns its descriptor.
    fn manifest(&self, tag: &str, mut manifest: Value) -> Value {
        manifest["schemaVersion"] = json!(2);
        let bytes = serde_json::to_vec_pretty(&manifest).unwrap();
        let digest = digest(&bytes).to_string();
        for reference in [tag, &digest] {
            self.state().documents.insert(format!("/v2/a/manifests/{reference}"), bytes.clone());
        }
        json!({"digest": digest})
    }

    /// Tags an index of two architectures as `1`. Each image's file holds `release` and its
    /// architecture.
    fn release(&self, release: &str) -> Digest {
        let images = ["amd64", "arm64"].map(|architecture| {
            let layer =
                self.blob(&archive(&[(Regular, "f", &format!("{release} {architecture}"))]));
            let mut entry =
                self.manifest("1", json!({"config": self.blob(b"{}"), "layers": [layer]}));
            entry["platform"] = json!({"os": "linux", "architecture": architecture});
            entry
        });
        self.manifest("1", json!({"manifests": images}))["digest"]
            .as_str()
            .unwrap()
            .parse()
            .unwrap()
    }

    /// The requests since the last call that would change the registry.
    fn writes(&self) -> usize {
        let requests = self.server.requests();
        requests.iter().filter(|request| ["POST", "PUT"].contains(&request.method())).count()
    }
}

/// A source and a target, and a client for both.
struct World {
    source: Registry,
    target: Registry,
    downloader: Downloader,
    keyring: Keyring,
    folder: tempfile::TempDir,
}

impl World {
    fn new() -> Self {
        let [source, target] = [(); 2].map(|()| Registry::start());
        let mut network = direct();
        let mut keyring = Keyring::default();
        for host in [&source.server.host, &target.server.host] {
            network.plain_http.push(host.clone());
            keyring.add(host, "me".to_owned(), "pw".to_owned());
        }
        let downloader = Downloader::new(&network).unwrap();
        Self { source, target, downloader, keyring, folder: tempfile::tempdir().unwrap() }
    }

    fn copier(&self) -> Copier {
        let prefix = format!("{}/gap", self.target.server.host).parse().unwrap();
        let scratch = self.folder.path().to_owned();
        self.downloader.copier(CopySettings::new(prefix, self.keyring.clone(), scratch))
    }

    fn original(&self) -> Repository {
        self.downloader.repository(&format!("{}/a:1", self.source.server.host), &self.keyring)
    }

    /// The path of the copy's repository in the target.
    fn path_of_copy(&self) -> String {
        format!("gap/{}/a", self.source.server.host.replace(':', "_"))
    }

    fn copy(&self) -> Repository {
        let name = format!("{}/{}:1", self.target.server.host, self.path_of_copy());
        self.downloader.repository(&name, &self.keyring)
    }

    async fn copy_image(&self, digest: &Digest, existing_tag: ExistingTag) {
        self.copier().copy_image(&mut self.original(), digest, existing_tag).await.unwrap();
    }

    async fn copy_file(&self, web: &Server, digest: &Digest) -> Result<CopiedFile, CopyError> {
        let url = format!("http://{}/v1/my%20tool?signature=hunter2", web.host).parse().unwrap();
        self.copier().copy_file(&url, digest, &Keyring::default()).await
    }

    fn store(&self) -> (tempfile::TempDir, Store) {
        let folder = tempfile::tempdir_in(self.folder.path()).unwrap();
        let store = Store::new(&folder.path().join("store"));
        (folder, store)
    }

    async fn pull(&self, mut repository: Repository, digest: &Digest) -> Verified {
        let (_folder, mut store) = self.store();
        repository.pull(digest, Architecture::Only("arm64"), &mut store).await.unwrap()
    }
}

fn web_server(file: &[u8]) -> Server {
    let file = file.to_vec();
    Server::start(move |request| request.part_of(&file))
}

fn files_of(verified: Verified) -> Vec<String> {
    let scratch = Scratch::new();
    scratch.tree().unpack(verified, &Selection::default()).unwrap();
    scratch.files()
}

#[tokio::test]
async fn an_index_keeps_its_digest_although_the_token_expires_in_each_upload() {
    let world = World::new();
    let index = world.source.release("first");
    world.copy_image(&index, ExistingTag::Move).await;
    assert_eq!(world.copy().resolve().await.unwrap(), index);
    assert_eq!(files_of(world.pull(world.copy(), &index).await), ["f=first arm64"]);
    assert_eq!(world.source.writes(), 0);
}

#[tokio::test]
async fn a_second_copy_sends_only_what_is_missing() {
    let world = World::new();
    let index = world.source.release("first");
    world.copy_image(&index, ExistingTag::Move).await;
    world.source.server.requests();
    world.target.server.requests();
    world.copy_image(&index, ExistingTag::Move).await;
    assert_eq!((world.source.server.requests().len(), world.target.writes()), (0, 0));

    let lost = digest(&archive(&[(Regular, "f", "first arm64")])).to_string();
    world.target.state().documents.retain(|path, _| !path.ends_with(&lost));
    world.target.state().breaks.push(lost.clone());
    world.copy_image(&index, ExistingTag::Move).await;
    let asked = world.source.server.requests();
    let mut blobs = asked.iter().filter(|request| request.target().contains("/blobs/"));
    assert!(blobs.all(|request| request.target().ends_with(&lost)));
    assert_eq!(files_of(world.pull(world.copy(), &index).await), ["f=first arm64"]);
}

#[tokio::test]
async fn an_image_keeps_a_tag_when_its_own_moves_and_a_pinned_one_moves_none() {
    let world = World::new();
    let [first, second] = ["first", "second"].map(|release| world.source.release(release));
    world.copy_image(&first, ExistingTag::Move).await;
    world.copy_image(&second, ExistingTag::Move).await;
    let kept = first.to_string().replace("sha256:", "/manifests/keep-");
    assert!(world.target.state().documents.keys().any(|path| path.ends_with(&kept)));
    world.copy_image(&first, ExistingTag::Keep).await;
    assert_eq!(world.copy().resolve().await.unwrap(), second);
}

#[tokio::test]
async fn a_copied_file_is_unpacked_as_its_download_is() {
    let world = World::new();
    // In an image, the first would be a whiteout, and the package would stay one file.
    let tarball = archive(&[(Regular, ".wh.a", "kept")]);
    let deb = package("data.tar", &archive(&[(Regular, "usr/b", "of the package")]));
    for (file, expected) in [
        (&tarball[..], ".wh.a=kept"),
        (&deb[..], "usr/b=of the package"),
        (SCRIPT, "my%20tool=#!/bin/sh\n"),
    ] {
        let web = web_server(file);
        let copied = world.copy_file(&web, &digest(file)).await.unwrap();
        let repository = world.downloader.repository(&copied.image, &world.keyring);
        assert_eq!(files_of(world.pull(repository, &copied.digest).await), [expected]);

        assert!(!format!("{:?}", world.target.server.requests()).contains("hunter2"));
        web.requests();
        assert_eq!(world.copy_file(&web, &digest(file)).await.unwrap(), copied);
        assert_eq!((web.requests().len(), world.target.writes()), (0, 0));
    }
}

#[tokio::test]
async fn a_file_is_checked_by_its_own_kind_of_digest_before_it_is_stored() {
    let world = World::new();
    let web = web_server(SCRIPT);
    let refusal = world.copy_file(&web, &digest(b"other")).await.unwrap_err();
    assert!(matches!(refusal, CopyError::Read(Error::DigestMismatch { .. })), "{refusal}");
    assert!(world.target.state().documents.values().all(|document| document == b"{}"));
    assert_eq!(world.folder.path().read_dir().unwrap().count(), 0);

    let sha512 = format!("sha512:{}", hex::encode(Sha512::digest(SCRIPT))).parse().unwrap();
    let copied = world.copy_file(&web, &sha512).await.unwrap();
    assert_eq!(world.copy_file(&web, &digest(SCRIPT)).await.unwrap(), copied);
}

#[tokio::test]
async fn a_wrong_login_fails_before_the_download() {
    let mut world = World::new();
    world.keyring = Keyring::default();
    world.keyring.add(&world.target.server.host, "me".to_owned(), "wrong".to_owned());
    let web = web_server(SCRIPT);
    let refusal = world.copy_file(&web, &digest(SCRIPT)).await.unwrap_err();
    assert!(matches!(refusal, CopyError::Push(_, Error::Refused(_))), "{refusal}");
    assert!(web.requests().is_empty());
}

#[tokio::test]
async fn an_upload_to_another_host_carries_no_login() {
    let world = World::new();
    let storage = Server::start(|_| answer(201, "", b""));
    world.target.state().storage = Some(format!("http://{}/upload", storage.host));
    // That host keeps nothing, so the registry refuses the manifest, in its own words.
    let refusal = world.copy_file(&web_server(SCRIPT), &digest(SCRIPT)).await.unwrap_err();
    assert!(refusal.to_string().contains("400 Bad Request: \"blob unknown\""), "{refusal}");
    let uploads = storage.requests();
    assert_eq!(uploads.len(), 2);
    assert!(uploads.iter().all(|upload| upload.header("authorization").is_none()));
}

#[tokio::test]
async fn signatures_of_both_layouts_join_those_that_the_copy_has() {
    // These are the digest and the bundle that cosign signed with the fixture's key.
    let signed: Digest =
        "sha256:f1565d520eaf7ddd2fc26bce69e4454ce5bbdc3b2dda9745514a80bb8b78e5b3".parse().unwrap();
    let key = include_str!("../fixtures/cosign.pub");
    let world = World::new();
    let source = &world.source;
    let referrers = signed.to_string().replace(':', "-");
    let signatures = format!("{referrers}.sig");
    let mut layer = source.blob(include_bytes!("../fixtures/bundle.json"));
    layer["mediaType"] = json!("application/vnd.dev.sigstore.bundle.v0.3+json");
    let bundle = source.manifest("bundle", json!({"layers": [layer]}));
    let report = source.manifest("report", json!({"layers": [source.blob(b"no signature")]}));
    source.manifest(&referrers, json!({"manifests": [bundle, report]}));
    for payload in [b"one", b"two"] {
        source.manifest(&signatures, json!({"layers": [source.blob(payload)]}));
        world.copier().copy_signatures(&mut world.original(), &signed).await.unwrap();
    }

    let (_folder, mut store) = world.store();
    world.copy().verify(&signed, key, &mut store).await.unwrap();
    let length = |tag: &str, list: &str| {
        let path = format!("/v2/{}/manifests/{tag}", world.path_of_copy());
        let bytes = world.target.state().documents[&path].clone();
        let manifest: Value = serde_json::from_slice(&bytes).unwrap();
        manifest[list].as_array().unwrap().len()
    };
    assert_eq!((length(&signatures, "layers"), length(&referrers, "manifests")), (2, 1));
}

#[tokio::test]
async fn every_page_of_tags_is_read() {
    let server = Server::start(|request| match request.target() {
        "/v2/a/tags/list" => {
            answer(200, "link: </v2/a/tags/list?last=1>; rel=\"next\"\r\n", br#"{"tags": ["1"]}"#)
        }
        _ => answer(200, "", br#"{"tags": ["2"]}"#),
    });
    let mut network = direct();
    network.plain_http.push(server.host.clone());
    let name = format!("{}/a", server.host);
    let mut repository = Downloader::new(&network).unwrap().repository(&name, &Keyring::default());
    assert_eq!(repository.tags().await.unwrap(), ["1", "2"]);
}
