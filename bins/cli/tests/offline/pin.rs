//! `pin`, with and without `--check` and `--update`.

use serde_json::json;

use crate::support::{Folder, MANIFEST, OF_ABC, manifest, serve, shimwright, stale};

const SHA512_OF_ABC: &str = "sha512:ddaf35a193617abacc417349ae20413112e6fa4e89a97ea20a9eeee64b55d39a2192992a274fc1a836ba3c23a3feebbd454d4423643ce80e2a9ac94fa54ca49f";

#[test]
fn pin_edits_the_file_in_place_or_not_at_all() {
    let folder = tempfile::tempdir().unwrap();
    let url = serve(&[("/tool", "abc")]) + "/tool";
    let path = folder.path().join("a.yaml");
    let pin = |text: &str| {
        std::fs::write(&path, text).unwrap();
        (
            shimwright(&["pin", "-f", path.to_str().unwrap()], "").code,
            std::fs::read_to_string(&path).unwrap(),
        )
    };
    let text = MANIFEST.replace("URL", &url);
    let pinned = format!("{text}      digest: {OF_ABC}\n");
    assert_eq!([pin(&text), pin(&pinned)], [(0, pinned.clone()), (0, pinned.clone())]);
    assert_eq!(shimwright(&["pin", "-f", "-"], &text).stdout, pinned);
    let broken = format!("{text}    - url: {url}-gone\n");
    assert_eq!(pin(&broken), (1, broken));
}

#[test]
fn pin_expands_debug_as_each_spec_sets_it() {
    let manifest = |debug: bool| {
        let url = serve(&[(format!("/{debug}").as_str(), "abc")]) + "/$(debug)";
        let text = MANIFEST.replace("name: a", &format!("name: debug-{debug}"));
        format!("{}  debug: {debug}\n", text.replace("URL", &url))
    };
    let pinned = shimwright(&["pin", "-f", "-"], &[true, false].map(manifest).join("---\n"));
    assert_eq!(pinned.stdout.matches(OF_ABC).count(), 2, "{}", pinned.stderr);
}

fn pinned(name: &str, url: &str, digest: &str) -> String {
    format!("{}      digest: {digest}\n", manifest(name, url))
}

#[test]
fn the_json_for_one_file_names_no_file() {
    let url = serve(&[("/tool", "abc")]) + "/tool";
    let folder = Folder::with(&[("a.yaml", manifest("a", &url))]);
    let printed = folder.run("pin -f a.yaml -o json").json();
    assert_eq!(printed, json!({"pinned": [{"source": url, "digest": OF_ABC}]}));
    assert!(folder.run("pin -f a.yaml").stdout.starts_with("a.yaml: no digest is missing"));
}

#[test]
fn check_tells_a_difference_from_a_source_that_is_gone_and_writes_nothing() {
    let url = serve(&[("/tool", "abc")]) + "/tool";
    let files = [
        ("differs.yaml", pinned("a", &url, &stale())),
        ("gone.yaml", pinned("b", &format!("{url}-gone"), OF_ABC)),
        ("long.yaml", pinned("c", &url, &SHA512_OF_ABC.to_uppercase())),
        ("on-node.yaml", pinned("d", "file:///a", OF_ABC)),
    ];
    let folder = Folder::with(&files);
    let codes =
        files.each_ref().map(|(name, _)| folder.run(&format!("pin --check -f {name}")).code);
    assert_eq!(codes, [4, 1, 0, 0]);

    let all = folder.run("pin --check -f . -o json");
    let artifacts = &all.json()["artifacts"];
    let results = [0_usize, 1, 2, 3].map(|index| artifacts[index]["result"].clone());
    assert_eq!(results, ["differs", "unreachable", "matches", "skipped"]);
    assert_eq!((all.code, artifacts[0]["found"].as_str()), (4, Some(OF_ABC)));
    assert!(folder.run("pin --check -f . -o yaml").stdout.contains("result: differs"));
    for (name, text) in &files {
        assert_eq!(folder.text(name), *text);
    }
}

#[test]
fn update_renews_a_digest_in_its_own_algorithm_and_says_so() {
    let url = serve(&[("/tool", "abc")]) + "/tool";
    let old = format!("sha512:{:0128}", 0);
    let text = |digest: &str| pinned("a", &url, &format!("'{digest}' # seen"));
    let folder = Folder::with(&[("a.yaml", text(&old)), ("b.yaml", pinned("b", &url, OF_ABC))]);
    let printed = folder.run("pin --update -f a.yaml b.yaml -o json").json();
    let renewed =
        json!({"file": "a.yaml", "source": url, "digest": SHA512_OF_ABC, "previous": old});
    assert_eq!(printed, json!({"pinned": [renewed]}));
    assert_eq!(folder.text("a.yaml"), text(SHA512_OF_ABC));
}

#[test]
fn an_images_digest_matches_while_its_tags_index_lists_it() {
    let media_type = "application/vnd.oci.image.manifest.v1+json";
    let listed = json!({"mediaType": media_type, "digest": OF_ABC, "size": 3});
    let index = json!({"schemaVersion": 2, "manifests": [listed]}).to_string();
    let registry = serve(&[("/v2/a/manifests/1", index.as_str())]).replace("http://", "");
    let text =
        |digest: &str| MANIFEST.replace("url: URL", &format!("image: {registry}/a:1@{digest}"));
    let folder = Folder::with(&[("listed.yaml", text(OF_ABC)), ("moved.yaml", text(&stale()))]);
    let pin = |args: &str| folder.run(&format!("pin --plain-http-registry {registry} {args}")).code;
    assert_eq!([pin("--check -f listed.yaml"), pin("--check -f moved.yaml")], [0, 4]);
    assert_eq!([pin("--update -f moved.yaml"), pin("--check -f moved.yaml")], [0, 0]);
}
