//! docs/start/tutorial.md: its `console` blocks are run in order, and must print what it shows.
//!
//! The lab has no route out, so the registry, the pod's image and gVisor's download are the lab's.
//! The page's one `sh` block, which builds the image and the command, is left to `cargo xtask e2e`.

use std::path::Path;
use std::process::Command;

use serde_json::Value;
use shimwright_image::ARCHITECTURE;
use shimwright_lab::Containerd::V2_1;
use shimwright_lab::Driver::Cgroupfs;
use shimwright_lab::RealRuntime::Gvisor;
use shimwright_lab::{BUSYBOX_IMAGE, NodeSpec, REGISTRY, Run};

use crate::harness::{Test, tests};
use crate::manual::{Block, Page};
use crate::runtime::find;
use crate::scene::Scene;
use crate::shell::Shell;
use crate::{Result, expect};

pub(super) const TESTS: &[Test] =
    &[tests!(@one its_commands_print_what_it_shows, EmptyCluster).with(Gvisor)];

/// The file that the page has `shimwright init` write.
const MANIFEST: &str = "gvisor.yaml";
/// The command with which the page shows that the one before it does not exit with 0.
const SHOW_EXIT_CODE: &str = "echo $?";

fn its_commands_print_what_it_shows(scene: &Scene<'_>) -> Result {
    let nodes = ["node-1", "node-2", "node-3"]
        .map(|name| scene.create_node_as(NodeSpec::new(name, V2_1, Cgroupfs)));
    let nodes = nodes.into_iter().collect::<Result<Vec<_>>>()?;
    scene.boot(&nodes)?;
    let image = format!("{REGISTRY}/shimwright:{}", env!("CARGO_PKG_VERSION"));
    scene.lab.push(&scene.product.image, &image).run()?;
    let shell = Shell::with_command(scene)?;
    std::os::unix::fs::symlink(scene.product.source.join("deploy"), shell.folder().join("deploy"))?;

    let page = Page::read(scene.product.source.join("docs/start/tutorial.md"))?;
    let steps = Vec::from_iter(page.blocks("console").iter().flat_map(Block::steps));
    expect(!steps.is_empty(), "the tutorial has no commands")?;
    let mut steps = steps.iter().peekable();
    // The run goes on after a difference, so that one run shows all that the page must change.
    let mut differences = Vec::new();
    while let Some(step) = steps.next() {
        let code: i32 = match steps.next_if(|next| next.command == SHOW_EXIT_CODE) {
            Some(echo) => echo.output.trim().parse()?,
            None => 0,
        };
        let command = step.command.replace("registry.example.com", REGISTRY);
        let command = command.replace("--image=busybox", &format!("--image={BUSYBOX_IMAGE}"));
        let printed = shell.run_ending_with(&command, code)?;
        if !step.shows(&printed) {
            let shown = &step.output;
            differences.push(format!("$ {command}\n{printed}but the tutorial shows:\n{shown}"));
        }
        if command.ends_with(&format!("> {MANIFEST}")) {
            use_the_labs_gvisor(scene, &shell.folder().join(MANIFEST))?;
        }
    }
    expect(differences.is_empty(), differences.join("\n"))
}

/// Puts the URL and the digest of the lab's gVisor in the manifest, in place of the release's.
fn use_the_labs_gvisor(scene: &Scene<'_>, manifest: &Path) -> Result {
    let scratch = tempfile::tempdir()?;
    let archive = scratch.path().join("gvisor.tar");
    Command::new("tar")
        .arg("-cf")
        .arg(&archive)
        .arg("-C")
        .arg(Gvisor.programs()?)
        .arg(".")
        .run()?;
    let served = scene.lab.serve("gvisor.tar", &std::fs::read(archive)?)?;

    let text = std::fs::read_to_string(manifest)?;
    let runtime: Value = serde_saphyr::from_str(&text)?;
    let artifact = find(&runtime["spec"]["artifacts"], "arch", ARCHITECTURE);
    let text = text.replace(artifact["url"].as_str().unwrap(), &served.url);
    let text = text.replace(artifact["digest"].as_str().unwrap(), &served.digest);
    // On new kernels Debian's runsc mistakes every network namespace for the machine's, and refuses
    // it. With this setting runsc uses the kernel's network stack, still in the pod's own namespace.
    let text = text.replace("[runsc_config]\n", "[runsc_config]\n        network = \"host\"\n");
    Ok(std::fs::write(manifest, text)?)
}
