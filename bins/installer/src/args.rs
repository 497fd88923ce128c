//! The command line.

use std::path::PathBuf;
use std::sync::Arc;

use camino::Utf8PathBuf;
use clap::{Parser, Subcommand, ValueEnum};
use shimwright_api::Name;
use shimwright_host::{Mirror, SecretFolder, Settings};
use shimwright_inputs::Files;

use crate::error::Error;

/// Puts container runtimes on this node. The node is either changed and proven to work, or left as
/// it was.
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
    /// Treat the host root as not running, even if it has this machine's /run mounted, as a chroot
    /// may
    #[arg(long, global = true, conflicts_with = "cri_socket")]
    at_rest: bool,
    /// The CRI socket, as the node sees it [default: the kubelet's]
    #[arg(long, global = true, value_name = "PATH", value_parser = socket)]
    cri_socket: Option<Utf8PathBuf>,
    /// The config file that containerd or CRI-O loads [default: found from its process]
    #[arg(long, global = true, value_name = "PATH", value_parser = absolute)]
    runtime_config: Option<Utf8PathBuf>,
    /// The systemd or OpenRC service that runs containerd or CRI-O [default: found from its
    /// process]
    #[arg(long, global = true, value_name = "NAME")]
    service: Option<String>,
    /// The directory for runtimes' files [default: /opt/shimwright, if programs can run there]
    #[arg(long, global = true, value_name = "DIR", value_parser = absolute)]
    install_root: Option<Utf8PathBuf>,
    /// If pods use a default class or snapshotter, restore the node's own defaults until they are
    /// replaced
    #[arg(long, global = true)]
    give_defaults_back: bool,
    /// How to print the result
    #[arg(short, long, global = true, value_name = "FORMAT", default_value = "text")]
    pub(crate) output: Format,
    #[command(flatten)]
    downloads: Downloads,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Downloads")]
struct Downloads {
    /// The proxy for http and https [default: as HTTPS_PROXY, HTTP_PROXY and NO_PROXY say]
    #[arg(
        long,
        global = true,
        value_name = "URL",
        env = "SHIMWRIGHT_PROXY",
        hide_env_values = true
    )]
    proxy: Option<String>,
    /// Hosts, domains and CIDR ranges that are reached without --proxy
    #[arg(long, global = true, value_name = "LIST", value_delimiter = ',')]
    no_proxy: Vec<String>,
    /// A PEM file of more CA certificates to trust
    #[arg(long, global = true, value_name = "FILE")]
    ca_bundle: Option<PathBuf>,
    /// A registry's mirror, to try first; repeat the flag for more
    #[arg(long, global = true, value_name = "REGISTRY=MIRROR")]
    registry_mirror: Vec<String>,
    /// A registry to reach without TLS; repeat the flag for more
    #[arg(long, global = true, value_name = "HOST[:PORT]", value_parser = registry)]
    plain_http_registry: Vec<String>,
    /// The folder that holds each secretRef, as DIR/NAME/KEY. `agent` asks the cluster instead
    #[arg(long, global = true, value_name = "DIR")]
    secret_dir: Option<PathBuf>,
}

#[derive(Subcommand)]
pub(crate) enum Command {
    /// Show what `apply` would change in the config, as a unified diff
    Plan(Files),
    /// Install or upgrade the NodeRuntimes of some files, whatever their nodeSelector
    Apply(Files),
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
    /// Load the installed kernel modules, as the node does at boot
    LoadModules,
    /// Put back the SELinux labels of the installed files, as the node does at boot
    RestoreLabels,
    /// List the runtimes on the node
    Status,
    /// What runs inside the container of a proof
    #[command(hide = true, subcommand)]
    Probe(crate::probe::Action),
    /// Follow the operator's assignments for this node, as the chart's DaemonSet does
    Agent {
        /// This node's name in the cluster
        #[arg(long, env = "NODE_NAME")]
        node_name: String,
        /// Describe the change that `shimwright plan --diff` has put in the environment, and exit
        #[arg(long, hide = true)]
        dry_run: bool,
        #[command(flatten)]
        pod: shimwright_process::PodArgs,
    },
}

#[derive(Clone, Copy, ValueEnum)]
pub(crate) enum Format {
    Text,
    Json,
}

impl Args {
    pub(crate) fn settings(&self) -> Result<Settings, Error> {
        let mut settings = Settings::new(&self.host_root);
        settings.at_rest = self.at_rest;
        settings.gives_defaults_back = self.give_defaults_back;
        settings.cri_socket.clone_from(&self.cri_socket);
        settings.runtime_config.clone_from(&self.runtime_config);
        settings.service.clone_from(&self.service);
        settings.recovery_program = Some("/proc/self/exe".into());
        settings.install_root.clone_from(&self.install_root);
        let downloads = &self.downloads;
        let network = &mut settings.network;
        network.proxy = downloads
            .proxy
            .as_deref()
            .map(str::trim)
            .filter(|url| !url.is_empty())
            .map(str::to_owned);
        network.no_proxy.clone_from(&downloads.no_proxy);
        // Mirrors are parsed here, since clap's error would print a value that wrongly holds a
        // password.
        let mirrors = downloads.registry_mirror.iter().map(|mirror| mirror.parse::<Mirror>());
        network.mirrors =
            mirrors.collect::<Result<_, _>>().map_err(shimwright_host::Error::Network)?;
        network.plain_http.clone_from(&downloads.plain_http_registry);
        if let Some(path) = &downloads.ca_bundle {
            network.certificates =
                std::fs::read(path).map_err(|cause| Error::Read(path.clone(), cause))?;
        }
        if let Some(folder) = &downloads.secret_dir {
            settings.secrets = Some(Arc::new(SecretFolder(folder.clone())));
        }
        Ok(settings)
    }
}

/// Parses a registry's host, which may also be given as an `http://` URL.
fn registry(text: &str) -> Result<String, &'static str> {
    let host = text.trim().trim_start_matches("http://").trim_end_matches('/');
    let is_host = !host.is_empty() && !host.contains(['/', '@', ',', ' ']);
    if !is_host {
        return Err("it must be one host, with its port if image names have one");
    }
    Ok(host.to_owned())
}

fn absolute(text: &str) -> Result<Utf8PathBuf, &'static str> {
    let path = Utf8PathBuf::from(text);
    if path.is_absolute() { Ok(path) } else { Err("it must be an absolute path") }
}

/// Parses a socket's path, which may start with `unix://` as it does for the kubelet and crictl.
fn socket(text: &str) -> Result<Utf8PathBuf, &'static str> {
    absolute(text.strip_prefix("unix://").unwrap_or(text))
}
