//! The commands that need no cluster.
#![cfg(test)]

mod files;
mod pin;
mod support;
mod upgrade;
mod validate;

use crate::support::{MANIFEST, OF_ABC, Outcome, run, serve, shimwright};

#[test]
fn init_prints_the_entry_and_never_a_digest_of_another_version() {
    let file = include_str!("../../catalog/crun.yaml");
    let entry = &file[file.find("# crun,").unwrap()..];
    let plain = shimwright(&["init", "crun"], "");
    assert_eq!((plain.code, plain.stdout.as_str(), plain.stderr.as_str()), (0, entry, ""));
    let Outcome { code, stdout: text, stderr: notes } =
        shimwright(&["init", "crun", "--version", "v1.9", "--offline"], "");
    assert!(code == 0 && text.contains("1.9/crun-1.9-linux") && !text.contains("digest"), "{text}");
    assert!(notes.contains("shimwright pin"), "{notes}");
}

#[test]
fn import_finds_a_missing_digest_unless_it_is_offline() {
    let shim = format!(
        "{{apiVersion: runtime.kwasm.sh/v1alpha1, kind: Shim, metadata: {{name: a}}, spec: {{odd: 1, fetchStrategy: {{anonHttp: {{location: '{}'}}}}}}}}",
        serve(&[("/tool", "abc")]) + "/tool"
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

#[test]
fn completions_have_each_command_each_flag_and_paths() {
    let help = shimwright(&["--help"], "").stdout;
    let listed = help.lines().skip_while(|line| *line != "Commands:").skip(1);
    let commands = Vec::from_iter(listed.map_while(|line| line.split_whitespace().next()));
    assert!(commands.contains(&"validate") && commands.contains(&"upgrade"), "{help}");
    let [bash, zsh] = ["bash", "zsh"].map(|shell| shimwright(&["completion", shell], "").stdout);
    for command in commands.into_iter().filter(|command| *command != "help") {
        assert!(bash.contains(&format!("shimwright,{command})")), "{command}");
        let help = shimwright(&[command, "--help"], "").stdout;
        let options = help.lines().filter(|line| line.trim_start().starts_with('-'));
        for flag in options.filter_map(|line| line.split(' ').find(|word| word.starts_with("--"))) {
            assert!(bash.contains(flag) && zsh.contains(flag), "{command} {flag}");
        }
    }
    assert!(zsh.lines().any(|line| line.contains("--filename") && line.contains(":PATH:_files")));
}

#[test]
fn mirror_prints_the_manifest_and_names_what_it_cannot_copy() {
    let mirror = |text: &str| shimwright(&["mirror", "-f", "-", "--to", "127.0.0.1:1/gap"], text);
    let with_url = |url: &str| format!("{}      digest: {OF_ABC}\n", MANIFEST.replace("URL", url));
    let on_node = with_url("file:///a");
    let complete = mirror(&on_node);
    assert_eq!((complete.code, &complete.stdout), (0, &on_node), "{}", complete.stderr);

    let hook = "  hooks: {preInstall: {command: [/bin/curl, 'https://example.com/b']}}\n";
    let outside = with_url("https://example.com/$(kernel)") + hook;
    let Outcome { code, stdout: text, stderr: notes } = mirror(&outside);
    assert_eq!((code, &text), (4, &outside), "{notes}");
    for field in ["spec.artifacts[0].url is not copied", "spec.hooks.preInstall.command[1] names"] {
        assert!(notes.contains(field), "{notes}");
    }
}
