//! The checks and tests that `cargo xtask test` and `cargo xtask e2e` run.

use std::path::Path;
use std::process::Command;

use shimwright_e2e::{Outcome, Product, Release, Selection};
use shimwright_lab::{Lab, RealRuntime, Run, is_root, progress};

use crate::cargo::{Arch, Profile, cargo};
use crate::error::{Error, Result};
use crate::{crds, dist, last_release, workspace};

/// How many histories the controller's simulation runs in a quick run, unless `HISTORIES` is set.
const QUICK_HISTORIES: &str = "100";

/// Runs every check and test, except for the slow end-to-end tests.
pub(crate) fn everything() -> Result {
    if !is_root() && std::env::var_os("CI").is_some_and(|value| value == "true") {
        return Err(Error::IncompleteCi);
    }
    // The lab is prepared beside the unit tests, since neither its downloads nor those tests keep
    // the cores busy. Cargo's lock holds the last release's build back until the tests are
    // compiled.
    let prepare_lab = || Lab::fetch().map_err(Error::from).and_then(|()| last_release::build());
    let preparing = is_root().then(|| std::thread::spawn(prepare_lab));
    check_formatting()?;
    progress("Unit, doc, snapshot and property tests, with clippy and rustdoc beside them");
    test_beside(&mut cargo_test(), vec![clippy(), rustdoc()])?;
    if let Some(preparing) = preparing {
        // The result is dropped, because the end-to-end tests take the same steps again and report
        // any that fails.
        drop(preparing.join());
        end_to_end(Vec::new())?;
        progress("Passed. `cargo xtask e2e --ignored` runs the slow tests, such as of real gVisor");
    } else {
        progress("Passed, but the end-to-end tests were left out: they need root");
    }
    Ok(())
}

/// Runs the checks and tests that need neither root nor the lab, except for rustdoc.
pub(crate) fn quick() -> Result {
    check_formatting()?;
    progress("Unit, doc, snapshot and property tests, with clippy beside them");
    let histories = std::env::var_os("HISTORIES").unwrap_or(QUICK_HISTORIES.into());
    test_beside(cargo_test().env("HISTORIES", histories), vec![clippy()])?;
    progress(
        "Passed. Without --quick, rustdoc, the whole simulation and the end-to-end tests run too",
    );
    Ok(())
}

fn check_formatting() -> Result {
    progress("rustfmt");
    cargo(&["fmt", "--all", "--check"]).show()?;
    let wasm_shim = RealRuntime::wasm_shim_manifest();
    Ok(cargo(&["fmt", "--check", "--manifest-path"]).arg(wasm_shim).show()?)
}

/// Runs the tests and the lints at once, since neither alone keeps two cores busy. A lint's output
/// is shown only if it fails. The generated files come last, as they need the tests' build.
fn test_beside(tests: &mut Command, mut lints: Vec<Command>) -> Result {
    std::thread::scope(|scope| {
        let linting = scope.spawn(|| lints.iter_mut().try_for_each(Command::run));
        let tested = tests.show();
        linting.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)).and(tested)
    })?;
    progress("The chart's CRDs");
    crds::check()
}

fn clippy() -> Command {
    let mut clippy = cargo(&["clippy", "--quiet", "--locked", "--workspace", "--all-targets"]);
    clippy.args(["--", "--deny=warnings"]);
    clippy
}

fn rustdoc() -> Command {
    let mut rustdoc = cargo(&["doc", "--quiet", "--locked", "--workspace", "--lib", "--no-deps"]);
    rustdoc.env("RUSTDOCFLAGS", "--deny=warnings");
    rustdoc
}

/// `cargo test` with the lab's profile, so that the tests and the lab's image share one build.
fn cargo_test() -> Command {
    let mut command = Profile::Lab.cargo(Arch::HERE, &["test", "--workspace"]);
    command.env("INSTA_UPDATE", "no");
    command
}

pub(crate) fn end_to_end(harness: Vec<String>) -> Result {
    let selection = Selection::parse(harness)?;
    if let Some(names) = selection.listing() {
        println!("{}", names.join("\n"));
        return Ok(());
    }
    shimwright_lab::require_root()?;
    Lab::fetch()?;
    for runtime in selection.real_runtimes() {
        runtime.programs()?;
    }
    let reference = format!("{}/shimwright", shimwright_lab::REGISTRY);
    let dist = dist::build(Profile::Lab, &[Arch::HERE], &reference, &Lab::helm_program())?;
    let release = Release { chart: workspace::chart(), image: dist::image_in(&dist) };
    run_in_lab(selection, release, &Profile::Lab.binaries(Arch::HERE)?, &dist)
}

/// Runs the main job with another build than the work tree's. `programs` is the directory of that
/// build's command and installer.
pub(crate) fn main_job(release: Release, programs: &Path) -> Result {
    // The main job uses only kubectl and Helm. This shows that the command runs, and has its catalog.
    Command::new(programs.join("shimwright")).args(["init", "crun"]).run()?;
    let selection = Selection::parse(vec!["main_job::".to_owned()])?;
    // The main job reads none of a release's other files, so it needs no folder of them.
    run_in_lab(selection, release, programs, programs)
}

fn run_in_lab(selection: Selection, release: Release, programs: &Path, dist: &Path) -> Result {
    let product = Product {
        source: workspace::root().to_owned(),
        chart: release.chart,
        image: release.image,
        dist: dist.to_owned(),
        cli: programs.join("shimwright"),
        installer: programs.join("shimwright-installer"),
        operator: programs.join("shimwright-operator"),
        crio: programs.join("crio-stand-in"),
        last_release: selection.needs_last_release().then(last_release::build).transpose()?,
    };
    match shimwright_e2e::run(product, selection)? {
        Outcome::Passed => Ok(()),
        Outcome::Failed => Err(Error::EndToEnd),
    }
}
