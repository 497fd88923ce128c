//! Shimwright's development tasks: `cargo xtask --help`.

mod bench;
mod bundle;
mod cargo;
mod chart_reference;
mod check;
mod crds;
mod demo;
mod dist;
mod error;
mod image;
mod lab;
mod last_release;
mod outside;
mod picture;
mod reference;
mod workspace;

use std::process::ExitCode;

use clap::Parser;

use crate::cargo::{Arch, Profile};
use crate::error::Result;

/// Shimwright's development tasks
#[derive(Parser)]
#[command(bin_name = "cargo xtask")]
enum Task {
    /// Install a runtime on a throwaway cluster, run a WebAssembly pod, and remove it all (as root)
    Demo,
    /// Draw the README's picture, docs/start/at-work.svg, from a run on a throwaway cluster (as root)
    Picture,
    /// Run every check and test, except the slow ones of `e2e --ignored`
    Test {
        /// Leave out rustdoc and the end-to-end tests, and shorten the simulation (needs no root)
        #[arg(long)]
        quick: bool,
    },
    /// Run only the end-to-end tests (as root)
    #[command(disable_help_flag = true)]
    E2e {
        /// Parts of names with commas between them, or any option of `cargo test`'s harness
        #[arg(allow_hyphen_values = true)]
        harness: Vec<String>,
    },
    /// Measure the release build (as root)
    Bench {
        /// node, artifact or fleet, with commas between them [default: all]
        parts: Option<String>,
        /// The size of the larger fleet
        #[arg(long, default_value_t = 5000)]
        nodes: usize,
    },
    /// Write the chart's CRDs, docs/reference/api.md and docs/reference/chart.md
    Crds {
        /// Write nothing, and fail if any of those files is out of date
        #[arg(long)]
        check: bool,
    },
    /// Write the image to target/image/shimwright.tar, as an OCI archive
    Image {
        #[command(flatten)]
        arches: Arches,
        /// Also push the image there, with skopeo
        #[arg(long, value_name = "REPOSITORY[:TAG]")]
        push: Option<String>,
        /// That registry has no TLS
        #[arg(long, requires = "push")]
        plain_http: bool,
    },
    /// Write a release's files to target/dist
    Dist {
        #[command(flatten)]
        arches: Arches,
        /// Where the image is to be pushed, for the chart and install.yaml to name
        #[arg(long, value_name = "REPOSITORY[:TAG]")]
        image: String,
    },
    /// Package the crates, and build the examples and the programs from the last commit's git URL
    Outside,
    /// Keep a cluster for work by hand (as root)
    #[command(subcommand)]
    Lab(lab::Command),
}

#[derive(clap::Args)]
struct Arches {
    /// The nodes' architectures. One that is not this machine's needs its Rust target and its gcc
    #[arg(long = "arch", value_name = "ARCH", value_delimiter = ',', default_value = Arch::HERE.name())]
    all: Vec<Arch>,
}

fn run(task: Task) -> Result<ExitCode> {
    match task {
        Task::Demo => demo::run()?,
        Task::Picture => picture::draw()?,
        Task::Test { quick: false } => check::everything()?,
        Task::Test { quick: true } => check::quick()?,
        Task::E2e { harness } => check::end_to_end(harness)?,
        Task::Bench { parts, nodes } => bench::run(parts, nodes)?,
        Task::Crds { check: true } => crds::check()?,
        Task::Crds { check: false } => crds::write()?,
        Task::Image { arches, push: None, .. } => {
            println!("{}", image::build(Profile::Release, &arches.all)?.display())
        }
        Task::Image { arches, push: Some(reference), plain_http } => {
            image::require("skopeo", "--version")?;
            let archive = image::build(Profile::Release, &arches.all)?;
            image::push(&archive, &reference, &arches.all, plain_http)?;
        }
        Task::Dist { arches, image } => {
            image::require("helm", "version")?;
            println!(
                "{}",
                dist::build(Profile::Release, &arches.all, &image, "helm".as_ref())?.display()
            );
        }
        Task::Outside => outside::check()?,
        Task::Lab(command) => return command.run(),
    }
    Ok(ExitCode::SUCCESS)
}

fn main() -> ExitCode {
    shimwright_lab::run_helper_if_asked().unwrap_or_else(|| {
        run(Task::parse()).unwrap_or_else(|error| {
            eprintln!("error: {error}");
            ExitCode::FAILURE
        })
    })
}
