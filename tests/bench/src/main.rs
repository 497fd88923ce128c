//! Shimwright's benchmarks, which `cargo xtask bench` builds and runs. Each timing stands beside a
//! baseline that is measured in the same run.

mod artifact;
mod cluster;
mod error;
mod figures;
mod fleet;
mod installers;
mod node;
mod objects;
mod product;

use std::process::ExitCode;

use clap::{Parser, ValueEnum};

use crate::error::Result;
use crate::figures::report;
use crate::product::Product;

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

fn run(Args { parts, nodes, product }: Args) -> Result {
    report(
        "Image, compressed",
        format_args!("{:.1} MiB", product.image.metadata()?.len() as f64 / f64::from(1 << 20)),
    );
    for part in parts {
        // Each part runs on a thread of its own, because it moves that thread onto its lab's
        // network.
        let measure = || {
            let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
            match part {
                Part::Node => runtime.block_on(node::run(&product)),
                Part::Artifact => artifact::run(&product),
                Part::Fleet => [nodes / 10, nodes]
                    .into_iter()
                    .try_for_each(|size| runtime.block_on(fleet::run(&product, size))),
            }
        };
        std::thread::scope(|scope| {
            scope.spawn(|| measure().map_err(|error| error.to_string())).join()
        })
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
