//! Several files and folders after `-f`.

use serde_json::Value;

use crate::support::{Folder, OF_ABC, manifest, serve};

fn runtime(name: &str) -> String {
    format!(
        "apiVersion: shimwright.dev/v1alpha1\nkind: NodeRuntime\nmetadata: {{name: {name}}}\nspec: {{}}\n"
    )
}

/// A GitOps repository.
fn repository() -> Folder {
    Folder::with(&[
        ("apps/b.YML", runtime("b")),
        ("apps/a.yaml", runtime("a")),
        ("apps/a.yaml.orig", runtime("a")),
        ("apps/deep/c.json", runtime("c")),
        ("apps/empty.yaml", String::new()),
        ("apps/kustomization.yaml", "resources: [a.yaml]".to_owned()),
        ("apps/pod.yaml", "{apiVersion: v1, kind: Pod}".to_owned()),
    ])
}

#[test]
fn files_and_folders_are_read_in_order_and_other_kinds_are_passed_over() {
    let folder = repository();
    let names = |paths: &str| {
        let report = folder.feed(&format!("validate -o json {paths}"), &runtime("d")).json();
        assert_eq!(report["faults"], Value::Array(Vec::new()));
        let runtimes = report["runtimes"].as_array().unwrap();
        String::from_iter(runtimes.iter().map(|runtime| runtime["name"].as_str().unwrap()))
    };
    assert_eq!(names("-f apps"), "ab");
    assert_eq!(names("-R -f ."), "abc");
    assert_eq!(names("-f apps/b.YML -f - -f apps"), "bda");
    assert_eq!(names("-f apps/kustomization.yaml apps/pod.yaml apps/a.yaml"), "a");
}

#[test]
fn another_tools_file_in_a_folder_is_passed_over_even_if_it_is_not_utf8() {
    let folder =
        Folder::with(&[("a.yaml", runtime("a").into_bytes()), ("b.yaml", b"# caf\xe9".to_vec())]);
    for command in ["validate", "pin", "mirror --to 127.0.0.1:1"] {
        let outcome = folder.run(&format!("{command} -f ."));
        assert_eq!(outcome.code, 0, "{command}: {}", outcome.stderr);
    }
}

#[test]
fn finding_no_runtime_is_an_error() {
    let folder = repository();
    for (args, words) in [
        ("plan -f .", "give -R"),
        ("pin -f apps/pod.yaml apps/empty.yaml", "there is no NodeRuntime"),
        ("pin -f apps/pod.yaml", "it holds no NodeRuntime"),
        ("import -f apps", "it holds no Shim"),
        ("validate -f - -", "only once"),
    ] {
        let outcome = folder.run(args);
        assert!(outcome.code == 2 && outcome.stderr.contains(words), "{args}: {}", outcome.stderr);
    }
}

#[test]
fn a_misspelt_kind_in_a_folder_is_refused() {
    let misspelt = runtime("b").replace("NodeRuntime", "NodeRuntme");
    let outcome = Folder::with(&[("a.yaml", runtime("a")), ("b.yaml", misspelt)]).run("plan -f .");
    assert!(outcome.code == 2 && outcome.stderr.contains("b.yaml"), "{}", outcome.stderr);
}

#[test]
fn one_name_in_two_files_is_refused_with_both() {
    let shim = "{apiVersion: runtime.kwasm.sh/v1alpha1, kind: Shim, metadata: {name: a}, spec: {fetchStrategy: {anonHttp: {location: 'https://example.com/a'}}}}";
    for (command, text) in
        [("plan", runtime("a")), ("pin", runtime("a")), ("import --offline", shim.to_owned())]
    {
        let folder = Folder::with(&[("one.yaml", &text), ("two.yaml", &text)]);
        let outcome = folder.run(&format!("{command} -f one.yaml two.yaml"));
        let names_both = outcome.stderr.contains("both one.yaml and two.yaml");
        assert!(outcome.code == 2 && names_both, "{}", outcome.stderr);
    }
}

#[test]
fn one_bad_file_keeps_all_files_as_they_are() {
    let url = serve(&[("/tool", "abc")]) + "/tool";
    let good = manifest("a", &url);
    let gone = manifest("b", &format!("{url}-gone"));
    let invalid = manifest("b", &url) + "  colour: red\n";
    for (bad, code) in [(gone, 1), (invalid, 2)] {
        let folder = Folder::with(&[("a.yaml", &good), ("b.yaml", &bad)]);
        assert_eq!(folder.run("pin -f .").code, code);
        assert_eq!((folder.text("a.yaml"), folder.text("b.yaml")), (good.clone(), bad));
    }
}

#[test]
fn standard_input_beside_a_file_has_standard_output_to_itself() {
    let url = serve(&[("/tool", "abc")]) + "/tool";
    let folder = Folder::with(&[("a.yaml", manifest("a", &url))]);
    let outcome = folder.feed("pin -f a.yaml -", &manifest("b", &url));
    let pinned = |name: &str| format!("{}      digest: {OF_ABC}\n", manifest(name, &url));
    assert_eq!((folder.text("a.yaml"), outcome.stdout), (pinned("a"), pinned("b")));
    assert!(outcome.stderr.contains("a.yaml"), "{}", outcome.stderr);
}
