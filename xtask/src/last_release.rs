//! The last release's chart and image, built from this repository's history, for upgrade tests.

use std::fs;
use std::path::Path;
use std::process::Command;

use shimwright_e2e::Release;
use shimwright_lab::{Run, progress};

use crate::cargo::{Arch, Profile, keep_apart, target_directory};
use crate::error::{Error, Result, at};
use crate::{image, workspace};

/// The commit that users upgrade from.
const COMMIT: &str = "e4b936e7eaee23acf421b8bd5566eaea0355aac9";

/// Builds the last release once, and keeps it in the target directory.
pub(crate) fn build() -> Result<Release> {
    let folder = target_directory()?.join("last-release").join(COMMIT);
    let source = folder.join("source");
    let release = Release { chart: source.join(workspace::CHART), image: folder.join("image.tar") };
    if release.image.exists() {
        return Ok(release);
    }
    progress("Building the last release (once)");
    check_out(&source)?;
    let target = folder.join("target");
    compile(&source, &target)?;
    let programs = Profile::Lab.binaries_in(&target, Arch::HERE);
    // The image gets its final name only once it is complete, so an interrupted build is not
    // mistaken for a finished one.
    let partial = folder.join("partial.tar");
    image::assemble(Profile::Lab, &programs, Arch::HERE)?.write(&partial, "shimwright", COMMIT)?;
    fs::rename(&partial, &release.image).map_err(at(&release.image))?;
    Ok(release)
}

fn check_out(to: &Path) -> Result {
    let git = || {
        let mut git = Command::new("git");
        git.current_dir(workspace::root());
        git
    };
    let found = git().args(["cat-file", "commit", COMMIT]).run();
    found.map_err(|source| Error::NoLastRelease { commit: COMMIT, source })?;
    fs::create_dir_all(to).map_err(at(to))?;
    let archive = to.with_extension("tar");
    git().args(["archive", COMMIT, "--output"]).arg(&archive).run()?;
    // `--touch` gives the files the current time. With the commit's own times, Cargo could take an
    // earlier release's compiled crates as up to date.
    Command::new("tar").args(["--touch", "-xf"]).arg(&archive).arg("-C").arg(to).run()?;
    fs::remove_file(&archive).map_err(at(&archive))
}

/// Compiles the release's programs into `target`.
fn compile(source: &Path, target: &Path) -> Result {
    let mut cargo = Profile::Lab.cargo_in(source, target, &["build", "--workspace"])?;
    cargo.args(image::BINARIES.map(|program| format!("--bin={program}")));
    // With an example among the targets, dependencies get the same features as in the work tree's
    // tests, and so are not built again. `plan_classes` is a small example.
    cargo.arg("--example=plan_classes");
    // The work tree's profile has this setting and the release's lacks it. Without it, the
    // dependencies would be built again.
    cargo.arg("--config=profile.lab.debug-assertions=false");
    keep_apart(&mut cargo, source, 7)?;
    Ok(cargo.show()?)
}
