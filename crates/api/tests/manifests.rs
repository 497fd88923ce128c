//! Manifests as people write them, and the revisions that they get.
#![cfg(test)]

use shimwright_api::{Arch, MAX_MANIFEST_BYTES, Payload, parse_manifests};

const DIGEST: &str = "sha256:e3b0c44298fc1c149afbf4c8996fb92427ae41e4649b934ca495991b7852b855";

fn manifest(spec: &str) -> String {
    let spec = spec.replace("DIGEST", DIGEST);
    format!(
        "apiVersion: shimwright.dev/v1alpha1\nkind: NodeRuntime\nmetadata: {{name: a}}\nspec: {spec}\n"
    )
}

fn payload(spec: &str) -> Payload {
    parse_manifests(&manifest(spec)).unwrap().remove(0).payload
}

fn refusal(text: &str) -> String {
    parse_manifests(text).unwrap_err().to_string()
}

const SMALLEST: &str =
    "{artifacts: [{url: 'https://example.com/crun', digest: 'DIGEST', to: crun}],
  classes: [{name: crun, ociRuntime: {path: crun}}]}";

/// Revisions are stored in clusters and on nodes. If this fails, change the code, not the values.
#[test]
fn revisions_never_change() {
    let full = "{artifacts: [{url: 'file:///a.tar', digest: 'DIGEST', arch: arm64}], classes: [
      {name: a, handler: h, shim: {path: bin/shim, type: io.containerd.a.v2}, configFile: a.toml,
       privilegedWithoutHostDevices: true, verify: Handler,
       containerd: {options: {b: true, i: 1, f: 1.5, s: $(root), l: [x], t: {k: v}},
                    podAnnotations: [p.*], containerAnnotations: [c.*]}},
      {name: b, existing: {}}]}";
    insta::assert_snapshot!(payload(SMALLEST).revision(), @"40b0de1f34a024c2");
    insta::assert_snapshot!(payload(full).revision(), @"8da680fa379b2a66");
}

#[test]
fn only_what_reaches_a_node_counts_in_a_revision() {
    let plain = payload("{classes: [{name: a, existing: {}}, {name: b, existing: {}}]}");
    let dressed = payload(
        "{nodeSelector: {matchLabels: {pool: vm}}, rollout: {maxUnavailable: 3}, classes: [
          {name: z, handler: b, existing: {}, aliases: [x], overhead: {cpu: 1}, verify: Sandbox},
          {name: a, existing: {}, tolerations: [{operator: Exists}]}]}",
    );
    assert_eq!(plain.revision(), dressed.revision());
    assert_ne!(plain.revision(), payload("{classes: [{name: a, existing: {}}]}").revision());
}

#[test]
fn a_version_is_text_and_no_part_of_the_revision() {
    let with_version =
        |version: &str| SMALLEST.replacen('{', &format!("{{version: {version}, "), 1);
    assert_eq!(payload(&with_version("'1.20'")).revision(), payload(SMALLEST).revision());
    insta::assert_snapshot!(
        refusal(&manifest(&with_version("1.20"))),
        @r#"document 1: spec.version: must be text, and YAML reads this as a number; put it in quotes, as in version: "1.20""#
    );
}

#[test]
fn spellings_of_a_digest_and_an_architecture_are_one_revision() {
    let revision = |digest: &str, arch: &str| {
        let artifact = format!("{{url: 'file:///a', digest: '{digest}', arch: {arch}}}");
        payload(&format!("{{artifacts: [{artifact}], classes: [{{name: a, existing: {{}}}}]}}"))
            .revision()
    };
    assert_eq!(revision(DIGEST, "amd64"), revision(&DIGEST.to_uppercase(), "x86_64"));
}

#[test]
fn a_node_takes_its_own_and_the_common_artifacts() {
    let payload = payload(
        "{classes: [{name: a, existing: {}}], artifacts: [
          {url: 'file:///x86', digest: 'DIGEST', arch: amd64},
          {url: 'file:///arm', digest: 'DIGEST', arch: arm64}, {url: 'file:///any', digest: 'DIGEST'}]}",
    );
    let urls: Vec<_> = payload
        .artifacts_for(Arch::Arm64)
        .unwrap()
        .iter()
        .map(|artifact| artifact.url.as_ref().unwrap().as_str())
        .collect();
    assert_eq!(urls, ["file:///arm", "file:///any"]);
    assert_eq!(payload.artifacts_for(Arch::S390x), None);
}

#[test]
fn every_way_of_saving_a_manifest_reads_the_same() {
    let clean = manifest(SMALLEST);
    let expected = parse_manifests(&clean).unwrap();
    let json = serde_saphyr::from_str::<serde_json::Value>(&clean).unwrap();
    for text in [
        clean.replace('\n', "\r\n"),
        format!("\u{feff}{clean}"),
        format!("# a comment\n---\n{clean}---\n# nothing\n"),
        format!("apiVersion: v1\nkind: Namespace\nmetadata: {{name: n}}\n---\n{clean}"),
        format!("{clean}status: {{revision: x}}\n").replace("name: a", "name: a, uid: u"),
        clean.replace("{artifacts", "{nodeSelector: null, artifacts"),
        serde_json::to_string_pretty(&json).unwrap().replace("  ", "\t"),
        serde_json::json!({"apiVersion": "v1", "kind": "List", "items": [json]}).to_string(),
    ] {
        assert_eq!(parse_manifests(&text).unwrap(), expected, "{text}");
    }
}

#[test]
fn a_refusal_names_the_cause() {
    let class = |fields: &str| refusal(&manifest(&format!("{{classes: [{{name: a, {fields}}}]}}")));
    let beside = |fields: &str| {
        refusal(&manifest(&format!("{{classes: [{{name: a, existing: {{}}}}], {fields}}}")))
    };
    let refusals = [
        class("ociRuntme: {path: a}"),
        class("shim: {pth: a}"),
        class("shim: {path: ../a}"),
        class("shim: {path: /a}, existing: {}"),
        class("existing: {}, configFile: a"),
        class("ociRuntime: {path: a}, configFile: a"),
        class("existing: {}, aliases: [a]"),
        class("existing: {}}, {name: b, handler: a, existing: {}"),
        class("existing: {}, overhead: {memory: 1MB}"),
        class("existing: {}, tolerations: [{value: a}]"),
        class("shim: {path: a}, containerd: {options: {a: null}}"),
        class("shim: {path: a}"),
        class("existing: {}, overhead: {cpus: 1}"),
        class("ociRuntime: {path: /a}, containerd: {options: {BinaryName: b}}"),
        beside("artifacts: [{image: a/b, url: 'file:///a'}]"),
        beside("artifacts: [{image: 'https://example.com/a:1'}]"),
        beside("artifacts: [{url: 'file:///a'}]"),
        beside("artifacts: [{image: a/b, signature: {cosignKey: '-----BEGIN PRIVATE KEY-----'}}]"),
        beside("files: [{path: a, content: b, copyFrom: c}]"),
        beside("links: [{path: /opt/a, target: .}]"),
        beside("requires: {kernel: '('}"),
        beside("requires: {containerd: latest}"),
        beside("requires: {cgroupVersion: 3}"),
        beside("requires: {cgroupVersionFor: systemd}"),
        beside("files: [{path: a, content: b}], replaceContainerd: {path: .}"),
        beside("hooks: {preInstall: {command: []}}"),
        beside(
            "snapshotters: [{name: a, command: [/a], socket: /s}, {name: b, command: [/b], socket: /s}]",
        ),
        refusal(&manifest("{kernelModules: {mappings: []}}")),
        refusal(&manifest(
            "{kernelModules: {mappings: [{regexp: ., image: a, load: [{name: a, parameters: {b: 'c\" d=e'}}]}]}}",
        )),
        refusal(&manifest(
            "{kernelModules: {mappings: [{regexp: ., image: a, load: [{name: a-b}, {name: a_b}]}]}}",
        )),
        refusal(&manifest("{devicePlugin: {resource: kubernetes.io/a, count: 1}}")),
        refusal(&manifest(&SMALLEST.replace("DIGEST", "abc"))),
        refusal(&manifest(SMALLEST).replace("name: a", "name: A")),
        refusal(&manifest(SMALLEST).replace("v1alpha1", "v1")),
        refusal(&format!("{0}---\n{0}", manifest(SMALLEST))),
        refusal("just words"),
        refusal(""),
        refusal(&" ".repeat(MAX_MANIFEST_BYTES + 1)),
    ];
    insta::assert_snapshot!(refusals.join("\n"));
}

#[test]
fn a_syntax_error_names_its_line_and_quotes_no_other() {
    let message = refusal("password: hunter2\nlist: [}\n");
    assert!(message.contains("line 2") && !message.contains("hunter2"), "{message}");
}

#[test]
fn a_number_is_read_as_kubectl_reads_it() {
    let with = |mode: &str| {
        payload(&format!(
            "{{classes: [{{name: a, shim: {{path: /a}}, containerd: {{options: {{m: {mode}}}}}}}]}}"
        ))
    };
    assert_eq!(with("0755"), with("493"));
}

#[test]
fn a_digest_holds_for_every_artifact_of_its_image() {
    let manifest = format!(
        "{{apiVersion: shimwright.dev/v1alpha1, kind: NodeRuntime, metadata: {{name: a}}, spec: {{
            artifacts: [{{image: 'a:1'}}, {{image: 'a:1', digest: 'sha256:{}'}}],
            classes: [{{name: a, existing: {{}}}}]}}}}",
        "0".repeat(64)
    );
    assert_eq!(
        shimwright_api::parse_manifests(&manifest).unwrap()[0].payload.unpinned().count(),
        0
    );
}

#[test]
fn resources_that_no_pod_could_have_are_refused_before_any_node_is_changed() {
    for (resources, words) in [
        ("{limits: {memory: 128m}}", "at least 16Mi"),
        ("{requests: {cpu: 200m}, limits: {cpu: 100m}}", "no more than its limits"),
        ("{requests: {nvidia.com/gpu: 1}}", "needs a limit"),
    ] {
        let manifest = format!(
            "{{apiVersion: shimwright.dev/v1alpha1, kind: NodeRuntime, metadata: {{name: a}},
              spec: {{classes: [{{name: a, existing: {{}}, probe: {{resources: {resources}}}}}]}}}}"
        );
        let error = shimwright_api::parse_manifests(&manifest).unwrap_err().to_string();
        assert!(error.contains(words), "{error}");
    }
}
