//! The command line.

use std::path::PathBuf;

use camino::Utf8PathBuf;
use clap::{Parser, Subcommand, ValueEnum};
use shimwright_api::Name;
use shimwright_host::{DEFAULT_INSTALL_ROOT, Settings};

/// Puts container runtimes on this node. It is either changed and proven to work, or left as it was.
#[derive(Parser)]
#[command(
    version,
    after_help = "Exit status: 0 success, 1 failure, 2 bad usage or a bad manifest."
)]
pub(crate) struct Args {
    #[command(subcommand)]
    pub(crate) command: Command,
    /// Where the node's / is mounted
    #[arg(long, global = true, value_name = "DIR", default_value = "/")]
    host_root: PathBuf,
    /// The CRI socket, as the node sees it [default: /run/containerd/containerd.sock]
    #[arg(long, global = true, value_name = "PATH", value_parser = socket)]
    cri_socket: Option<Utf8PathBuf>,
    /// The directory on the node for runtimes' files
    #[arg(long, global = true, value_name = "DIR", default_value = DEFAULT_INSTALL_ROOT, value_parser = absolute)]
    install_root: Utf8PathBuf,
    /// How to print the result
    #[arg(short, long, global = true, value_name = "FORMAT", default_value = "text")]
    pub(crate) output: Format,
}

#[derive(Subcommand)]
pub(crate) enum Command {
    /// Show what `apply` would change in the config, as a unified diff
    Plan(Manifests),
    /// Install or upgrade the NodeRuntimes of a file, whatever their nodeSelector
    Apply(Manifests),
    /// Take runtimes off the node
    Remove {
        /// The runtimes
        #[arg(value_name = "NAME", required_unless_present = "all")]
        names: Vec<Name>,
        /// Every runtime that Shimwright put on the node
        #[arg(long, conflicts_with = "names")]
        all: bool,
    },
    /// List the runtimes on the node
    Status,
    /// Follow the operator's orders for this node, as the chart's DaemonSet does
    Agent {
        /// This node's name in the cluster
        #[arg(long, env = "NODE_NAME")]
        node_name: String,
        #[command(flatten)]
        pod: shimwright_process::PodArgs,
    },
}

#[derive(clap::Args)]
pub(crate) struct Manifests {
    /// A YAML or JSON file of NodeRuntimes, or - for standard input
    #[arg(short, long = "filename", value_name = "FILE")]
    pub(crate) file: PathBuf,
}

#[derive(Clone, Copy, ValueEnum)]
pub(crate) enum Format {
    Text,
    Json,
}

impl Args {
    pub(crate) fn settings(&self) -> Settings {
        let mut settings = Settings::new(&self.host_root);
        settings.cri_socket.clone_from(&self.cri_socket);
        settings.install_root.clone_from(&self.install_root);
        settings
    }
}

fn absolute(text: &str) -> Result<Utf8PathBuf, &'static str> {
    Some(Utf8PathBuf::from(text)).filter(|it| it.is_absolute()).ok_or("it must be an absolute path")
}

/// Also takes the form that the kubelet and crictl use.
fn socket(text: &str) -> Result<Utf8PathBuf, &'static str> {
    absolute(text.strip_prefix("unix://").unwrap_or(text))
}
