//! Every check and test but the slow ones of real runtimes, quickest first.

use shimwright_e2e::Selection;
use shimwright_lab::{Lab, RealRuntime, Run, is_root, progress};

use crate::cargo::{Arch, Profile, cargo};
use crate::error::{Error, Result};
use crate::{crds, dist, last_release};

pub(crate) fn everything() -> Result {
    if !is_root() && std::env::var_os("CI").is_some_and(|it| it == "true") {
        return Err(Error::IncompleteCi);
    }
    // Downloads leave the cores idle, so they go on beside the builds. A failure is met again later.
    let fetching = is_root().then(|| std::thread::spawn(Lab::fetch));
    progress("rustfmt");
    cargo(&["fmt", "--all", "--check"]).show()?;
    cargo(&["fmt", "--check", "--manifest-path"]).arg(RealRuntime::wasm_shim_manifest()).show()?;
    progress("The chart's CRDs");
    crds::check()?;
    progress("clippy");
    cargo(&["clippy", "--locked", "--workspace", "--all-targets", "--", "--deny=warnings"])
        .show()?;
    progress("rustdoc");
    let documented = ["doc", "--locked", "--workspace", "--lib", "--no-deps"];
    cargo(&documented).env("RUSTDOCFLAGS", "--deny=warnings").show()?;
    progress("Unit, doc, snapshot and property tests");
    Profile::Lab.cargo(Arch::HERE, &["test", "--workspace"]).env("INSTA_UPDATE", "no").show()?;
    if let Some(fetching) = fetching {
        drop(fetching.join());
        end_to_end(Vec::new())?;
        progress("Passed. `cargo xtask e2e real` also tries real gVisor, Wasm and youki");
    } else {
        progress("Passed, but the end-to-end tests were left out: they need root");
    }
    Ok(())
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
    let (installer, crio) = (binaries.join("shimwright-installer"), binaries.join("crio-stand-in"));
    let product = shimwright_e2e::Product {
        source: crate::workspace().to_owned(),
        chart: crate::chart(),
        image: dist.join(format!("shimwright-{}-image.tar", crate::VERSION)),
        dist,
        cli: binaries.join("shimwright"),
        installer,
        crio,
        last_release,
    };
    if shimwright_e2e::run(product, selection)? { Ok(()) } else { Err(Error::EndToEnd) }
}
