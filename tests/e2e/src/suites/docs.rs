//! The manifests, commands and links of the README and the manual.

use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::{Value, json};
use shimwright_lab::{Lab, Run};

use crate::harness::tests;
use crate::scene::Scene;
use crate::{Result, expect};

tests![every_manifest_is_accepted, every_command_is_understood, every_link_leads_somewhere];

/// With `--help`, each program parses its arguments and does nothing. One that is not listed here
/// is not found.
const DRY: &str = r#"
dry() { local program=$1 words=(); shift; for it; do [ "$it" = -- ] && break; words+=("$it"); done; "$program" "${words[@]}" --help > /dev/null; }
kubectl() { if [ "$1" = shimwright ]; then shift; shimwright "$@"; else dry "$TOOLS/kubectl" "$@"; fi; }
helm() { dry "$TOOLS/helm" "$@"; }
shimwright() { dry "$CLI" "$@"; }
installer() { dry "$INSTALLER" "$@"; }
skopeo() { dry /usr/bin/skopeo "$@"; }
cargo() { if [ "$1" = xtask ]; then shift; case "$1 $2" in e2e*|"lab kubectl"|"lab on"|"lab shimwright") "$XTASK" help "$1" > /dev/null;; *) dry "$XTASK" "$@";; esac; else dry "$CARGO" "$@"; fi; }
PATH=/nonexistent
"#;

fn pages(scene: &Scene<'_>) -> Result<Vec<(PathBuf, String)>> {
    let listed = Command::new("find")
        .arg(scene.product.source.join("docs"))
        .args(["-name", "*.md"])
        .read()?;
    let paths = listed.lines().map(PathBuf::from).chain([scene.product.source.join("README.md")]);
    paths.map(|it| Ok((it.clone(), std::fs::read_to_string(it)?))).collect()
}

/// Each fenced block of that language, with its page.
fn blocks(scene: &Scene<'_>, language: &str) -> Result<Vec<(String, String)>> {
    let mut found = Vec::new();
    for (path, text) in pages(scene)? {
        let fenced = text.split("```").skip(1).step_by(2);
        found.extend(
            fenced
                .filter_map(|it| it.strip_prefix(language)?.strip_prefix('\n'))
                .map(|it| (path.display().to_string(), it.to_owned())),
        );
    }
    Ok(found)
}

fn every_manifest_is_accepted(scene: &Scene<'_>) -> Result {
    let key = "-----BEGIN PUBLIC KEY-----AAAA-----END PUBLIC KEY-----";
    for (page, text) in blocks(scene, "yaml")? {
        let text = text.replace("sha256:…", &format!("sha256:{:064}", 0));
        let mut block: Value =
            serde_saphyr::from_str(&text).map_err(|it| format!("{page}: {it}"))?;
        let is_values = ["downloads", "installer", "operator", "metrics", "image"]
            .iter()
            .any(|it| block.get(it).is_some());
        // The lab has no CRD for it, so it is only known to be YAML.
        if block["kind"] == "NodeFeatureRule" {
            continue;
        }
        let checked = if is_values {
            scene
                .lab
                .helm(&["template", "--values=-"])
                .arg(&scene.product.chart)
                .feed(block.to_string().as_bytes())
                .map(drop)
        } else {
            if block.get("kind").is_none() {
                let mut spec = block.get_mut("spec").map(Value::take).unwrap_or(block);
                // A part may name files that the rest of its manifest brings.
                if spec.get("artifacts").is_none() {
                    spec["artifacts"] = json!([{"image": "a"}]);
                }
                let artifacts = spec["artifacts"].as_array_mut().unwrap().iter_mut();
                artifacts
                    .filter_map(|it| it.pointer_mut("/signature/cosignKey"))
                    .for_each(|it| *it = json!(key));
                block = json!({"apiVersion": "shimwright.dev/v1alpha1", "kind": "NodeRuntime", "metadata": {"name": "docs"}, "spec": spec});
            }
            scene.validate(&block.to_string())
        };
        checked.map_err(|it| format!("{page}: {it}"))?;
    }
    Ok(())
}

fn every_command_is_understood(scene: &Scene<'_>) -> Result {
    let prompts = |(page, text): (String, String)| {
        (page, Vec::from_iter(text.lines().filter_map(|it| it.strip_prefix("$ "))).join("\n"))
    };
    let scratch = tempfile::tempdir()?;
    for (page, script) in
        blocks(scene, "sh")?.into_iter().chain(blocks(scene, "console")?.into_iter().map(prompts))
    {
        for path in script.split_whitespace().filter(|it| it.starts_with("deploy/")) {
            expect(
                scene.product.source.join(path).exists(),
                format!("{page}: there is no {path}"),
            )?;
        }
        let mut bash = Command::new("bash");
        // The rescue page defines a function that runs on a node.
        bash.args(if page.ends_with("rescue.md") {
            &["-n"][..]
        } else {
            &["-e", "-o", "pipefail"]
        });
        bash.current_dir(scratch.path()).arg("-c").arg([DRY, &script].concat());
        bash.env("TOOLS", Lab::helm_program().with_file_name(""))
            .env("XTASK", std::env::current_exe()?)
            .env("CARGO", env!("CARGO"));
        bash.env("CLI", &scene.product.cli).env("INSTALLER", &scene.product.installer);
        bash.run().map_err(|it| format!("{page}: {it}"))?;
    }
    Ok(())
}

fn every_link_leads_somewhere(scene: &Scene<'_>) -> Result {
    let has_heading = |path: &Path, anchor: &str| {
        let text = std::fs::read_to_string(path).unwrap_or_default().to_lowercase();
        let mut headings = text
            .lines()
            .filter(|it| it.starts_with('#'))
            .map(|it| it.trim_start_matches(['#', ' ']));
        headings.any(|it| {
            it.replace(' ', "-").replace(|it: char| !it.is_alphanumeric() && it != '-', "")
                == anchor
        })
    };
    for (page, text) in pages(scene)? {
        for link in text
            .split("](")
            .skip(1)
            .filter_map(|it| it.split(')').next())
            .filter(|it| !it.contains("://"))
        {
            let (file, anchor) = link.split_once('#').unwrap_or((link, ""));
            let target = if file.is_empty() { page.clone() } else { page.with_file_name(file) };
            expect(
                target.exists() && (anchor.is_empty() || has_heading(&target, anchor)),
                format!("{}: {link}", page.display()),
            )?;
        }
    }
    Ok(())
}
