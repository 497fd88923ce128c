//! Shimwright's benchmarks, which `cargo xtask bench` builds and runs. Each timing stands beside a
//! floor that is measured in the same run.

mod artifact;
mod cluster;
mod fleet;
mod installers;
mod node;
mod objects;

use std::fmt::Display;
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use clap::{Parser, ValueEnum};

type Result<T = ()> = std::result::Result<T, Box<dyn std::error::Error>>;

/// Measures Shimwright
#[derive(Parser)]
#[command(bin_name = "cargo xtask bench")]
struct Args {
    /// Which to run
    #[arg(value_delimiter = ',', default_value = "node,artifact,fleet")]
    parts: Vec<Part>,
    /// The size of the larger fleet. The smaller has a tenth of it
    #[arg(long, default_value_t = 5000)]
    nodes: usize,
    #[command(flatten)]
    product: Product,
}

#[derive(Clone, Copy, ValueEnum)]
enum Part {
    Node,
    Artifact,
    Fleet,
}

#[derive(clap::Args)]
struct Product {
    /// The top of the repository
    #[arg(long, hide = true)]
    source: PathBuf,
    /// The image's archive
    #[arg(long, hide = true)]
    image: PathBuf,
    /// The folder of the programs in it
    #[arg(long, hide = true)]
    programs: PathBuf,
}

impl Product {
    fn chart(&self) -> PathBuf {
        self.source.join("deploy/helm/shimwright")
    }
}

fn report(what: &str, figure: impl Display) {
    println!("{what:48}{figure}");
}

fn against(time: Duration, floor: Duration) -> String {
    format!("{time:.2?}, {:.2} times {floor:.2?}", time.div_duration_f64(floor))
}

fn median(mut times: Vec<Duration>) -> Duration {
    times.sort();
    times.get(times.len() / 2).copied().unwrap_or_default()
}

/// A line of /proc/PID/status, such as `VmHWM`, in MiB.
fn memory(status: &str, field: &str) -> Result<f64> {
    let line =
        status.lines().find_map(|it| it.strip_prefix(field)).ok_or("the process has ended")?;
    Ok(line.trim_matches(|it: char| !it.is_ascii_digit()).parse::<f64>()? / 1024.0)
}

fn mebibytes(status: &str, field: &str) -> Result<String> {
    memory(status, field).map(|it| format!("{it:.1} MiB"))
}

fn run(Args { parts, nodes, product }: Args) -> Result {
    report(
        "Image, compressed",
        format_args!("{:.1} MiB", product.image.metadata()?.len() as f64 / f64::from(1 << 20)),
    );
    for part in parts {
        // Each moves its thread onto its own lab's network.
        let measure = || {
            let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
            match part {
                Part::Node => runtime.block_on(node::run(&product)),
                Part::Artifact => artifact::run(&product),
                Part::Fleet => [nodes / 10, nodes]
                    .into_iter()
                    .try_for_each(|it| runtime.block_on(fleet::run(&product, it))),
            }
        };
        std::thread::scope(|it| it.spawn(|| measure().map_err(|it| it.to_string())).join())
            .map_err(|_| "it panicked")??;
    }
    Ok(())
}

fn main() -> ExitCode {
    shimwright_lab::run_helper_if_asked().unwrap_or_else(|| match run(Args::parse()) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error}");
            ExitCode::FAILURE
        }
    })
}
