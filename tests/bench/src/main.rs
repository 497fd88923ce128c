//! Shimwright's benchmarks, which `cargo xtask bench` builds and runs. Each timing stands beside a
//! floor that is measured in the same run.

mod archive;
mod artifact;
mod chart;
mod cluster;
mod container;
mod error;
mod etcd;
mod figures;
mod fleet;
mod installers;
mod node;
mod objects;
mod one_node;
mod options;
mod product;
mod rest;
mod scale;

use std::process::ExitCode;

use clap::{Parser, ValueEnum};

use crate::error::Result;
use crate::figures::report;
use crate::options::Options;
use crate::product::Product;

/// Measures Shimwright
#[derive(Parser)]
#[command(bin_name = "cargo xtask bench")]
struct Args {
    /// Which to run
    #[arg(value_delimiter = ',', default_value = "node,rest,scale,artifact,fleet")]
    parts: Vec<Part>,
    /// The size of each fleet
    #[arg(long, value_delimiter = ',', default_value = "500,5000")]
    nodes: Vec<usize>,
    #[command(flatten)]
    options: Options,
    #[command(flatten)]
    product: Product,
}

#[derive(Clone, Copy, ValueEnum)]
enum Part {
    Node,
    Rest,
    Scale,
    Artifact,
    Fleet,
}

fn run(Args { parts, nodes, options, product }: Args) -> Result {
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
                Part::Node => runtime.block_on(node::run(&product, &options)),
                Part::Rest => runtime.block_on(rest::run(&product)),
                Part::Scale => runtime.block_on(scale::run(&product)),
                Part::Artifact => artifact::run(&product, &options),
                Part::Fleet => {
                    nodes.iter().try_for_each(|size| runtime.block_on(fleet::run(&product, *size)))
                }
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
