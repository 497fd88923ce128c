//! The CRI socket, and how it is found.

use std::io;
use std::os::unix::net::UnixStream;

use camino::Utf8PathBuf;
use serde::{Deserialize, Serialize};
use shimwright_cri::{Client, Sandbox, Status};

use crate::Error;
use crate::process::Process;
use crate::root::Root;

const CONTAINERD: &str = "/run/containerd/containerd.sock";
/// containerd's usual one is last: Docker's may be running beside any of the others.
const USUAL: [&str; 5] = [
    "/run/k3s/containerd/containerd.sock",
    "/run/k0s/containerd.sock",
    "/var/snap/microk8s/common/run/containerd.sock",
    "/var/run/crio/crio.sock",
    CONTAINERD,
];

/// The CRI socket of a running node.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Socket(pub(crate) Utf8PathBuf);

impl Socket {
    /// The kubelet's, or else a usual one: k3s and MicroK8s have no kubelet process to ask.
    pub(crate) fn find(root: &Root) -> Self {
        let kubelet = Process::kubelet(root);
        let usual = || USUAL.into_iter().map(Utf8PathBuf::from);
        let found = (kubelet.and_then(|it| endpoint_of(it, root)))
            .or_else(|| usual().find(|it| root.local(it).and_then(UnixStream::connect).is_ok()))
            .or_else(|| usual().find(|it| root.exists(it)));
        Self(found.unwrap_or(CONTAINERD.into()))
    }

    pub(crate) fn error(&self, cause: impl ToString) -> Error {
        Error::Cri(self.0.clone(), cause.to_string())
    }

    /// The ID of the process that listens on it, which is 0 from another PID namespace.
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
        text.parse().map_err(|cause: toml::de::Error| self.error(cause.message()))
    }
}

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
    let endpoint = flag.or_else(from_file).filter(|it| !it.is_empty())?;
    Some(endpoint.trim_start_matches("unix://").into())
}
