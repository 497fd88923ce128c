//! The Shimwright operator: reads its flags, serves its health and metrics, and runs the
//! controller.

mod module_image;

use std::fmt;
use std::process::ExitCode;
use std::sync::Arc;

use clap::Parser;
use shimwright_controller::{Metrics, Settings};
use shimwright_process::memory;

/// Rolls NodeRuntimes out to nodes, and creates their RuntimeClasses.
#[derive(Parser)]
#[command(version, subcommand_negates_reqs = true, disable_help_subcommand = true)]
struct Args {
    /// This replica's unique name, such as its pod's
    #[arg(long, env = "POD_NAME", required = true)]
    identity: Option<String>,
    /// The image, with buildah, that builds kernel modules
    #[arg(long, value_name = "IMAGE", default_value = Settings::BUILDER_IMAGE)]
    builder_image: String,
    /// Shimwright's own image, which probe Pods run [default: none, and nodes prove their handlers
    /// outside Kubernetes]
    #[arg(long, value_name = "IMAGE")]
    probe_image: Option<String>,
    /// The architectures that Shimwright's image is for; a node of another is Ineligible [default:
    /// every node is tried]
    #[arg(long, env = "SHIMWRIGHT_ARCHITECTURES", value_name = "LIST", value_delimiter = ',')]
    architectures: Vec<String>,
    /// The installers' Role, which the operator limits to the Secrets that runtimes name
    #[arg(long, value_name = "NAME")]
    secret_role: Option<String>,
    #[command(flatten)]
    pod: shimwright_process::PodArgs,
    #[command(subcommand)]
    command: Option<Command>,
}

#[derive(clap::Subcommand)]
enum Command {
    /// What runs inside the Jobs that sign and check module images
    #[command(hide = true, subcommand)]
    ModuleImage(module_image::Action),
}

/// The controller's metrics and health, as the process's HTTP endpoints ask for them.
#[derive(Default)]
struct Monitor {
    metrics: Metrics,
}

impl fmt::Display for Monitor {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.metrics.fmt(formatter)
    }
}

impl shimwright_process::Monitor for Monitor {
    fn is_ready(&self) -> bool {
        self.metrics.is_ready()
    }

    fn is_healthy(&self) -> bool {
        self.metrics.is_healthy()
    }
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> ExitCode {
    let args = Args::parse();
    if let Some(Command::ModuleImage(action)) = &args.command {
        return match module_image::run(action) {
            Ok(()) => ExitCode::SUCCESS,
            Err(error) => shimwright_process::fail(error),
        };
    }
    let monitor = Arc::new(Monitor::default());
    let pod = match args.pod.start(Some(monitor.clone())).await {
        Ok(pod) => pod,
        Err(error) => return shimwright_process::fail(error),
    };
    // Only a subcommand may leave the identity out.
    let identity = args.identity.unwrap_or_default();
    let mut settings = Settings::new(pod.client.default_namespace(), identity);
    settings.builder_image = args.builder_image;
    settings.probe_image = args.probe_image;
    settings.architectures = args.architectures;
    settings.secret_role = args.secret_role;
    // Each plan of a large fleet needs a few large blocks for a moment, and the start-up's code is not
    // needed again.
    memory::keep_large_blocks_apart();
    memory::give_back();
    shimwright_controller::run(pod.client, &settings, &monitor.metrics, pod.on_ready, pod.shutdown)
        .await;
    ExitCode::SUCCESS
}
