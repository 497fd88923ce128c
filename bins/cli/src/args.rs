//! The command line.

use std::path::PathBuf;
use std::time::Duration;

use clap::builder::PossibleValuesParser;
use clap::{Parser, Subcommand, ValueEnum};
use shimwright_api::Name;

/// Puts container runtimes on Kubernetes nodes. A node is either changed and proven to work, or left as it was.
#[derive(Parser)]
#[command(
    name = "shimwright",
    version,
    after_help = "Exit status: 0 success, 1 an error, 2 bad usage or a bad file, 3 not ready yet, 4 stalled or unhealthy."
)]
pub(crate) struct Args {
    #[command(subcommand)]
    pub(crate) command: Command,
    /// How to print the result
    #[arg(short, long, global = true, value_name = "FORMAT", default_value = "text")]
    pub(crate) output: Format,
    #[command(flatten)]
    pub(crate) cluster: ClusterFlags,
}

#[derive(Subcommand)]
pub(crate) enum Command {
    /// Print a manifest from the catalog, ready to apply
    Init {
        /// The catalog's entry to print [default: list them all]
        #[arg(value_parser = PossibleValuesParser::new(crate::catalog::names()))]
        name: Option<String>,
        /// The runtime's version [default: the catalog's]
        #[arg(long, value_name = "V", requires = "name")]
        version: Option<String>,
        /// Do not look up missing digests
        #[arg(long)]
        offline: bool,
        #[command(flatten)]
        downloads: DownloadFlags,
    },
    /// Fill in the digests that a file lacks, and keep the rest of it as it is
    Pin {
        #[command(flatten)]
        file: File,
        #[command(flatten)]
        downloads: DownloadFlags,
    },
    /// Show what applying a file would do
    Plan {
        #[command(flatten)]
        file: File,
    },
    /// Show how far rollouts have got
    Status {
        /// The NodeRuntime [default: all]
        name: Option<Name>,
        /// Keep watching until no rollout is under way
        #[arg(short, long)]
        watch: bool,
        /// Stop watching after this long, such as 10m
        #[arg(long, requires = "watch", value_parser = humantime::parse_duration)]
        timeout: Option<Duration>,
    },
    /// Try again on the nodes where a runtime has failed
    Retry {
        /// The NodeRuntime
        name: Name,
    },
    /// Pause a rollout, so that no more nodes start to change
    Pause {
        /// The NodeRuntime
        name: Name,
    },
    /// Resume a paused rollout
    Resume {
        /// The NodeRuntime
        name: Name,
    },
    /// Find what is wrong with the CRDs, the operator, the installers and the nodes
    Doctor,
    /// Convert a Shim, CcRuntime, KataConfig, Onload or kata-deploy's values to NodeRuntimes
    Import {
        #[command(flatten)]
        file: File,
        /// Do not look up missing digests
        #[arg(long)]
        offline: bool,
        #[command(flatten)]
        downloads: DownloadFlags,
    },
    /// Print the completions for a shell
    Completion {
        /// The shell
        shell: clap_complete::Shell,
    },
}

#[derive(clap::Args)]
pub(crate) struct File {
    /// A YAML or JSON file, or - for standard input
    #[arg(short = 'f', long = "filename", value_name = "FILE")]
    pub(crate) path: PathBuf,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub(crate) enum Format {
    Text,
    Json,
    Yaml,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Cluster")]
pub(crate) struct ClusterFlags {
    /// The kubeconfig file [default: as for kubectl]
    #[arg(long, global = true, value_name = "FILE")]
    pub(crate) kubeconfig: Option<PathBuf>,
    /// The kubeconfig context to use
    #[arg(long, global = true, value_name = "NAME")]
    pub(crate) context: Option<String>,
    /// Shimwright's namespace [default: where its operator is]
    #[arg(short, long, global = true, value_name = "NAME")]
    pub(crate) namespace: Option<String>,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Downloads")]
pub(crate) struct DownloadFlags {
    /// A PEM file of more CA certificates to trust
    #[arg(long, value_name = "FILE")]
    pub(crate) ca_bundle: Option<PathBuf>,
    /// A registry's mirror, to try first; repeat the flag for more
    #[arg(long, value_name = "REGISTRY=MIRROR")]
    pub(crate) registry_mirror: Vec<String>,
    /// A registry to reach without TLS; repeat the flag for more
    #[arg(long, value_name = "HOST[:PORT]")]
    pub(crate) plain_http_registry: Vec<String>,
}
