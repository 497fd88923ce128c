//! Uses the last commit as others do: by its git URL, from outside the workspace.

use std::fs;
use std::process::Command;

use shimwright_lab::{Run, progress};

use crate::cargo::{cargo, target_directory};
use crate::error::{Result, at};

/// Each crate that has an example, and the example.
const EXAMPLES: [(&str, &str); 3] = [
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
    let scratch = tempfile::tempdir().map_err(at(&std::env::temp_dir()))?;
    let (top, target) = (scratch.path(), target_directory()?.join("outside"));
    let url = format!("file://{}", crate::workspace().display());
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
        let source = crate::workspace().join(format!("crates/{folder}/examples/{example}.rs"));
        fs::copy(&source, top.join(format!("src/bin/{example}.rs"))).map_err(at(&source))?;
        ours.push(format!("shimwright-{folder}"));
    }
    ours.iter().try_for_each(|it| outside(&["add", "--git", &url, it]).run())?;
    outside(&["add", "k8s-openapi@0.29", "--features=v1_33"]).run()?;
    outside(&["add", "kube@5"]).run()?;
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
