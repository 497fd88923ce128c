//! The benchmarks. They are a program of their own, so that what they simulate is optimized too.

use std::process::Command;

use shimwright_lab::Run;

use crate::cargo::{Arch, Profile};
use crate::error::Result;
use crate::{image, workspace};

pub(crate) fn run(parts: Option<String>, nodes: usize) -> Result {
    shimwright_lab::require_root()?;
    let image = image::build(Profile::Release, &[Arch::HERE])?;
    let programs = Profile::Release.build(Arch::HERE, &["shimwright-bench"])?;
    let mut bench = Command::new(programs.join("shimwright-bench"));
    bench.args(parts).arg(format!("--nodes={nodes}")).arg("--source").arg(workspace::root());
    Ok(bench.arg("--image").arg(image).arg("--programs").arg(programs).show()?)
}
