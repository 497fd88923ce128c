//! The commands that need no cluster.
#![cfg(test)]

use std::io::{Read, Write};
use std::process::{Command, Output, Stdio};

const MANIFEST: &str = "# Mine.
apiVersion: shimwright.dev/v1alpha1
kind: NodeRuntime
metadata: {name: a}
spec:
  artifacts:
    - url: URL # the tool
";
const OF_ABC: &str = "sha256:ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad";

/// How a run of the command ended.
struct Outcome {
    code: i32,
    stdout: String,
    stderr: String,
}

fn run(program: &str, args: &[&str], input: &str) -> Outcome {
    let mut command = Command::new(program);
    command.args(args).env_clear().env("KUBECONFIG", "/nonexistent");
    let mut child = command
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()
        .unwrap();
    drop(child.stdin.take().unwrap().write_all(input.as_bytes()));
    let Output { status, stdout, stderr } = child.wait_with_output().unwrap();
    Outcome {
        code: status.code().unwrap(),
        stdout: String::from_utf8(stdout).unwrap(),
        stderr: String::from_utf8(stderr).unwrap(),
    }
}

fn shimwright(args: &[&str], input: &str) -> Outcome {
    run(env!("CARGO_BIN_EXE_shimwright"), args, input)
}

/// The URL of a server that has `abc` at `/tool`, and nothing else.
fn serve() -> String {
    serve_at("/tool")
}

/// The URL of a server that has `abc` at `path`, and nothing else.
fn serve_at(path: &str) -> String {
    let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}{path}", listener.local_addr().unwrap());
    let wanted = format!("GET {path} ");
    std::thread::spawn(move || {
        for mut stream in listener.incoming().flatten() {
            let mut request = [0; 4096];
            let status =
                if stream.read(&mut request).is_ok() && request.starts_with(wanted.as_bytes()) {
                    200
                } else {
                    404
                };
            drop(write!(
                stream,
                "HTTP/1.1 {status} -\r\nconnection: close\r\ncontent-length: 3\r\n\r\nabc"
            ));
        }
    });
    url
}

#[test]
fn init_prints_the_entry_and_never_a_digest_of_another_version() {
    let file = include_str!("../catalog/crun.yaml");
    let entry = &file[file.find("# crun,").unwrap()..];
    let plain = shimwright(&["init", "crun"], "");
    assert_eq!((plain.code, plain.stdout.as_str(), plain.stderr.as_str()), (0, entry, ""));
    let Outcome { code, stdout: text, stderr: notes } =
        shimwright(&["init", "crun", "--version", "v1.9", "--offline"], "");
    assert!(code == 0 && text.contains("1.9/crun-1.9-linux") && !text.contains("digest"), "{text}");
    assert!(notes.contains("shimwright pin"), "{notes}");
}

#[test]
fn pin_edits_the_file_in_place_or_not_at_all() {
    let folder = tempfile::tempdir().unwrap();
    let url = serve();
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
        let url = serve_at(&format!("/{debug}")).replace(&debug.to_string(), "$(debug)");
        let text = MANIFEST.replace("name: a", &format!("name: debug-{debug}"));
        format!("{}  debug: {debug}\n", text.replace("URL", &url))
    };
    let pinned = shimwright(&["pin", "-f", "-"], &[true, false].map(manifest).join("---\n"));
    assert_eq!(pinned.stdout.matches(OF_ABC).count(), 2, "{}", pinned.stderr);
}

#[test]
fn import_finds_a_missing_digest_unless_it_is_offline() {
    let shim = format!(
        "{{apiVersion: runtime.kwasm.sh/v1alpha1, kind: Shim, metadata: {{name: a}}, spec: {{odd: 1, fetchStrategy: {{anonHttp: {{location: '{}'}}}}}}}}",
        serve()
    );
    let Outcome { code, stdout: text, stderr: notes } = shimwright(&["import", "-f", "-"], &shim);
    assert!(code == 0 && text.contains(OF_ABC) && notes.contains("spec.odd"), "{text}{notes}");
    shimwright_api::parse_manifests(&text).unwrap();
    let Outcome { stdout: text, stderr: notes, .. } =
        shimwright(&["import", "--offline", "-f", "-", "-o", "json"], &shim);
    assert!(
        text.starts_with('{') && !text.contains("digest") && notes.contains("has no digest"),
        "{text}{notes}"
    );
}

#[test]
fn an_error_says_what_to_do_next() {
    let errors = [
        shimwright(&["plan", "-f", "-"], &MANIFEST.replace("URL", "https://example.com/a")),
        shimwright(&["pin", "-f", "-"], &MANIFEST.replace("URL", "https://example.com/$(arch)")),
        shimwright(&["pin", "-f", "-"], &MANIFEST.replace("URL", "file:///a")),
        shimwright(&["pin", "-f", "-"], &MANIFEST.replace("URL", "http://me:hunter2@127.0.0.1/a")),
        shimwright(&["init", "crun", "--version", "1\nspec: x"], ""),
        shimwright(&["import", "-f", "-"], "kind: Pod"),
        shimwright(&["status"], ""),
    ];
    insta::assert_snapshot!(String::from_iter(
        errors.map(|outcome| format!("{} {}", outcome.code, outcome.stderr))
    ));
}

#[test]
fn the_command_is_a_kubectl_plugin_with_completions() {
    let help = run(env!("CARGO_BIN_EXE_kubectl-shimwright"), &["--help"], "").stdout;
    assert!(help.contains("Usage: kubectl shimwright"), "{help}");
    assert!(shimwright(&["completion", "bash"], "").stdout.contains("kata-peer-pods"));
}
