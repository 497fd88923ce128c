//! The Shimwright operator.

use std::process::ExitCode;

use clap::Parser;

/// Rolls NodeRuntimes out to nodes, and creates their RuntimeClasses.
#[derive(Parser)]
#[command(version)]
struct Args {
    #[command(flatten)]
    pod: shimwright_process::PodArgs,
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> ExitCode {
    match Args::parse().pod.start().await {
        Ok(pod) => shimwright_controller::run(pod.client, pod.on_ready, pod.shutdown).await,
        Err(error) => return shimwright_process::fail(error),
    }
    ExitCode::SUCCESS
}
