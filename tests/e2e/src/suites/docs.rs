//! The manifests and commands of the README, CONTRIBUTING.md and the manual.
//!
//! The checks of the docs that need no lab are in `tests/house-rules`.

use std::process::Command;

use serde_json::{Value, json};
use shimwright_lab::{Lab, Run};

use crate::harness::tests;
use crate::manual::Block;
use crate::scene::Scene;
use crate::{Result, manual};

tests![every_manifest_is_accepted, every_command_is_understood];

/// Shell functions that run each program with `--help`, so that it parses its arguments and does
/// nothing. A program that is not listed here is not found.
const DRY: &str = r#"
dry() { local program=$1 words=(); shift; for it; do [ "$it" = -- ] && break; words+=("$it"); done; "$program" "${words[@]}" --help > /dev/null; }
kubectl() { if [ "$1" = shimwright ]; then shift; shimwright "$@"; else dry "$TOOLS/kubectl" "$@"; fi; }
helm() { dry "$TOOLS/helm" "$@"; }
shimwright() { dry "$CLI" "$@"; }
installer() { dry "$INSTALLER" "$@"; }
skopeo() { dry /usr/bin/skopeo "$@"; }
cargo() { if [ "$1" = xtask ]; then shift; case "$1 $2" in e2e*|"lab kubectl"|"lab on"|"lab shimwright") "$XTASK" help "$1" > /dev/null;; *) dry "$XTASK" "$@";; esac; else dry "$CARGO" "$@"; fi; }
cosign() { dry "$COSIGN" "$@"; }
sha256sum() { dry /usr/bin/sha256sum "$@"; }
sed() { dry /usr/bin/sed "$@"; }
PATH=/nonexistent
"#;

/// The fenced blocks of a language, on every page.
fn blocks(scene: &Scene<'_>, language: &str) -> Result<Vec<Block>> {
    let pages = manual::pages(&scene.product.source)?;
    Ok(pages.iter().flat_map(|page| page.blocks(language)).collect())
}

fn every_manifest_is_accepted(scene: &Scene<'_>) -> Result {
    let key = "-----BEGIN PUBLIC KEY-----AAAA-----END PUBLIC KEY-----";
    for Block { page, text } in blocks(scene, "yaml")? {
        let text = text.replace("sha256:…", &format!("sha256:{:064}", 0));
        let mut block: Value =
            serde_saphyr::from_str(&text).map_err(|error| format!("{page}: {error}"))?;
        let is_values = ["downloads", "installer", "operator", "metrics", "image", "kata"]
            .iter()
            .any(|key| block.get(key).is_some());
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
                // A fragment may name files that the rest of its manifest would bring.
                if spec.get("artifacts").is_none() {
                    spec["artifacts"] = json!([{"image": "a"}]);
                }
                let artifacts = spec["artifacts"].as_array_mut().unwrap().iter_mut();
                artifacts
                    .filter_map(|artifact| artifact.pointer_mut("/signature/cosignKey"))
                    .for_each(|value| *value = json!(key));
                block = json!({"apiVersion": "shimwright.dev/v1alpha1", "kind": "NodeRuntime", "metadata": {"name": "docs"}, "spec": spec});
            }
            scene.validate(&block.to_string())
        };
        checked.map_err(|error| format!("{page}: {error}"))?;
    }
    Ok(())
}

fn every_command_is_understood(scene: &Scene<'_>) -> Result {
    let prompts = |block: Block| {
        let commands = Vec::from_iter(block.steps().into_iter().map(|step| step.command));
        Block { page: block.page, text: commands.join("\n") }
    };
    let scratch = tempfile::tempdir()?;
    for Block { page, text: script } in
        blocks(scene, "sh")?.into_iter().chain(blocks(scene, "console")?.into_iter().map(prompts))
    {
        let mut bash = Command::new("bash");
        // The rescue page defines an alias for a program on a node, so only its syntax is checked.
        bash.args(if page.ends_with("rescue.md") {
            &["-n"][..]
        } else {
            &["-e", "-o", "pipefail"]
        });
        bash.current_dir(scratch.path()).arg("-c").arg([DRY, &script].concat());
        bash.env("TOOLS", Lab::helm_program().with_file_name(""))
            .env("XTASK", std::env::current_exe()?)
            .env("COSIGN", Lab::cosign_program())
            .env("CARGO", env!("CARGO"));
        bash.env("CLI", &scene.product.cli).env("INSTALLER", &scene.product.installer);
        bash.run().map_err(|error| format!("{page}: {error}"))?;
    }
    Ok(())
}
