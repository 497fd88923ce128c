//! The checks and tests that `cargo xtask test` and `cargo xtask e2e` run, quickest first.

use std::process::Command;

use shimwright_e2e::{Outcome, Selection};
use shimwright_lab::{Lab, RealRuntime, Run, is_root, progress};

use crate::cargo::{Arch, Profile, cargo};
use crate::error::{Error, Result};
use crate::{crds, dist, last_release, workspace};

/// How many histories the controller's simulation runs in a quick run, unless `HISTORIES` is set.
const QUICK_HISTORIES: &str = "100";

/// Runs every check and test but the slow ones of real runtimes.
pub(crate) fn everything() -> Result {
    if !is_root() && std::env::var_os("CI").is_some_and(|value| value == "true") {
        return Err(Error::IncompleteCi);
    }
    // The lab's downloads leave the cores idle, so they run beside the builds.
    let fetching = is_root().then(|| std::thread::spawn(Lab::fetch));
    lint()?;
    progress("rustdoc");
    let documented = ["doc", "--locked", "--workspace", "--lib", "--no-deps"];
    cargo(&documented).env("RUSTDOCFLAGS", "--deny=warnings").show()?;
    progress("Unit, doc, snapshot and property tests");
    cargo_test().show()?;
    if let Some(fetching) = fetching {
        // The end-to-end tests fetch again, and so report a download that failed here.
        drop(fetching.join());
        end_to_end(Vec::new())?;
        progress("Passed. `cargo xtask e2e real` also tries real gVisor, Wasm and youki");
    } else {
        progress("Passed, but the end-to-end tests were left out: they need root");
    }
    Ok(())
}

/// Runs the checks and tests that need neither root nor the lab, except for rustdoc.
pub(crate) fn quick() -> Result {
    lint()?;
    progress("Unit, doc, snapshot and property tests");
    let histories = std::env::var_os("HISTORIES").unwrap_or(QUICK_HISTORIES.into());
    cargo_test().env("HISTORIES", histories).show()?;
    progress(
        "Passed. Without --quick, rustdoc, the whole simulation and the end-to-end tests run too",
    );
    Ok(())
}

fn lint() -> Result {
    progress("rustfmt");
    cargo(&["fmt", "--all", "--check"]).show()?;
    cargo(&["fmt", "--check", "--manifest-path"]).arg(RealRuntime::wasm_shim_manifest()).show()?;
    progress("The chart's CRDs");
    crds::check()?;
    progress("clippy");
    let clippy = ["clippy", "--locked", "--workspace", "--all-targets", "--", "--deny=warnings"];
    Ok(cargo(&clippy).show()?)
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
    let last_release = selection.needs_last_release().then(last_release::build).transpose()?;
    let reference = format!("{}/shimwright", shimwright_lab::REGISTRY);
    let dist = dist::build(Profile::Lab, &[Arch::HERE], &reference, &Lab::helm_program())?;
    let binaries = Profile::Lab.binaries(Arch::HERE)?;
    let installer = binaries.join("shimwright-installer");
    let crio = binaries.join("crio-stand-in");
    let product = shimwright_e2e::Product {
        source: workspace::root().to_owned(),
        chart: workspace::chart(),
        image: dist.join(format!("shimwright-{}-image.tar", workspace::VERSION)),
        dist,
        cli: binaries.join("shimwright"),
        installer,
        crio,
        last_release,
    };
    match shimwright_e2e::run(product, selection)? {
        Outcome::Passed => Ok(()),
        Outcome::Failed => Err(Error::EndToEnd),
    }
}
