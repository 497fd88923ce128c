//! The benchmarks. They are a program of their own, so that what they simulate can be optimized.

use std::path::PathBuf;
use std::process::Command;

use shimwright_lab::Run;

use crate::cargo::{Arch, Profile};
use crate::error::Result;
use crate::{image, workspace};

/// What is passed on to that program, which has the defaults. They are parsed here too, so that
/// `--help` and a mistake need no build.
#[derive(clap::Args)]
pub(crate) struct Options {
    /// node, rest, scale, artifact or fleet, with commas between them [default: all]
    parts: Option<String>,
    /// How often `node` and `artifact` repeat each timing
    #[arg(long)]
    rounds: Option<usize>,
    /// The pods on the crowded node, or 0 to leave that case out [default: 100]
    #[arg(long)]
    pods: Option<usize>,
    /// The size of the large artifact, or 0 to leave it out [default: 10]
    #[arg(long)]
    gibibytes: Option<usize>,
    /// The files in the other artifact, or 0 to leave it out [default: 200000]
    #[arg(long)]
    files: Option<usize>,
    /// Run only a fleet of this size [default: 500, and then 5000]
    #[arg(long)]
    nodes: Option<usize>,
    /// Have `node` log at the debug level, and write each change's timeline to this folder
    #[arg(long, value_name = "FOLDER")]
    logs: Option<PathBuf>,
}

pub(crate) fn run(options: Options) -> Result {
    let Options { parts, rounds, pods, gibibytes, files, nodes, logs } = options;
    shimwright_lab::require_root()?;
    let image = image::build(Profile::Release, &[Arch::HERE])?;
    // The fleet's simulated installers share the cores with what is timed, so they must be
    // optimized. The other parts only wait for other programs, and take the tests' build.
    let has_fleet = parts.as_ref().is_none_or(|parts| parts.split(',').any(|part| part == "fleet"));
    let profile = if has_fleet { Profile::Release } else { Profile::Lab };
    let folder = profile.build(Arch::HERE, &["shimwright-bench"])?;

    let mut bench = Command::new(folder.join("shimwright-bench"));
    bench.args(parts).arg("--source").arg(workspace::root()).arg("--image").arg(image);
    bench.arg("--programs").arg(Profile::Release.binaries(Arch::HERE)?);
    for (flag, number) in [
        ("rounds", rounds),
        ("pods", pods),
        ("gibibytes", gibibytes),
        ("files", files),
        ("nodes", nodes),
    ] {
        bench.args(number.map(|number| format!("--{flag}={number}")));
    }
    if let Some(logs) = logs {
        bench.arg("--logs").arg(logs);
    }
    Ok(bench.show()?)
}
