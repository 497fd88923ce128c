//! The Shimwright operator.

use std::process::ExitCode;
use std::sync::Arc;

use clap::Parser;
use shimwright_controller::{Metrics, Settings};

/// Rolls NodeRuntimes out to nodes, and creates their RuntimeClasses.
#[derive(Parser)]
#[command(version)]
struct Args {
    /// What tells this replica from the others
    #[arg(long, env = "POD_NAME")]
    identity: String,
    /// The image, with buildah, that builds kernel modules
    #[arg(long, value_name = "IMAGE", default_value = Settings::BUILDER_IMAGE)]
    builder_image: String,
    #[command(flatten)]
    pod: shimwright_process::PodArgs,
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> ExitCode {
    let (args, metrics) = (Args::parse(), Arc::new(Metrics::default()));
    let pod = match args.pod.start(Some(metrics.clone())).await {
        Ok(pod) => pod,
        Err(error) => return shimwright_process::fail(error),
    };
    let mut settings = Settings::new(pod.client.default_namespace(), args.identity);
    settings.builder_image = args.builder_image;
    shimwright_controller::run(pod.client, &settings, &metrics, pod.on_ready, pod.shutdown).await;
    ExitCode::SUCCESS
}
