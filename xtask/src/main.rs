//! Shimwright's development tasks: `cargo xtask --help`.

mod bench;
mod bundle;
mod cargo;
mod chart_reference;
mod check;
mod crds;
mod demo;
mod dist;
mod dist_check;
mod emulation;
mod error;
mod image;
mod lab;
mod last_release;
mod outside;
mod picture;
mod publish;
mod reference;
mod sbom;
mod workspace;

use std::path::PathBuf;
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
    Bench(bench::Options),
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
    /// Test a release's files: the main job, and each foreign installer under QEMU (as root)
    CheckDist {
        /// The folder that `dist` wrote
        folder: PathBuf,
        /// The architectures to test, with commas between them
        #[arg(long = "arch", value_name = "ARCH", value_delimiter = ',', required = true)]
        arches: Vec<Arch>,
    },
    /// Sign a release's files and its image with cosign, and push that image
    Publish {
        /// The folder that `dist` wrote
        folder: PathBuf,
        #[command(flatten)]
        options: publish::Options,
    },
    /// Build the installer quickly, and have it install and remove under user-mode QEMU (as root)
    Emulate {
        #[command(flatten)]
        arches: Arches,
    },
    /// Do the main job with programs from the last commit's packages and git URL (as root)
    Outside {
        /// Where the programs are built from
        #[arg(default_values = ["package", "git"])]
        sources: Vec<outside::Source>,
    },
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
        Task::Bench(options) => bench::run(options)?,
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
        Task::CheckDist { folder, arches } => dist_check::run(&folder, &arches)?,
        Task::Publish { folder, options } => publish::run(&folder, &options)?,
        Task::Emulate { arches } => emulation::build_and_check(&arches.all)?,
        Task::Outside { sources } => outside::check(&sources)?,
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
