//! Shimwright's development tasks: `cargo xtask --help`.

mod cargo;
mod check;
mod crds;
mod demo;
mod error;
mod image;
mod lab;

use std::path::Path;
use std::process::ExitCode;

use clap::Parser;

use crate::cargo::Profile;
use crate::error::Result;

/// Shimwright's development tasks
#[derive(Parser)]
#[command(bin_name = "cargo xtask")]
enum Task {
    /// Install a runtime on a throwaway cluster, run a WebAssembly pod, and remove it all (as root)
    Demo,
    /// Run every check and test
    Test,
    /// Run only the end-to-end tests (as root)
    #[command(disable_help_flag = true)]
    E2e {
        /// Parts of names with commas between them, or any option of `cargo test`'s harness
        #[arg(allow_hyphen_values = true)]
        harness: Vec<String>,
    },
    /// Write the CRDs into the chart
    Crds {
        /// Write nothing, and fail if the chart's differ
        #[arg(long)]
        check: bool,
    },
    /// Write the image to target/image/shimwright.tar, as an OCI archive
    Image,
    /// Keep a cluster for work by hand (as root)
    #[command(subcommand)]
    Lab(lab::Command),
}

/// The top of the repository.
fn workspace() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap_or(Path::new("."))
}

fn chart() -> std::path::PathBuf {
    workspace().join("deploy/helm/shimwright")
}

fn run(task: Task) -> Result<ExitCode> {
    match task {
        Task::Demo => demo::run()?,
        Task::Test => check::everything()?,
        Task::E2e { harness } => check::end_to_end(harness)?,
        Task::Crds { check: true } => crds::check()?,
        Task::Crds { check: false } => crds::write()?,
        Task::Image => println!("{}", image::build(Profile::Release)?.display()),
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
