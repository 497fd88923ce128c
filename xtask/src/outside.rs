//! Builds the last commit as other people do, from its packages and from its git URL, and has each
//! build do the main job.
//!
//! Every build has the lab's profile, the workspace's lock file and the work tree's build directory,
//! so a dependency is compiled again only where its features differ.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::{Value, json};
use shimwright_e2e::Release;
use shimwright_lab::{Run, progress};

use crate::cargo::{Arch, Profile, cargo, keep_apart, metadata, target_directory};
use crate::error::{Error, Result, at};
use crate::workspace::{self, VERSION};
use crate::{check, dist, image};

/// Where the programs are built from.
#[derive(Clone, Copy, clap::ValueEnum)]
pub(crate) enum Source {
    /// The crates that `cargo package` makes
    Package,
    /// The repository's git URL
    Git,
}

pub(crate) fn check(sources: &[Source]) -> Result {
    shimwright_lab::require_root()?;
    for source in sources {
        let top = target_directory()?.join("outside");
        let _ = fs::remove_dir_all(&top);
        fs::create_dir_all(&top).map_err(at(&top))?;
        let programs = match source {
            Source::Package => build_packages(&top)?,
            Source::Git => {
                depend_by_git_url(&top)?;
                install_by_git_url(&top)?
            }
        };
        let archive = top.join("image.tar");
        let assembled = image::assemble(Profile::Lab, &programs, Arch::HERE)?;
        assembled.write(&archive, "shimwright", VERSION)?;
        check::main_job(Release { chart: workspace::chart(), image: archive }, &programs)?;
    }
    Ok(())
}

/// Packages the published crates, and builds their programs and examples from the packages alone.
/// That fails if a crate reads a file that its package lacks. Returns the programs' directory.
fn build_packages(top: &Path) -> Result<PathBuf> {
    progress("Packaging the published crates");
    let members = metadata(workspace::root())?.packages;
    let published = Vec::from_iter(members.iter().filter(|member| !member.is_private()));
    // Cargo's own verification would compile each crate once more, and the build below takes the
    // workspace's lock file.
    let mut package = cargo(&["package", "--locked", "--no-verify", "--exclude-lockfile"]);
    package.args(published.iter().flat_map(|member| ["--package", member.name.as_str()])).show()?;

    let packages = target_directory()?.join("package");
    let mut folders = Vec::new();
    // A package takes the other crates from crates.io. The patches lead to their packages instead.
    let mut patches = json!({});
    for member in published {
        let folder = format!("{}-{VERSION}", member.name);
        let file = packages.join(format!("{folder}.crate"));
        // A package gives its files a fixed time, at which Cargo would take an earlier run's
        // compiled crates as up to date.
        Command::new("tar").args(["--touch", "-xf"]).arg(file).arg("-C").arg(top).run()?;
        patches[&member.name] = json!({"path": folder});
        folders.push(folder);
    }
    let manifest = json!({
        "workspace": {"resolver": "3", "members": folders},
        "patch": {"crates-io": patches},
    });
    write_workspace(top, manifest)?;
    cargo(&["update", "--workspace"]).current_dir(top).run()?;

    progress("Building the programs and the examples from the packages");
    let mut build = lab_cargo(top, &["build", "--workspace", "--bins", "--examples"])?;
    build.env("CARGO_INCREMENTAL", "0").show()?;
    Ok(Profile::Lab.binaries_in(&top.join("target"), Arch::HERE))
}

/// Runs an example in a crate of its own, which takes its library as the manual says.
fn depend_by_git_url(top: &Path) -> Result {
    progress("Depending on a library by the git URL");
    let example = workspace::root().join("crates/containerd-config/examples/add_handler.rs");
    let manifest = json!({
        "workspace": {},
        "package": {"name": "outside", "edition": "2024"},
        "bin": [{"name": "outside", "path": example}],
    });
    write_workspace(top, manifest)?;
    cargo(&["add", "shimwright-containerd-config", "--git", &git_url()]).current_dir(top).run()?;
    let config = top.join("config.toml");
    fs::write(&config, "version = 3\n").map_err(at(&config))?;
    Ok(lab_cargo(top, &["run"])?.arg("--").arg(config).show()?)
}

/// Installs the programs, and returns their directory.
fn install_by_git_url(top: &Path) -> Result<PathBuf> {
    progress("Installing the programs from the git URL");
    let mut install = lab_cargo(top, &["install", "--git", &git_url()])?;
    install.args(image::BINARIES).arg(dist::CLI).arg("--root").arg(top);
    keep_apart(&mut install, workspace::root(), 8)?;
    install.show()?;
    Ok(top.join("bin"))
}

fn git_url() -> String {
    format!("file://{}", workspace::root().display())
}

fn lab_cargo(top: &Path, args: &[&str]) -> Result<Command> {
    Profile::Lab.cargo_in(top, &top.join("target"), args)
}

/// Writes `manifest` to `top`, with the workspace's profiles and lock file.
fn write_workspace(top: &Path, mut manifest: Value) -> Result {
    let ours = workspace::root().join("Cargo.toml");
    let text = fs::read_to_string(&ours).map_err(at(&ours))?;
    let mut parsed: Value = toml::from_str(&text).map_err(Error::ReadManifest)?;
    manifest["profile"] = parsed["profile"].take();
    let text = toml::to_string(&manifest).map_err(Error::WriteManifest)?;
    fs::write(top.join("Cargo.toml"), text).map_err(at(top))?;
    let lock = workspace::root().join("Cargo.lock");
    fs::copy(&lock, top.join("Cargo.lock")).map(drop).map_err(at(&lock))
}
