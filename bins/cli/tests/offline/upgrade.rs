//! `upgrade`.

use serde_json::{Value, json};

use crate::support::{Folder, OF_ABC, serve, stale};

/// crun, as a user has renamed it, edited it and pointed it at a mirror.
const EDITED: &str = r#"# Größe 1.20, from our mirror.
apiVersion: shimwright.dev/v1alpha1
kind: NodeRuntime
metadata: {name: small, labels: {kubernetes: "1.20"}}
spec:
  version: "VERSION"
  artifacts:
    - arch: amd64
      url: &url 'SERVER/k8s-1.20/VERSION/crun-VERSION-linux-amd64' # was 1.20
      digest: DIGEST
      to: crun
    - {arch: arm64, url: *url, digest: "DIGEST", to: crun}
    - {url: "SERVER/1.20/kubectl", digest: "STALE", to: kubectl}
  classes:
    - {name: small, ociRuntime: {path: crun}}
"#;

fn mirror() -> String {
    serve(&[("/k8s-1.20/1.21/crun-1.21-linux-amd64", "abc")])
}

/// The file at version 1.20, and at 1.21.
fn before_and_after(server: &str) -> [String; 2] {
    let text = EDITED.replace("SERVER", server).replace("STALE", &stale());
    [("1.20", stale()), ("1.21", OF_ABC.to_owned())]
        .map(|(version, digest)| text.replace("VERSION", version).replace("DIGEST", &digest))
}

fn utf16(text: &str, bytes_of: fn(u16) -> [u8; 2]) -> Vec<u8> {
    format!("\u{feff}{text}").encode_utf16().flat_map(bytes_of).collect()
}

fn as_json(text: &str) -> Value {
    serde_saphyr::from_str(text).unwrap()
}

#[test]
fn only_the_version_and_its_digests_change_however_the_file_was_saved() {
    let [before, after] = before_and_after(&mirror());
    let ways: &[fn(&str) -> Vec<u8>] = &[
        |text| text.into(),
        |text| text.replace('\n', "\r\n").into(),
        |text| text.replacen('\n', "\r\n", 6).into(),
        |text| text.replace('\n', " \n").into(),
        |text| text.replace(" # was", "\t# was").into(),
        |text| text.trim_end().into(),
        |text| format!("\u{feff}{text}").into(),
        |text| utf16(text, u16::to_le_bytes),
        |text| utf16(text, u16::to_be_bytes),
        |text| format!("---\napiVersion: v1\nkind: Namespace\n---\n{text}---\n").into(),
        |text| serde_json::to_string_pretty(&as_json(text)).unwrap().replace("  ", "\t").into(),
        |text| {
            json!({"apiVersion": "v1", "kind": "List", "items": [as_json(text)]}).to_string().into()
        },
    ];
    for (index, save) in ways.iter().enumerate() {
        let folder = Folder::with(&[("a.yaml", save(&before))]);
        let outcome = folder.run("upgrade -f a.yaml --version v1.21");
        assert_eq!(outcome.code, 0, "way {index}: {}", outcome.stderr);
        assert_eq!(folder.bytes("a.yaml"), save(&after), "way {index}");
    }
}

#[test]
fn a_file_with_no_version_field_gets_one_and_the_report_tells_the_rest() {
    let [before, after] = before_and_after(&mirror());
    let folder = Folder::with(&[("a.yaml", before.replace("  version: \"1.20\"\n", ""))]);
    let report = folder.run("upgrade -f a.yaml --version 1.21 -o json").json();
    assert_eq!(folder.text("a.yaml"), after);
    let runtime = &report["runtimes"][0];
    assert_eq!(json!([runtime["entry"], runtime["from"]]), json!(["crun", "1.20"]));
    assert_eq!(runtime["changes"][0], json!({"field": "spec.version", "from": null, "to": "1.21"}));
    assert_eq!(runtime["differsFromCatalog"], json!(["spec.classes[crun]"]));
    assert_eq!(
        runtime["notes"],
        json!(["spec.artifacts[2].url has 1.20 too, and was left as it is"])
    );
}

#[test]
fn the_default_is_the_catalogs_version() {
    let header = include_str!("../../catalog/crun.yaml").lines().nth(1).unwrap();
    let version = header.strip_prefix("# version: ").unwrap();
    let path = format!("/k8s-1.20/{version}/crun-{version}-linux-amd64");
    let [before, _] = before_and_after(&serve(&[(path.as_str(), "abc")]));
    let outcome = Folder::with(&[("other.txt", "")]).feed("upgrade -f - -o json", &before);
    assert_eq!(outcome.json()["spec"]["version"], version);
    assert!(outcome.stderr.contains("small moves from 1.20"), "{}", outcome.stderr);
}

#[test]
fn a_failed_download_or_a_doubt_changes_no_file() {
    let [good, _] = before_and_after(&mirror());
    let second = good.replace("name: small", "name: second");
    for (bad, code, words) in [
        (second.replace("k8s-1.20", "gone"), 1, "404"),
        (second.replace("version: \"1.20\"", "version: \"1.19\""), 2, "make them agree"),
        (second.replace("crun-1.20", "youki-1.20"), 2, "--runtime"),
        (second.clone() + "  sysctls: {a.b: *url}\n", 1, "set these by hand"),
    ] {
        let folder = Folder::with(&[("a.yaml", &good), ("b.yaml", &bad)]);
        let outcome = folder.run("upgrade -f . --version 1.21");
        assert!(outcome.code == code && outcome.stderr.contains(words), "{}", outcome.stderr);
        assert_eq!((folder.text("a.yaml"), folder.text("b.yaml")), (good.clone(), bad));
    }
}

#[test]
fn one_runtime_of_several_can_be_chosen() {
    let [before, after] = before_and_after(&mirror());
    let other = before.replace("name: small", "name: other");
    let folder = Folder::with(&[("a.yaml", format!("{other}---\n{before}"))]);
    assert_eq!(folder.run("upgrade -f a.yaml --version 1.21 --runtime typo").code, 2);
    assert_eq!(folder.run("upgrade -f a.yaml --version 1.21 --runtime small").code, 0);
    assert_eq!(folder.text("a.yaml"), format!("{other}---\n{after}"));
}
