//! A month with Shimwright, on three nodes. Each action is a command that the manual teaches.

use serde_json::{Value, json};
use shimwright_lab::{NodeSpec, WebServer};

use crate::harness::{Test, tests};
use crate::pod::Pod;
use crate::runtime::wrapper;
use crate::scene::Scene;
use crate::shell::Shell;
use crate::{Result, expect};

pub(super) const TESTS: &[Test] =
    &[tests!(@one an_upgrade_is_staged_approved_and_taken_back, EmptyCluster).slow()];

const NODES: [&str; 3] = ["n1", "n2", "n3"];
/// The last node by name, so that only the selector can make it go first.
const CANARY: &str = "n3";
const FIRST: &str = "release-1";
const SECOND: &str = "release-2";
const BROKEN: &str = "release-3";
const RUNTIMES_ERROR: &str = "cannot open the hypervisor";
const WATCH: &str = "shimwright status sandbox --watch --timeout 8m";
/// The exit codes of `shimwright status`.
const NOT_READY: i32 = 3;
const STALLED: i32 = 4;
/// The exit code of curl when nothing listens.
const CANNOT_CONNECT: i32 = 7;

fn an_upgrade_is_staged_approved_and_taken_back(scene: &Scene<'_>) -> Result {
    let nodes = NodeSpec::standard().into_iter().map(|spec| scene.create_node_as(spec));
    let nodes = nodes.collect::<Result<Vec<_>>>()?;
    scene.boot(&nodes)?;
    scene.lab.install_chart(&scene.product.chart, &scene.product.image)?;
    let shell = &Shell::with_command(scene)?;
    let downloads = &scene.lab.web_server()?;

    // Install, and see the version on each node.
    apply_release(downloads, shell, FIRST, "", &json!({}))?;
    shell.run(WATCH)?;
    let first = field(shell, "noderuntime sandbox", "status.revision")?;
    assert_served(shell, [(FIRST, first.as_str()); 3])?;
    let pods = [scene.pod(&nodes[0], Some("sandbox"))?, scene.pod(&nodes[2], Some("sandbox"))?];

    // Stage an upgrade behind a window and a canary.
    shell.run(&format!("kubectl label node {CANARY} ring=0"))?;
    let rollout = json!({
        "windows": [window_that_opens_soon(shell)?],
        "canary": {"nodeSelector": {"matchLabels": {"ring": "0"}}, "approval": "Manual"},
    });
    apply_release(downloads, shell, SECOND, "", &rollout)?;
    let waiting = shell.run_ending_with(WATCH, NOT_READY)?;
    assert!(waiting.contains("the next window opens"), "{waiting}");
    assert_eq!(ready_reason(shell)?, "OutsideWindow");
    assert_served(shell, [(FIRST, first.as_str()); 3])?;

    // The window opens by itself, and only the canary changes.
    shell.wait_for("shimwright status sandbox", NOT_READY, "shimwright promote sandbox")?;
    assert_eq!(ready_reason(shell)?, "AwaitingApproval");
    let second = field(shell, "noderuntime sandbox", "status.revision")?;
    let old = (FIRST, first.as_str());
    let new = (SECOND, second.as_str());
    assert_served(shell, [old, old, new])?;

    shell.run("shimwright promote sandbox")?;
    shell.wait_for("shimwright status sandbox", 0, "proven on 3 nodes")?;
    assert_served(shell, [new; 3])?;
    pods.iter().try_for_each(Pod::assert_undisturbed)?;

    // The next release fails on the canary, and its own error can be read from outside the node.
    let fails = format!("case \"$*\" in *create*) echo {RUNTIMES_ERROR} >&2; exit 1; esac");
    let url = apply_release(downloads, shell, BROKEN, &fails, &rollout)?;
    shell.run_ending_with(WATCH, STALLED)?;
    let logs = shell.run_ending_with("shimwright logs sandbox", STALLED)?;
    let (heading, runtimes_part) = logs.split_once("The runtime:").unwrap_or_default();
    assert!(heading.contains(CANARY) && runtimes_part.contains(RUNTIMES_ERROR), "{logs}");
    assert_served(shell, [new; 3])?;
    pods.iter().try_for_each(Pod::assert_undisturbed)?;

    // Go back with no download server, and with none of the earlier manifests.
    downloads.stop()?;
    shell.wait_for(&format!("curl --head --silent {url}"), CANNOT_CONNECT, "")?;
    let history = shell.run("shimwright history sandbox")?;
    assert!([FIRST, SECOND, BROKEN].iter().all(|version| history.contains(version)), "{history}");
    shell.run("shimwright rollback sandbox")?;
    shell.run(WATCH)?;
    assert_served(shell, [new; 3])?;
    // That rollback changed no node. This one does, from the files that each node has kept.
    shell.run(&format!("shimwright rollback sandbox --to {FIRST}"))?;
    shell.run(WATCH)?;
    assert_served(shell, [old; 3])?;
    pods.iter().try_for_each(Pod::assert_undisturbed)
}

/// Writes a release's manifest over the last one, pins it and applies it. Returns the release's URL.
/// Its program runs `first`, a line of shell, and then runc.
fn apply_release(
    downloads: &WebServer<'_>,
    shell: &Shell<'_>,
    version: &str,
    first: &str,
    rollout: &Value,
) -> Result<String> {
    let program = wrapper(&format!("# {version}\n{first}"));
    let url = downloads.serve(version, program.as_bytes())?.url;
    let manifest = json!({
        "apiVersion": "shimwright.dev/v1alpha1",
        "kind": "NodeRuntime",
        "metadata": {"name": "sandbox"},
        "spec": {
            "version": version,
            "artifacts": [{"url": url, "to": "program"}],
            "classes": [{"name": "sandbox", "ociRuntime": {"path": "program"}}],
            "rollout": rollout,
        },
    });
    std::fs::write(shell.folder().join("sandbox.yaml"), manifest.to_string())?;
    shell.run("shimwright pin -f sandbox.yaml; kubectl apply -f sandbox.yaml").map(|_| url)
}

/// A window that opens in one to two minutes, in a time zone that is not UTC.
fn window_that_opens_soon(shell: &Shell<'_>) -> Result<Value> {
    // India's offset never changes, so `date` can be given it without a database of zones.
    let time_after = |span: &str| {
        let time = shell.run(&format!("TZ=IST-5:30 date --date '+{span}' +%H:%M"));
        time.map(|time| time.trim().to_owned())
    };
    let start = time_after("2 minutes")?;
    let end = time_after("3 hours")?;
    Ok(json!({"start": start, "end": end, "timeZone": "Asia/Kolkata"}))
}

/// Checks the version and the revision that each of [`NODES`] serves: the first as `shimwright
/// nodes` shows it, and the second as the node reports it.
fn assert_served(shell: &Shell<'_>, expected: [(&str, &str); 3]) -> Result {
    let table = shell.run("shimwright nodes sandbox")?;
    for (node, (version, revision)) in NODES.into_iter().zip(expected) {
        let has_word = |row: &str, word: &str| row.split_whitespace().any(|cell| cell == word);
        let is_shown = table.lines().any(|row| has_word(row, node) && has_word(row, version));
        expect(is_shown, format!("{node} should have {version}:\n{table}"))?;
        let object = format!("nodeinstallation {node}");
        assert_eq!(
            field(shell, &object, "status.runtimes[0].proven.revision")?,
            revision,
            "{node}"
        );
    }
    Ok(())
}

fn ready_reason(shell: &Shell<'_>) -> Result<String> {
    field(shell, "noderuntime sandbox", r#"status.conditions[?(@.type=="Ready")].reason"#)
}

fn field(shell: &Shell<'_>, object: &str, path: &str) -> Result<String> {
    shell.run(&format!("kubectl get {object} --output 'jsonpath={{.{path}}}'"))
}
