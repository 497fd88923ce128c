//! The command line.

use std::path::PathBuf;
use std::time::Duration;

use clap::builder::PossibleValuesParser;
use clap::{Parser, Subcommand, ValueEnum};
use shimwright_api::{Name, SecretName};
use shimwright_artifact::Prefix;
use shimwright_inputs::Files;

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
        files: Files,
        /// Compare each digest with its source, and write nothing; exit with 4 if one differs
        #[arg(long, conflicts_with = "update")]
        check: bool,
        /// Also renew each digest that differs from its source
        #[arg(long)]
        update: bool,
        #[command(flatten)]
        downloads: DownloadFlags,
    },
    /// Move a runtime in a file to another version, and keep the rest of the file as it is
    Upgrade {
        #[command(flatten)]
        files: Files,
        /// The version to move to [default: the catalog's]
        #[arg(long, value_name = "V")]
        version: Option<String>,
        /// The one NodeRuntime to move [default: all in the files]
        #[arg(long, value_name = "NAME")]
        runtime: Option<Name>,
        #[command(flatten)]
        downloads: DownloadFlags,
    },
    /// Find every fault in some files, with no cluster; exit with 2 if there is one
    Validate {
        #[command(flatten)]
        files: Files,
    },
    /// Show what applying a file would do
    Plan {
        #[command(flatten)]
        files: Files,
        #[command(flatten)]
        diff: DiffFlags,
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
    /// Show the version that each node serves, and how it was proven
    Nodes {
        /// The NodeRuntime [default: all]
        name: Option<Name>,
        /// Give each node a row, also where a runtime has more than 50
        #[arg(long)]
        all: bool,
    },
    /// List a runtime's last ten specs, or print one
    History {
        /// The NodeRuntime
        name: Name,
        /// Print the manifest of this entry: its number, its version, or its revision's first digits
        #[arg(long, value_name = "REVISION")]
        revision: Option<String>,
    },
    /// Go back to an earlier spec
    Rollback {
        /// The NodeRuntime
        name: Name,
        /// An entry of the history: its number, its version, or its revision's first digits [default: the last proven revision that is not the spec's]
        #[arg(long, value_name = "REVISION")]
        to: Option<String>,
    },
    /// Show what the installer, the container runtime and the runtime printed on the nodes that have failed
    Logs {
        /// The NodeRuntime
        name: Name,
        /// Show only this node [default: every node that has failed]
        #[arg(long, value_name = "N", value_parser = node_name)]
        node: Option<String>,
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
    /// Approve the revision that the canaries have proven, so that the other nodes get it
    Promote {
        /// The NodeRuntime
        name: Name,
    },
    /// Find what is wrong with the CRDs, the operator, the installers and the nodes
    Doctor,
    /// Convert a Shim, CcRuntime, KataConfig, Onload or kata-deploy's values to NodeRuntimes
    Import {
        #[command(flatten)]
        files: Files,
        /// Do not look up missing digests
        #[arg(long)]
        offline: bool,
        #[command(flatten)]
        downloads: DownloadFlags,
    },
    /// Copy all that manifests need into a registry, and print them for a cluster with no way out
    #[command(
        after_help = "Exit status: 0 all is copied, 1 a copy failed, 2 bad usage or a bad file, 4 the manifest is printed but still names something outside."
    )]
    Mirror {
        #[command(flatten)]
        files: Files,
        #[command(flatten)]
        mirror: MirrorFlags,
        #[command(flatten)]
        downloads: DownloadFlags,
    },
    /// Print the completions for a shell
    Completion {
        /// The shell
        shell: clap_complete::Shell,
    },
}

fn node_name(text: &str) -> Result<String, &'static str> {
    match text.parse::<shimwright_api::ObjectName>() {
        Ok(_) => Ok(text.to_owned()),
        Err(_) => Err("it must be a node's name, as `kubectl get nodes` prints it"),
    }
}

#[derive(clap::Args)]
pub(crate) struct DiffFlags {
    /// Also show the change to the spec, the pods in the way, and the config diff of one node of
    /// each kind. A short-lived Job on that node works it out
    #[arg(long)]
    pub(crate) diff: bool,
    /// Take its kind's config diff from this node; repeat the flag for more
    #[arg(long = "node", value_name = "NODE", requires = "diff")]
    pub(crate) nodes: Vec<String>,
    /// How long to wait for the nodes' config diffs
    #[arg(long, default_value = "2m", requires = "diff", value_parser = humantime::parse_duration)]
    pub(crate) timeout: Duration,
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

#[derive(clap::Args)]
pub(crate) struct MirrorFlags {
    /// The registry to copy to, and perhaps a path in it
    #[arg(long, value_name = "REGISTRY[/PREFIX]")]
    pub(crate) to: Prefix,
    /// The Secret with which nodes log in to that registry [default: the nodes' own logins]
    #[arg(long, value_name = "NAME")]
    pub(crate) secret_ref: Option<SecretName>,
}
