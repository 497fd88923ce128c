//! The Shimwright operator: reads its flags, serves its health and metrics, and runs the
//! controller.

use std::fmt;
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
    /// Shimwright's own image, which probe Pods run [default: none, and nodes prove their handlers
    /// outside Kubernetes]
    #[arg(long, value_name = "IMAGE")]
    probe_image: Option<String>,
    /// The architectures that Shimwright's image is for; a node of another is Ineligible [default:
    /// every node is tried]
    #[arg(long, env = "SHIMWRIGHT_ARCHITECTURES", value_name = "LIST", value_delimiter = ',')]
    architectures: Vec<String>,
    /// The installers' Role, which is kept to the Secrets that runtimes name
    #[arg(long, value_name = "NAME")]
    secret_role: Option<String>,
    #[command(flatten)]
    pod: shimwright_process::PodArgs,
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
    let monitor = Arc::new(Monitor::default());
    let pod = match args.pod.start(Some(monitor.clone())).await {
        Ok(pod) => pod,
        Err(error) => return shimwright_process::fail(error),
    };
    let mut settings = Settings::new(pod.client.default_namespace(), args.identity);
    settings.builder_image = args.builder_image;
    settings.probe_image = args.probe_image;
    settings.architectures = args.architectures;
    settings.secret_role = args.secret_role;
    shimwright_controller::run(pod.client, &settings, &monitor.metrics, pod.on_ready, pod.shutdown)
        .await;
    ExitCode::SUCCESS
}
