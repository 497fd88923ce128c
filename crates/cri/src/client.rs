//! The connection, and the calls of CRI itself.

use std::path::{Path, PathBuf};
use std::time::Duration;

use tonic::Code;
use tonic::codegen::http::uri::PathAndQuery;
use tonic::metadata::MetadataValue;
use tonic::transport::{Channel, Endpoint};

use crate::{Sandbox, SandboxHandler, SandboxId, Status, wire};

/// For calls that only read the daemon's memory.
pub(crate) const QUERY_TIMEOUT: Duration = Duration::from_secs(10);
const PULL_TIMEOUT: Duration = Duration::from_secs(60);
/// As long as the kubelet waits.
const STOP_TIMEOUT: Duration = Duration::from_secs(120);
/// The kubelet's own limit.
const MAX_MESSAGE_BYTES: usize = 16 << 20;
const PROBE_LABEL: &str = "shimwright.dev/probe";
const PROBE_PREFIX: &str = "shimwright-probe-";
/// Has containerd pull an image into the snapshotter of a handler.
const PULL_FOR_HANDLER: &str = "io.containerd.cri.runtime-handler";
/// The containerd namespace that holds the kubelet's pods.
pub const KUBERNETES_NAMESPACE: &str = "k8s.io";

/// A gRPC service on the daemon's socket.
#[derive(Clone, Copy)]
pub(crate) enum Service<'a> {
    Runtime,
    Images,
    Snapshots,
    Tasks { namespace: &'a str },
    Containerd { name: &'static str, namespace: &'a str },
}

impl Service<'_> {
    fn name(self) -> &'static str {
        match self {
            Self::Runtime => "runtime.v1.RuntimeService",
            Self::Images => "runtime.v1.ImageService",
            Self::Snapshots => "containerd.services.snapshots.v1.Snapshots",
            Self::Tasks { .. } => "containerd.services.tasks.v1.Tasks",
            Self::Containerd { name, .. } => name,
        }
    }

    fn namespace(&self) -> &str {
        match self {
            Self::Tasks { namespace } | Self::Containerd { namespace, .. } => namespace,
            Self::Runtime | Self::Images | Self::Snapshots => KUBERNETES_NAMESPACE,
        }
    }
}

/// A connection to a container runtime.
#[derive(Debug, Clone)]
pub struct Client(Channel);

/// Why a call failed.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each message says what its variant means")]
pub enum Error {
    #[error("nothing answers on {0}")]
    Connect(PathBuf),
    #[error("the daemon is running, but its CRI plugin is not")]
    NotServed,
    #[error("the daemon is still loading its pods")]
    Starting,
    #[error("{0} got no answer in {seconds} s", seconds = .1.as_secs())]
    TimedOut(&'static str, Duration),
    #[error("{0}")]
    NotFound(String),
    #[error("{0}")]
    Refused(String),
    #[error("CRI-O did not give its config: {0}")]
    CrioConfig(#[source] std::io::Error),
    #[error("the daemon does not list its handlers as containerd and CRI-O 1.30 do: {0}")]
    UnknownStatus(serde_json::Error),
}

/// How cgroups are named.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum CgroupDriver {
    /// By path.
    Cgroupfs,
    /// By slice and unit.
    Systemd,
}

impl Client {
    /// Connects to a CRI socket.
    pub async fn connect(socket: &Path) -> Result<Self, Error> {
        let connect = async {
            let endpoint = Endpoint::from_shared(format!("unix://{}", socket.display()))?;
            endpoint.connect_timeout(QUERY_TIMEOUT).connect().await
        };
        connect.await.map(Self).map_err(|_| Error::Connect(socket.to_owned()))
    }

    /// What the daemon has loaded. An answer means that CRI is up.
    pub async fn status(&self) -> Result<Status, Error> {
        let request = wire::StatusRequest { verbose: true };
        let response: wire::StatusResponse =
            self.call(Service::Runtime, "Status", request, QUERY_TIMEOUT).await?;
        let config = response.info.get("config").map_or("", String::as_str);
        match Status::of_containerd(config) {
            Ok(status) if response.runtime_handlers.is_empty() => Ok(status),
            // containerd 2 works the driver out, and this is what it tells the kubelet.
            Ok(status) => Ok(Status { cgroup_driver: self.cgroup_driver().await?, ..status }),
            Err(cause) if response.runtime_handlers.is_empty() => Err(Error::UnknownStatus(cause)),
            Err(_) => {
                let names = response.runtime_handlers.into_iter().map(|it| it.name);
                Ok(Status::of_names(names, self.cgroup_driver().await?))
            }
        }
    }

    /// The version of the running daemon.
    pub async fn version(&self) -> Result<String, Error> {
        Ok(self.identity().await?.runtime_version)
    }

    /// The version of the running daemon, if that is containerd.
    pub async fn containerd_version(&self) -> Result<Option<String>, Error> {
        let response = self.identity().await?;
        Ok((response.runtime_name == "containerd").then_some(response.runtime_version))
    }

    async fn identity(&self) -> Result<wire::VersionResponse, Error> {
        self.call(Service::Runtime, "Version", (), QUERY_TIMEOUT).await
    }

    /// Where the images of the default snapshotter are kept.
    pub async fn image_store(&self) -> Result<Option<String>, Error> {
        let response: wire::ImageFsInfoResponse =
            self.call(Service::Images, "ImageFsInfo", (), QUERY_TIMEOUT).await?;
        let first = response.image_filesystems.into_iter().next();
        Ok(first.and_then(|usage| usage.fs_id).map(|id| id.mountpoint))
    }

    async fn cgroup_driver(&self) -> Result<CgroupDriver, Error> {
        let response: wire::RuntimeConfigResponse =
            self.call(Service::Runtime, "RuntimeConfig", (), QUERY_TIMEOUT).await?;
        let is_systemd = response.linux.is_some_and(|it| it.cgroup_driver == wire::DRIVER_SYSTEMD);
        Ok(if is_systemd { CgroupDriver::Systemd } else { CgroupDriver::Cgroupfs })
    }

    /// The sandboxes of running pods, on the daemon whose `status` this is. Probes are left out.
    pub async fn running_sandboxes(&self, status: &Status) -> Result<Vec<Sandbox>, Error> {
        let mut running = Vec::new();
        for listed in self.list().await? {
            if listed.state != wire::SANDBOX_READY || is_probe(&listed) {
                continue;
            }
            let handler = if status.containerd.is_some() {
                Some(SandboxHandler::named(&listed.runtime_handler))
            } else {
                self.handler_in_crio(&SandboxId(listed.id.clone())).await
            };
            running.extend(handler.map(|handler| Sandbox::new(listed, handler)));
        }
        Ok(running)
    }

    /// The sandboxes of Shimwright's own probe Pods that are still running.
    pub async fn probes(&self) -> Result<Vec<SandboxId>, Error> {
        let all = self.list().await?.into_iter();
        let probes = all.filter(|listed| listed.state == wire::SANDBOX_READY && is_probe(listed));
        Ok(probes.map(|probe| SandboxId(probe.id)).collect())
    }

    pub(crate) async fn sandbox_info(
        &self,
        sandbox: &SandboxId,
    ) -> Result<serde_json::Value, Error> {
        let request =
            wire::PodSandboxStatusRequest { pod_sandbox_id: sandbox.0.clone(), verbose: true };
        let response: wire::PodSandboxStatusResponse =
            self.call(Service::Runtime, "PodSandboxStatus", request, QUERY_TIMEOUT).await?;
        let info = response.info.get("info").map_or("", String::as_str);
        serde_json::from_str(info).map_err(Error::UnknownStatus)
    }

    /// Kills a pod's containers, and gives up its network. The kubelet removes it later.
    pub async fn stop_sandbox(&self, sandbox: &SandboxId) -> Result<(), Error> {
        let request = wire::SandboxReference { pod_sandbox_id: sandbox.0.clone() };
        let stop = || self.call(Service::Runtime, "StopPodSandbox", request.clone(), STOP_TIMEOUT);
        match stop().await {
            // The kubelet may be stopping it just now, and then only one of the two calls succeeds.
            Err(Error::Refused(_)) => stop().await,
            stopped => stopped,
        }
        .or_else(|error| if matches!(error, Error::NotFound(_)) { Ok(()) } else { Err(error) })
    }

    /// Pulls an image with no credentials, as the daemon pulls its pause image, unless it is there.
    pub async fn ensure_image(&self, reference: &str) -> Result<(), Error> {
        let request =
            wire::ImageRequest { image: Some(wire::Image { name: reference.to_owned() }) };
        let found: wire::ImageStatusResponse =
            self.call(Service::Images, "ImageStatus", request.clone(), QUERY_TIMEOUT).await?;
        if found.image.is_some() {
            Ok(())
        } else {
            self.call(Service::Images, "PullImage", request, PULL_TIMEOUT).await
        }
    }

    /// Pulls containerd's pause image again, into the snapshotter of `handler`. containerd never does
    /// that by itself, even if it has discarded the layers that this snapshotter would need.
    pub async fn pull_pause_image_for(&self, handler: &str, status: &Status) -> Result<(), Error> {
        let Some(name) = self.pause_image(status).await? else { return Ok(()) };
        let annotations = [(PULL_FOR_HANDLER.to_owned(), handler.to_owned())].into();
        let request = wire::PullImageRequest {
            image: Some(wire::Image { name }),
            sandbox_config: Some(wire::PodSandboxConfig { annotations }),
        };
        self.call(Service::Images, "PullImage", request, PULL_TIMEOUT).await
    }

    /// containerd 2 leaves it out of its status, so there it is that of a running sandbox.
    async fn pause_image(&self, status: &Status) -> Result<Option<String>, Error> {
        let Some(containerd) = &status.containerd else { return Ok(None) };
        if containerd.sandbox_image.is_some() {
            return Ok(containerd.sandbox_image.clone());
        }
        for sandbox in self.running_sandboxes(status).await? {
            if let Ok(info) = self.sandbox_info(&sandbox.id).await
                && let Some(image) = info["image"].as_str().filter(|image| !image.is_empty())
            {
                return Ok(Some(image.to_owned()));
            }
        }
        Ok(None)
    }

    pub(crate) async fn list(&self) -> Result<Vec<wire::PodSandbox>, Error> {
        let response: wire::ListPodSandboxResponse =
            self.call(Service::Runtime, "ListPodSandbox", (), QUERY_TIMEOUT).await?;
        Ok(response.items)
    }

    pub(crate) async fn call<Request, Response>(
        &self,
        service: Service<'_>,
        method: &'static str,
        request: Request,
        timeout: Duration,
    ) -> Result<Response, Error>
    where
        Request: prost::Message + 'static,
        Response: prost::Message + Default + 'static,
    {
        let call = async {
            let mut request = tonic::Request::new(request);
            let namespace = MetadataValue::try_from(service.namespace())
                .map_err(|error| tonic::Status::invalid_argument(error.to_string()))?;
            request.metadata_mut().insert("containerd-namespace", namespace);
            let path = PathAndQuery::try_from(format!("/{}/{method}", service.name()))
                .map_err(|error| tonic::Status::internal(error.to_string()))?;
            let mut grpc = tonic::client::Grpc::new(self.0.clone())
                .max_decoding_message_size(MAX_MESSAGE_BYTES);
            grpc.ready().await.map_err(|error| tonic::Status::unavailable(error.to_string()))?;
            grpc.unary(request, path, tonic_prost::ProstCodec::default()).await
        };
        match tokio::time::timeout(timeout, call).await {
            Err(_) => Err(Error::TimedOut(method, timeout)),
            Ok(Ok(response)) => Ok(response.into_inner()),
            Ok(Err(status)) if status.code() == Code::Unimplemented => Err(Error::NotServed),
            Ok(Err(status)) if status.code() == Code::NotFound => {
                Err(Error::NotFound(status.message().trim().to_owned()))
            }
            Ok(Err(status)) if status.message().contains("not initialized yet") => {
                Err(Error::Starting)
            }
            Ok(Err(status)) => Err(Error::Refused(status.message().trim().to_owned())),
        }
    }
}

fn is_probe(sandbox: &wire::PodSandbox) -> bool {
    sandbox.labels.contains_key(PROBE_LABEL)
        && sandbox.metadata.as_ref().is_some_and(|pod| pod.name.starts_with(PROBE_PREFIX))
}
