//! The CRI socket, and how it is found.

use std::io;

use camino::Utf8PathBuf;
use serde::Deserialize;
use shimwright_cri::{Client, Sandbox, Status};
use shimwright_node_plan::distribution;
use shimwright_node_plan::files::NodeFiles;
use shimwright_node_plan::record::Service;

use super::process::Process;
use super::root::Root;
use crate::interface::cause::Cause;
use crate::interface::error::Error;

/// The CRI socket of a running node.
#[derive(Debug, Clone, PartialEq)]
pub(crate) struct Socket(pub(crate) Utf8PathBuf);

impl Socket {
    /// Finds the socket that the kubelet uses, or else one at a usual path: k3s and MicroK8s have
    /// no kubelet process to ask.
    pub(crate) fn find(root: &Root) -> Self {
        let kubelet = Process::kubelet(root);
        let usual = || distribution::all().map(|row| Utf8PathBuf::from(row.socket));
        let found = kubelet
            .and_then(|process| endpoint_of(process, root))
            .or_else(|| usual().find(|path| root.is_listened_on(path)))
            .or_else(|| usual().find(|path| root.exists(path)));
        Self(found.unwrap_or(distribution::CONTAINERD.socket.into()))
    }

    /// The socket of the daemon that a service runs.
    pub(crate) fn of(service: &Service) -> Self {
        Self(service.socket.clone())
    }

    pub(crate) fn error(&self, cause: impl Into<Cause>) -> Error {
        Error::Cri(self.0.clone(), cause.into())
    }

    /// The ID of the process that listens on the socket. It is 0 if that process is outside our PID
    /// namespace.
    pub(crate) async fn pid(&self, root: &Root) -> io::Result<u32> {
        let stream = tokio::net::UnixStream::connect(root.local(&self.0)?).await?;
        Ok(stream.peer_cred()?.pid().unwrap_or_default().unsigned_abs())
    }

    pub(crate) async fn connect(&self, root: &Root) -> Result<Client, Error> {
        let local = root.local(&self.0).map_err(|cause| self.error(cause))?;
        Client::connect(&local).await.map_err(|cause| self.error(cause))
    }

    pub(crate) async fn status(&self, root: &Root) -> Result<Status, Error> {
        self.connect(root).await?.status().await.map_err(|cause| self.error(cause))
    }

    pub(crate) async fn sandboxes(&self, root: &Root) -> Result<Vec<Sandbox>, Error> {
        let client = self.connect(root).await?;
        let list = async { client.running_sandboxes(&client.status().await?).await };
        list.await.map_err(|cause| self.error(cause))
    }

    /// What the running CRI-O has loaded.
    pub(crate) async fn crio_config(&self, root: &Root) -> Result<toml::Table, Error> {
        let local = root.local(&self.0).map_err(|cause| self.error(cause))?;
        let text = shimwright_cri::crio_config(&local).await.map_err(|cause| self.error(cause))?;
        text.parse().map_err(|mut cause: toml::de::Error| {
            // The error would otherwise quote the config.
            cause.set_input(None);
            self.error(NotToml(cause))
        })
    }
}

/// The config that CRI-O has sent cannot be parsed.
#[derive(Debug, thiserror::Error)]
#[error("{}", .0.message())]
struct NotToml(#[source] toml::de::Error);

/// The CRI socket that the kubelet's flag names, or else its config file.
fn endpoint_of(kubelet: Process, root: &Root) -> Option<Utf8PathBuf> {
    #[derive(Deserialize)]
    #[serde(rename_all = "camelCase")]
    struct Config {
        container_runtime_endpoint: String,
    }

    let from_file = || {
        let text = root.text(&kubelet.path_flag(&["config"])?).ok()??;
        Some(serde_saphyr::from_str::<Config>(&text).ok()?.container_runtime_endpoint)
    };
    let flag = kubelet.arguments().value(&["container-runtime-endpoint"]).map(str::to_owned);
    let endpoint = flag.or_else(from_file).filter(|endpoint| !endpoint.is_empty())?;
    Some(endpoint.trim_start_matches("unix://").into())
}
