//! The command line.

use std::path::PathBuf;

use camino::Utf8PathBuf;
use clap::{Parser, Subcommand, ValueEnum};
use shimwright_api::Name;
use shimwright_host::Settings;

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
    /// The CRI socket, as the node sees it [default: the kubelet's]
    #[arg(long, global = true, value_name = "PATH", value_parser = socket)]
    cri_socket: Option<Utf8PathBuf>,
    /// The config file that containerd or CRI-O loads [default: found from its process]
    #[arg(long, global = true, value_name = "PATH", value_parser = absolute)]
    runtime_config: Option<Utf8PathBuf>,
    /// The systemd or OpenRC service that restarts it [default: found from its process]
    #[arg(long, global = true, value_name = "NAME")]
    service: Option<String>,
    /// The directory for runtimes' files [default: /opt/shimwright, if programs can run there]
    #[arg(long, global = true, value_name = "DIR", value_parser = absolute)]
    install_root: Option<Utf8PathBuf>,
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
        /// The daemon is down: only edit files, with no check for pods and no restart
        #[arg(long)]
        offline: bool,
    },
    /// Undo a change whose installer died before it was proven
    Recover {
        /// Wait for the change that is under way, and undo it only if its installer dies
        #[arg(long)]
        wait: bool,
        /// The daemon is down, or not started yet: only put the files back
        #[arg(long, conflicts_with = "wait")]
        offline: bool,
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
        settings.runtime_config.clone_from(&self.runtime_config);
        settings.service.clone_from(&self.service);
        settings.recovery_program = Some("/proc/self/exe".into());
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
