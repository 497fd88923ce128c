//! Runs an installer under user-mode QEMU, through an install and a removal on a root at rest.

use std::fs;
use std::path::Path;
use std::process::Command;

use serde_json::json;
use shimwright_lab::{Containerd, Lab, Run, progress};

use crate::cargo::{Arch, Profile};
use crate::error::{Error, Result, at};
use crate::image;

const CONFIG: &str = "etc/containerd/config.toml";
const OWN_CONFIG: &str = "# The node's own.\nversion = 2\n";
/// The handler's program. Nothing starts it in a root at rest.
const PROGRAM: &str = "/opt/shimwright/emulated/current/program";

/// Builds only the installer for each of `arches`, with the lab's profile, and checks it.
pub(crate) fn build_and_check(arches: &[Arch]) -> Result {
    prepare(arches)?;
    image::require_cross_compilers(arches)?;
    for arch in arches {
        Profile::Lab.cargo(*arch, &["build", "--package=shimwright-installer"]).show()?;
        check(&Profile::Lab.binaries(*arch)?.join("shimwright-installer"), *arch)?;
    }
    Ok(())
}

/// Fails unless this machine can emulate `arches`, and fetches the lab's containerd.
pub(crate) fn prepare(arches: &[Arch]) -> Result {
    arches.iter().try_for_each(|arch| image::require(arch.emulator(), "--version"))?;
    Ok(Lab::fetch()?)
}

/// Fails unless `installer` adds a handler to a scratch root, and then leaves that root as it was.
pub(crate) fn check(installer: &Path, arch: Arch) -> Result {
    progress(format_args!("An install and a removal under {}", arch.emulator()));
    let scratch = tempfile::tempdir().map_err(at(&std::env::temp_dir()))?;
    let root = scratch.path();
    lay_out(root)?;
    let before = listing(root)?;
    let emulated = |args: &[&str]| {
        // With namespaces of its own, the installer sees none of this machine's processes, and has
        // no network.
        let mut command = Command::new("unshare");
        command.args(["--net", "--pid", "--fork", "--kill-child", "--mount-proc", arch.emulator()]);
        command.arg(installer).args(["--at-rest", "--host-root"]).arg(root).args(args);
        command
    };
    let wrong = |what, found| Error::Emulated { arch: arch.name(), what, found };

    let runtime = json!({
        "apiVersion": "shimwright.dev/v1alpha1",
        "kind": "NodeRuntime",
        "metadata": {"name": "emulated"},
        "spec": {
            "files": [{"path": "program", "content": "#!/bin/sh\n# $(arch)", "executable": true}],
            "classes": [{"name": "emulated", "ociRuntime": {"path": "program"}}],
        },
    });
    print!("{}", emulated(&["apply", "-f", "-"]).feed(runtime.to_string().as_bytes())?);
    let config = read(&root.join(CONFIG))?;
    if !config.contains(PROGRAM) {
        return Err(wrong("did not add the handler to containerd's config", config));
    }
    let program = read(&root.join(PROGRAM.trim_start_matches('/')))?;
    if !program.ends_with(arch.name()) {
        return Err(wrong("wrote the file for another architecture", program));
    }

    emulated(&["remove", "--all"]).show()?;
    let config = read(&root.join(CONFIG))?;
    if config != OWN_CONFIG {
        return Err(wrong("did not give containerd's config back", config));
    }
    let after = listing(root)?;
    if after != before {
        let diff = similar::TextDiff::from_lines(&before, &after).unified_diff().to_string();
        return Err(wrong("did not leave the root as it was", diff));
    }
    Ok(())
}

/// Gives `root` a config, and a containerd to rehearse it. That containerd is for this machine's
/// architecture: user-mode QEMU leaves the programs that its guest starts to the kernel.
fn lay_out(root: &Path) -> Result {
    for folder in ["etc/containerd", "opt", "usr/bin", "var/lib"].map(|name| root.join(name)) {
        fs::create_dir_all(&folder).map_err(at(&folder))?;
    }
    fs::write(root.join(CONFIG), OWN_CONFIG).map_err(at(root))?;
    let containerd = Lab::containerd_program(Containerd::V2_1);
    fs::copy(&containerd, root.join("usr/bin/containerd")).map_err(at(&containerd))?;
    let linked = Command::new("ldd").arg(&containerd).read()?;
    let libraries = linked.split_whitespace().filter(|word| word.starts_with('/'));
    Ok(Command::new("cp").args(["--parents", "--dereference"]).args(libraries).arg(root).run()?)
}

/// The path, type and mode of everything in `root`, one to a line.
fn listing(root: &Path) -> Result<String> {
    let found = Command::new("find").arg(root).args(["-printf", "%P %M\n"]).read()?;
    let mut lines = Vec::from_iter(found.split_inclusive('\n'));
    lines.sort_unstable();
    Ok(lines.concat())
}

fn read(path: &Path) -> Result<String> {
    fs::read_to_string(path).map_err(at(path))
}
