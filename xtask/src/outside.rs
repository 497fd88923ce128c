//! Uses the last commit as other people do: as packaged crates, and by its git URL from outside the
//! workspace.

use std::fs;
use std::process::Command;

use shimwright_lab::{Run, progress};

use crate::cargo::{cargo, metadata, target_directory};
use crate::error::{Result, at};
use crate::workspace;

/// The examples, each with the folder of its crate.
const EXAMPLES: [(&str, &str); 6] = [
    ("api", "build_runtime"),
    ("host", "apply_runtime"),
    ("controller", "own_names"),
    ("containerd-config", "add_handler"),
    ("runtime-class", "plan_classes"),
    ("controller", "embedded"),
];
const PROGRAMS: [(&str, &str); 3] = [
    ("shimwright-cli", "shimwright"),
    ("shimwright-installer", "shimwright-installer"),
    ("shimwright-operator", "shimwright-operator"),
];

pub(crate) fn check() -> Result {
    package()?;
    use_by_git_url()
}

/// Packages each published crate, and builds it from its package alone. The build fails if a crate
/// reads a file outside its own directory, or relies on a feature that only another crate enables.
fn package() -> Result {
    progress("Packaging the published crates");
    let mut package = cargo(&["package", "--locked", "--workspace"]);
    for member in metadata(workspace::root())?.packages {
        if member.is_private() {
            package.args(["--exclude", &member.name]);
        }
    }
    // The libraries leave the Kubernetes version to the program that uses them, and k8s-openapi
    // does not build without one. The version here must match that of the workspace's programs.
    Ok(package.env("K8S_OPENAPI_ENABLED_VERSION", "1.33").show()?)
}

fn use_by_git_url() -> Result {
    let scratch = tempfile::tempdir().map_err(at(&std::env::temp_dir()))?;
    let top = scratch.path();
    let target = target_directory()?.join("outside");
    let url = format!("file://{}", workspace::root().display());
    let outside = |args: &[&str]| {
        let mut command = cargo(args);
        command.current_dir(top).env("CARGO_TARGET_DIR", &target);
        command
    };

    progress("Building the examples in a crate of their own");
    outside(&["init", "--name=outside", "--vcs=none"]).run()?;
    let mut ours = vec!["shimwright-api".to_owned()];
    fs::create_dir(top.join("src/bin")).map_err(at(top))?;
    for (folder, example) in EXAMPLES {
        let source = workspace::root().join(format!("crates/{folder}/examples/{example}.rs"));
        fs::copy(&source, top.join(format!("src/bin/{example}.rs"))).map_err(at(&source))?;
        ours.push(format!("shimwright-{folder}"));
    }
    ours.iter().try_for_each(|package| outside(&["add", "--git", &url, package]).run())?;
    outside(&["add", "k8s-openapi@0.29", "--features=v1_33"]).run()?;
    outside(&["add", "kube@5", "prometheus-client@0.26", "serde_json@1"]).run()?;
    outside(&["add", "tokio@1", "--features=macros,rt,signal"]).run()?;
    outside(&["build", "--bins"]).show()?;
    outside(&["run", "--bin=plan_classes"]).show()?;

    for (package, program) in PROGRAMS {
        progress(format_args!("Installing {package}"));
        outside(&["install", "--debug", "--locked", "--root=.", "--git", &url, package]).show()?;
        Command::new(top.join("bin").join(program)).arg("--version").show()?;
    }
    Ok(Command::new(top.join("bin/shimwright")).current_dir(top).args(["init", "crun"]).run()?)
}
